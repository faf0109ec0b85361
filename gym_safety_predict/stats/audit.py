"""An anytime-valid test of intervals against outcomes, by betting against them.

If an interval is right, a bet that the true rate lies beyond it loses on average. So by Ville's
inequality the bettor's wealth ever grows `1 / FALSE_FLAGS` times in at most that share of runs.
"""

import numpy as np

from gym_safety_predict.stats.outcomes import SAFE, UNKNOWN, UNSAFE

FALSE_FLAGS = 0.05
#: How far outside its interval a true rate may lie before that counts.
TOLERANCE = 0.05
_BANDS = 4
_STAKES = np.array([0.15, 0.5, 0.9])


def episode_gains(
    lower: np.ndarray, upper: np.ndarray, labels: np.ndarray, longest: int
) -> np.ndarray:
    """What a stake of 1 wins over an episode, never below -1, as (side, head, bet).

    One side bets on less safety than was promised, and the other on more. Each has a bet on every
    band of promises, so that slack in one cannot hide an error in another, and one on them all.

    Args:
        lower: The intervals' lower ends, (step, ...).
        upper: Their upper ends.
        labels: From `label_table`. An outcome that was cut off counts for the interval.
        longest: The most steps that an episode can have. The stake is spread over that many,
            since an episode's own length depends on how it goes.
    """
    shape = (2, len(labels), -1)
    promised = (np.stack([lower, 1 - upper]) - TOLERANCE).reshape(shape)
    broken = np.stack([labels == UNSAFE, labels == SAFE]).reshape(shape)
    counts = (promised > 0) & (labels != UNKNOWN).reshape(shape[1:])
    gains = np.where(counts, broken / (1 - promised) - 1, 0.0)
    heads = np.arange(2 * gains.shape[2]).reshape(2, 1, -1)
    cells = heads * _BANDS + (promised * _BANDS).astype(np.intp)
    bands = np.bincount(cells.ravel(), gains.ravel(), heads.size * _BANDS).reshape(2, -1, _BANDS)
    return np.dstack([bands, bands.sum(axis=2)]) / max(longest, len(labels))


class Audit:
    """Weighs episodes in the order in which they began."""

    def __init__(self) -> None:
        self.episodes = 0
        #: Once there is one: "less" or "more" often safe than promised.
        self.verdict: str | None = None
        self._wealth = np.zeros(())

    def add(self, gains: np.ndarray) -> None:
        """Settle one episode's `episode_gains`."""
        if self.verdict:
            return
        self.episodes += 1
        # Some of the stake enters at each episode, so that a late change is noticed too.
        before, reserve = self.episodes**-0.5, (self.episodes + 1) ** -0.5
        self._wealth = (self._wealth + before - reserve) * (1 + gains[..., None] * _STAKES)
        if self._wealth.mean() + reserve >= 1 / FALSE_FLAGS:
            self.verdict = "less" if self._wealth[0].sum() > self._wealth[1].sum() else "more"
