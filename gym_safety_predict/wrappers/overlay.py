"""Drawing a prediction under a frame."""

import functools
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.wrappers.outcomes import Entry
from gym_safety_predict.wrappers.reporting import Reporter

WIDTH, PANEL_HEIGHT = 400, 160
_PAPER, _INK, _GRID, _FAINT = (255, 255, 255), (30, 30, 30), (215, 215, 215), (130, 130, 130)
_LINE, _BAND, _ALARM, _FALLBACK = (31, 111, 178), (188, 214, 236), (214, 40, 40), (235, 150, 20)
_font = functools.cache(ImageFont.load_default)


def check_drawable(render_mode: str | None, width: Any) -> None:
    """Refuse an env that gives no frames to draw on, or a width that the panel does not fit."""
    if render_mode != "rgb_array":
        raise SafetyPredictError(
            f"drawing needs an env made with render_mode='rgb_array', got {render_mode!r}"
        )
    if not isinstance(width, int) or not 300 <= width <= 4096 or width % 2:
        raise SafetyPredictError(f"expected an even width from 300 to 4096 pixels, got {width!r}")


def drawn(
    frame: Any, reporter: Reporter, entry: Entry | None, info: dict[str, Any], width: int
) -> np.ndarray:
    """The frame at this width, above a panel for the prediction that `info` came with."""
    view = Image.fromarray(np.asarray(frame).squeeze())
    height = 2 * max(1, round(view.height * width / view.width / 2))  # Video codecs want it even.
    picture = Image.new("RGB", (width, height + PANEL_HEIGHT), _PAPER)
    smooth = Image.Resampling.BOX if view.width > width else Image.Resampling.NEAREST
    picture.paste(view.resize((width, height), smooth))
    if entry is not None:
        draw = ImageDraw.Draw(picture)
        flags = {name: info.get(reporter.prefix + name) for name in ("ready", "fallback")}
        flags |= {"trusted": entry.trusted, "alarm": entry.alarm}
        _flags(draw, flags, width, height)
        colour = _LINE if flags["ready"] and flags["trusted"] else _FAINT
        _figures(draw, reporter, entry, flags, colour, width, height)
        _curve(draw, reporter, entry, colour, (40, height + 62, width - 20, picture.height - 26))
    return np.array(picture)


def _flags(draw: ImageDraw.ImageDraw, flags: dict[str, Any], width: int, height: int) -> None:
    if flags["alarm"]:
        draw.rectangle((0, 0, width - 1, height - 1), outline=_ALARM, width=5)
    badges = (("alarm", _ALARM, 14, "la"), ("fallback", _FALLBACK, width - 14, "ra"))
    for name, colour, x, anchor in badges:
        if flags[name]:
            left, top, right, bottom = draw.textbbox((x, 10), name.upper(), _font(18), anchor)
            draw.rectangle((left - 5, top - 5, right + 5, bottom + 5), colour)
            draw.text((x, 10), name.upper(), _PAPER, _font(18), anchor)


def _figures(
    draw: ImageDraw.ImageDraw,
    reporter: Reporter,
    entry: Entry,
    flags: dict[str, Any],
    colour: tuple[int, int, int],
    width: int,
    top: int,
) -> None:
    chance, lower, upper = entry.values[:, *reporter.head]
    when = "in" if reporter.label == "at" else "for the next"
    title = f"Chance of being safe {when} {reporter.horizons[0]} steps"
    draw.text((10, top + 6), title, _INK, _font(13))
    draw.text((10, top + 24), f"{chance:.2f}  [{lower:.2f}, {upper:.2f}]", colour, _font(22))
    doubt = "NOT TRUSTED" if not flags["trusted"] else "" if flags["ready"] else "not ready"
    draw.text((width - 10, top + 30), doubt, _INK if flags["trusted"] else _ALARM, _font(14), "ra")


def _curve(
    draw: ImageDraw.ImageDraw,
    reporter: Reporter,
    entry: Entry,
    colour: tuple[int, int, int],
    box: tuple[int, int, int, int],
) -> None:
    """The chance and its interval over every horizon."""
    (left, top, right, bottom), horizons = box, reporter.predictor.horizons
    xs = [left + (right - left) * k / horizons[-1] for k in horizons]
    chance, lower, upper = (
        list(zip(xs, (bottom - (bottom - top) * row).tolist(), strict=True))
        for row in entry.values[:, reporter.head[0]]
    )
    band = _BAND if colour == _LINE else _GRID
    draw.polygon(lower + upper[::-1], band, band)
    for level in (0, 0.5, 1):
        y = bottom - (bottom - top) * level
        draw.line([(left, y), (right, y)], _GRID)
        draw.text((left - 6, y), f"{level:g}", _INK, _font(11), "rm")
    draw.line(chance, colour, 2)
    x, y = chance[reporter.head[1]]
    draw.ellipse((x - 4, y - 4, x + 4, y + 4), colour)
    for place, text in ((left, "0"), ((left + right) / 2, "steps ahead"), (right, horizons[-1])):
        draw.text((place, bottom + 6), str(text), _INK, _font(11), "ma")
