"""From scored episodes to a predictor's calibrations, and from those to chances."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np

from gym_safety_predict.data.episodes import by_controller
from gym_safety_predict.data.labels import cut_early
from gym_safety_predict.errors import SafetyPredictWarning
from gym_safety_predict.scoring import ScoredEpisodes
from gym_safety_predict.stats.calibration import (
    CALIBRATION_SHARES,
    FEWEST_EPISODES,
    Samples,
    Settings,
)
from gym_safety_predict.stats.grid import Grid, GridLookup, fit_grid
from gym_safety_predict.stats.splits import deal, require_episodes
from gym_safety_predict.storage import CalibrationSet, ModelSpec
from gym_safety_predict.tasks import task_named


@dataclass(frozen=True, eq=False)
class Prediction:
    """What the wrapper reports, for each observation of an episode."""

    score: np.ndarray
    chance: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    ready: np.ndarray


class Chances:
    """Applies a calibration set, whose grid depends on how far the episode has come.

    Unless it `holds` for the env, every interval is [0, 1].
    """

    def __init__(self, calibration: CalibrationSet, model: ModelSpec, holds: bool = True) -> None:
        self.first_ready_step, self._holds = model.window.first_ready_step, holds
        self._opening_steps = calibration.opening_steps
        self._main = GridLookup(calibration.main)
        self._opening = GridLookup(calibration.opening) if calibration.opening else self._main

    def at_step(self, step: int, scores: np.ndarray) -> np.ndarray:
        """Chance, lower and upper, stacked, for scores (..., label, horizon) from this step."""
        lookup = self._opening if step < self._opening_steps else self._main
        values = lookup.predict(scores)
        if step < self.first_ready_step or not self._holds:
            values[1], values[2] = 0.0, 1.0
        return values

    def at_steps(self, steps: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The same for scores (n, label, horizon) that each come from a step of their own."""
        starts = np.array(sorted({0, self.first_ready_step, self._opening_steps}))
        if steps.min() >= starts[-1]:
            return self.at_step(int(starts[-1]), scores)
        stretches = starts[starts.searchsorted(steps, "right") - 1]
        values = np.empty((3, *scores.shape))
        for start in np.unique(stretches):
            values[:, stretches == start] = self.at_step(start, scores[stretches == start])
        return values

    def over_episode(self, scores: np.ndarray) -> Prediction:
        """The prediction for an episode's scores, (observation, label, horizon)."""
        steps = np.arange(len(scores))
        chance, lower, upper = self.at_steps(steps, scores)
        ready = steps >= self.first_ready_step
        return Prediction(scores.astype(np.float64), chance, lower, upper, ready)


def fewest_held_out_controllers(alpha: float) -> int:
    """How many unseen controllers it takes to calibrate, and to have 1 / alpha left to bound."""
    return math.ceil(math.ceil(1 / alpha) / CALIBRATION_SHARES[1])


def fit_calibrations(
    scored: ScoredEpisodes,
    model: ModelSpec,
    settings: Settings,
    curves_of: CalibrationSet | None = None,
) -> list[CalibrationSet]:
    """The default calibration for these episodes, followed by any for single controllers.

    For one controller's episodes, the calibrators of `curves_of` can be kept and bounded anew.
    """
    scored = scored.distinct()
    require_episodes(len(scored), FEWEST_EPISODES, "calibration")
    groups = by_controller(scored.episodes)
    if len(groups) == 1:
        return [
            _fit_set(scored, _deal_episodes(scored, settings), model, settings, curves_of=curves_of)
        ]
    unseen = sorted(set(groups) - {None, *model.training_controllers}, key=str)
    if len(unseen) >= fewest_held_out_controllers(settings.alpha):
        bounding = [unseen[i] for i in deal(len(unseen), CALIBRATION_SHARES, settings.seed)[1]]
        validating = np.array([e.info.controller in bounding for e in scored.episodes])
        return [_fit_set(scored, validating, model, settings, held_out=True)]
    # Too few controllers to say anything about a new one: all episodes calibrate, and none bound.
    pooled = _fit_set(scored, np.zeros(len(scored), bool), model, settings)
    named = [
        name for name in sorted(groups, key=str) if name and len(groups[name]) >= FEWEST_EPISODES
    ]
    own = (fit_calibrations(scored.select(groups[name]), model, settings)[0] for name in named)
    return [pooled, *own]


def _deal_episodes(scored: ScoredEpisodes, settings: Settings) -> np.ndarray:
    return np.isin(np.arange(len(scored)), deal(len(scored), CALIBRATION_SHARES, settings.seed)[1])


def _fit_set(
    scored: ScoredEpisodes,
    validating: np.ndarray,
    model: ModelSpec,
    settings: Settings,
    held_out: bool = False,
    curves_of: CalibrationSet | None = None,
) -> CalibrationSet:
    """`validating` marks the episodes that bound; the others fit the calibrators."""
    tables = scored.label_tables(model.horizons)
    _warn_of_early_cuts(scored)
    names = [episode.info.controller for episode in scored.episodes]
    controllers = np.unique([name or "" for name in names], return_inverse=True)[1]
    task = task_named(model.env.task)
    opening_steps = task.opening_steps
    settings = replace(settings, paper_resampling=task.paper_resampling)
    # A stuck episode runs to the time limit, even if none that was seen did.
    most_steps = max(episode.info.time_limit or 0 for episode in scored.episodes)

    def samples(chosen: np.ndarray, steps: slice) -> Samples:
        # An empty first piece gives the right shapes when nothing is chosen.
        pieces = [(0, slice(0)), *((i, steps) for i in map(int, np.flatnonzero(chosen)))]
        labels = [tables[i][part] for i, part in pieces]
        episodes = np.repeat([i for i, _ in pieces], [len(piece) for piece in labels])
        scores = np.concatenate([scored.scores[i][part] for i, part in pieces])
        longest = math.ceil(len(range(most_steps)[steps]) / model.score_every)
        return Samples(scores, np.concatenate(labels), episodes, longest)

    def grid(start: int, stop: int | None, kept: Grid | None) -> Grid:
        calibration = samples(~validating, slice(start, stop))
        validation = samples(validating, slice(max(start, model.window.first_ready_step), stop))
        return fit_grid(calibration, validation, settings, controllers if held_out else None, kept)

    is_one = len(set(names)) == 1
    return CalibrationSet(
        scope="one" if is_one else "new",
        controller=names[0] if is_one else None,
        variant=scored.env.variant,
        bounding_controllers=len(set(controllers[validating])),
        alpha=settings.alpha,
        method=settings.method,
        opening_steps=opening_steps,
        opening=grid(0, opening_steps, curves_of.opening if curves_of else None)
        if opening_steps
        else None,
        main=grid(opening_steps, None, curves_of.main if curves_of else None),
        episodes=tuple(episode.info.fingerprint for episode in scored),
    )


def _warn_of_early_cuts(scored: ScoredEpisodes) -> None:
    cut = cut_early(scored)
    if cut > 1:  # One is the episode that was under way when the recording stopped.
        warnings.warn(
            f"{cut} of {len(scored)} episodes were cut short, perhaps for going badly. Outcomes "
            "after a cut count as unsafe in the chance, and as either in the interval. For tighter "
            "results let episodes run to their end, or to a gymnasium.wrappers.TimeLimit.",
            SafetyPredictWarning,
            stacklevel=2,
        )
