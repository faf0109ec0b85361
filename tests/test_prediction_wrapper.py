import copy
import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
import toy
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv

from gym_safety_predict import SafetyPredictError as Error
from gym_safety_predict import SafetyPredictionWrapper

KEYS = ("score", "chance", "lower", "upper", "ready", "trusted", "alarm")


@pytest.mark.parametrize("label", ["at", "throughout"])
def test_live_and_offline_predictions_are_equal(predictor, label):
    env = SafetyPredictionWrapper(gym.make(toy.ENV_ID), predictor, horizon=10, label=label)
    for seed in range(3):
        frames, actions, infos = toy.play(env, seed)
        offline = predictor.predict(frames, actions, horizon=10, label=label)
        for key in KEYS:
            live = [info[f"safety_{key}"] for info in infos]
            np.testing.assert_allclose(live, getattr(offline, key), atol=1e-4)


def test_info_and_pass_through(predictor):
    env = SafetyPredictionWrapper(gym.make(toy.ENV_ID), predictor, horizon=[10, 3], prefix="p_")
    frames, _, infos = toy.play(env, 0)
    plain_frames, _, plain_infos = toy.play(gym.make(toy.ENV_ID), 0)
    np.testing.assert_array_equal(frames, plain_frames)
    ours = {f"p_{key}" for key in KEYS} | {f"p_{key}_k{k}" for key in KEYS[1:4] for k in (3, 10)}
    for step, (info, plain) in enumerate(zip(infos, plain_infos, strict=True)):
        assert {key: value for key, value in info.items() if key not in ours} == plain
        assert all(type(info[key]) is np.float64 for key in ours)
        assert 0 <= info["p_lower"] <= info["p_chance"] <= info["p_upper"] <= 1
        assert info["p_chance"] == info["p_chance_k10"]
        assert info["p_ready"] == (step >= 7)
        assert info["p_ready"] or (info["p_lower"], info["p_upper"]) == (0, 1)
    assert any(info["p_upper"] - info["p_lower"] < 0.5 for info in infos)
    json.dumps(infos)


def test_check_env_and_rebuilding_from_the_spec(predictor, tmp_path):
    predictor.save(tmp_path)
    env = SafetyPredictionWrapper(gym.make(toy.ENV_ID), tmp_path, horizon=np.int64(10))
    with pytest.warns(UserWarning, match="different from the unwrapped"):
        check_env(env)
    assert toy.play(gym.make(env.spec), 0)[2] == toy.play(env, 0)[2]


def test_copies_go_on_independently(predictor):
    env = SafetyPredictionWrapper(gym.make(toy.ENV_ID), predictor)
    toy.play(env, 0, steps=10)
    copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env)), env]
    first, *others = ([each.step(action)[4] for action in (0, 2, 2)] for each in copies)
    assert others == [first, first]


def test_it_runs_in_vector_workers(predictor):
    def make():
        return SafetyPredictionWrapper(toy.Drift(), predictor)

    envs = gym.vector.AsyncVectorEnv([make, make])
    chances = envs.reset(seed=0)[1]["safety_chance"]
    envs.close()
    assert chances.tolist() == [make().reset(seed=seed)[1]["safety_chance"] for seed in (0, 1)]


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (toy.Drift, {"horizon": 5}, r"horizons \[3, 10\], got 5"),
        (toy.Drift, {"horizon": []}, "whole steps"),
        (toy.Drift, {"label": "during"}, "'at' or 'throughout'"),
        (toy.Drift, {"controller": "other"}, r"only for \['wanderer'\]"),
        (lambda: toy.Drift(shape=(8, 8)), {}, r"shape \(14, 30, 3\), got \(8, 8\)"),
        (lambda: gym.make("CartPole-v1"), {}, "not an image"),
        (lambda: gym.wrappers.MaxAndSkipObservation(toy.Drift(), 4), {}, "frame skip of 4"),
        (lambda: MaxAndSkipEnv(toy.Drift(), 2), {}, "frame skip of 2"),
        (lambda: gym.wrappers.RepeatAction(toy.Drift(), 3), {}, "frame skip of 3"),
        (lambda: gym.make_vec(toy.ENV_ID, 2), {}, "gym_safety_predict.vector"),
        (
            lambda: gym.wrappers.TransformAction(toy.Drift(), int, gym.spaces.Discrete(2)),
            {},
            r"Discrete\(3\), got Discrete\(2\)",
        ),
    ],
)
def test_what_does_not_fit_is_refused_at_construction(predictor, make, options, message):
    with pytest.raises(Error, match=message):
        SafetyPredictionWrapper(make(), predictor, **options)


@pytest.mark.parametrize("action", [3, -1, 0.5, [0, 1]])
def test_bad_actions_are_refused(predictor, action):
    env = SafetyPredictionWrapper(toy.Drift(), predictor)
    env.reset(seed=0)
    with pytest.raises(Error, match="action"):
        env.step(action)
