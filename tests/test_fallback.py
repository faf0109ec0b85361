"""Handing over to a fallback, and drawing the prediction."""

import copy
import functools

import gymnasium as gym
import numpy as np
import pytest
import toy
from gymnasium.vector import AutoresetMode
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from gym_safety_predict import (
    SafetyDatasetWrapper,
    SafetyFallbackWrapper,
    SafetyPredictError,
    SafetyPredictionWrapper,
    SafetyRenderWrapper,
    evaluate,
    sb3,
    vector,
    zoo,
)
from gym_safety_predict.errors import SafetyPredictWarning

POLE = "gym_safety_predict/PixelCartPole-v0"
ACTIONS = np.random.default_rng(0).integers(3, size=(90, 3))
plain = functools.partial(gym.make, toy.ENV_ID, max_episode_steps=25)


def centre(frame):
    return 0 if frame[0, :, 0].argmax() >= frame.shape[1] / 2 else 2


class Counting:
    """A fallback whose action depends on every observation since its reset."""

    def reset(self):
        self.seen = 0

    def __call__(self, frame):
        self.seen += 1
        return centre(frame) if self.seen % 4 else 1


def helped(predictor, fallback=centre, hold=3, make=plain, **options):
    env = SafetyPredictionWrapper(make(), predictor, **options)
    return SafetyFallbackWrapper(env, fallback, hold=hold)


def test_the_fallback_drives_from_an_alarm_until_the_hold_is_over(predictor, tmp_path):
    def make():
        return SafetyDatasetWrapper(gym.make(toy.ENV_ID), tmp_path, safety="cost")

    frames, wanted, infos = toy.play(helped(predictor, make=make), 4, toy.Wanderer(0.3))
    alarm, taken = (np.array([i[f"safety_{key}"] for i in infos]) for key in ("alarm", "fallback"))
    assert taken.tolist() == [alarm[max(t - 3, 0) : t].any() for t in range(len(infos))]
    assert (np.diff(taken) == -1).any()
    expected = np.where(taken[1:], [centre(frame) for frame in frames[:-1]], wanted)
    np.testing.assert_array_equal(toy.SafetyDataset(tmp_path)[0].actions, expected)
    with pytest.raises(SafetyPredictError, match="a fallback drove"):
        evaluate(predictor, tmp_path)


def test_it_prevents_violations_and_that_does_not_cost_trust(predictor):
    def unsafe_steps(env):
        runs = [toy.play(env, seed)[2] for seed in range(150)]
        return sum(info.get("cost", 0) for infos in runs for info in infos)

    env = helped(predictor, hold=8, make=lambda: gym.make(toy.ENV_ID), safety="cost")
    assert unsafe_steps(env) < unsafe_steps(gym.make(toy.ENV_ID)) / 2
    assert env.reset(seed=0)[1]["safety_trusted"] == 1


def test_it_takes_over_when_nothing_is_trusted():
    with pytest.warns(SafetyPredictWarning, match="not trusted"):
        env = SafetyPredictionWrapper(gym.make(POLE, end_degrees=30), "cartpole")
    infos = toy.play(SafetyFallbackWrapper(env, "cartpole-careful"), 0, steps=100)[2]
    assert [info["safety_fallback"] for info in infos] == [0] + [1] * 100


def test_it_can_be_copied_and_rebuilt_from_its_spec():
    env = SafetyFallbackWrapper(SafetyPredictionWrapper(gym.make(POLE), "cartpole"), "cartpole-dqn")
    driver, others = (
        zoo.load_controller("cartpole-dqn-learner"),
        [copy.deepcopy(env), gym.make(env.spec)],
    )
    infos = toy.play(env, 0, driver, 80)[2]
    assert any(info["safety_fallback"] for info in infos)
    assert [toy.play(other, 0, driver, 80)[2] for other in others] == [infos, infos]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_hands_over_as_single_ones_do(predictor, mode):
    singles = [lambda: helped(predictor, Counting())] * 3
    expected = gym.vector.SyncVectorEnv(singles, autoreset_mode=mode)
    envs = gym.vector.SyncVectorEnv([plain] * 3, autoreset_mode=mode)
    envs = vector.SafetyPredictionWrapper(envs, predictor)
    envs, handed = vector.SafetyFallbackWrapper(envs, Counting(), hold=3), 0
    for each in (envs, expected):
        each.reset(seed=5)
    for actions in ACTIONS:
        ours, theirs = envs.step(actions), expected.step(actions)
        np.testing.assert_array_equal(ours[0], theirs[0])
        for own, other in (
            (ours[4], theirs[4]),
            *[(ours[4].get("final_info"), theirs[4].get("final_info"))]
            * ("final_info" in theirs[4]),
        ):
            np.testing.assert_array_equal(own["safety_fallback"], other["safety_fallback"])
        handed += ours[4]["safety_fallback"].sum()
        if mode == AutoresetMode.DISABLED and (done := ours[2] | ours[3]).any():
            for each in (envs, expected):
                each.reset(options={"reset_mask": done})
    assert handed > 10


def test_a_vec_env_hands_over_as_single_ones_do(predictor):
    expected = DummyVecEnv([lambda: helped(predictor, Counting())] * 3)
    envs = sb3.VecSafetyPrediction(DummyVecEnv([plain] * 3), predictor)
    envs, flags = sb3.VecSafetyFallback(envs, Counting(), hold=3), []
    for each in (envs, expected):
        each.seed(5)
        each.reset()
    for actions in ACTIONS:
        ours, theirs = envs.step(actions), expected.step(actions)
        np.testing.assert_array_equal(ours[0], theirs[0])
        flags += [
            (a["safety_fallback"], b["safety_fallback"])
            for a, b in zip(ours[3], theirs[3], strict=True)
        ]
    assert set(flags) == {(0, 0), (1, 1)}


def test_envs_from_one_spec_share_no_fallback_with_a_memory(predictor):
    original = Counting()
    env = helped(predictor, original)
    toy.play(env, 0, steps=5)
    toy.play(gym.make(env.spec), 0, steps=9)
    assert original.seen == 6


def test_a_vector_recorder_marks_takeovers(predictor, tmp_path):
    envs = vector.SafetyDatasetWrapper(
        gym.vector.SyncVectorEnv([plain] * 3), tmp_path, safety="cost"
    )
    envs = vector.SafetyFallbackWrapper(vector.SafetyPredictionWrapper(envs, predictor), centre)
    envs.reset(seed=5)
    for actions in ACTIONS:
        envs.step(actions)
    envs.close()
    assert {episode.info.taken_over for episode in toy.SafetyDataset(tmp_path)} == {True, False}


def test_the_recalibration_callback_is_refused_under_a_fallback(predictor):
    model = PPO("MlpPolicy", helped(predictor, safety="cost"), device="cpu")
    with pytest.raises(SafetyPredictError, match="no longer drives"):
        model.learn(1, sb3.RecalibrationCallback())


def test_what_cannot_work_is_refused(predictor, tmp_path):
    for make, message in (
        (lambda: SafetyFallbackWrapper(plain(), centre), "SafetyPredictionWrapper"),
        (lambda: helped(predictor, hold=0), "hold"),
        (lambda: helped(predictor, safety="cost", recalibrate=True), "no longer drives"),
        (lambda: helped(predictor, "carracing-carefull"), "neither"),
        (lambda: toy.play(helped(predictor, lambda frame: None), 4, toy.Wanderer(1)), "an action"),
        (lambda: SafetyDatasetWrapper(helped(predictor), tmp_path, safety="cost"), "outside"),
        (lambda: SafetyRenderWrapper(helped(predictor)), "rgb_array"),
    ):
        with pytest.raises(SafetyPredictError, match=message):
            make()


def is_framed_in_red(picture):
    return picture[2, 2].tolist() == [214, 40, 40]


def test_record_video_films_the_overlay(tmp_path):
    env = SafetyPredictionWrapper(gym.make(POLE, render_mode="rgb_array"), "cartpole")
    drawn = SafetyRenderWrapper(env)
    with gym.wrappers.RecordVideo(drawn, str(tmp_path / "videos"), disable_logger=True) as filmed:
        frames, _, infos = toy.play(filmed, 0, zoo.load_controller("cartpole-dqn-learner"), 60)
        pictures = list(filmed.recorded_frames)
    assert [is_framed_in_red(p) for p in pictures] == [i["safety_alarm"] for i in infos]
    assert {info["safety_alarm"] for info in infos} == {0, 1}
    assert (pictures[20][-160:] != pictures[-1][-160:]).any()
    assert frames.shape[1:] == env.observation_space.shape
    assert next(tmp_path.glob("videos/*.mp4")).stat().st_size > 2000


def test_a_vector_env_draws_what_single_ones_do():
    make = functools.partial(gym.make, POLE, render_mode="rgb_array")
    envs = vector.SafetyPredictionWrapper(gym.vector.SyncVectorEnv([make] * 2), "cartpole")
    single = SafetyRenderWrapper(SafetyPredictionWrapper(make(), "cartpole"))
    envs = vector.SafetyRenderWrapper(envs)
    envs.reset(seed=0)
    single.reset(seed=1)
    for step in range(14):
        envs.step(np.full(2, step % 2))
        single.step(step % 2)
    assert (envs.render()[1] != single.render()).mean() < 0.001
