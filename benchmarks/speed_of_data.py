"""The speed of the simulators and of collection."""

import time

import gymnasium as gym
import numpy as np
from timing import (
    COMMAND,
    DRIVERS,
    FAST,
    STOCK,
    cpu,
    new_folder,
    recorded,
    replay,
    shell,
    show,
    steps_in,
    stock_step,
)

import gym_safety_predict as package


def simulator() -> None:
    """The fast env against the stock one: time, pixels and the zoo predictor's chances."""
    dataset, predictor = recorded(3), package.SafetyPredictor.load("carracing")
    fast = cpu(replay, gym.make(FAST), dataset) / steps_in(dataset)
    show(
        "FastCarRacing-v0 / stock",
        stock_step() / fast,
        f"{fast * 1e6:.0f} us, {stock_step() * 1e6:.0f} us",
    )
    for randomize in (False, True):
        episode = dataset.select([1])
        pair = [
            np.array(replay(gym.make(i, domain_randomize=randomize), episode))
            for i in (FAST, STOCK)
        ]
        gaps = np.abs(pair[0].astype(np.int16) - pair[1])
        moves = [
            np.abs(
                np.subtract(
                    *(predictor.predict(f, episode[0].actions, horizon=k).chance for f in pair)
                )
            )
            for k in predictor.horizons
        ]
        print(
            f"  domain_randomize={randomize}: mean gap {gaps.mean():.3f} levels, "
            f"{(gaps <= 8).mean():.3%} within 8, chances differ by {np.mean(moves):.4f}"
        )


def collection() -> None:
    """`collect`, with controller, labels, compression and disk, against the bare stock env."""
    options = [word for name in DRIVERS for word in ("--controller", name)]
    for episodes in (3, 45):
        steps, folders = steps_in(recorded(episodes)), (new_folder(), new_folder())
        seconds = {
            "Python": cpu(
                package.collect, folders[0], FAST, DRIVERS, episodes, seed=500, progress=False
            ),
            "command": cpu(
                shell,
                *COMMAND,
                "collect",
                folders[1],
                *options,
                "--episodes",
                episodes,
                "--seed",
                500,
            ),
        }
        for interface, spent in seconds.items():
            ratio, detail = stock_step() * steps / spent, f"{spent / steps * 1e6:.0f} us a step"
            show(f"collect, {interface}, {episodes} episodes / stock", ratio, detail)


def workers() -> None:
    """The wall time of `collect` with one worker and with two."""
    seconds = []
    for count in (1, 2):
        start = time.perf_counter()
        package.collect(new_folder(), FAST, DRIVERS, 120, workers=count, progress=False)
        seconds.append(time.perf_counter() - start)
    show(
        "collect, 2 workers / 1 worker, 120 episodes",
        seconds[0] / seconds[1],
        f"{seconds[1]:.1f} s",
    )
