"""Train PPO with a risk penalty, while logging, recording and recalibrating. Needs `[train]`."""

import argparse

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from gym_safety_predict import SafetyLabelWrapper, sb3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=50_000)

envs = make_vec_env("gym_safety_predict/PixelCartPole-v0", 4, 0, wrapper_class=SafetyLabelWrapper)
envs = sb3.VecSafetyPrediction(envs, "cartpole", horizon=15)
envs = VecFrameStack(sb3.VecSafetyCost(envs, penalty=0.5), 3)

recalibration = sb3.RecalibrationCallback(every=20)
callbacks = [sb3.SafetyLoggingCallback(), sb3.SafetyDatasetCallback("ppo-episodes"), recalibration]
model = PPO("CnnPolicy", envs, n_steps=256, n_epochs=1, seed=0, verbose=1)
model.learn(parser.parse_args().steps, callbacks)
recalibration.predictor.save("ppo-predictor", overwrite=True)
