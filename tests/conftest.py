import pytest
import toy
from hypothesis import settings

from gym_safety_predict import fit

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return toy.record(tmp_path_factory.mktemp("data"), range(200), "wanderer")


@pytest.fixture(scope="session")
def fresh_dataset(tmp_path_factory):
    return toy.record(tmp_path_factory.mktemp("fresh"), range(1000, 1150), "wanderer")


@pytest.fixture(scope="session")
def predictor(dataset):
    return fit(dataset, horizons=[10, 3], epochs=4, calibrators=["isotonic"], progress=False)
