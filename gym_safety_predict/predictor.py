"""A trained model with its preprocessing, calibration and bounds."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from gym_safety_predict import alarming, files, foreign, records, shipped, storage
from gym_safety_predict.calibrating import fewest_held_out_controllers, fit_calibrations
from gym_safety_predict.chances import Chances, Prediction
from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.data.labels import checked_horizons, label_index
from gym_safety_predict.data.observations import Layout
from gym_safety_predict.data.spaces import checked_frame
from gym_safety_predict.errors import SafetyPredictError, SafetyPredictWarning
from gym_safety_predict.parallel import Workers
from gym_safety_predict.runtime import Graph
from gym_safety_predict.scoring import CHUNK_FRAMES, GivenEpisodes, Scorer, actions_before, opened
from gym_safety_predict.stats.alarms import Lead
from gym_safety_predict.stats.calibration import Settings
from gym_safety_predict.tasks import task_named


class SafetyPredictor:
    """Turns frames and past actions into calibrated chances of being safe, with intervals.

    Make one with `load`, `fit`, `from_function`, `from_torch` or `from_onnx`. It is always
    calibrated, and never changes: `calibrate` returns another.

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
    def load(
        cls,
        name_or_folder: files.PathLike,
        function: Callable[..., Any] | None = None,
        *,
        preprocess: Callable[..., Any] | None = None,
    ) -> Self:
        """Open a zoo predictor by its name, or a folder that `save` wrote.

        Code is never saved, so a predictor made with a `function` or a `preprocess` takes it again.
        """
        folder = shipped.locate(name_or_folder, storage.MANIFEST, "predictor")
        manifest = records.load(storage.Manifest, folder / storage.MANIFEST)
        model = manifest.model
        scorer = Scorer(model, *storage.read_model(folder, model))
        if model.foreign:
            scorer = foreign.reopen(model, model.foreign, scorer.graph, function, preprocess)
        elif function or preprocess:
            raise SafetyPredictError(f"the predictor in {folder} takes no function or preprocess")
        else:
            scorer.check_graph(storage.graph_path(folder, model))
        return cls(scorer, manifest.calibrations, manifest.quality)

    @classmethod
    def from_function(
        cls, function: Callable[..., Any], dataset: SafetyDataset | files.PathLike, **options: Any
    ) -> Self:
        """Calibrate any trained model, on episodes that it was not trained on.

        The function maps a batch of frames to one output each, or to one for each horizon. That
        score is calibrated for both labels.

        Args:
            function: Called as `function(frames)`, or with `use_actions` as
                `function(frames, actions)`.
            dataset: A dataset or its folder.
            **options: Those below, and the keywords of `calibrate`.

        Keyword Args:
            horizons: The steps ahead to calibrate for, in rising order. Required.
            output: "probability" (the default), "logit", or with two classes on the last axis
                "class-probabilities" or "class-logits".
            safe_class: 0 if the output is for "unsafe", or if that is the second class.
            window: Gives the inputs a second axis, with the last `window` steps, oldest first.
            preprocess: Maps one uint8 frame, (H, W) or (H, W, 3), to the array the model takes.
            use_actions: Whether to pass the encoded action that led to each frame.
        """
        return cls._adopt(foreign.adopt, dataset, function=function, **options)

    @classmethod
    def from_torch(
        cls, module: Any, dataset: SafetyDataset | files.PathLike, **options: Any
    ) -> Self:
        """As `from_function`, for a module that takes floats. A copy of it runs, without torch."""
        return cls._adopt(foreign.adopt_torch, dataset, module=module, **options)

    @classmethod
    def from_onnx(
        cls, path: files.PathLike, dataset: SafetyDataset | files.PathLike, **options: Any
    ) -> Self:
        """As `from_function`, for the first output of an ONNX file that holds its own weights."""
        graph = files.read(Path(path))
        try:
            Graph(graph)
        except SafetyPredictError as error:
            raise SafetyPredictError(f"{path}: {error}") from None
        return cls._adopt(foreign.adopt, dataset, graph=graph, **options)

    @classmethod
    def _adopt(
        cls, adopt: Callable[..., Scorer], dataset: SafetyDataset | files.PathLike, **options: Any
    ) -> Self:
        names = Settings.keywords()
        settings = Settings(**{name: options.pop(name) for name in names if name in options})
        given = options.keys() - {"function", "module", "graph"}
        records.refuse_unknown(given, [*foreign.OPTIONS, *names])
        options.setdefault("horizons", None)
        episodes = SafetyDataset.of(dataset)
        scorer = adopt(episodes.env, **options)
        calibrations = fit_calibrations(scorer.scored(episodes), scorer.spec, settings)
        alarming.warn_if_no_alarm(calibrations[0], scorer.spec)
        return cls(scorer, calibrations)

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
        return list(dict.fromkeys(c.controller for c in self.manifest.calibrations if c.controller))

    def __repr__(self) -> str:
        return f"SafetyPredictor({self.manifest.model.env}, horizons {list(self.horizons)})"

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # It never changes, and Gymnasium copies a wrapper's arguments often.

    def horizon_index(self, horizon: int) -> int:
        """The position of a horizon on the last axis of scores."""
        if horizon not in self.horizons:
            raise SafetyPredictError(
                f"the predictor has the horizons {list(self.horizons)}, got {horizon}"
            )
        return self.horizons.index(horizon)

    def calibration(
        self, controller: str | None = None, variant: str | None = None
    ) -> storage.CalibrationSet:
        """A controller's own calibration, or the default one, for a variant of the task's env."""
        every = self.manifest.calibrations
        fitting = [each for each in every if each.variant == variant] or every
        for each in fitting:
            if controller is None or controller == each.controller:
                return each
        raise SafetyPredictError(
            f"the predictor has no calibration for the controller {controller!r}, only for "
            f"{[each.controller for each in fitting if each.controller]}; leave controller= out, "
            "or make one with calibrate()"
        )

    def chances(self, controller: str | None = None, variant: str | None = None) -> Chances:
        """The map from scores to chances and intervals that holds for `controller`."""
        calibration = self.calibration(controller, variant)
        chances = Chances(calibration, self.manifest.model, variant)
        if not chances.holds:
            warnings.warn(
                f"The prediction is not trusted, so every interval will be [0, 1]: the predictor "
                f"has no calibration for an env that {variant}. Make one with calibrate().",
                SafetyPredictWarning,
                stacklevel=3,
            )
        elif not calibration.bounding_controllers:
            needed = fewest_held_out_controllers(calibration.alpha)
            warnings.warn(
                f"Every interval will be [0, 1]: a bound for a new controller takes {needed} "
                f"controllers that the model has not seen. Name one of {self.controllers} with "
                "controller=, or calibrate() on the episodes of yours.",
                SafetyPredictWarning,
                stacklevel=3,
            )
        return chances

    def predict(
        self,
        frames: Any,
        actions: Any,
        *,
        horizon: int | None = None,
        label: str = "at",
        controller: str | None = None,
        variant: str | None = None,
        alarm_lead: Lead | None = None,
        miss_rate: float | None = None,
    ) -> Prediction:
        """What the wrapper would report over an episode, without an env.

        Args:
            frames: The episode's first T+1 observations.
            actions: The T actions between them.
            horizon: One of `horizons`; the default is the shortest.
            label: "at" or "throughout".
            controller: One of `controllers`, to use its own calibration.
            variant: A dataset's `env.variant`, where the task has several.
            alarm_lead: As for the wrapper.
            miss_rate: As for the wrapper.

        Returns:
            An array of length T+1 for each of the wrapper's keys, named without the prefix.
        """
        (steps,) = checked_horizons([self.horizons[0] if horizon is None else horizon])
        head = (slice(None), label_index(label), self.horizon_index(steps))
        chances, model = self.chances(controller, variant), self.manifest.model
        task, actions = task_named(model.env.task), np.asarray(actions)
        spaces = task.equivalent_actions(model.env.actions)
        space = next((s for s in spaces if s.shape == actions.shape[1:]), model.env.actions)
        encoded = actions_before(actions, task.action_encoder(space))
        if len(frames) != len(encoded):
            raise SafetyPredictError(
                f"expected one more frame than actions, got {len(frames)} and {len(encoded) - 1}"
            )
        plain = Layout.like(frames[0])
        checked_frame(task.viewed(plain(frames[0])), model.env.frame_shape)
        chunks = (
            self.scorer.prepared(map(plain, frames[start : start + CHUNK_FRAMES]))
            for start in range(0, len(frames), CHUNK_FRAMES)
        )
        calibration = self.calibration(controller, variant)
        trigger = alarming.offered_trigger(calibration, model, alarm_lead, miss_rate)
        every = chances.over_episode(*self.scorer.score_episode(chunks, encoded), trigger)
        names = ("score", "chance", "lower", "upper")
        return replace(every, **{name: getattr(every, name)[head] for name in names})

    def calibrate(
        self,
        dataset: GivenEpisodes,
        *,
        horizons: int | Sequence[int] | None = None,
        alpha: float = 0.05,
        bins: int = 10,
        method: str = "episode",
        calibrators: Sequence[str] | None = None,
        seed: int = 0,
        alarm_lead: Lead | None = None,
        workers: Workers = 1,
    ) -> Self:
        """Return the same model, calibrated and bounded on other episodes.

        With one controller's episodes, the result gives that controller's tight intervals by
        default. Calibrations for other named controllers are kept.

        `dataset` is a dataset, its folder, or the result of `score_rollouts`; episodes that the
        model was trained on are refused. A composite predictor takes other `horizons`, up to the
        longest that it was trained for, and then keeps no earlier calibration. `alarm_lead`
        adds an alarm with that lead, or (shortest, longest), as the default. `workers` is as for
        `collect`, and the other keywords are those of `gym_safety_predict.calibrate`.
        """
        if alarm_lead is None and horizons is None:
            alarm_lead = self.calibration().alarms[0].lead
        settings = Settings(alpha, bins, method, calibrators, seed, alarm_lead)
        given = opened(dataset)
        self.scorer.refuse_trained_on(given)
        scorer = self.scorer_for(horizons)
        fresh = fit_calibrations(scorer.scored(given, workers=workers), scorer.spec, settings)
        alarming.warn_if_no_alarm(fresh[0], scorer.spec)
        replaced = {None, *(each.controller for each in fresh)}
        kept = [
            each
            for each in (self.manifest.calibrations if scorer is self.scorer else ())
            if each.controller not in replaced or each.variant != given.env.variant
            if each.custom_safety == given.env.custom_safety
        ]
        return type(self)(scorer, [*fresh, *kept])

    def scorer_for(self, horizons: int | Sequence[int] | None) -> Scorer:
        """The model, set to other horizons if it is one that forecasts."""
        model = self.manifest.model
        wanted = self.horizons if horizons is None else tuple(sorted(checked_horizons(horizons)))
        if wanted == self.horizons:
            return self.scorer
        if wanted[-1] > (model.horizon_limit or 0):
            limit = f"any horizon up to {model.horizon_limit}" if model.horizon_limit else None
            raise SafetyPredictError(
                f"the model serves {limit or f'the horizons {list(self.horizons)}'}, got {horizons}"
            )
        changed = model.model_copy(update={"horizons": wanted})
        return Scorer(changed, self.scorer.graph, self.scorer.weights)
