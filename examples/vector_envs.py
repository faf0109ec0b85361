"""Predict for eight envs in one model call a step, and record them."""

import gymnasium as gym

from gym_safety_predict import SafetyDataset, SafetyLabelWrapper, vector

envs = gym.make_vec("gym_safety_predict/PixelCartPole-v0", 8, "sync", wrappers=[SafetyLabelWrapper])
envs = vector.SafetyPredictionWrapper(envs, "cartpole", horizon=9)
envs = vector.SafetyDatasetWrapper(envs, "random-pushes", controller="random")
envs.reset(seed=0)
envs.action_space.seed(0)
for _ in range(100):
    *_, info = envs.step(envs.action_space.sample())
envs.close()
print("chances:", info["safety_chance"].round(2))
print(SafetyDataset("random-pushes"))
