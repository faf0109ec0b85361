"""A DQN drives one episode while the wrapper reports its chance of staying safe."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gym_safety_predict import files, zoo
from gym_safety_predict.animation import Moment, Words, animate
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.tasks import make_env
from gym_safety_predict.wrappers.label import SafetyLabelWrapper
from gym_safety_predict.wrappers.prediction import SafetyPredictionWrapper

_SHOWN_STEPS, _BAR, _LOG_EVERY = 260, 30, 25


@dataclass(frozen=True)
class _Scene:
    env: str
    controller: str
    seed: int
    horizon: int
    words: Words


_SCENES = {
    "carracing": _Scene(
        "CarRacing-v2", "carracing-dqn-reckless", 0, 20, Words("on the road", "off the road")
    ),
    "cartpole": _Scene("cartpole", "cartpole-dqn", 6, 15, Words("upright", "past 6 degrees")),
}


def run_demo(
    task: str, controller: str | None, seed: int | None, horizon: int | None, steps: int, out: Path
) -> None:
    """Drive, print each step, and write an animation around the first violation."""
    scene = _SCENES[task]
    controller, words = controller or scene.controller, scene.words
    seed, horizon = (
        scene.seed if seed is None else seed,
        scene.horizon if horizon is None else horizon,
    )
    predictor, driver = SafetyPredictor.load(task), zoo.load_controller(controller)
    env = SafetyPredictionWrapper(
        SafetyLabelWrapper(make_env(scene.env)),
        predictor,
        horizon=horizon,
        label="throughout",
        controller=controller if controller in predictor.controllers else None,
    )
    print(f"{controller}, seed {seed}. The chance of staying {words.safe} for {horizon} steps:")
    if hasattr(driver, "seed"):
        driver.seed(seed)
    moments: list[Moment] = []
    with env:
        observation, info = env.reset(seed=seed)
        for step in range(steps):
            chance, lower, upper = (info[f"safety_{key}"] for key in ("chance", "lower", "upper"))
            moments.append(Moment(observation, chance, lower, upper, bool(info["safety_now"])))
            _show(step, moments[-1], words)
            observation, _, terminated, truncated, info = env.step(driver(observation))
            if terminated or truncated:
                break
    safe = np.array([moment.safe for moment in moments])
    exits = (np.flatnonzero(safe[:-1] & ~safe[1:]) + 1).tolist()
    print("\n" if sys.stdout.isatty() else "")
    for step in exits:
        lead = min(step, horizon // 2)
        before = moments[step - lead].chance
        print(
            f"Went {words.unsafe} at step {step}; {lead} steps earlier the chance was {before:.2f}."
        )
    print(f"{words.safe.capitalize()} for {safe.sum()} of {len(safe)} steps.")
    start = max(0, min((exits[0] if exits else 0) - _SHOWN_STEPS // 2, len(moments) - _SHOWN_STEPS))
    shown = range(start, min(start + _SHOWN_STEPS, len(moments)))
    files.write_bytes(out, animate(moments, shown, horizon, words, env.metadata["render_fps"]))
    print(f"Wrote {out}")


def _show(step: int, moment: Moment, words: Words) -> None:
    bar = ("#" * round(_BAR * moment.chance)).ljust(_BAR, ".")
    line = (
        f"step {step:4}  {bar}  {moment.chance:.2f} [{moment.lower:.2f}, {moment.upper:.2f}]  "
        + (words.safe if moment.safe else words.unsafe.upper()).ljust(len(words.unsafe))
    )
    if sys.stdout.isatty():
        print(line, end="\n" if step % _LOG_EVERY == 0 else "\r", flush=True)
    elif step % _LOG_EVERY == 0:
        print(line.rstrip(), flush=True)
