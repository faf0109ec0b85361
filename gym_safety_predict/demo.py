"""A DQN drives one track while the wrapper reports its chance of staying on the road."""

import sys
from pathlib import Path

import numpy as np

from gym_safety_predict import files, zoo
from gym_safety_predict.animation import Moment, animate
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.tasks import make_env
from gym_safety_predict.wrappers.label import SafetyLabelWrapper
from gym_safety_predict.wrappers.prediction import SafetyPredictionWrapper

_SHOWN_STEPS, _BAR, _LOG_EVERY = 260, 30, 25


def run_demo(controller: str, seed: int, horizon: int, steps: int, out: Path) -> None:
    """Drive, print each step, and write an animation around the first time off the road."""
    predictor, driver = SafetyPredictor.load("carracing"), zoo.load_controller(controller)
    env = SafetyPredictionWrapper(
        SafetyLabelWrapper(make_env("CarRacing-v2"), horizon=horizon),
        predictor,
        horizon=horizon,
        label="throughout",
        controller=controller if controller in predictor.controllers else None,
    )
    print(f"{controller} on track {seed}. The chance of staying on the road for {horizon} steps:")
    if hasattr(driver, "seed"):
        driver.seed(seed)
    moments: list[Moment] = []
    with env:
        observation, info = env.reset(seed=seed)
        for step in range(steps):
            chance, lower, upper = (info[f"safety_{key}"] for key in ("chance", "lower", "upper"))
            moments.append(Moment(observation, chance, lower, upper, bool(info["safety_now"])))
            _show(step, moments[-1])
            observation, _, terminated, truncated, info = env.step(driver(observation))
            if terminated or truncated:
                break
    safe = np.array([moment.safe for moment in moments])
    exits = (np.flatnonzero(safe[:-1] & ~safe[1:]) + 1).tolist()
    print("\n" if sys.stdout.isatty() else "")
    for step in exits:
        lead = min(step, horizon // 2)
        before = moments[step - lead].chance
        print(f"Left the road at step {step}; {lead} steps earlier the chance was {before:.2f}.")
    print(f"On the road for {safe.sum()} of {len(safe)} steps.")
    start = max(0, min((exits[0] if exits else 0) - _SHOWN_STEPS // 2, len(moments) - _SHOWN_STEPS))
    shown = range(start, min(start + _SHOWN_STEPS, len(moments)))
    files.write_bytes(out, animate(moments, shown, horizon, env.metadata["render_fps"]))
    print(f"Wrote {out}")


def _show(step: int, moment: Moment) -> None:
    bar = ("#" * round(_BAR * moment.chance)).ljust(_BAR, ".")
    line = (
        f"step {step:4}  {bar}  {moment.chance:.2f} [{moment.lower:.2f}, {moment.upper:.2f}]  "
        + ("on the road " if moment.safe else "OFF THE ROAD")
    )
    if sys.stdout.isatty():
        print(line, end="\n" if step % _LOG_EVERY == 0 else "\r", flush=True)
    elif step % _LOG_EVERY == 0:
        print(line.rstrip(), flush=True)
