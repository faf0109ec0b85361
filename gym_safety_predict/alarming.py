"""Setting a calibration's alarms, and choosing among them."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from gym_safety_predict.errors import SafetyPredictError, SafetyPredictWarning, TooLittleDataError
from gym_safety_predict.scoring import ScoredEpisodes
from gym_safety_predict.stats import alarms
from gym_safety_predict.stats.alarms import Alarm, Lead
from gym_safety_predict.stats.calibration import Settings
from gym_safety_predict.storage import CalibrationSet, ModelSpec
from gym_safety_predict.tasks import task_named

NO_ALARM = "The predictor works, but"
#: The default alarm is also up wherever a violation is more likely than not.
_LIKELY_UNSAFE = 0.5


@dataclass(frozen=True)
class Trigger:
    """One alarm at one miss rate: it is up while `scores[head] <= threshold`."""

    lead: tuple[int, int]
    miss_rate: float
    head: tuple[int, int]
    threshold: float

    def rings(self, scores: np.ndarray, ready: np.ndarray, trusted: np.ndarray) -> np.ndarray:
        """Where the alarm is up, for scores (n, label, horizon)."""
        return ((scores[:, *self.head] <= self.threshold) & ready) | ~trusted


def fit_alarms(
    scored: ScoredEpisodes, model: ModelSpec, settings: Settings, units: np.ndarray
) -> list[Alarm]:
    """The default alarm, and then one that ends at each horizon.

    `units` numbers the episodes so that those with different numbers are independent.
    """
    wanted = settings.alarm_lead or task_named(model.env.task).alarm_lead
    leads = [alarms.checked_lead(wanted)] if wanted else []
    leads += [(math.ceil(k / alarms.LEAD_RATIO), k) for k in model.horizons]
    return [_fit(lead, scored, model, settings.alpha, units) for lead in dict.fromkeys(leads)]


def _fit(
    lead: tuple[int, int], scored: ScoredEpisodes, model: ModelSpec, alpha: float, units: np.ndarray
) -> Alarm:
    # The horizon in the middle of the leads gives the fewest false alarms, if it sees far enough.
    horizons = np.array(model.horizons)
    distances = np.abs(np.log(horizons / math.sqrt(lead[0] * lead[1])))
    index = int((distances + 100 * (horizons <= lead[0])).argmin())
    lowest = np.full(len(scored), np.nan)
    for number, (episode, scores) in enumerate(zip(scored, scored.scores, strict=True)):
        if steps := alarms.lead_up(episode.safe, lead, model.window.first_ready_step):
            # Where a costly model passed steps over, the threshold comes out on the safe side.
            lowest[number] = np.fmin.reduce(scores[steps, 1, index])
    seen = ~np.isnan(lowest)
    count = len(np.unique(units[seen]))
    thresholds = alarms.conformal_thresholds(lowest[seen], units[seen], alpha)
    return Alarm(lead=lead, horizon=model.horizons[index], violations=count, thresholds=thresholds)


def choose_trigger(
    calibration: CalibrationSet, model: ModelSpec, lead: Lead | None, miss_rate: float | None
) -> Trigger:
    """The calibration's alarm for a lead and a miss rate, where None is the default."""
    rate = alarms.checked_miss_rate(alarms.MISS_RATE if miss_rate is None else miss_rate)
    alarm = calibration.alarms[0] if lead is None else _with_lead(calibration, lead)
    threshold = alarm.threshold(rate)
    if threshold is None:
        unit = "episodes" if calibration.scope == "one" else "controllers"
        needed = alarms.fewest_violations(math.floor(100 * rate + 1e-7) / 100, calibration.alpha)
        raise TooLittleDataError(
            f"there is no alarm: a miss rate of {rate:g} takes {needed} {unit} with a first "
            f"violation from step {alarm.lead[1] + model.window.first_ready_step} on, and the "
            f"calibration had {alarm.violations}; calibrate() on more, or raise miss_rate="
            + ", or name a controller that has its own calibration"
            * (calibration.scope == "new")
        )
    index = model.horizons.index(alarm.horizon)
    if miss_rate is None:
        # Where first violations are easy to foresee, their threshold is too low for later ones.
        scores = np.linspace(0, 1, 1001)
        likely = np.maximum.accumulate(calibration.main[1][index].curve(scores)) <= _LIKELY_UNSAFE
        threshold = max(threshold, float(scores[likely].max(initial=0)))
    return Trigger(alarm.lead, rate, (1, index), threshold)


def offered_trigger(
    calibration: CalibrationSet, model: ModelSpec, lead: Lead | None, miss_rate: float | None
) -> Trigger | None:
    """The same, but None where there is no alarm and nobody asked for one."""
    try:
        return choose_trigger(calibration, model, lead, miss_rate)
    except TooLittleDataError:
        if lead is None and miss_rate is None:
            return None
        raise


def warn_if_no_alarm(calibration: CalibrationSet, model: ModelSpec) -> None:
    """Say so where a new calibration leaves `safety_alarm` out."""
    try:
        choose_trigger(calibration, model, None, None)
    except TooLittleDataError as error:
        warnings.warn(f"{NO_ALARM} {error}.", SafetyPredictWarning, stacklevel=3)


def _with_lead(calibration: CalibrationSet, lead: Any) -> Alarm:
    pair = alarms.checked_lead(lead)
    for alarm in calibration.alarms:
        if alarm.lead == pair or (np.ndim(lead) == 0 and alarm.lead[0] == lead):
            return alarm
    leads = ", ".join(f"{a} to {b}" for a, b in sorted(each.lead for each in calibration.alarms))
    raise SafetyPredictError(
        f"the predictor has alarms for leads of {leads} steps, got {lead!r}; "
        "add yours with calibrate(alarm_lead=...)"
    )
