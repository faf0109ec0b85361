"""`safety_alarm` and its guarantee."""

import gymnasium as gym
import numpy as np
import pytest
import toy

from gym_safety_predict import (
    Rollouts,
    SafetyFallbackWrapper,
    SafetyPredictError,
    SafetyPredictionWrapper,
    SafetyPredictor,
    evaluate,
    fit,
    score_rollouts,
)
from gym_safety_predict.errors import SafetyPredictWarning
from gym_safety_predict.stats import alarms


@pytest.mark.parametrize("violations", [29, 100, 1000])
@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_the_true_miss_rate_is_kept_in_95_percent_of_calibrations(violations, rate):
    random, place = np.random.default_rng(0), round(100 * rate) - 1
    # With uniform scores, the share that a threshold misses is one minus the threshold.
    missed = [
        1
        - alarms.conformal_thresholds(random.random(violations), np.arange(violations), 0.05)[place]
        for _ in range(300 if violations < 1000 else 100)
    ]
    assert np.mean(np.array(missed) > rate) <= 0.08
    assert np.mean(missed) > rate / 4


def test_controllers_that_seldom_fail_are_not_drowned_out():
    random, missed = np.random.default_rng(0), []
    for _ in range(100):
        counts = np.where(random.random(100) < 0.25, 1, 10)
        drivers = np.repeat(np.arange(100), counts)
        # A rare violation is a surprise, with a high score.
        lowest = random.random(len(drivers)) + (counts[drivers] == 1)
        threshold = alarms.conformal_thresholds(lowest, drivers, 0.05)[9]
        missed.append(0.25 * min(2 - threshold, 1) + 0.75 * max(1 - threshold, 0))
    assert np.mean(np.array(missed) > 0.1) <= 0.08


def test_one_violation_fewer_than_needed_gives_no_threshold():
    count = alarms.fewest_violations(0.1, 0.05)
    found = [
        alarms.conformal_thresholds(np.ones(n), np.arange(n), 0.05)[9]
        for n in (0, count - 1, count)
    ]
    assert found == [None, None, 1.0]


def test_the_guarantee_on_fresh_episodes_and_evaluate_counts_as_the_wrapper_does(
    predictor, fresh_dataset
):
    options = {"alarm_lead": 3, "miss_rate": 0.3}
    env = SafetyPredictionWrapper(gym.make(toy.ENV_ID), predictor, **options)
    in_time, calm = [], []
    for episode, labels in zip(fresh_dataset, fresh_dataset.labels(10, "throughout"), strict=True):
        alarm = np.array([info["safety_alarm"] for info in toy.play(env, episode.info.seed)[2]])
        first = episode.safe.argmin()
        in_time += [alarm[first - 10 : first - 2].any()] if first >= 17 else []
        calm += list(alarm[7:][labels[7:] == 1])
    figures = evaluate(predictor, fresh_dataset, **options).alarm.overall
    assert figures.violations == len(in_time) > 30
    assert figures.missed.value == pytest.approx(1 - np.mean(in_time))
    assert figures.calm_alarmed.value == pytest.approx(np.mean(calm))
    assert np.mean(in_time) >= 0.7
    assert np.mean(calm) < 0.35


def test_the_car_s_default_alarm_on_fresh_tracks():
    predictor, name = SafetyPredictor.load("carracing"), "carracing-dqn-reckless"
    scored = score_rollouts(predictor, Rollouts("carracing", name, 40, seed=702), progress=False)
    alarm = evaluate(predictor, scored, controller=name).alarm
    assert (alarm.lead, alarm.miss_rate) == ((10, 40), 0.1)
    assert alarm.overall.violations > 30
    assert alarm.overall.missed.low <= 0.1
    assert alarm.overall.calm_alarmed.value < 0.15


def test_another_lead_comes_from_calibrate_and_is_saved(predictor, fresh_dataset, tmp_path):
    with pytest.raises(SafetyPredictError, match=r"1 to 3, 3 to 10.*calibrate\(alarm_lead"):
        SafetyPredictionWrapper(toy.Drift(), predictor, alarm_lead=(2, 5))
    predictor.calibrate(fresh_dataset, alarm_lead=(2, 5), calibrators=["platt"]).save(tmp_path)
    assert evaluate(tmp_path, toy.record(tmp_path / "test", range(3000, 3005))).alarm.lead == (2, 5)


@pytest.mark.parametrize(
    "options",
    [{"miss_rate": 0}, {"miss_rate": 10}, {"miss_rate": "0.1"}, {"miss_rate": 0.01}]
    + [{"alarm_lead": lead} for lead in (0, 2.5, (5, 2), "3", True)],
)
def test_bad_or_unreachable_settings_are_refused(predictor, options):
    with pytest.raises(SafetyPredictError, match=r"miss rate|lead"):
        SafetyPredictionWrapper(toy.Drift(), predictor, **options)


def test_with_too_few_violations_fit_says_so_and_there_is_no_alarm(dataset):
    with pytest.warns(SafetyPredictWarning, match="no alarm.*takes 29 episodes"):
        small = fit(dataset[:20], horizons=3, epochs=1, calibrators=["platt"], progress=False)
    env = SafetyPredictionWrapper(gym.make(toy.ENV_ID), small)
    assert "safety_alarm" not in env.reset(seed=0)[1]
    with pytest.raises(SafetyPredictError, match="no alarm"):
        SafetyFallbackWrapper(env, lambda observation: 1)
    with pytest.raises(SafetyPredictError, match="no alarm"):
        SafetyPredictionWrapper(gym.make(toy.ENV_ID), small, miss_rate=0.1)
