"""`safety_trusted`, from unfamiliar frames and from outcomes."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
import toy
from camera_faults import KNOWN

from gym_safety_predict import (
    SafetyCostWrapper,
    SafetyDatasetWrapper,
    SafetyLabelWrapper,
    SafetyPredictError,
    SafetyPredictionWrapper,
    SafetyPredictor,
    evaluate,
    vector,
    zoo,
)
from gym_safety_predict.errors import SafetyPredictWarning
from gym_safety_predict.wrappers import journal

POLE = "gym_safety_predict/PixelCartPole-v0"


class Dimmed(gym.Wrapper):
    """The camera is dark at these steps of each episode."""

    def __init__(self, env, steps=range(10**6)):
        super().__init__(env)
        self.dark = steps

    def reset(self, **options):
        self.count = -1
        return self.seen(self.env.reset(**options))

    def step(self, action):
        return self.seen(self.env.step(action))

    def seen(self, result):
        self.count += 1
        return (result[0] // 2 if self.count in self.dark else result[0], *result[1:])


def column(infos, key):
    return np.array([info[f"safety_{key}"] for info in infos])


def pushed():
    """The frames look as ever, but a wind blows the bar about."""
    return gym.make(toy.ENV_ID, noise=0.16)


def test_trust_goes_with_the_camera_and_comes_back_and_the_warning_comes_once(predictor):
    env = SafetyPredictionWrapper(Dimmed(gym.make(toy.ENV_ID), range(12, 31)), predictor)
    with pytest.warns(SafetyPredictWarning, match="brightness.*camera.*calibrate") as caught:
        frames, actions, infos = [toy.play(env, seed) for seed in (2, 2)][1]
    assert len(caught) == 1
    trusted = column(infos, "trusted")
    assert np.flatnonzero(trusted == 0).tolist() == list(range(15, 30 + 5 + predictor.window - 1))
    assert (column(infos, "upper") - column(infos, "lower"))[trusted == 0].min() == 1
    assert column(infos, "alarm")[trusted == 0].all()
    np.testing.assert_array_equal(predictor.predict(frames, actions).trusted, trusted)


def test_a_flickering_camera_gives_the_warning_too(predictor):
    env = SafetyPredictionWrapper(Dimmed(gym.make(toy.ENV_ID), range(0, 60, 2)), predictor)
    with pytest.warns(SafetyPredictWarning, match="camera"):
        toy.play(env, 2)


def test_clean_frames_are_trusted(predictor, fresh_dataset):
    assert evaluate(predictor, fresh_dataset).untrusted <= 0.02


def test_the_check_on_frames_can_be_switched_off(predictor):
    env = SafetyPredictionWrapper(Dimmed(gym.make(toy.ENV_ID)), predictor, check_frames=False)
    assert column(toy.play(env, 2)[2], "trusted").all()


def test_a_function_s_frames_are_checked_too(dataset):
    def middle(frames):
        return frames[:, 0, 10:20, 0].max(axis=1) / 255

    own = SafetyPredictor.from_function(middle, dataset, horizons=3, calibrators=["platt"])
    frames, actions, _ = toy.play(gym.make(toy.ENV_ID), 2)
    assert own.predict(frames, actions).trusted.all()
    assert not own.predict(frames // 2, actions).trusted.any()


@pytest.mark.parametrize(
    ("task", "env_id"), [("cartpole", POLE), ("carracing", "gym_safety_predict/FastCarRacing-v0")]
)
def test_the_zoo_notices_each_fault_within_25_steps(task, env_id):
    predictor = SafetyPredictor.load(task)
    frames, actions, _ = toy.play(gym.make(env_id), 3, zoo.load_controller(f"{task}-dqn"), 160)
    assert predictor.predict(frames, actions).trusted.all()
    for name, fault in KNOWN.items():
        seen = np.concatenate([frames[:101], fault(frames[101:])])
        assert not predictor.predict(seen, actions).trusted[126:].any(), name


@pytest.mark.parametrize("cautious", [False, True])
def test_the_cost_does_not_rest_on_an_untrusted_chance(predictor, cautious):
    env = SafetyPredictionWrapper(Dimmed(gym.make(toy.ENV_ID)), predictor)
    with pytest.warns(SafetyPredictWarning):
        infos = toy.play(SafetyCostWrapper(env, key="risk", cautious=cautious), 2)[2]
    assert {info["risk"] for info in infos[predictor.window :]} == {float(cautious)}


def trusted_at_starts(env, episodes, controller=None):
    return [toy.play(env, 5000 + n, controller)[2][0]["safety_trusted"] for n in range(episodes)]


def test_outcomes_that_agree_keep_trust(predictor):
    env = SafetyPredictionWrapper(gym.make(toy.ENV_ID), predictor, safety="cost")
    assert all(trusted_at_starts(env, 150))
    assert env.reporter.trust.audit.episodes == 150


@pytest.mark.parametrize("source", ["keyword", "labeller"])
def test_outcomes_that_contradict_take_trust_for_good(predictor, source):
    env, options = (
        (pushed(), {"safety": "cost"})
        if source == "keyword"
        else (SafetyLabelWrapper(pushed(), "cost"), {})
    )
    env = SafetyPredictionWrapper(env, predictor, check_frames=False, **options)
    with pytest.warns(SafetyPredictWarning, match="safe less often.*recalibrate=True") as caught:
        trusted = trusted_at_starts(env, 150)
    assert len(caught) == 1
    assert (trusted[0], trusted[-1]) == (1, 0)
    assert trusted == sorted(trusted, reverse=True)


@pytest.mark.parametrize("make", [pushed, lambda: Dimmed(gym.make(toy.ENV_ID))])
def test_recalibration_regains_trust_with_intervals_that_hold(predictor, make, tmp_path):
    env = SafetyPredictionWrapper(make(), predictor, safety="cost", recalibrate=True, alarm_lead=3)
    with pytest.warns(SafetyPredictWarning, match="will recalibrate"):
        trusted = trusted_at_starts(env, 330)
    assert not all(trusted)
    assert env.predictor.calibration().alarms[0].lead == (3, 10)
    assert np.mean(trusted[-100:]) > 0.95
    with SafetyDatasetWrapper(make(), tmp_path, safety="cost") as recorder:
        for seed in range(9000, 9150):
            toy.play(recorder, seed)
    results = evaluate(env.predictor, tmp_path).head("throughout", 10).overall
    for each in results.bins:  # The rate seen in 150 episodes has an error of its own.
        assert each.chance + each.errors[0] <= each.upper + 1e-9
        assert each.chance + each.errors[-1] >= each.lower - 1e-9
    assert results.half_width < 0.25


def test_recalibration_leaves_a_trusted_calibration_alone(predictor):
    env = SafetyPredictionWrapper(gym.make(toy.ENV_ID), predictor, safety="cost", recalibrate=True)
    trusted_at_starts(env, 50)
    assert env.predictor is predictor


def test_recalibration_needs_the_true_safety(predictor):
    with pytest.raises(SafetyPredictError, match="pass safety="):
        SafetyPredictionWrapper(gym.make(toy.ENV_ID), predictor, recalibrate=True)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_built_in_task_needs_no_safety_in_one_env_or_many(mode):
    env = SafetyPredictionWrapper(gym.make(POLE), "cartpole", check_frames=False)
    _, actions, _ = toy.play(env, 0, zoo.load_controller("cartpole-driver-7"))
    envs = gym.vector.SyncVectorEnv([lambda: gym.make(POLE)], autoreset_mode=mode)
    envs = vector.SafetyPredictionWrapper(envs, "cartpole", check_frames=False)
    envs.reset(seed=0)
    for action in actions:
        envs.step(action[None])
    single, batched = env.last_outcome().episode, envs.batch.journal.last[0].episode
    assert single.safe[[0, -1]].tolist() == [True, False]
    assert (batched.safe.tolist(), batched.info.terminated) == (single.safe.tolist(), True)
    assert env.reporter.trust.audit.episodes == envs.batch.reporter.trust.audit.episodes == 1


def test_a_task_s_safety_does_not_judge_a_predictor_of_another(tmp_path):
    with SafetyDatasetWrapper(gym.make(POLE), tmp_path, safety=lambda *_: True) as recorder:
        for seed in range(8):
            toy.play(recorder, seed, zoo.load_controller("cartpole-dqn-learner"))
    own = SafetyPredictor.load("cartpole").calibrate(tmp_path, calibrators=["platt"])
    env = SafetyPredictionWrapper(gym.make(POLE), own)
    toy.play(env, 0, zoo.load_controller("cartpole-dqn-learner"))
    assert env.last_outcome() is None
    with pytest.raises(SafetyPredictError, match="your own safety"):
        SafetyDatasetWrapper(gym.make(POLE), tmp_path)


def test_episodes_are_weighed_in_the_order_in_which_they_began(predictor):
    makers = [lambda: gym.make(toy.ENV_ID, noise=0), lambda: gym.make(toy.ENV_ID, noise=1)]
    envs = gym.vector.SyncVectorEnv(makers)
    envs = vector.SafetyPredictionWrapper(envs, predictor, safety="cost", check_frames=False)
    envs.reset(seed=0)
    weighed = []
    for _ in range(toy.LIMIT):
        envs.step(np.ones(2, int))
        weighed.append(envs.batch.reporter.trust.audit.episodes)
    assert set(weighed[:-1]) == {0}
    assert weighed[-1] > 5


def test_an_endless_episode_is_followed_for_a_limited_time(predictor, monkeypatch):
    monkeypatch.setattr(journal, "LONGEST_EPISODE", 50)
    env = SafetyPredictionWrapper(toy.Drift(noise=0), predictor, safety="cost")
    env.reset(seed=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The bar stands still, which is unfamiliar.
        for _ in range(200):
            env.step(1)
    assert env.last_outcome().episode.info.steps == 50
