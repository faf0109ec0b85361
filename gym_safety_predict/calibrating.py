"""From scored episodes to a predictor's calibrations."""

import math
import warnings
from dataclasses import replace

import numpy as np

from gym_safety_predict.alarming import fit_alarms
from gym_safety_predict.data.episodes import by_controller
from gym_safety_predict.data.familiarity import Familiar
from gym_safety_predict.data.labels import cut_early
from gym_safety_predict.data.signatures import SIGN_EVERY
from gym_safety_predict.errors import SafetyPredictWarning
from gym_safety_predict.scoring import ScoredEpisodes
from gym_safety_predict.stats.calibration import (
    CALIBRATION_SHARES,
    FEWEST_EPISODES,
    Samples,
    Settings,
)
from gym_safety_predict.stats.grid import Grid, fit_grid
from gym_safety_predict.stats.splits import deal, require_episodes
from gym_safety_predict.storage import CalibrationSet, ModelSpec
from gym_safety_predict.tasks import task_named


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
    signed = math.ceil(opening_steps / SIGN_EVERY)
    openings = [each[:signed] for each in scored.signatures]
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
        familiar_opening=Familiar.fit(openings) if opening_steps else None,
        familiar=Familiar.fit([each[signed:] for each in scored.signatures]),
        alarms=fit_alarms(
            scored, model, settings, np.arange(len(scored)) if is_one else controllers
        ),
        custom_safety=scored.env.custom_safety,
        longest_episode=max(episode.info.steps for episode in scored),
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
