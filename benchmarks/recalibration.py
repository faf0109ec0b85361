"""The calibration error in a real PPO run: recalibrating as it learns, or only at the start."""

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from gym_safety_predict import SafetyPredictionWrapper, SafetyPredictor, sb3
from gym_safety_predict.stats.metrics import calibration_error
from gym_safety_predict.wrappers.outcomes import Outcome

STEPS, PERIODS = 120_000, 4


def with_prediction(env: gym.Env) -> gym.Env:
    """The policy learns from the state, which takes seconds; the predictor sees pixels."""
    env = SafetyPredictionWrapper(env, "cartpole", horizon=27, label="throughout")
    space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)
    return gym.wrappers.TransformObservation(env, lambda _: np.array(env.unwrapped.state), space)


class Comparing(sb3.RecalibrationCallback):
    """Keeps the first recalibration, and every episode that came after it."""

    first: SafetyPredictor | None = None

    def _on_outcome(self, outcome: Outcome) -> None:
        if self.first:
            later.append((self.num_timesteps, outcome))
        super()._on_outcome(outcome)
        if self.first is None and self._recalibrator.count:
            self.first = self.predictor


later, callback = [], Comparing()
envs = make_vec_env("gym_safety_predict/PixelCartPole-v0", 8, 0, wrapper_class=with_prediction)
PPO("MlpPolicy", envs, n_steps=128, batch_size=256, n_epochs=3, seed=0).learn(STEPS, callback)
once, zoo = callback.first.chances(), SafetyPredictor.load("cartpole").chances()
print("| Steps | Episodes | Safe rate | Zoo default | Calibrated once | Recalibrated |")
print("|---|---|---|---|---|---|")
for start in range(0, STEPS, STEPS // PERIODS):
    end = start + STEPS // PERIODS
    outcomes = [outcome for step, outcome in later if start <= step < end]
    labels = np.concatenate([outcome.labels for outcome in outcomes])
    sources = [
        [c.over_episode(o.scores, o.signatures, None).chance[:, 1, -1] for o in outcomes]
        for c in (zoo, once)
    ]
    sources.append([outcome.reported[:, 0] for outcome in outcomes])
    known = labels >= 0
    errors = [calibration_error(np.concatenate(each)[known], labels[known]) for each in sources]
    cells = " | ".join(f"{value:.3f}" for value in (labels[known].mean(), *errors))
    print(f"| to {end:,} | {len(outcomes)} | {cells} |")
