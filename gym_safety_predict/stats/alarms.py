"""A threshold on the score that flags a promised share of first violations in good time."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.records import Record
from gym_safety_predict.stats.calibrators import Probability

MISS_RATE = 0.1
#: A threshold is kept for each of these miss rates, since the scores are not.
MISS_RATES = np.arange(1, 51) / 100
#: Unless told otherwise, the longest lead that counts is this many times the shortest.
LEAD_RATIO = 4

#: The shortest lead in steps, or the shortest and the longest.
Lead = int | Sequence[int]


class Alarm(Record):
    """For one range of leads: the "throughout" score at or below which the alarm is up."""

    lead: tuple[PositiveInt, PositiveInt]
    horizon: PositiveInt
    #: The independent first violations behind it.
    violations: NonNegativeInt
    #: One for each of `MISS_RATES`; None where the violations are too few.
    thresholds: tuple[Probability | None, ...] = Field(
        min_length=len(MISS_RATES), max_length=len(MISS_RATES)
    )

    @model_validator(mode="after")
    def _check_lead(self) -> Self:
        if self.lead[0] > self.lead[1]:
            raise ValueError("expected the shortest lead first")
        return self

    def threshold(self, miss_rate: float) -> float | None:
        """The threshold for the highest kept miss rate that does not pass this one."""
        return self.thresholds[int(np.searchsorted(MISS_RATES, miss_rate + 1e-9)) - 1]


def checked_miss_rate(miss_rate: Any) -> float:
    """Refuse a miss rate that is out of range."""
    if not isinstance(miss_rate, Real) or not MISS_RATES[0] <= miss_rate <= MISS_RATES[-1]:
        raise SafetyPredictError(f"expected a miss rate from 0.01 to 0.5, got {miss_rate!r}")
    return float(miss_rate)


def checked_lead(lead: Any) -> tuple[int, int]:
    """The shortest and the longest lead."""
    pair: Any = (lead, LEAD_RATIO * int(lead)) if isinstance(lead, Integral) else lead
    is_pair = isinstance(pair, Sequence) and len(pair) == 2 and not isinstance(lead, bool)
    if not (is_pair and all(isinstance(k, Integral) for k in pair) and 1 <= pair[0] <= pair[1]):
        raise SafetyPredictError(
            f"expected a lead of at least 1 whole step, or (shortest, longest), got {lead!r}"
        )
    return int(pair[0]), int(pair[1])


def lead_up(safe: np.ndarray, lead: tuple[int, int], first_ready_step: int) -> slice | None:
    """The steps at which an alarm is in time for the first violation, unless that is too early."""
    first = int(safe.argmin())
    start = first - lead[1]
    return slice(start, first - lead[0] + 1) if start >= first_ready_step else None


def fewest_violations(miss_rate: float, alpha: float) -> int:
    """How many first violations it takes to set any threshold."""
    return int(np.ceil(np.log(alpha) / np.log1p(-miss_rate)))


def conformal_thresholds(lowest: np.ndarray, units: np.ndarray, alpha: float) -> list[float | None]:
    """For each of `MISS_RATES`, a threshold that keeps it in 1 - alpha of calibrations.

    Args:
        lowest: Each episode's lowest score in the lead-up to its first violation.
        units: Numbers them so that those with different numbers are independent. Each unit
            weighs the same, so that a controller that seldom fails is not drowned out.
        alpha: The share of calibrations whose true miss rate may pass the promised one.
    """
    from scipy.special import bdtr

    # A threshold that j of n calibration scores exceed misses a Beta(j + 1, n - j) share.
    _, owners, sizes = np.unique(units, return_inverse=True, return_counts=True)
    ranks = (bdtr(np.arange(len(sizes))[:, None], len(sizes), MISS_RATES) <= alpha).sum(axis=0)
    falling = np.argsort(-lowest)
    places = np.cumsum(1 / sizes[owners[falling]]).searchsorted(ranks - 1 + 1e-9)
    return [float(lowest[falling[p]]) if r else None for r, p in zip(ranks, places, strict=True)]
