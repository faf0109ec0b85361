"""Vector envs of both libraries give what the single-env wrappers give."""

import copy
import functools

import gymnasium as gym
import numpy as np
import pytest
import toy
from gymnasium.vector import AutoresetMode
from stable_baselines3.common import vec_env

from gym_safety_predict import (
    SafetyDataset,
    SafetyDatasetWrapper,
    SafetyLabelWrapper,
    SafetyPredictError,
    SafetyPredictionWrapper,
    sb3,
    vector,
)

OPTIONS = {"horizon": [10, 3], "label": "throughout"}
ACTIONS = np.random.default_rng(0).integers(3, size=(70, 3))


def plain():
    return gym.make(toy.ENV_ID, noise=0.15, max_episode_steps=25)


def wrapped(predictor, folder):
    env = SafetyDatasetWrapper(plain(), folder, safety="cost", controller="random")
    return SafetyPredictionWrapper(env, predictor, **OPTIONS)


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for key, value in theirs.items():
        if isinstance(value, dict):
            assert_same(ours[key], value)
        elif "safety" in key:
            np.testing.assert_allclose(ours[key], value, atol=1e-4, err_msg=key)


def assert_same_episodes(first, second):
    first, second = (sorted((e.info for e in SafetyDataset(f)), key=repr) for f in (first, second))
    assert first == second
    assert {info.terminated for info in first} == {True, False}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_gymnasium(predictor, tmp_path, kind, mode, monkeypatch):
    single = functools.partial(wrapped, predictor, tmp_path / "single")
    expected = gym.vector.SyncVectorEnv([single] * 3, autoreset_mode=mode)
    envs = kind([plain] * 3, autoreset_mode=mode)
    envs = vector.SafetyDatasetWrapper(envs, tmp_path / "all", safety="cost", controller="random")
    envs = vector.SafetyPredictionWrapper(envs, predictor, **OPTIONS)
    calls, run = [], predictor.scorer.run
    monkeypatch.setattr(predictor.scorer, "run", lambda *a, **k: calls.append(1) or run(*a, **k))
    assert_same(envs.reset(seed=5)[1], expected.reset(seed=5)[1])
    for actions in ACTIONS:
        calls.clear()
        *_, terminated, truncated, info = envs.step(actions)
        assert len(calls) == 1
        assert_same(info, expected.step(actions)[4])
        if mode == AutoresetMode.DISABLED and (done := terminated | truncated).any():
            assert_same(*(each.reset(options={"reset_mask": done})[1] for each in (envs, expected)))
    envs.close()
    expected.close()
    assert_same_episodes(tmp_path / "all", tmp_path / "single")


@pytest.mark.parametrize(
    "make",
    [
        vec_env.DummyVecEnv,
        lambda envs: vec_env.SubprocVecEnv(envs, "fork"),
        lambda envs: vec_env.VecTransposeImage(vec_env.VecFrameStack(vec_env.DummyVecEnv(envs), 4)),
        lambda envs: vec_env.VecFrameStack(vec_env.VecTransposeImage(vec_env.DummyVecEnv(envs)), 2),
    ],
)
def test_stable_baselines(predictor, tmp_path, make):
    expected = vec_env.DummyVecEnv([functools.partial(wrapped, predictor, tmp_path / "single")] * 3)
    envs = sb3.VecSafetyDataset(
        make([plain] * 3), tmp_path / "all", safety="cost", controller="random"
    )
    envs = sb3.VecSafetyPrediction(envs, predictor, **OPTIONS)
    for each in (envs, expected):
        each.seed(5)
        each.reset()
    for actions in ACTIONS:
        infos = [[*each.step(actions)[3], *each.reset_infos] for each in (envs, expected)]
        for ours, theirs in zip(*infos, strict=True):
            assert_same(ours, theirs)
    envs.close()
    expected.close()
    assert_same_episodes(tmp_path / "all", tmp_path / "single")


def test_a_built_in_task_is_recorded_from_workers(tmp_path):
    pole = "gym_safety_predict/PixelCartPole-v0"
    envs = gym.make_vec(pole, 2, "async", wrappers=[SafetyLabelWrapper], end_degrees=12)
    envs = vector.SafetyDatasetWrapper(envs, tmp_path)
    envs.reset(seed=0)
    for _ in range(30):
        envs.step(np.ones(2, int))
    envs.close()
    dataset = SafetyDataset(tmp_path)
    assert (dataset.env.task, dataset.env.variant) == ("cartpole", "ends at 12 degrees")
    assert dataset[0].info.time_limit == 500
    assert dataset[0].safe[[0, -1]].tolist() == [True, False]


def test_a_copy_goes_on_alike(predictor):
    envs = vector.SafetyPredictionWrapper(gym.vector.SyncVectorEnv([plain] * 3), predictor)
    envs.reset(seed=0)
    envs.step(ACTIONS[0])
    twin = copy.deepcopy(envs)
    assert_same(twin.step(ACTIONS[1])[4], envs.step(ACTIONS[1])[4])


def skipping():
    return gym.wrappers.MaxAndSkipObservation(plain(), 4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gym.vector.AsyncVectorEnv([skipping]), "frame skip of 4"),
        (lambda: vec_env.SubprocVecEnv([skipping], "fork"), "frame skip of 4"),
        (lambda: vec_env.VecNormalize(vec_env.DummyVecEnv([plain])), "VecNormalize"),
        (lambda: gym.wrappers.vector.DictInfoToList(gym.make_vec(toy.ENV_ID)), "outside"),
        (lambda: gym.make_vec("CartPole-v1", 2), "AddRenderObservation"),
        (plain, "VectorEnv"),
    ],
)
def test_an_order_that_cannot_work_is_refused(predictor, make, message):
    envs = make()
    is_sb3 = isinstance(envs, vec_env.VecEnv)
    with pytest.raises(SafetyPredictError, match=message):
        (sb3.VecSafetyPrediction if is_sb3 else vector.SafetyPredictionWrapper)(envs, predictor)
    envs.close()


def test_recording_needs_safety_in_info(tmp_path):
    with pytest.raises(SafetyPredictError, match="SafetyLabelWrapper"):
        vector.SafetyDatasetWrapper(gym.make_vec(toy.ENV_ID, 2), tmp_path)


def test_a_worker_shows_subclasses_and_need_not_pickle_its_lambdas(tmp_path):
    class Skip(gym.wrappers.MaxAndSkipObservation):
        pass

    def make():
        env = gym.make("gym_safety_predict/PixelCartPole-v0", end_degrees=12)
        return SafetyLabelWrapper(Skip(env, 3), lambda env, observation, info: True)

    sb3.VecSafetyDataset(vec_env.SubprocVecEnv([make], "fork"), tmp_path / "a").close()
    vector.SafetyDatasetWrapper(gym.vector.AsyncVectorEnv([make]), tmp_path / "b").close()
    SafetyDatasetWrapper(make(), tmp_path / "c").close()
    first, second, local = (SafetyDataset(tmp_path / name).env for name in "abc")
    assert first == second == local
    assert (local.frame_skip, local.variant) == (3, "ends at 12 degrees")
