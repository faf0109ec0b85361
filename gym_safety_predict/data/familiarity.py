"""The range of the calibration's frames, and how far a new frame lies outside it."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveFloat

from gym_safety_predict.data.signatures import ASPECTS, HISTOGRAMS, SIZE
from gym_safety_predict.records import Record

_OUTSIDE_RANGE, _PAST_LIMIT, _HARD_STOPS = 0.0005, 0.005, 0.012  # Shares of the frames.
_HEADROOM = 0.3
_MOST_FRAMES = 100_000


def _tails() -> np.ndarray:
    """Columns that sum each histogram from either end."""
    places = np.arange(SIZE)[:, None]
    columns = [
        (side * places >= side * places[bins].T) & (bins.start <= places) & (places < bins.stop)
        for bins in HISTOGRAMS
        for side in (1, -1)
    ]
    return np.hstack(columns).astype(np.float32)


_TAILS = _tails()
_ASPECT_OF = np.repeat(np.arange(len(ASPECTS)), list(ASPECTS.values()))
_MEMBERS = np.eye(len(ASPECTS), dtype=np.float32)[
    np.append(_ASPECT_OF[_TAILS.argmax(0)], _ASPECT_OF)
]


def _with_tails(signatures: np.ndarray) -> np.ndarray:
    """In a plain scene any one level may be missing, but not all the bright or the dark ones."""
    numbers = signatures.astype(np.float32)
    return np.concatenate([np.sqrt((numbers * numbers) @ _TAILS), numbers], axis=-1)


Ends = Annotated[
    tuple[Annotated[int, Field(ge=0, le=255)], ...],
    Field(min_length=len(_MEMBERS), max_length=len(_MEMBERS)),
]


class Familiar(Record):
    """The usual range of each number that describes a frame, and each aspect's most excess."""

    low: Ends
    high: Ends
    limits: tuple[PositiveFloat, ...] = Field(min_length=len(ASPECTS), max_length=len(ASPECTS))

    @classmethod
    def fit(cls, episodes: Sequence[np.ndarray]) -> Self:
        """The limits allow for how far each half of the episodes strays from the other's ranges."""
        halves = [_sample(episodes[first::2]) for first in (0, 1)]
        if not all(map(len, halves)):
            return cls(
                low=(0,) * len(_MEMBERS), high=(255,) * len(_MEMBERS), limits=(1,) * len(ASPECTS)
            )
        excess = np.concatenate(
            [Strangeness(cls._spanning(halves[i]))(halves[1 - i]) for i in (0, 1)], dtype=float
        )
        limits = np.quantile(excess, 1 - _PAST_LIMIT, 0) + _HEADROOM
        spanning = cls._spanning(np.concatenate(halves))
        return cls(
            low=spanning.low,
            high=(*spanning.high[:-1], _usual_stop(episodes)),
            limits=(*limits[:-1].round(3).tolist(), _HEADROOM),
        )

    @classmethod
    def _spanning(cls, rows: np.ndarray) -> Self:
        ends = (
            np.quantile(_with_tails(rows), [_OUTSIDE_RANGE, 1 - _OUTSIDE_RANGE], 0)
            .round()
            .astype(int)
        )
        return cls(low=ends[0].tolist(), high=ends[1].tolist(), limits=(1,) * len(ASPECTS))


def _usual_stop(episodes: Sequence[np.ndarray]) -> int:
    """A rare hard stop stands for long, and must not make every frozen camera familiar."""
    stops = np.concatenate([each[:, -1] for each in episodes])
    onsets = stops[1:][(stops[1:] > 0) & (stops[:-1] == 0)]
    usual = np.quantile(onsets, 0.9) if len(onsets) else 0
    return int(max(usual, np.quantile(stops, 1 - _HARD_STOPS)))


def _sample(episodes: Sequence[np.ndarray]) -> np.ndarray:
    rows = np.concatenate([np.zeros((0, SIZE), np.uint8), *episodes])
    return rows[:: len(rows) // _MOST_FRAMES + 1]


class Strangeness:
    """Maps signatures (..., SIZE) to (..., aspect), where more than 1 is unfamiliar."""

    def __init__(self, familiar: Familiar) -> None:
        self._low, self._high = np.array([familiar.low, familiar.high], np.float32)
        # What hardly varied in the calibration counts the most.
        widths = self._high - self._low + 8
        self._weights = _MEMBERS / widths[:, None] / np.array(familiar.limits, np.float32)

    def __call__(self, signatures: np.ndarray) -> np.ndarray:
        """How far the signatures lie outside the usual ranges."""
        numbers = _with_tails(signatures)
        outside = np.maximum(self._low - numbers, numbers - self._high)
        return np.maximum(outside, 0, out=outside) @ self._weights
