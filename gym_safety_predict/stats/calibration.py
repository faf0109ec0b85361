"""From scores to chances with intervals, for one horizon and one label."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from gym_safety_predict import records
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.stats import bounds
from gym_safety_predict.stats.alarms import Lead, checked_lead
from gym_safety_predict.stats.calibrators import (
    Curve,
    Probability,
    checked_calibrators,
    select_curve,
)
from gym_safety_predict.stats.outcomes import SAFE, UNKNOWN, UNSAFE
from gym_safety_predict.stats.splits import deal, random_generator, require_episodes

#: The shares of episodes that fit the calibrator and that bound it. Bounds need far more.
CALIBRATION_SHARES = (0.25, 0.75)
FEWEST_EPISODES = 4
METHODS = ("episode", "paper")
_ZERO, _ONE = np.zeros(()), np.ones(())  # NumPy takes these faster than Python numbers.


class Calibration(records.Record):
    """A calibrator, with a bound on the average error in each bin of the raw score."""

    curve: Curve
    #: Bin i holds scores from `edges[i - 1]` up to, but not including, `edges[i]`.
    edges: tuple[Probability, ...]
    #: How far the interval reaches below and above the chance, in each bin.
    below: tuple[Probability, ...]
    above: tuple[Probability, ...]
    #: Scores outside this range are far from any that was seen, and get the interval [0, 1].
    familiar: tuple[float, float]
    #: The share of safe samples: the chance at which a 1:1 class balance calls "safe".
    safe_rate: Probability

    @model_validator(mode="after")
    def _check_bins(self) -> Self:
        sizes = {len(self.below), len(self.above), len(self.edges) + 1}
        if len(sizes) > 1 or (np.diff(self.margin_table()[0]) < 0).any():
            raise ValueError("bins need rising edges, and one margin a bin on each side")
        return self

    def bin_of(self, scores: Any) -> np.ndarray:
        """The bin of each score."""
        return np.searchsorted(self.edges, checked_scores(scores), "right")

    def predict(self, scores: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The chance of each score, and the lower and upper ends of its interval."""
        scores = checked_scores(scores)
        edges, shifts = self.margin_table()
        chance, lower, upper = interval(
            self.curve(scores), shifts, edges.searchsorted(scores, "right")
        )
        return chance, lower, upper

    def margin_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Edges, and each bin's shifts for `interval`. The end bins hold unfamiliar scores."""
        edges = np.array([self.familiar[0], *self.edges, self.familiar[1]])
        below, above = np.array([1, *self.below, 1], float), np.array([1, *self.above, 1], float)
        return edges, np.stack([np.zeros_like(below), -below, above])


def interval(chance: np.ndarray, shifts: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """The chance, and the two ends of its interval inside [0, 1], stacked on a first axis."""
    ends = shifts.take(bins, 1, mode="clip")
    ends += chance
    return np.minimum(np.maximum(ends, _ZERO, out=ends), _ONE, out=ends)


def checked_scores(scores: Any) -> np.ndarray:
    """Scores as float64, refused unless they are probabilities."""
    try:
        values = np.asarray(scores, np.float64)
    except (TypeError, ValueError) as error:
        raise SafetyPredictError(f"expected scores that are numbers: {error}") from None
    wrong = values[~((values >= 0) & (values <= 1))]
    if wrong.size:
        cause = "" if np.isnan(wrong[0]) else "; pass logits through a sigmoid first"
        raise SafetyPredictError(f"expected scores from 0 to 1, got {wrong[0]}{cause}")
    return values


@dataclass(frozen=True, eq=False)
class Samples:
    """Scores, their labels from `label_table`, and their episodes, all alike on the first axis."""

    scores: np.ndarray
    labels: np.ndarray
    episodes: np.ndarray
    #: The most samples that an episode can have, where that is known.
    longest: int = 0

    def where(self, keep: np.ndarray) -> "Samples":
        """Some of the samples."""
        return Samples(self.scores[keep], self.labels[keep], self.episodes[keep], self.longest)


@dataclass(frozen=True)
class Settings:
    """How to calibrate and bound; see `calibrate`."""

    alpha: float = 0.05
    bins: int = 10
    method: str = "episode"
    calibrators: Sequence[str] | None = None
    seed: int = 0
    alarm_lead: Lead | None = None
    paper_resampling: tuple[int, int] = bounds.PAPER_RESAMPLING

    def __post_init__(self) -> None:
        bounds.check_settings(self.alpha, self.bins)
        checked_calibrators(self.calibrators)
        random_generator(self.seed)
        if self.alarm_lead is not None:
            checked_lead(self.alarm_lead)
        if self.method not in METHODS:
            raise SafetyPredictError(
                f"expected the method 'episode' or 'paper', got {self.method!r}"
            )

    @classmethod
    def keywords(cls) -> list[str]:
        """The settings that users give by name."""
        return [field.name for field in fields(cls) if field.name != "paper_resampling"]

    def fit_curve(self, samples: Samples) -> Curve:
        """Choose and fit a calibrator. A censored outcome counts as unsafe."""
        candidates, random = checked_calibrators(self.calibrators), random_generator(self.seed)
        safe = samples.labels == SAFE
        return select_curve(samples.scores, safe, samples.episodes, candidates, random)

    def bound(
        self,
        curve: Curve,
        calibration: Samples,
        validation: Samples,
        chances: np.ndarray,
        controllers: np.ndarray | None = None,
        narrow: bool = False,
    ) -> Calibration:
        """Bound the validation samples' `chances`; given `controllers`, for a new controller."""
        binning = validation if self.method == "paper" else calibration
        edges = bounds.equal_count_edges(binning.scores, self.bins)
        if narrow and self.method != "paper":
            edges = bounds.narrowed(edges, binning.scores)
        binned = bounds.Binned(
            chances,
            worst=validation.labels == SAFE,
            best=validation.labels != UNSAFE,
            episodes=validation.episodes,
            bins=np.searchsorted(edges, validation.scores, "right"),
            bin_count=len(edges) + 1,
        )
        random = random_generator(self.seed)
        if self.method == "paper":
            margins = bounds.paper_margins(binned, self.alpha, random, *self.paper_resampling)
        else:
            longest = max(validation.longest, int(np.bincount(calibration.episodes).max(initial=0)))
            margins = bounds.episode_margins(binned, self.alpha, random, longest)
        if controllers is not None:
            margins = np.maximum(
                margins, bounds.controller_margins(binned, controllers, self.alpha)
            )
        below, above = margins.tolist()
        familiar = _familiar_range(np.concatenate([calibration.scores, validation.scores]))
        safe = np.concatenate([calibration.labels, validation.labels]) == SAFE
        return Calibration(
            curve=curve,
            edges=edges.tolist(),
            below=below,
            above=above,
            familiar=familiar,
            safe_rate=(safe.sum() + 0.5) / (len(safe) + 1),
        )


def _familiar_range(scores: np.ndarray) -> tuple[float, float]:
    """The range of the scores, with room for odds three times as long at each end."""
    if not len(scores):
        return 0.0, 0.0
    low, high = float(scores.min()), float(scores.max())
    return low / (3 - 2 * low), 3 * high / (1 + 2 * high) + 1e-9


def calibrate(
    scores: Any,
    labels: Any,
    episodes: Any,
    *,
    alpha: float = 0.05,
    bins: int = 10,
    method: str = "episode",
    calibrators: Sequence[str] | None = None,
    seed: int = 0,
    longest_episode: int = 0,
) -> Calibration:
    """Calibrate scores on some episodes, and bound the error on the others.

    Args:
        scores: A model's probabilities of "safe", on episodes that it was not trained on.
        labels: 1 safe, 0 unsafe, or -1 for a sample to leave out.
        episodes: An id for each sample. Samples with one id stay together.
        alpha: The share of trials in which a bin's interval may miss.
        bins: The paper's Q, the number of bins of equal count.
        method: "episode" treats the episode as the unit. "paper" is Algorithm 1, which
            under-covers on new episodes.
        calibrators: The candidates, out of "temperature", "logistic", "beta", "histogram",
            "isotonic", "enir" and "bbq". The default is all of them.
        seed: Fixes the split and the resampling.
        longest_episode: The most samples that an episode can have. Give it if a stuck episode
            would run longer than any of these; else the bound assumes that none does.

    Example:
        >>> random = np.random.default_rng(0)
        >>> scores = random.random(20_000)
        >>> labels = random.random(20_000) < scores**2
        >>> calibration = calibrate(scores, labels, np.arange(20_000) // 10, calibrators=["beta"])
        >>> chance, lower, upper = calibration.predict(0.5)
        >>> bool(lower < 0.25 < upper), round(float(chance), 1)
        (True, 0.3)
    """
    settings = Settings(alpha, bins, method, calibrators, seed)
    if not isinstance(longest_episode, int | np.integer) or longest_episode < 0:
        raise SafetyPredictError(f"expected a whole longest_episode, got {longest_episode!r}")
    scores, labels, episodes = checked_scores(scores), np.asarray(labels), np.asarray(episodes)
    if scores.ndim != 1 or not scores.shape == labels.shape == episodes.shape:
        raise SafetyPredictError(
            "expected flat scores, labels and episodes of one length, got shapes "
            f"{scores.shape}, {labels.shape} and {episodes.shape}"
        )
    if (wrong := labels[~np.isin(labels, (SAFE, UNSAFE, UNKNOWN))]).size:
        raise SafetyPredictError(f"expected labels of 1, 0 or -1, got {wrong.tolist()[0]!r}")
    if (episodes != episodes).any() or (episodes.dtype == object and None in episodes):
        raise SafetyPredictError("expected an episode id for every sample, got NaN or None")
    known = labels != UNKNOWN
    ids, numbers = np.unique(episodes[known], return_inverse=True)
    require_episodes(len(ids), FEWEST_EPISODES, "calibration")
    samples = Samples(scores[known], labels[known], numbers, longest_episode)
    calibrating = np.isin(numbers, deal(len(ids), CALIBRATION_SHARES, seed)[0])
    calibration, validation = samples.where(calibrating), samples.where(~calibrating)
    curve = settings.fit_curve(calibration)
    return settings.bound(curve, calibration, validation, curve(validation.scores))
