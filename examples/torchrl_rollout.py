"""Read the chances as entries of a TorchRL rollout."""

import gymnasium as gym
from torchrl.envs import GymWrapper

from gym_safety_predict import SafetyPredictionWrapper

env = SafetyPredictionWrapper(
    gym.make("gym_safety_predict/PixelCartPole-v0"), "cartpole", horizon=9
)
env = GymWrapper(env).auto_register_info_dict()
env.set_seed(0)
chances = env.rollout(200, break_when_any_done=False)["next", "safety_chance"]
print(f"{len(chances)} chances from {chances.min():.3f} to {chances.max():.3f}")
