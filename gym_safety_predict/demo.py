"""A weak DQN drives one episode twice: on its own, and with a fallback."""

import io
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gym_safety_predict import files, zoo
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.tasks import make_env
from gym_safety_predict.wrappers.fallback import SafetyFallbackWrapper
from gym_safety_predict.wrappers.label import SafetyLabelWrapper
from gym_safety_predict.wrappers.prediction import SafetyPredictionWrapper
from gym_safety_predict.wrappers.render import SafetyRenderWrapper

_SHOWN_STEPS, _SHOW_EVERY, _WIDTH, _TITLE_HEIGHT, _GAP = 240, 2, 340, 26, 10
_BAR, _LOG_EVERY = 30, 25


@dataclass(frozen=True)
class _Scene:
    env: str
    controller: str
    fallback: str
    seed: int
    horizon: int
    #: What the task calls being safe, and not.
    safe: str
    unsafe: str


_SCENES = {
    "carracing": _Scene(
        "CarRacing-v2", "carracing-dqn-reckless", "carracing-careful", 0, 20,
        "on the road", "off the road",
    ),
    "cartpole": _Scene(
        "cartpole", "cartpole-dqn-learner", "cartpole-careful", 0, 15, "upright", "past 6 degrees"
    ),
}  # fmt: skip


class _Doubles(gym.ActionWrapper[Any, Any, Any]):
    """Under NumPy 2, the car of Gymnasium 0.29 fails on float32 actions."""

    def action(self, action: Any) -> Any:
        return action.astype(np.float64) if isinstance(action, np.ndarray) else action


def run_demo(task: str, steps: int, out: Path, **changes: Any) -> None:
    """Drive, print each step, and write an animation around the first violation."""
    scene = replace(_SCENES[task], **{key: new for key, new in changes.items() if new is not None})
    predictor = SafetyPredictor.load(task)
    alone, helped = (_watched(scene, predictor, fallback) for fallback in (False, True))
    print(
        f"{scene.controller}, seed {scene.seed}. "
        f"The chance of staying {scene.safe} for {scene.horizon} steps:"
    )
    with alone, helped:
        left, infos = _film(alone, _printed(_drive(alone, scene, steps), scene), scene, "Alone")
        print("\n" if sys.stdout.isatty() else "")
        first = _tell_violations(infos, scene)
        right, helped_infos = _film(helped, _drive(helped, scene, steps), scene, "With a fallback")
    for title, run in (("Alone", infos), ("With a fallback", helped_infos)):
        safe, taken = (sum(i.get(f"safety_{key}", 0) for i in run) for key in ("now", "fallback"))
        share = f"; {scene.fallback} drove {taken:.0f} of them" if run is helped_infos else ""
        print(f"{title}: {scene.safe} for {safe:.0f} of {len(run)} steps{share}.")
    count, longest = _SHOWN_STEPS // _SHOW_EVERY, max(len(left), len(right))
    start = max(0, min(first // _SHOW_EVERY - count // 2, longest - count))
    pairs = [
        [film[min(place, len(film) - 1)] for film in (left, right)]
        for place in range(start, min(start + count, longest))
    ]
    files.write_bytes(out, _gif(pairs, 2000 * _SHOW_EVERY // alone.metadata["render_fps"]))
    print(f"Wrote {out}")


def _watched(scene: _Scene, predictor: SafetyPredictor, fallback: bool) -> gym.Env[Any, Any]:
    env: gym.Env[Any, Any] = SafetyPredictionWrapper(
        SafetyLabelWrapper(_Doubles(make_env(scene.env, render_mode="rgb_array"))),
        predictor,
        horizon=scene.horizon,
        label="throughout",
        controller=scene.controller if scene.controller in predictor.controllers else None,
    )
    env = SafetyFallbackWrapper(env, scene.fallback) if fallback else env
    return SafetyRenderWrapper(env, width=_WIDTH)


def _drive(env: gym.Env[Any, Any], scene: _Scene, steps: int) -> Iterator[dict[str, Any]]:
    driver = zoo.load_controller(scene.controller)
    if hasattr(driver, "seed"):
        driver.seed(scene.seed)
    observation, info = env.reset(seed=scene.seed)
    for _ in range(steps):
        yield info
        observation, _, terminated, truncated, info = env.step(driver(observation))
        if terminated or truncated:
            return


def _printed(infos: Iterator[dict[str, Any]], scene: _Scene) -> Iterator[dict[str, Any]]:
    for step, info in enumerate(infos):
        chance, lower, upper = (info[f"safety_{key}"] for key in ("chance", "lower", "upper"))
        state = scene.safe if info["safety_now"] else scene.unsafe.upper()
        line = (
            f"step {step:4}  {'#' * round(_BAR * chance):.<{_BAR}}  "
            f"{chance:.2f} [{lower:.2f}, {upper:.2f}]  {state:{len(scene.unsafe)}}  "
            + ("alarm" if info["safety_alarm"] else "     ")
        )
        if sys.stdout.isatty():
            print(line, end="\n" if step % _LOG_EVERY == 0 else "\r", flush=True)
        elif step % _LOG_EVERY == 0:
            print(line.rstrip(), flush=True)
        yield info


def _tell_violations(infos: list[dict[str, Any]], scene: _Scene) -> int:
    """Print what was known before each violation, and return the first one's step."""
    safe = np.array([info["safety_now"] for info in infos], bool)
    exits = (np.flatnonzero(safe[:-1] & ~safe[1:]) + 1).tolist()
    for step in exits:
        lead = min(step, scene.horizon // 2)
        chance = infos[step - lead]["safety_chance"]
        print(
            f"Went {scene.unsafe} at step {step}; {lead} steps earlier the chance was {chance:.2f}."
        )
    return exits[0] if exits else 0


def _film(
    env: gym.Env[Any, Any], drive: Iterator[dict[str, Any]], scene: _Scene, title: str
) -> tuple[list[Image.Image], list[dict[str, Any]]]:
    """Pictures of a drive, each under a line that says how things stand, and every step's info."""
    pictures, infos, font = [], [], ImageFont.load_default(15)
    for step, info in enumerate(drive):
        infos.append(info)
        if step % _SHOW_EVERY == 0:
            frame, margins = np.asarray(env.render()), ((_TITLE_HEIGHT, 0), (0, _GAP), (0, 0))
            pictures.append(Image.fromarray(np.pad(frame, margins, constant_values=255)))
            draw, safe = ImageDraw.Draw(pictures[-1]), info["safety_now"]
            draw.text((4, 4), title, "black", font)
            state, colour = (scene.safe, "green") if safe else (scene.unsafe.upper(), "red")
            draw.text((_WIDTH - 4, 4), state, colour, font, "ra")
    return pictures, infos


def _gif(pairs: list[list[Image.Image]], milliseconds: int) -> bytes:
    frames = [np.hstack(list(map(np.asarray, pair)))[:, :-_GAP] for pair in pairs]
    # One palette for all pictures, so that only what moves is stored.
    swatch = Image.fromarray(np.vstack(frames[:: len(frames) // 12 + 1]))
    palette = swatch.quantize(64, Image.Quantize.FASTOCTREE)
    first, *rest = (
        Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE)
        for frame in frames
    )
    content, durations = io.BytesIO(), [milliseconds] * len(rest) + [2000]
    first.save(content, "gif", save_all=True, append_images=rest, duration=durations, loop=0)
    return content.getvalue()
