"""A trained model with its preprocessing, calibration and bounds."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from gym_safety_predict import files, storage
from gym_safety_predict.calibrating import (
    Chances,
    Prediction,
    fewest_held_out_controllers,
    fit_calibrations,
)
from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.data.labels import checked_horizons, label_index
from gym_safety_predict.data.spaces import checked_frame
from gym_safety_predict.errors import SafetyPredictError, SafetyPredictWarning
from gym_safety_predict.scoring import ScoredEpisodes, Scorer, actions_before
from gym_safety_predict.stats.calibration import Settings
from gym_safety_predict.tasks import task_named

_CHUNK_FRAMES = 64


class SafetyPredictor:
    """Turns frames and past actions into calibrated chances of being safe, with intervals.

    Make one with `load` or `fit`. It never changes: `calibrate` returns another.

    Example:
        >>> predictor = SafetyPredictor.load("carracing")
        >>> predictor.horizons
        (10, 20, 40, 60, 80, 100, 120, 140, 160, 180, 200)
    """

    def __init__(
        self,
        scorer: Scorer,
        calibrations: Sequence[storage.CalibrationSet],
        quality: Sequence[storage.Quality] = (),
    ) -> None:
        self.scorer = scorer
        self.manifest = storage.Manifest(
            model=scorer.spec, calibrations=tuple(calibrations), quality=tuple(quality)
        )

    @classmethod
    def load(cls, name_or_folder: files.PathLike) -> Self:
        """Open a zoo predictor by its name, or a folder that `save` wrote."""
        folder = files.locate(name_or_folder, storage.MANIFEST, "predictor")
        manifest = files.read_versioned(storage.Manifest, folder / storage.MANIFEST)
        scorer = Scorer(manifest.model, *storage.read_model(folder, manifest.model))
        return cls(scorer, manifest.calibrations, manifest.quality)

    @classmethod
    def of(cls, predictor: Self | files.PathLike) -> Self:
        """The predictor itself, or the one that a name or a folder stands for."""
        return predictor if isinstance(predictor, SafetyPredictor) else cls.load(predictor)

    def save(self, folder: files.PathLike, *, overwrite: bool = False) -> None:
        """Write the predictor. One that is already in `folder` is replaced only if asked."""
        storage.write(
            Path(folder), self.manifest, self.scorer.graph, self.scorer.weights, overwrite
        )

    @property
    def horizons(self) -> tuple[int, ...]:
        """The steps ahead (the paper's k) that it predicts, in rising order."""
        return self.manifest.model.horizons

    @property
    def window(self) -> int:
        """The observations (the paper's m) that a prediction may look at."""
        return self.manifest.model.window.length

    @property
    def controllers(self) -> list[str]:
        """The controllers that have a calibration of their own."""
        return [each.controller for each in self.manifest.calibrations if each.controller]

    def __repr__(self) -> str:
        return f"SafetyPredictor({self.manifest.model.env}, horizons {list(self.horizons)})"

    def horizon_index(self, horizon: int) -> int:
        """The position of a horizon on the last axis of scores."""
        if horizon not in self.horizons:
            raise SafetyPredictError(
                f"the predictor has the horizons {list(self.horizons)}, got {horizon}"
            )
        return self.horizons.index(horizon)

    def calibration(self, controller: str | None = None) -> storage.CalibrationSet:
        """A controller's own calibration, or the default one."""
        for each in self.manifest.calibrations:
            if controller is None or controller == each.controller:
                return each
        raise SafetyPredictError(
            f"the predictor has no calibration for the controller {controller!r}, only for "
            f"{self.controllers}; leave controller= out, or make one with calibrate()"
        )

    def chances(self, controller: str | None = None) -> Chances:
        """The map from scores to chances and intervals that holds for `controller`."""
        calibration = self.calibration(controller)
        if not calibration.bounding_controllers:
            needed = fewest_held_out_controllers(calibration.alpha)
            warnings.warn(
                f"Every interval will be [0, 1]: a bound for a new controller takes {needed} "
                f"controllers that the model has not seen. Name one of {self.controllers} with "
                "controller=, or calibrate() on the episodes of yours.",
                SafetyPredictWarning,
                stacklevel=3,
            )
        return Chances(calibration, self.manifest.model)

    def predict(
        self,
        frames: Any,
        actions: Any,
        *,
        horizon: int | None = None,
        label: str = "at",
        controller: str | None = None,
    ) -> Prediction:
        """What the wrapper would report over an episode, without an env.

        Args:
            frames: The episode's first T+1 observations.
            actions: The T actions between them.
            horizon: One of `horizons`; the default is the shortest.
            label: "at" or "throughout".
            controller: One of `controllers`, to use its own calibration.

        Returns:
            Arrays `score`, `chance`, `lower`, `upper` and `ready`, each of length T+1.
        """
        (steps,) = checked_horizons([self.horizons[0] if horizon is None else horizon])
        head = (slice(None), label_index(label), self.horizon_index(steps))
        chances, model = self.chances(controller), self.manifest.model
        task, actions = task_named(model.env.task), np.asarray(actions)
        spaces = task.equivalent_actions(model.env.actions)
        space = next((s for s in spaces if s.shape == actions.shape[1:]), model.env.actions)
        encoded = actions_before(actions, task.action_encoder(space))
        if len(frames) != len(encoded):
            raise SafetyPredictError(
                f"expected one more frame than actions, got {len(frames)} and {len(encoded) - 1}"
            )
        chunks = (
            model.preprocessing.batch(
                [checked_frame(f, model.env.frame_shape) for f in frames[i : i + _CHUNK_FRAMES]]
            )
            for i in range(0, len(frames), _CHUNK_FRAMES)
        )
        every = chances.over_episode(self.scorer.score_episode(chunks, encoded))
        return Prediction(
            every.score[head], every.chance[head], every.lower[head], every.upper[head], every.ready
        )

    def calibrate(
        self,
        dataset: SafetyDataset | ScoredEpisodes | files.PathLike,
        *,
        alpha: float = 0.05,
        bins: int = 10,
        method: str = "episode",
        calibrators: Sequence[str] | None = None,
        seed: int = 0,
    ) -> Self:
        """Return the same model, calibrated and bounded on other episodes.

        With one controller's episodes, the result gives that controller's tight intervals by
        default. Calibrations for other named controllers are kept.

        `dataset` is a dataset, its folder, or the result of `score_rollouts`; episodes that the
        model was trained on are refused. The keywords are those of `gym_safety_predict.calibrate`.
        """
        settings = Settings(alpha, bins, method, calibrators, seed)
        given = dataset if isinstance(dataset, ScoredEpisodes) else SafetyDataset.of(dataset)
        self.scorer.refuse_trained_on(given)
        fresh = fit_calibrations(self.scorer.scored(given), self.manifest.model, settings)
        replaced = {None, *(each.controller for each in fresh)}
        kept = [each for each in self.manifest.calibrations if each.controller not in replaced]
        return type(self)(self.scorer, [*fresh, *kept])
