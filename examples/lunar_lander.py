"""An env with no built-in task, and no pictures in its observations. Needs `[train]`.

`lunar-lander.toml` does the same from a recipe, with the two names defined here.
"""

import argparse

import gymnasium as gym
import numpy as np

from gym_safety_predict import SafetyPredictionWrapper, collect, fit


def between_the_flags(env: gym.Env, observation: np.ndarray, info: dict) -> bool:
    """Safe while the lander is above its pad."""
    return abs(observation[0]) < 0.2


class Pilot:
    """Brakes its fall and leans towards the pad, but often fires the wrong engine."""

    def seed(self, seed: int) -> None:
        """Fix the mistakes."""
        self.random = np.random.default_rng([seed, 1])

    def __call__(self, state: np.ndarray) -> int:
        """Choose an engine."""
        x, _, drift, climb, tilt, spin = state[:6]
        if self.random.random() < 0.3:
            return int(self.random.integers(4))
        lean = tilt + spin - np.clip(0.4 * x + 0.6 * drift, -0.3, 0.3)
        return 2 if climb < -0.4 else 0 if abs(lean) < 0.08 else 3 if lean > 0 else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=400)
    settings = {"render_mode": "rgb_array", "max_episode_steps": 150}
    dataset = collect(
        "lander-data",
        "LunarLander-v3",
        {"pilot": Pilot()},
        parser.parse_args().episodes,
        safety=between_the_flags,
        env_kwargs=settings,
    )
    predictor = fit(dataset, horizons=[10, 30, 60], epochs=10)
    for quality in predictor.manifest.quality:
        print(quality)

    env = SafetyPredictionWrapper(gym.make("LunarLander-v3", **settings), predictor, horizon=30)
    env.reset(seed=10**6)
    print([env.step(0)[4] for _ in range(10)][-1])
