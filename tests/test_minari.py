import gymnasium as gym
import minari
import numpy as np
import pytest
import toy
from minari.data_collector import EpisodeBuffer

from gym_safety_predict import SafetyPredictError, SafetyPredictionWrapper, collect
from gym_safety_predict.minari import export_dataset, import_dataset

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))


@pytest.mark.parametrize(
    ("env", "driver"), [("cartpole", "cartpole-driver-3"), ("carracing", "carracing-dqn")]
)
def test_the_round_trip_loses_nothing(tmp_path, env, driver):
    limit = {"max_episode_steps": 40}
    dataset = collect(tmp_path / "first", env, driver, 3, env_kwargs=limit, progress=False)
    exported = export_dataset(dataset, "tests/round-v0")
    np.testing.assert_array_equal(exported[1].observations, dataset.frames(1))
    import_dataset("tests/round-v0", tmp_path / "second")
    again = import_dataset("tests/round-v0", tmp_path / "second")
    assert again.env == dataset.env
    for index, (ours, theirs) in enumerate(zip(dataset, again, strict=True)):
        assert ours.info == theirs.info
        np.testing.assert_array_equal(again.frames(index), dataset.frames(index), strict=True)
        for name in ("safe", "actions", "rewards"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)
    with pytest.raises(SafetyPredictError, match="already exists"):
        export_dataset(dataset, "tests/round-v0")


def test_a_dataset_from_elsewhere_imports_by_its_cost(predictor, tmp_path):
    predictor.save(tmp_path / "saved")
    env = SafetyPredictionWrapper(gym.make(toy.ENV_ID), tmp_path / "saved")
    frames, actions, infos = toy.play(env, 4)
    costs, last = np.array([info.get("cost", 0) for info in infos]), np.arange(len(actions)) == 59
    buffer = EpisodeBuffer(
        None, 4, None, frames, actions, 1.0 * last, last & False, last, {"cost": costs}
    )
    theirs = minari.create_dataset_from_buffers(
        "tests/theirs-v0", [buffer], env, jpeg_encoding=False
    )
    assert isinstance(theirs.recover_environment(), SafetyPredictionWrapper)
    with pytest.raises(SafetyPredictError, match="pass safety="):
        import_dataset(theirs, tmp_path / "data")
    dataset = import_dataset(theirs, tmp_path / "data", safety="cost")
    np.testing.assert_array_equal(dataset.frames(0), frames)
    assert dataset[0].safe.tolist() == (costs == 0).tolist()
    assert dataset[0].info.time_limit == toy.LIMIT
