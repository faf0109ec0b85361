"""The one place where predictions are written into `info`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gym_safety_predict import files
from gym_safety_predict.data.labels import checked_horizons, label_index
from gym_safety_predict.data.spaces import EnvSpec
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.tasks import Task, task_named

_FLAGS = (np.float64(0), np.float64(1))


class Reporter:
    """A predictor, with a wrapper's options; see `SafetyPredictionWrapper`."""

    def __init__(
        self,
        predictor: SafetyPredictor | files.PathLike,
        *,
        horizon: int | Sequence[int] | None = None,
        label: str = "at",
        controller: str | None = None,
        prefix: str = "safety_",
        threads: int = 1,
        **unknown: Any,
    ) -> None:
        for name in unknown:
            hint = files.suggestion(name, ["horizon", "label", "controller", "prefix", "threads"])
            raise SafetyPredictError(f"unknown option {name!r}{hint}")
        if not isinstance(threads, int) or threads < 1:
            raise SafetyPredictError(f"expected at least 1 thread, got {threads!r}")
        self.predictor, self.label, self.threads = SafetyPredictor.of(predictor), label, threads
        self.horizons = checked_horizons(self.predictor.horizons[0] if horizon is None else horizon)
        heads = [(label_index(label), self.predictor.horizon_index(k)) for k in self.horizons]
        endings = [("", heads[0])]
        if isinstance(horizon, Iterable):
            endings += [(f"_k{k}", head) for k, head in zip(self.horizons, heads, strict=True)]
        self._places = [
            (f"{prefix}{name}{end}", (row, *head))
            for end, head in endings
            for row, name in enumerate(("chance", "lower", "upper"))
        ]
        self._score_key, self._ready_key = f"{prefix}score", f"{prefix}ready"
        self.head, self._controller = heads[0], controller

    @property
    def task(self) -> Task:
        """The task whose view of the frames the predictor takes."""
        return task_named(self.predictor.manifest.model.env.task)

    def attach(self, env: EnvSpec) -> None:
        """Choose the calibration that holds for this env."""
        self.env, self._chances = env, self.predictor.chances(self._controller, env.variant)

    def use(self, predictor: SafetyPredictor) -> None:
        """Go on with the default calibration of a recalibrated predictor."""
        if predictor.manifest.model != self.predictor.manifest.model:
            raise SafetyPredictError("only a recalibration of the same model can be swapped in")
        self.predictor, self._controller = predictor, None
        self.attach(self.env)

    def write(self, info: dict[str, Any], scores: np.ndarray, step: int) -> np.ndarray:
        """Add one env's keys. Returns chance, lower and upper for every label and horizon."""
        values = self._chances.at_step(step, scores)
        self._fill(info, values, scores, _FLAGS[step >= self._chances.first_ready_step])
        return values

    def write_batch(
        self, info: dict[str, Any], scores: np.ndarray, steps: np.ndarray
    ) -> np.ndarray:
        """As `write`, for n frames at once: each key gets an array, and the result a last axis."""
        values = np.moveaxis(self._chances.at_steps(steps, scores), 1, -1)
        ready = (steps >= self._chances.first_ready_step).astype(np.float64)
        self._fill(info, values, np.moveaxis(scores, 0, -1), ready)
        return values

    def _fill(
        self, info: dict[str, Any], values: np.ndarray, scores: np.ndarray, ready: Any
    ) -> None:
        for key, place in self._places:
            info[key] = values[place]
        info[self._score_key], info[self._ready_key] = scores[self.head], ready
