"""What the speed benchmarks share: a clock, a scratch folder, and episodes to replay."""

import functools
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import gym_safety_predict as package

FAST, STOCK = "gym_safety_predict/FastCarRacing-v0", "CarRacing-v3"
DRIVERS = ["carracing-dqn", "carracing-dqn-reckless", "carracing-driver-5001"]
COMMAND = (sys.executable, "-m", "gym_safety_predict")
SCRATCH = tempfile.TemporaryDirectory(dir=Path.cwd(), prefix=".benchmark-")


def new_folder() -> Path:
    """A name that is not taken, and that goes when the benchmark ends."""
    return Path(tempfile.mkdtemp(dir=SCRATCH.name)) / "out"


def cpu(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> float:
    """The CPU seconds of a call, those of the processes that it waits for included."""

    def clock() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = clock()
    function(*arguments, **keywords)
    return clock() - start


def shell(*words: Any) -> None:
    """Run a command quietly."""
    subprocess.run([str(word) for word in words], check=True, capture_output=True)


def show(name: str, ratio: float, detail: str) -> None:
    """Print one result."""
    print(f"{name:<58} {ratio:8.3g}x  {detail}", flush=True)


@functools.cache
def recorded(episodes: int) -> package.SafetyDataset:
    """Episodes that nothing was tuned on."""
    return package.collect(new_folder(), FAST, DRIVERS, episodes, seed=500, progress=False)


def steps_in(dataset: package.SafetyDataset) -> int:
    """The steps of all episodes."""
    return sum(episode.info.steps for episode in dataset)


def replay(env: gym.Env, dataset: package.SafetyDataset) -> list[np.ndarray]:
    """Play a dataset's actions again, resets included."""
    frames = []
    for episode in dataset:
        frames.append(env.reset(seed=episode.info.seed)[0])
        frames += [env.step(action)[0] for action in episode.actions]
    return frames


@functools.cache
def stock_step() -> float:
    """Seconds for a step of the bare stock env, over three whole episodes."""
    return cpu(replay, gym.make(STOCK), recorded(3)) / steps_in(recorded(3))
