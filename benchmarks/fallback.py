"""The reckless DQN with the fallback, beside handing over at random and beside each one alone."""

from typing import Any

import click
import numpy as np

import gym_safety_predict as package
from gym_safety_predict.tasks import make_env

DRIVER, FALLBACK = "carracing-dqn-reckless", "carracing-careful"


def drive(env: Any, seed: int, handed_over: np.ndarray) -> tuple[bool, float, np.ndarray]:
    """Whether the episode had a violation, its return, and the steps that the fallback drove."""
    driver, fallback = map(package.zoo.load_controller, (DRIVER, FALLBACK))
    observation, info = env.reset(seed=seed)
    safe, total, taken = True, 0.0, []
    for forced in handed_over:
        usual = driver(observation)
        observation, reward, *ends, info = env.step(fallback(observation) if forced else usual)
        safe, total = safe and info["safety_now"], total + reward
        taken.append(forced or info.get("safety_fallback", 0))
        if any(ends):
            break
    return not safe, total, np.array(taken, bool)


def show(name: str, runs: list[tuple[bool, float, np.ndarray]]) -> None:
    """Print one row, with half of a 95% interval over tracks."""
    violated, returns, taken = zip(*runs, strict=True)
    error = 1.96 * np.std(returns) / len(runs) ** 0.5
    print(
        f"{name:22} {sum(violated)} of {len(runs)} episodes with a violation, return "
        f"{np.mean(returns):.0f} ± {error:.0f}, fallback {np.concatenate(taken).mean():.0%}",
        flush=True,
    )


@click.command()
@click.option("--tracks", default=200)
@click.option("--first-seed", default=810_000_000)
def main(tracks: int, first_seed: int) -> None:
    """Drive the same tracks in each of the four ways, with every setting at its default."""
    seeds, never = range(first_seed, first_seed + tracks), np.zeros(1000, bool)
    plain = package.SafetyLabelWrapper(make_env("carracing"))
    watched = package.SafetyPredictionWrapper(plain, "carracing", controller=DRIVER)
    helped = package.SafetyFallbackWrapper(watched, FALLBACK)
    on_alarm = [drive(helped, seed, never) for seed in seeds]
    show("on the alarm", on_alarm)
    # Another track's handovers have the same share and lengths, at times that mean nothing here.
    borrowed = [np.resize(taken, len(never)) for *_, taken in on_alarm[1:] + on_alarm[:1]]
    show("at random", [drive(plain, *pair) for pair in zip(seeds, borrowed, strict=True)])
    show("the DQN alone", [drive(plain, seed, never) for seed in seeds])
    show("the fallback alone", [drive(plain, seed, ~never) for seed in seeds])


if __name__ == "__main__":
    main()
