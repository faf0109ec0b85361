"""The one place where predictions are written into `info`."""

import contextlib
import inspect
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from gym_safety_predict import alarming, files, records
from gym_safety_predict.data.labels import checked_horizons, label_index
from gym_safety_predict.data.spaces import EnvSpec
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.stats.alarms import Lead
from gym_safety_predict.tasks import Task, task_named
from gym_safety_predict.wrappers.outcomes import Entry
from gym_safety_predict.wrappers.trust import Trust

Found = TypeVar("Found")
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
        alarm_lead: Lead | None = None,
        miss_rate: float | None = None,
        check_frames: bool = True,
        recalibrate: bool = False,
        prefix: str = "safety_",
        threads: int = 1,
        **unknown: Any,
    ) -> None:
        records.refuse_unknown(unknown, inspect.getfullargspec(Reporter).kwonlyargs)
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
        self._keys = [prefix + name for name in ("score", "ready", "trusted", "alarm")]
        self.head, self.prefix, self.recalibrate = heads[0], prefix, recalibrate
        self._controller, self._check_frames = controller, check_frames
        #: Set by a fallback wrapper on the outside.
        self.has_fallback = False
        self._alarm_options = (alarm_lead, miss_rate)

    @property
    def task(self) -> Task:
        """The task whose view of the frames the predictor takes."""
        return task_named(self.predictor.manifest.model.env.task)

    def attach(self, env: EnvSpec, count: int = 1) -> None:
        """Choose the calibration that holds for this env, of which there are `count`."""
        self.env, self.trust = env, Trust(count, self._check_frames, self.recalibrate)
        self._choose()
        model = self.predictor.manifest.model
        self.trigger = alarming.offered_trigger(self.calibration, model, *self._alarm_options)

    def require_alarm(self) -> None:
        """Raise an error that says why there is no alarm, if there is none."""
        if self.trigger is None:
            alarming.choose_trigger(self.calibration, self.predictor.manifest.model, None, None)
            raise SafetyPredictError("the wrapper began with no alarm; wrap the env anew")

    def use(self, predictor: SafetyPredictor) -> None:
        """Go on with the default calibration of a recalibrated predictor.

        The keys stay as they are, so the old alarm serves on if the new calibration has none.
        """
        model = predictor.manifest.model
        if model != self.predictor.manifest.model:
            raise SafetyPredictError("only a recalibration of the same model can be swapped in")
        self.predictor, self._controller = predictor, None
        self._choose()
        if old := self.trigger:
            with contextlib.suppress(SafetyPredictError):
                self.trigger = alarming.choose_trigger(
                    self.calibration, model, old.lead, self._alarm_options[1]
                )

    def write(
        self, info: dict[str, Any], scores: np.ndarray, step: int, signature: np.ndarray | None
    ) -> Entry:
        """Add one env's keys."""
        trusted = self.trust.holds(0, step, signature)
        values = self._chances.at_step(step, scores, trusted)
        ready = step >= self._chances.first_ready_step
        self._fill(info, values, scores, _FLAGS[ready], _FLAGS[trusted])
        alarm = False
        if trigger := self.trigger:
            alarm = not trusted or (ready and scores.item(trigger.head) <= trigger.threshold)
            info[self._keys[3]] = _FLAGS[alarm]
        return Entry(scores, values, signature, trusted, alarm)

    def write_batch(
        self,
        info: dict[str, Any],
        envs: Sequence[int],
        scores: np.ndarray,
        steps: np.ndarray,
        signatures: Sequence[np.ndarray | None],
    ) -> list[Entry]:
        """As `write`, for several frames at once: each key gets an array."""
        flags = list(map(self.trust.holds, envs, steps.tolist(), signatures))
        trusted, ready = np.array(flags), steps >= self._chances.first_ready_step
        values = self._chances.at_steps(steps, scores, trusted)
        by_key = (np.moveaxis(values, 1, -1).copy(), np.moveaxis(scores, 0, -1).copy())
        self._fill(info, *by_key, ready.astype(np.float64), trusted.astype(np.float64))
        alarms = np.zeros(len(flags), bool)
        if self.trigger:
            alarms = self.trigger.rings(scores, ready, trusted)
            info[self._keys[3]] = alarms.astype(np.float64)
        return list(map(Entry, scores, values.swapaxes(0, 1), signatures, flags, alarms.tolist()))

    def _choose(self) -> None:
        self.calibration = self.predictor.calibration(self._controller, self.env.variant)
        self._chances = self.predictor.chances(self._controller, self.env.variant)
        self.trust.start(self._chances)

    def _fill(
        self, info: dict[str, Any], values: np.ndarray, scores: np.ndarray, ready: Any, trusted: Any
    ) -> None:
        for key, place in self._places:
            info[key] = values[place]
        keys = self._keys
        info[keys[0]], info[keys[1]], info[keys[2]] = scores[self.head], ready, trusted


def prefix_first(
    candidates: Iterable[Any], kind: type[Found], prefix: str, name: str
) -> list[Found]:
    """The candidates of this kind, starting with the one whose `reporter` has this prefix."""
    found: list[Any] = [each for each in candidates if isinstance(each, kind)]
    found.sort(key=lambda each: each.reporter.prefix != prefix)
    if not found or found[0].reporter.prefix != prefix:
        raise SafetyPredictError(f"put a {name} with prefix={prefix!r} underneath")
    return found
