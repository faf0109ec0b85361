import csv

import gymnasium as gym
import numpy as np
import pytest
import toy
from stable_baselines3 import DQN, PPO
from stable_baselines3.common import logger, vec_env
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gym_safety_predict import (
    SafetyCostWrapper,
    SafetyDataset,
    SafetyDatasetWrapper,
    SafetyLabelWrapper,
    SafetyPredictError,
    SafetyPredictionWrapper,
    collect,
    sb3,
)

KEYS = {"chance", "interval_width", "violation_rate", "calibration_error", "recalibrations"}
LEARNERS = {
    "dqn": lambda envs: DQN("MlpPolicy", envs, buffer_size=100, train_freq=50, seed=0),
    "ppo": lambda envs: PPO("MlpPolicy", envs, n_steps=256, batch_size=512, n_epochs=1, seed=0),
}


def labelled(**options):
    return SafetyLabelWrapper(gym.make(toy.ENV_ID, **options), "cost")


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("in_workers", [True, False])
@pytest.mark.parametrize("learner", LEARNERS)
def test_callbacks(predictor, tmp_path, learner, in_workers, batched):
    def make():
        env = SafetyDatasetWrapper(labelled(), tmp_path / "single")
        return env if batched else SafetyPredictionWrapper(env, predictor)

    envs = (
        vec_env.SubprocVecEnv([make] * 2, "fork") if in_workers else vec_env.DummyVecEnv([make] * 2)
    )
    envs = sb3.VecSafetyPrediction(envs, predictor) if batched else envs
    outermost = vec_env.VecNormalize(envs, norm_obs=False) if learner == "ppo" else envs
    model = LEARNERS[learner](outermost)
    model.set_logger(logger.configure(str(tmp_path), ["csv", "tensorboard"]))
    recalibration = sb3.RecalibrationCallback(every=6, calibrators=["isotonic"])
    recording = sb3.SafetyDatasetCallback(tmp_path / "data")
    model.learn(1024, [sb3.SafetyLoggingCallback(), recalibration, recording])
    in_use = envs.batch.reporter.predictor if batched else envs.get_attr("predictor")[1]
    envs.close()
    assert in_use.manifest == recalibration.predictor.manifest != predictor.manifest
    tags = EventAccumulator(str(tmp_path)).Reload().Tags()["scalars"]
    assert {tag.removeprefix("safety/") for tag in tags} >= KEYS
    recorded, expected = (SafetyDataset(tmp_path / name) for name in ("data", "single"))
    contents = [
        sorted(
            (d.frames(i).tobytes(), e.actions.tolist(), e.safe.tolist(), e.rewards.sum())
            for i, e in enumerate(d)
        )
        for d in (recorded, expected)
    ]
    assert contents[0] == contents[1]
    last = list(csv.DictReader((tmp_path / "progress.csv").read_text().splitlines()))[-1]
    unsafe = 1 - np.concatenate([episode.safe for episode in recorded]).mean()
    assert float(last["safety/violation_rate"]) == pytest.approx(unsafe, abs=0.1)


@pytest.mark.filterwarnings("ignore:The prediction is not trusted")
def test_recalibration_lowers_the_error_when_the_world_has_changed(predictor):
    def logged_error(*callbacks):
        envs = vec_env.DummyVecEnv([lambda: labelled(noise=0.15)] * 8)
        envs = sb3.VecSafetyPrediction(envs, predictor, horizon=10, label="throughout")
        model = DQN("MlpPolicy", envs, buffer_size=100, learning_starts=10**6, seed=0)
        model.learn(12_000, [sb3.SafetyLoggingCallback(), *callbacks], log_interval=None)
        return model.logger.name_to_value["safety/calibration_error"]

    assert logged_error(sb3.RecalibrationCallback(every=100)) < logged_error() / 2


def test_a_callback_needs_a_prediction():
    with pytest.raises(SafetyPredictError, match="VecSafetyPrediction"):
        LEARNERS["dqn"](labelled()).learn(10, sb3.SafetyLoggingCallback())


@pytest.mark.parametrize("cautious", [False, True])
def test_risk_becomes_a_cost_and_a_penalty_once_it_is_ready(predictor, cautious):
    options = {"penalty": 2.0, "key": "risk", "cautious": cautious}
    env = SafetyCostWrapper(SafetyPredictionWrapper(toy.Drift(), predictor), **options)
    envs = sb3.VecSafetyPrediction(vec_env.DummyVecEnv([toy.Drift]), predictor)
    envs = sb3.VecSafetyCost(envs, **options)
    assert env.reset(seed=0)[1]["risk"] == 0
    envs.seed(0)
    envs.reset()
    for step in range(1, 15):
        _, reward, _, _, info = env.step(1)
        risk = (1 - info["safety_lower" if cautious else "safety_chance"]) * (step >= 7)
        assert (info["risk"], reward) == pytest.approx((risk, 1 - 2 * risk))
        assert envs.step(np.ones(1, int))[1] == pytest.approx([reward], abs=1e-4)


def test_a_true_cost_is_never_overwritten(predictor):
    env = SafetyCostWrapper(SafetyPredictionWrapper(toy.Drift(), predictor))
    env.reset(seed=0)
    with pytest.raises(SafetyPredictError, match="already has a 'cost'"):
        env.step(0)


@pytest.mark.parametrize("learner", LEARNERS)
def test_collect_plays_a_zip_only_when_it_is_named_as_one(tmp_path, learner):
    model, path = LEARNERS[learner](labelled()), tmp_path / "model.zip"
    model.save(path)
    with pytest.raises(SafetyPredictError, match="neither a folder"):
        collect(tmp_path / "data", toy.ENV_ID, path, 1, safety="cost")
    dataset = collect(tmp_path / "data", toy.ENV_ID, f"sb3:{learner}:{path}", 1, safety="cost")
    expected = model.predict(dataset.frames(0)[:-1], deterministic=True)[0]
    assert (dataset.controllers, dataset[0].actions.tolist()) == (["model.zip"], expected.tolist())
    with pytest.raises(SafetyPredictError, match="cannot play"):
        collect(tmp_path / "other", "cartpole", f"sb3:{learner}:{path}", 1)
