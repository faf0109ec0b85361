"""Resident memory over a million steps that are recorded and predicted."""

import os
import warnings
from pathlib import Path
from typing import Any

import gymnasium as gym
from timing import SCRATCH, new_folder

import gym_safety_predict as package

POLE, STEPS = "gym_safety_predict/PixelCartPole-v0", 1_000_000


def megabytes() -> float:
    """The resident memory now, on Linux."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def run(name: str, env: gym.Env[Any, Any]) -> None:
    """Print the memory after a tenth of the steps, and after all."""
    driver, seen = package.zoo.load_controller("cartpole-careful"), []
    with env:
        observation, _ = env.reset(seed=0)
        for step in range(1, STEPS + 1):
            observation, _, terminated, truncated, _ = env.step(driver(observation))
            if terminated or truncated:
                observation, _ = env.reset()
                driver.reset()
            seen += [megabytes()] if step in (STEPS // 10, STEPS) else []
    print(f"{name}: {seen[0]:.0f} MB after {STEPS // 10:,} steps, {seen[1]:.0f} MB after {STEPS:,}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with SCRATCH:
        for episodes, limit in (("episodes of 500 steps", 500), ("no time limit", -1)):
            recorded = package.SafetyDatasetWrapper(gym.make(POLE, limit), new_folder())
            watched = package.SafetyPredictionWrapper(recorded, "cartpole", recalibrate=True)
            run(f"Recorded and predicted, {episodes}", watched)
