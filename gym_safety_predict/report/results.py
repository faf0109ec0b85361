"""The results of an evaluation: what its JSON file holds."""

import numpy as np

from gym_safety_predict.records import Record
from gym_safety_predict.storage import Quality


class Estimate(Record):
    """A metric, with a 95% interval from resampling episodes."""

    value: float
    low: float
    high: float


#: By the names brier, ece, mce, auc, f1 and fpr; None where a metric is undefined.
Metrics = dict[str, Estimate | None]


class Group(Record):
    """Metrics on some of the samples."""

    samples: int
    safe_rate: float
    #: F1 and FPR call "safe" from a score of 0.5, and from a chance at the calibration's safe rate.
    score: Metrics
    chance: Metrics
    #: Knows only whether the system is truly safe now, and these samples' rates given that.
    baseline: Metrics


class Bin(Record):
    """Means over the ready samples in one bin of the calibration."""

    opening: bool
    samples: int
    score: float
    chance: float
    lower: float
    upper: float
    safe_rate: float
    #: The 2.5, 25, 50, 75 and 97.5% points of `safe_rate - chance`, from resampling episodes.
    errors: tuple[float, ...]

    @property
    def covered(self) -> bool:
        """Whether the interval holds the rate seen, which has sampling error of its own."""
        return self.lower - 1e-9 <= self.safe_rate <= self.upper + 1e-9


class Slice(Record):
    """One label and horizon, on all episodes or on one controller's."""

    episodes: int
    everything: Group
    safe_now: Group | None
    #: The task's first steps, such as the car's zoom-in.
    opening: Group | None
    half_width: float | None
    bins: tuple[Bin, ...]

    @property
    def coverage(self) -> float | None:
        """The share of bins whose interval holds the rate seen."""
        return sum(each.covered for each in self.bins) / len(self.bins) if self.bins else None


class Head(Record):
    """The results for one label and horizon."""

    label: str
    horizon: int
    overall: Slice
    controllers: dict[str, Slice]


class Miss(Record):
    """A violation that came although the "throughout" chance was high."""

    fingerprint: str
    controller: str | None
    seed: int | None
    horizon: int
    step: int
    violation_step: int
    chance: float


class AlarmFigures(Record):
    """How the alarm did on some episodes."""

    #: Episodes whose first violation came late enough for the longest lead.
    violations: int
    #: The share of those with no alarm between the longest lead and the shortest.
    missed: Estimate | None
    #: The 10, 50 and 90% points of the earliest such alarm's lead.
    leads: tuple[float, float, float] | None
    #: Calm steps are safe throughout the longest lead.
    calm_alarmed: Estimate | None
    #: The times an episode that the alarm went up at a calm step.
    false_alarms: Estimate | None


class AlarmResults(Record):
    """What the alarm promised, and how it did."""

    lead: tuple[int, int]
    miss_rate: float
    overall: AlarmFigures
    controllers: dict[str, AlarmFigures]


class Evaluation(Record):
    """What `evaluate` measured."""

    episodes: int
    #: Episodes that were passed over: replays, and those that trained or calibrated the predictor.
    left_out: int
    #: Episodes that were cut short. What came after a cut is left out, which may hide violations.
    cut_early: int
    #: Whom the intervals are for.
    calibration: str
    alpha: float
    heads: tuple[Head, ...]
    misses: tuple[Miss, ...]
    #: The share of steps whose frames were unfamiliar. Their intervals count as [0, 1].
    untrusted: float = 0.0
    #: None if the predictor has no alarm, or if its model is scored on only some steps.
    alarm: AlarmResults | None = None

    def head(self, label: str, horizon: int) -> Head:
        """The results for one label and horizon."""
        return {(head.label, head.horizon): head for head in self.heads}[label, horizon]

    def quality(self) -> list[Quality]:
        """The summary that a predictor's manifest keeps."""
        return [
            Quality(
                label=head.label,
                horizon=head.horizon,
                test_episodes=self.episodes,
                brier=value_of(head.overall.everything.chance["brier"]),
                baseline_brier=value_of(head.overall.everything.baseline["brier"]),
                ece=value_of(head.overall.everything.chance["ece"]),
                half_width=head.overall.half_width,
            )
            for head in self.heads
        ]


def estimate_of(resampled: np.ndarray) -> Estimate | None:
    """From a metric on the episodes as they are, followed by its values on resamples of them."""
    if np.isnan(resampled[0]):
        return None
    low, high = np.quantile(resampled[~np.isnan(resampled)], [0.025, 0.975])
    return Estimate(value=resampled[0], low=low, high=high)


def value_of(estimate: Estimate | None) -> float | None:
    """A metric without its error bar."""
    return estimate.value if estimate else None
