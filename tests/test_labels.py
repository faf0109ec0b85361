import gymnasium as gym
import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from gym_safety_predict import SafetyDataset, SafetyDatasetWrapper, SafetyLabelWrapper
from gym_safety_predict import SafetyPredictError as Error
from gym_safety_predict.data.labels import label_tables, labels_of
from gym_safety_predict.stats.outcomes import CENSORED

SAFE = [1, 1, 0, 1, 1, 0]


@pytest.mark.parametrize(
    ("ending", "label", "expected"),
    [
        ({}, "at", [0, 1, 1, 0, -1, -1]),
        ({}, "throughout", [0, 0, 0, 0, -1, -1]),
        ({"terminated": True}, "at", [0, 1, 1, 0, 0, 0]),
        ({"terminated": True, "time_limit": 6}, "at", [0, 1, 1, 0, 0, -1]),
    ],
)
def test_literal_labels(ending, label, expected):
    labels = labels_of(toy.episode(SAFE, **ending), 2, label)
    assert labels.dtype == np.int8
    assert labels.tolist() == expected


@given(
    safe=st.lists(st.booleans(), min_size=2, max_size=20),
    terminated=st.booleans(),
    spare=st.none() | st.integers(0, 5),
    horizon=st.integers(1, 25),
)
def test_labels_follow_their_definition(safe, terminated, spare, horizon):
    steps = len(safe) - 1
    limit = None if spare is None else steps + spare
    last_known = (np.inf if limit is None else limit) if terminated else steps
    held = safe + safe[-1:] * horizon
    for label, rule in {"at": lambda span: span[-1], "throughout": all}.items():
        expected = [
            int(rule(held[t : t + horizon + 1])) if t + horizon <= last_known else -1
            for t in range(steps + 1)
        ]
        assert labels_of(toy.episode(safe, terminated, limit), horizon, label).tolist() == expected


def test_an_early_cut_is_censored_and_a_shared_one_is_a_time_limit():
    early, full = label_tables([toy.episode([1, 1, 0]), toy.episode([1] * 6)], [2])
    assert early[:, 0, 0].tolist() == [0, CENSORED, CENSORED]
    assert early[:, 1, 0].tolist() == [0, 0, 0]
    assert full[:, 0, 0].tolist() == [1, 1, 1, 1, -1, -1]


@pytest.mark.parametrize("horizon", [0, -1, 2.5, "3", True, [3], 10**9])
def test_bad_horizons_are_refused(dataset, horizon):
    with pytest.raises(Error, match="whole steps"):
        dataset.labels(horizon)


def test_label_wrapper_agrees_with_the_dataset(tmp_path):
    recorder = SafetyDatasetWrapper(gym.make(toy.ENV_ID), tmp_path, safety="cost")
    env = SafetyLabelWrapper(recorder, "cost", horizon=4)
    runs = [toy.play(env, seed)[2] for seed in range(8)]
    dataset = SafetyDataset(tmp_path)
    assert not all(episode.safe.all() for episode in dataset)
    for key, label in {"safety_label": "at", "safety_label_throughout": "throughout"}.items():
        for infos, labels in zip(runs, dataset.labels(4, label), strict=True):
            assert [info[key] for info in infos] == [-1] * 4 + labels[:-4].tolist()
    assert [info["safety_now"] for info in runs[0]] == dataset[0].safe.tolist()


@pytest.mark.parametrize(
    ("safety", "message"),
    [
        (None, "safety= must be"),
        ("costs", "no cost 'costs'"),
        (lambda env, obs, info: 0.5, "must return a bool"),
        (lambda env, obs, info: None, "must return a bool"),
        (lambda env, obs, info: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_bad_safety_is_refused(safety, message):
    with pytest.raises(Error, match=message):
        toy.play(SafetyLabelWrapper(gym.make(toy.ENV_ID), safety, horizon=1), 0)
