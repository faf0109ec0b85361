"""Measuring an alarm: what it misses, how early it comes, and how often it is false."""

from collections.abc import Sequence

import numpy as np

from gym_safety_predict.alarming import Trigger
from gym_safety_predict.chances import Prediction
from gym_safety_predict.data.episodes import Episode, by_controller
from gym_safety_predict.data.labels import labels_of
from gym_safety_predict.report.results import AlarmFigures, AlarmResults, estimate_of
from gym_safety_predict.stats.alarms import lead_up
from gym_safety_predict.stats.metrics import RESAMPLES, episode_weights
from gym_safety_predict.stats.outcomes import SAFE
from gym_safety_predict.stats.splits import random_generator

_TALLY = np.dtype(
    [(name, float) for name in ("violations", "missed", "calm", "alarmed", "false", "lead")]
)


def measure_alarm(
    episodes: Sequence[Episode], predictions: Sequence[Prediction], trigger: Trigger, seed: int
) -> AlarmResults:
    """The alarm's figures over all episodes, and over each controller's."""
    pairs = zip(episodes, predictions, strict=True)
    tallies = np.array([_tally(*pair, trigger.lead) for pair in pairs], _TALLY)
    groups = by_controller(episodes)
    names = sorted(filter(None, groups) if len(groups) > 1 else ())
    return AlarmResults(
        lead=trigger.lead,
        miss_rate=trigger.miss_rate,
        overall=_figures(tallies, seed),
        controllers={name: _figures(tallies[groups[name]], seed) for name in names},
    )


def _tally(episode: Episode, prediction: Prediction, lead: tuple[int, int]) -> tuple[float, ...]:
    alarm = prediction.alarm
    assert alarm is not None
    calm = prediction.ready & (labels_of(episode, lead[1], "throughout") == SAFE)
    rises = np.diff(alarm, prepend=False) & alarm
    steps = lead_up(episode.safe, lead, int((~prediction.ready).sum()))
    in_time = steps is not None and alarm[steps].any()
    earliest = lead[1] - int(alarm[steps].argmax()) if in_time else np.nan
    counts = (calm.sum(), (calm & alarm).sum(), (calm & rises).sum())
    return steps is not None, steps is not None and not in_time, *counts, earliest


def _figures(tallies: np.ndarray, seed: int) -> AlarmFigures:
    weights = episode_weights(len(tallies), RESAMPLES, random_generator(seed))
    sums = {name: weights @ tallies[name] for name in ("violations", "missed", "calm", "alarmed")}
    leads = tallies["lead"][~np.isnan(tallies["lead"])]
    with np.errstate(invalid="ignore"):
        return AlarmFigures(
            violations=tallies["violations"].sum(),
            missed=estimate_of(sums["missed"] / sums["violations"]),
            leads=np.quantile(leads, [0.1, 0.5, 0.9]).tolist() if len(leads) else None,
            calm_alarmed=estimate_of(sums["alarmed"] / sums["calm"]),
            false_alarms=estimate_of(weights @ tallies["false"] / weights.sum(axis=1)),
        )
