"""The report's figures, after the paper's Figures 4 to 6."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gym_safety_predict.report.results import Bin, Head
from gym_safety_predict.report.tables import TITLES

_BLUE, _ORANGE, _GREY = "#1f6fb2", "#d9822b", "#777777"
_COLUMNS = 4


def _panels(count: int, columns: int = _COLUMNS) -> tuple[Figure, list[Any]]:
    rows = -(-count // columns)
    figure = Figure(figsize=(11, 2.7 * rows + 0.4), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _with_legend(figure: Figure) -> Figure:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False)
    return figure


def _main_bins(head: Head) -> list[Bin]:
    return [each for each in head.overall.bins if not each.opening] or list(head.overall.bins)


def over_horizons(heads: Sequence[Head]) -> Figure:
    """Each metric against the horizon, with its error band."""
    figure, panels = _panels(len(TITLES), columns=3)
    sources = {
        "chance": ("calibrated", _BLUE, "o-"),
        "score": ("before calibration", _ORANGE, ".--"),
        "baseline": ("baseline: safe now", _GREY, ".:"),
    }
    for panel, (metric, title) in zip(panels, TITLES.items(), strict=True):
        for source, (name, colour, style) in sources.items():
            found = [(h.horizon, getattr(h.overall.everything, source)[metric]) for h in heads]
            points = np.array([(k, e.value, e.low, e.high) for k, e in found if e]).reshape(-1, 4)
            panel.plot(*points.T[:2], style, color=colour, label=name, markersize=4)
            panel.fill_between(*points.T[[0, 2, 3]], color=colour, alpha=0.15, linewidth=0)
        panel.set(title=title, xlabel="horizon k")
    return _with_legend(figure)


def reliability(heads: Sequence[Head]) -> Figure:
    """The rate seen in each bin against its score, and against its chance with the interval."""
    figure, panels = _panels(len(heads))
    for panel, head in zip(panels, heads, strict=True):
        rows = [(b.score, b.chance, b.lower, b.upper, b.safe_rate) for b in _main_bins(head)]
        score, chance, lower, upper, rate = (
            np.array(sorted(rows, key=lambda r: r[1])).reshape(-1, 5).T
        )
        panel.plot([0, 1], [0, 1], color=_GREY, linewidth=0.7)
        panel.vlines(chance, lower, upper, _BLUE, alpha=0.3, linewidth=5, label="interval")
        panel.plot(score, rate, "x", color=_ORANGE, label="before calibration")
        panel.plot(chance, rate, "o", color=_BLUE, markersize=4, label="calibrated")
        panel.set(title=f"k = {head.horizon}", xlabel="predicted", ylabel="safe rate")
    return _with_legend(figure)


def bounds_against_errors(heads: Sequence[Head]) -> Figure:
    """Each bin's interval, behind its error on resampled test episodes."""
    figure, panels = _panels(len(heads))
    for panel, head in zip(panels, heads, strict=True):
        bins = _main_bins(head)
        places = np.arange(1, len(bins) + 1)
        widths, below = [b.upper - b.lower for b in bins], [b.lower - b.chance for b in bins]
        errors = np.array([b.errors for b in bins]).reshape(-1, 5).T
        panel.bar(places, widths, bottom=below, color=_BLUE, alpha=0.3, label="interval")
        panel.vlines(places, errors[0], errors[4], "black", linewidth=1, label="test error, 95%")
        panel.vlines(places, errors[1], errors[3], _ORANGE, linewidth=5, label="test error, 50%")
        panel.axhline(0, color=_GREY, linewidth=0.7)
        panel.use_sticky_edges = False
        panel.set(title=f"k = {head.horizon}", xlabel="bin", ylabel="rate - chance", xticks=places)
    return _with_legend(figure)
