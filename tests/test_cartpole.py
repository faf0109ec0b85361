import math
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import toy
from gymnasium.utils.env_checker import check_env

from gym_safety_predict import (
    Rollouts,
    SafetyLabelWrapper,
    SafetyPredictionWrapper,
    SafetyPredictor,
    evaluate,
    score_rollouts,
    zoo,
)
from gym_safety_predict.errors import SafetyPredictWarning
from gym_safety_predict.tasks.reading import EnvReader

PIXELS = "gym_safety_predict/PixelCartPole-v0"


def test_it_is_safe_within_6_degrees_and_ends_at_48():
    check_env(gym.make(PIXELS).unwrapped, skip_render_check=True)
    env, terminated = SafetyLabelWrapper(gym.make(PIXELS)), False
    env.reset(seed=0)
    while not terminated:
        _, _, terminated, _, info = env.step(1)
        tilt = abs(math.degrees(env.unwrapped.state[2]))
        assert (info["safety_now"], terminated) == (tilt <= 6, tilt > 48)


def test_its_pixels_are_those_cut_from_the_stock_screen():
    ours, stock = gym.make(PIXELS), gym.make("CartPole-v1", render_mode="rgb_array")
    read = EnvReader.of(stock)
    for place, tilt in np.random.default_rng(0).uniform((-2.4, -0.8), (2.4, 0.8), (60, 2)):
        for env in (ours, stock):
            env.reset(seed=0)
            env.unwrapped.state = np.array([place, 0, tilt, 0])
        gaps = np.abs(ours.step(0)[0][..., 0].astype(int) - read(stock.step(0)[0]))
        # The screen's edge changes how pygame smooths a pole that crosses it.
        assert gaps.max() == 0 if abs(place) < 1.5 else gaps.mean() < 0.1


def test_the_stock_env_gets_the_calibration_for_12_degrees():
    early = SafetyPredictionWrapper(gym.make(PIXELS, end_degrees=12), "cartpole", horizon=27)
    _, actions, expected = toy.play(early, 0, zoo.load_controller("cartpole-dqn"), 40)

    def infos(env):
        env = SafetyPredictionWrapper(env, "cartpole", horizon=27)
        return [env.reset(seed=0)[1], *(env.step(action)[4] for action in actions)]

    assert infos(gym.make("CartPole-v1", render_mode="rgb_array")) == expected
    assert infos(gym.make(PIXELS)) != expected
    with pytest.warns(SafetyPredictWarning, match="an env that ends at 20 degrees"):
        last = infos(gym.make(PIXELS, end_degrees=20))[-1]
    assert (last["safety_lower"], last["safety_upper"]) == (0, 1)


def test_the_zoo_on_fresh_episodes():
    predictor, rollouts = (
        SafetyPredictor.load("cartpole"),
        Rollouts("cartpole", "cartpole-dqn", 40, 702),
    )
    episodes = score_rollouts(predictor, rollouts, progress=False)
    assert np.mean([episode.rewards.sum() for episode in episodes]) > 400
    for quality in evaluate(predictor, episodes, controller="cartpole-dqn").quality():
        assert quality.brier < quality.baseline_brier


def test_predicting_imports_no_torch():
    program = """
import sys, gymnasium as gym, gym_safety_predict as package
env = package.SafetyPredictionWrapper(gym.make("gym_safety_predict/PixelCartPole-v0"), "cartpole")
env.step(package.zoo.load_controller("cartpole-dqn")(env.reset()[0]))
print({"torch", "netcal", "stable_baselines3"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("set()\n")
