"""Prediction for many envs, whichever library steps them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.live import BatchScorer, finite_actions
from gym_safety_predict.tasks.layers import Layers
from gym_safety_predict.tasks.reading import EnvReader
from gym_safety_predict.wrappers.journal import Journal, follows_by_default
from gym_safety_predict.wrappers.outcomes import Entry
from gym_safety_predict.wrappers.reporting import Reporter
from gym_safety_predict.wrappers.safety import Safety, TrueSafety


class Arrival(NamedTuple):
    """An observation from one env. In a list, those that start an episode come last."""

    env: int
    observation: Any
    #: Gives the env's own `info`, which takes time to unpack.
    info: Callable[[], dict[str, Any]]
    #: None at the start of an episode.
    action: Any = None
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    #: Whether the env has been reset since.
    was_reset: bool = False
    seed: int | None = None


def row_of(observations: Any, env: int) -> Any:
    """One env's observation, out of a batch of them."""
    if isinstance(observations, dict):
        return {key: row_of(values, env) for key, values in observations.items()}
    if isinstance(observations, tuple):
        return tuple(row_of(values, env) for values in observations)
    return observations[env]


class InfoTruth:
    """True safety from `info` alone: by the time we look, an env may have been reset."""

    def __init__(self, layers: Layers, safety: Safety) -> None:
        labeller = layers.find(["SafetyLabelWrapper"])
        if safety is None and labeller is None:
            raise SafetyPredictError(
                "in a vector env, true safety comes from info: pass safety= with the name of a "
                "cost, or wrap each env in SafetyLabelWrapper"
            )
        prefix = labeller.attribute("label_prefix") if labeller else "safety_"
        self._now, self._goal = f"{prefix}now", f"{prefix}goal_reached"
        self._given = None if safety is None else TrueSafety(None, safety)

    def __call__(self, arrival: Arrival) -> tuple[bool, bool]:
        """Whether the env is safe, and whether its episode has come to its own end."""
        info = arrival.info()
        ended = bool(arrival.terminated or (arrival.truncated and info.get(self._goal)))
        if self._given is None:
            return bool(info[self._now]), ended
        return self._given(None, arrival.observation, info, arrival.action is None), ended


class _TaskTruth:
    """A built-in task's safety, read from envs in this process."""

    def __init__(self, envs: Sequence[gym.Env[Any, Any]]) -> None:
        self._envs = envs
        self._checks = [TrueSafety(env, None) for env in envs]
        self._safe, self._steps = [True] * len(envs), [0] * len(envs)
        layers = Layers.of(envs[0])
        self._limit = layers.time_limit or math.inf
        self._is_v2 = layers[-1].env_id == "CarRacing-v2"

    def __call__(self, arrival: Arrival) -> tuple[bool, bool]:
        """As `InfoTruth`. A last step that has reset its env is as safe as the one before."""
        number, env = arrival.env, self._envs[arrival.env]
        self._steps[number] = 0 if arrival.action is None else self._steps[number] + 1
        if not arrival.was_reset:
            self._safe[number] = self._checks[number](env, None, {}, False)
        # CarRacing-v2 reports a finished lap as a truncation.
        reached = arrival.truncated and self._steps[number] < self._limit and self._is_v2
        return self._safe[number], bool(arrival.terminated or reached)


class BatchPredictor:
    """Predicts for every arrival of a step in one model call.

    Args:
        reporter: The predictor and its options.
        reader: Reads one env's observations.
        count: The number of envs.
        envs: The envs themselves, if they are in this process.
        safety: As for `BatchRecorder`.
    """

    def __init__(
        self,
        reporter: Reporter,
        reader: EnvReader,
        count: int,
        envs: Sequence[gym.Env[Any, Any]],
        safety: Safety,
    ) -> None:
        self.reporter, self._reader, self._envs = reporter, reader, envs
        self.layers = reader.layers
        self._scorer = BatchScorer(reporter.predictor.scorer, reader.spec, count, reporter.threads)
        reporter.attach(reader.spec, count)
        #: Each env's newest prediction.
        self.latest: list[Entry | None] = [None] * count
        self.journal: Journal | None = None
        if follows_by_default(reporter, reader.layers, safety, readable=bool(envs)):
            self.follow_outcomes(safety)

    def follow_outcomes(self, safety: Safety) -> None:
        """From each env's next reset on, keep its predictions beside its true safety."""
        if self.journal and safety in (None, self.journal.safety):
            return
        layers = self._reader.layers
        unlabelled = safety is None and not layers.find(["SafetyLabelWrapper"])
        reads_task = unlabelled and self._envs and self._reader.spec.task
        self._truth = _TaskTruth(self._envs) if reads_task else InfoTruth(layers, safety)
        self.journal = Journal(self.reporter, len(self.latest), layers, safety)

    def note_takeover(self, env: int) -> None:
        """A fallback drives this env's next step, so the rest of its episode tests no chance."""
        if self.journal:
            self.journal.finish(env, terminated=False)

    def predict(self, arrivals: Sequence[Arrival]) -> dict[str, np.ndarray]:
        """Each key of `info`, with a value for each arrival."""
        envs = [each.env for each in arrivals]
        actions = [each.action for each in arrivals if each.action is not None]
        scored = self._scorer.score(
            np.array(envs),
            [self._reader(each.observation) for each in arrivals],
            finite_actions(self._scorer.encoder, actions, len(actions)),
        )
        columns: dict[str, np.ndarray] = {}
        entries = self.reporter.write_batch(columns, envs, *scored)
        for env, arrival, entry in zip(envs, arrivals, entries, strict=True):
            self.latest[env] = entry
            if self.journal:
                safe, ended = self._truth(arrival)
                if arrival.action is None:
                    self.journal.start(env)
                self.journal.add(env, safe, entry)
                if arrival.terminated or arrival.truncated:
                    self.journal.finish(env, ended)
        return columns
