"""From an env of your own to safety chances: record, fit, attach. Needs `[train]`."""

import gymnasium as gym
import numpy as np

from gym_safety_predict import SafetyDataset, SafetyDatasetWrapper, SafetyPredictionWrapper, fit


class Ledge(gym.Env):
    """A walker in gusts of wind, who must keep away from the right-hand edge."""

    observation_space = gym.spaces.Box(0, 255, (8, 32), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        """Start on safe ground."""
        super().reset(seed=seed)
        self.column = int(self.np_random.integers(10, 22))
        return self._picture(), {"cost": 0.0}

    def step(self, action: int) -> tuple:
        """Step left, stay or step right."""
        gust = self.np_random.integers(-1, 2)
        self.column = int(np.clip(self.column + action - 1 + gust, 0, 31))
        return self._picture(), 1.0, False, False, {"cost": float(self.column > 22)}

    def _picture(self) -> np.ndarray:
        picture = np.zeros((8, 32), np.uint8)
        picture[:, : self.column] = 255
        return picture


def make_env() -> gym.Env:
    """The env, with its time limit."""
    return gym.wrappers.TimeLimit(Ledge(), 80)


def play(env: gym.Env, seed: int) -> dict:
    """Act at random for an episode, and return the last info."""
    env.reset(seed=seed)
    env.action_space.seed(seed + 10_000)
    truncated = False
    while not truncated:
        *_, truncated, info = env.step(env.action_space.sample())
    return info


with SafetyDatasetWrapper(make_env(), "ledge-data", safety="cost") as recorder:
    for seed in range(300):
        play(recorder, seed)

predictor = fit(SafetyDataset("ledge-data"), horizons=[5, 20], epochs=3)
predictor.save("ledge-predictor", overwrite=True)
for quality in predictor.manifest.quality:
    print(quality)

print(play(SafetyPredictionWrapper(make_env(), "ledge-predictor", horizon=20), seed=1000))
