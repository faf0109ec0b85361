"""The demo's animation: the frames, the chance with the interval, and what then happened."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_VIEW, _WIDTH = 288, 720
_LEFT, _RIGHT, _TOP, _BOTTOM = _VIEW + 40, _WIDTH - 16, 66, 222
_PAPER, _INK, _GRID = (255, 255, 255), (30, 30, 30), (215, 215, 215)
_LINE, _BAND, _SAFE, _UNSAFE = (31, 111, 178), (188, 214, 236), (60, 160, 90), (214, 50, 50)


@dataclass(frozen=True)
class Words:
    """What a task calls being safe, and not."""

    safe: str
    unsafe: str


@dataclass(frozen=True, eq=False)
class Moment:
    """One step of a drive."""

    frame: np.ndarray
    chance: float
    lower: float
    upper: float
    safe: bool


def animate(moments: Sequence[Moment], shown: range, horizon: int, words: Words, fps: int) -> bytes:
    """A GIF of the steps in `shown`, at half speed."""
    pictures = [_picture(moments, shown, step, horizon, words) for step in shown[::2]]
    # One palette for all pictures, so that only what moves is stored.
    swatch = np.vstack(
        [np.asarray(picture) for picture in pictures[:: len(pictures) // 6 + 1]]
        + [np.asarray(pictures[-1])]
    )
    palette = Image.fromarray(swatch).quantize(96, Image.Quantize.FASTOCTREE)
    first, *rest = (
        picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures
    )
    content = io.BytesIO()
    durations = [4000 // fps] * len(rest) + [2000]
    first.save(content, "gif", save_all=True, append_images=rest, duration=durations, loop=0)
    return content.getvalue()


def _picture(
    moments: Sequence[Moment], shown: range, now: int, horizon: int, words: Words
) -> Image.Image:
    def x(step: int) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (step - shown.start) / len(shown)

    def y(chance: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * chance

    picture, moment = Image.new("RGB", (_WIDTH, _VIEW), _PAPER), moments[now]
    picture.paste(
        Image.fromarray(moment.frame.squeeze()).resize((_VIEW, _VIEW), Image.Resampling.NEAREST)
    )
    draw, small, large = (
        ImageDraw.Draw(picture),
        ImageFont.load_default(13),
        ImageFont.load_default(22),
    )
    draw.text(
        (_LEFT, 8), f"Chance of staying {words.safe} for the next {horizon} steps", _INK, small
    )
    draw.text(
        (_LEFT, 28), f"{moment.chance:.2f}  [{moment.lower:.2f}, {moment.upper:.2f}]", _LINE, large
    )
    state, colour = (words.safe, _SAFE) if moment.safe else (words.unsafe, _UNSAFE)
    draw.text((_RIGHT, 28), state, colour, large, "ra")
    for level in (0, 0.5, 1):
        draw.line([(_LEFT, y(level)), (_RIGHT, y(level))], _GRID)
        draw.text((_LEFT - 8, y(level)), f"{level:g}", _INK, small, "rm")
    past = range(shown.start, now + 1)
    for step in past:
        each, left, right = moments[step], x(step), x(step + 1)
        draw.rectangle([left, y(each.upper), right, y(each.lower)], _BAND)
        draw.rectangle([left, _BOTTOM + 14, right, _BOTTOM + 30], _SAFE if each.safe else _UNSAFE)
    draw.line([(x(step), y(moments[step].chance)) for step in past], _LINE, 2)
    draw.text((_LEFT, _BOTTOM + 36), f"What happened: red is {words.unsafe}", _INK, small)
    draw.text((_RIGHT, _BOTTOM + 36), f"step {now}", _INK, small, "ra")
    return picture
