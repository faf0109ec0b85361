"""The shipped weights, on tracks that no recipe uses."""

import gymnasium as gym
import numpy as np
import pytest
import toy
from gymnasium.utils.env_checker import check_env

from gym_safety_predict import (
    Rollouts,
    SafetyPredictionWrapper,
    SafetyPredictor,
    evaluate,
    score_rollouts,
    zoo,
)
from gym_safety_predict.errors import SafetyPredictWarning

FAST = "gym_safety_predict/FastCarRacing-v0"


@pytest.fixture(scope="module")
def carracing():
    return SafetyPredictor.load("carracing")


@pytest.mark.parametrize("continuous", [True, False])
@pytest.mark.parametrize("env_id", ["CarRacing-v2", "CarRacing-v3"])
def test_it_attaches_to_every_stock_env(env_id, continuous):
    env = SafetyPredictionWrapper(gym.make(env_id, continuous=continuous), "carracing", horizon=20)
    env.reset(seed=0)
    for _ in range(20):
        info = env.step(np.array([0, 0.2, 0]) if continuous else 3)[4]
    assert info["safety_ready"] == 1
    assert 0.5 < info["safety_lower"] < info["safety_chance"] < 1


@pytest.mark.filterwarnings("ignore::UserWarning:gymnasium")
def test_check_env():
    env = SafetyPredictionWrapper(gym.make("CarRacing-v2"), "carracing", horizon=20)
    check_env(env, skip_render_check=True)


def test_it_beats_the_baseline_at_every_horizon_for_unseen_drivers(carracing):
    rollouts = Rollouts("carracing", "carracing-driver-{7000..7035}", 36, seed=700)
    evaluation = evaluate(carracing, score_rollouts(carracing, rollouts, progress=False))
    assert len(evaluation.heads) == 22
    for head in evaluation.heads:
        results = head.overall.everything
        assert results.chance["brier"].value < results.baseline["brier"].value
    assert np.mean([head.overall.coverage for head in evaluation.heads]) > 0.95


def test_fast_and_stock_frames_give_the_same_chances(carracing):
    fast, actions, _ = toy.play(gym.make(FAST), 7, zoo.load_controller("carracing-driver-8"), 300)
    env = gym.make("CarRacing-v3")
    stock = [env.reset(seed=7)[0], *(env.step(action)[0] for action in actions)]
    for horizon in (20, 200):
        pair = [carracing.predict(f, actions, horizon=horizon).chance for f in (fast, stock)]
        assert np.ptp(pair[0]) > 0.5
        assert np.abs(pair[0] - pair[1]).mean() < 0.01


def test_named_controllers_get_tighter_intervals(carracing):
    assert carracing.controllers == ["carracing-dqn", "carracing-dqn-reckless"]
    assert carracing.calibration().bounding_controllers >= 20
    for name in carracing.controllers:
        frames, actions, _ = toy.play(gym.make(FAST), 7, zoo.load_controller(name))
        own, new = (
            carracing.predict(frames, actions, horizon=100, controller=c) for c in (name, None)
        )
        assert (own.upper - own.lower).mean() < (new.upper - new.lower).mean() / 2


def test_the_best_dqn_drives_well(carracing):
    rollouts = Rollouts("carracing", "carracing-dqn", 6, seed=701)
    episodes = score_rollouts(carracing, rollouts, progress=False)
    assert np.mean([episode.rewards.sum() for episode in episodes]) > 850


def test_random_colours_get_no_interval():
    with pytest.warns(SafetyPredictWarning, match="random colours"):
        env = SafetyPredictionWrapper(gym.make(FAST, domain_randomize=True), "carracing")
    env.reset(seed=0)
    info = [env.step(np.zeros(3))[4] for _ in range(20)][-1]
    assert (info["safety_ready"], info["safety_lower"], info["safety_upper"]) == (1, 0, 1)


def test_alarming_scores_do_not_share_one_bin_although_they_are_rare(carracing):
    at_20 = carracing.calibration("carracing-dqn").main[0][1]
    assert len(set(at_20.bin_of([0.05, 0.5, 0.9]))) == 3


@pytest.mark.parametrize("name", zoo.predictors())
def test_the_manifest_records_its_test(name):
    quality = SafetyPredictor.load(name).manifest.quality
    assert quality
    assert all(each.test_episodes >= 1000 and each.brier < each.baseline_brier for each in quality)
