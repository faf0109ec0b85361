"""Calibrations for both labels and every horizon of a model, kept in their logical order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gym_safety_predict.stats.calibration import (
    Calibration,
    Samples,
    Settings,
    interval,
)
from gym_safety_predict.stats.calibrators import Curve
from gym_safety_predict.stats.outcomes import UNKNOWN

#: Indexed by label, then by horizon.
Grid = tuple[tuple[Calibration, ...], tuple[Calibration, ...]]


class Curves:
    """Every head's calibrator in one interpolation: head i's knots are moved to [2i, 2i + 1]."""

    def __init__(self, curves: Sequence[Curve]) -> None:
        self.offsets = 2.0 * np.arange(len(curves)).reshape(2, -1)
        self._scores = np.concatenate(
            [np.array([-0.5, *c.scores, 1.25]) + 2 * i for i, c in enumerate(curves)]
        )
        self._chances = np.concatenate([[c.chances[0], *c.chances, c.chances[-1]] for c in curves])

    def ordered_chances(self, moved_scores: np.ndarray) -> np.ndarray:
        """Chances (..., label, horizon) where "throughout" never rises with k nor passes "at"."""
        chances: np.ndarray = np.interp(moved_scores, self._scores, self._chances)
        throughout = chances[..., 1, :]
        np.minimum.accumulate(np.minimum(throughout, chances[..., 0, :]), -1, out=throughout)
        return chances


class GridLookup:
    """Applies a grid to all heads at once, in a handful of NumPy calls."""

    def __init__(self, grid: Grid) -> None:
        heads = [*grid[0], *grid[1]]
        self._curves = Curves([head.curve for head in heads])
        edges, shifts = zip(*(head.margin_table() for head in heads), strict=True)
        # An edge past each head's scores starts the next head's first row.
        self._edges = np.concatenate([np.append(own, 1.5) + 2 * i for i, own in enumerate(edges)])
        self._shifts = np.concatenate(shifts, axis=1)

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """Chance, lower and upper, stacked, for scores shaped (..., label, horizon)."""
        moved = scores + self._curves.offsets
        bins = self._edges.searchsorted(moved, "right")
        return interval(self._curves.ordered_chances(moved), self._shifts, bins)


def fit_grid(
    calibration: Samples,
    validation: Samples,
    settings: Settings,
    controllers: np.ndarray | None = None,
    curves_of: Grid | None = None,
) -> Grid:
    """Calibrate each head, enforce the order, and only then bound the final chances.

    Args:
        calibration: Scores and labels shaped (sample, label, horizon).
        validation: The same, from other episodes.
        settings: How to calibrate and bound.
        controllers: Each episode's controller, for a bound that holds for a new one.
        curves_of: A grid whose calibrators to keep, so that only the bounds are new.
    """
    heads = list(np.ndindex(calibration.scores.shape[1:]))
    curves = [each.curve for row in curves_of or () for each in row] or [
        settings.fit_curve(_known(calibration, head)[0]) for head in heads
    ]
    stacked = Curves(curves)
    chances = stacked.ordered_chances(validation.scores + stacked.offsets)
    fitted = []
    for head, curve in zip(heads, curves, strict=True):
        samples, known = _known(validation, head)
        final = chances[:, *head][known]
        fitted.append(
            settings.bound(
                curve, _known(calibration, head)[0], samples, final, controllers, narrow=True
            )
        )
    return tuple(fitted[: len(heads) // 2]), tuple(fitted[len(heads) // 2 :])


def _known(samples: Samples, head: Any) -> tuple[Samples, np.ndarray]:
    labels = samples.labels[:, *head]
    known = labels != UNKNOWN
    own = Samples(samples.scores[:, *head], labels, samples.episodes, samples.longest)
    return own.where(known), known
