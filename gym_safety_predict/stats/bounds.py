"""Bounds on each bin's average error: how far the true rate can lie below or above the chance."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gym_safety_predict.errors import SafetyPredictError

#: Algorithm 1's N and M, as the paper has them for the car.
PAPER_RESAMPLING = (1000, 200)
#: Resamples that fall beyond each bound; more of them steady the quantile.
_TAIL_RESAMPLES = 25
#: So that a bin in which nothing ever fails gets an interval that reaches 1, not nearly 1.
_SLACK = 1e-4
_WIDEST_BIN = 0.35
_BLOCK_WEIGHTS = 1 << 22


@dataclass(frozen=True, eq=False)
class Binned:
    """Validation samples, as flat arrays of one length.

    Attributes:
        chances: The final chances.
        worst: 1 where the outcome is known to be safe, else 0.
        best: 0 where the outcome is known to be unsafe, else 1.
        episodes: Each sample's episode, numbered from 0.
        bins: Each sample's bin.
        bin_count: How many bins there are.
    """

    chances: np.ndarray
    worst: np.ndarray
    best: np.ndarray
    episodes: np.ndarray
    bins: np.ndarray
    bin_count: int

    @cached_property
    def totals(self) -> np.ndarray:
        """Counts, worst residuals and best residuals, summed to (3, episode, bin)."""
        shape = (int(self.episodes.max(initial=0)) + 1, self.bin_count)
        cells = self.episodes * self.bin_count + self.bins
        values = (None, self.worst - self.chances, self.best - self.chances)
        return np.stack([np.bincount(cells, v, math.prod(shape)).reshape(shape) for v in values])

    @cached_property
    def members(self) -> list[np.ndarray]:
        """The positions of each bin's samples."""
        order = np.argsort(self.bins.astype(np.int16), kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.bins, minlength=self.bin_count))[:-1])


def check_settings(alpha: float, bins: int) -> None:
    """Refuse a miscoverage level or a bin count that is out of range."""
    if not isinstance(alpha, float | np.floating) or not 0.001 <= alpha < 0.5:
        raise SafetyPredictError(f"expected alpha from 0.001 to below 0.5, got {alpha!r}")
    if not isinstance(bins, int | np.integer) or not 1 <= bins <= 1000:
        raise SafetyPredictError(f"expected 1 to 1000 bins, got {bins!r}")


def equal_count_edges(scores: np.ndarray, bins: int) -> np.ndarray:
    """The inner edges of the paper's adaptive bins (Definition 9). Ties merge bins."""
    ordered = np.sort(scores)
    edges = np.unique(ordered[np.arange(1, bins) * len(ordered) // bins] if len(ordered) else [])
    return edges[edges > ordered[:1].max(initial=0.0)]


def narrowed(edges: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """More edges, so that no bin spans much of the range of the scores.

    Where failures are rare, one bin of equal count holds every alarming score, and its average
    error says little about any of them.
    """
    ends = np.concatenate([[scores.min(initial=1.0)], edges, [scores.max(initial=0.0)]])
    pieces = np.maximum(np.ceil(np.diff(ends) / _WIDEST_BIN), 1).astype(int)
    added = (np.linspace(ends[i], ends[i + 1], count + 1)[1:-1] for i, count in enumerate(pieces))
    return np.sort(np.concatenate([edges, *added]))


def conformal_quantile(values: np.ndarray, miss: float) -> np.ndarray:
    """Along axis 0, what one more exchangeable value exceeds with a chance of at most `miss`."""
    rank = math.ceil((len(values) + 1) * (1 - miss) - 1e-9)
    if rank > len(values):
        return np.full(values.shape[1:], np.inf)
    quantile: np.ndarray = np.partition(values, rank - 1, axis=0)[rank - 1]
    return quantile


def paper_margins(
    samples: Binned,
    alpha: float,
    random: np.random.Generator,
    size: int = PAPER_RESAMPLING[0],
    resamples: int = PAPER_RESAMPLING[1],
) -> np.ndarray:
    """Algorithm 1, which resamples frames as if they were independent. Returns (2, bin)."""
    residuals, margins = samples.worst - samples.chances, np.ones(samples.bin_count)
    for index, members in enumerate(samples.members):
        if len(members):
            errors = np.abs(random.choice(residuals[members], (resamples, size)).mean(axis=1))
            margins[index] = min(1.0, float(conformal_quantile(errors, alpha)))
    return np.stack([margins, margins])


def episode_margins(
    samples: Binned, alpha: float, random: np.random.Generator, longest: int = 0
) -> np.ndarray:
    """Algorithm 1 with the episode as the unit, and a phantom episode for what was not seen.

    Each resample gives every episode an exponential weight. The phantom sits in the bin and is
    wrong throughout, for as many samples as the longest episode has or, with `longest`, can have.
    With episodes of one sample, this is the Clopper-Pearson bound.

    Returns:
        (2, bin): how far the true rate can lie below, and above, the mean chance.
    """
    counts, worst, best = samples.totals
    # Half of alpha is held back: the quantile of a ratio is only approximate.
    tail = alpha / 4
    # A kind of episode that 1 - alpha of samples would contain weighs at most log(1 / alpha)
    # whole episodes, and the phantom's weight at the tail is log(1 / tail).
    unseen = max(longest, counts.sum(axis=1).max()) * math.log(alpha) / math.log(tail)
    phantom = np.maximum(counts.max(axis=0), max(unseen, 1.0))
    in_bins = [samples.chances[members] for members in samples.members]
    means = np.array([chances.mean() if len(chances) else 0.5 for chances in in_bins])
    table = np.block([[counts, -worst, best], [phantom, phantom * means, phantom * (1 - means)]])
    sums = _reweighted_sums(table, math.ceil(_TAIL_RESAMPLES / tail), random)
    sizes, below, above = np.split(sums, 3, axis=1)
    errors = conformal_quantile(np.stack([below / sizes, above / sizes], axis=1), tail)
    return np.array(
        [
            _margins(chances, below, above, 1.0)
            for chances, (below, above) in zip(in_bins, errors.T + _SLACK, strict=True)
        ]
    ).T


def controller_margins(samples: Binned, controllers: np.ndarray, alpha: float) -> np.ndarray:
    """A split conformal bound with the controller as the unit. Returns (2, bin).

    Args:
        samples: From controllers that neither the model nor the calibrator has seen.
        controllers: The controller of each episode.
        alpha: The share of new controllers whose error may pass the bound.
    """
    margins, owners = np.ones(samples.bin_count), controllers[samples.episodes]
    for index, members in enumerate(samples.members):
        needed = []
        for controller in np.unique(owners[members]):
            own = members[owners[members] == controller]
            chances = samples.chances[own]
            below, above = chances - samples.worst[own], samples.best[own] - chances
            needed.append(max(_margins(chances, below.mean(), above.mean())))
        margins[index] = min(1.0, float(conformal_quantile(np.array(needed), alpha)))
    return np.stack([margins, margins])


def _reweighted_sums(table: np.ndarray, resamples: int, random: np.random.Generator) -> np.ndarray:
    rows = table.astype(np.float32)
    block = max(1, _BLOCK_WEIGHTS // len(rows))
    sizes = np.diff([*range(0, resamples, block), resamples])
    sums = [random.standard_exponential((size, len(rows)), np.float32) @ rows for size in sizes]
    return np.concatenate(sums).astype(np.float64)


def _margins(
    chances: np.ndarray, below: float, above: float, beyond: float | None = None
) -> tuple[float, float]:
    """Margins that move the bin's mean chance this far, although ends are clipped to [0, 1]."""
    ordered = np.sort(chances)
    return _reaching(ordered, below, beyond), _reaching(1 - ordered[::-1], above, beyond)


def _reaching(room: np.ndarray, shift: float, beyond: float | None) -> float:
    """The least margin c with mean(min(c, room)) >= shift, for sorted `room`; else `beyond`."""
    if not len(room):
        return 1.0
    reached = (np.cumsum(room) + room * np.arange(len(room))[::-1]) / len(room)
    return float(np.interp(shift, np.append(0.0, reached), np.append(0.0, room), right=beyond))
