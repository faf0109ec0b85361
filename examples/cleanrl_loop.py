"""A loop in CleanRL's style, on Gymnasium 0.29.1 or later: wrap each env, and read `infos`."""

import gymnasium as gym
import numpy as np

from gym_safety_predict import SafetyCostWrapper, SafetyPredictionWrapper


def make_env() -> gym.Env:
    """The prediction goes first, on the raw frames."""
    env = gym.make("CarRacing-v2", continuous=False, max_episode_steps=60)
    env = SafetyCostWrapper(SafetyPredictionWrapper(env, "carracing", horizon=20), penalty=1.0)
    return gym.wrappers.NormalizeReward(gym.wrappers.RecordEpisodeStatistics(env))


envs, steps = gym.vector.SyncVectorEnv([make_env] * 2), 80
costs, random = np.zeros((steps, envs.num_envs)), np.random.default_rng(0)
observations, infos = envs.reset(seed=0)
for step in range(steps):
    actions = random.choice([1, 3], envs.num_envs)  # Your agent goes here.
    observations, rewards, terminations, truncations, infos = envs.step(actions)
    costs[step] = infos["cost"]
print(f"mean cost {costs.mean():.4f}, last chances {infos['safety_chance']}")
