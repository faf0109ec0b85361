"""Prediction and recording for many envs, whichever library steps them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_safety_predict import files
from gym_safety_predict.data.dataset import open_for_recording
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.live import BatchScorer, finite_actions
from gym_safety_predict.tasks.layers import Layers
from gym_safety_predict.tasks.reading import EnvReader
from gym_safety_predict.wrappers import recording
from gym_safety_predict.wrappers.outcomes import Journal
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
    seed: int | None = None


def row_of(observations: Any, env: int) -> Any:
    """One env's observation, out of a batch of them."""
    if isinstance(observations, dict):
        return {key: row_of(values, env) for key, values in observations.items()}
    if isinstance(observations, tuple):
        return tuple(row_of(values, env) for values in observations)
    return observations[env]


class _Truth:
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


class BatchPredictor:
    """Predicts for every arrival of a step in one model call."""

    def __init__(self, reporter: Reporter, reader: EnvReader, count: int) -> None:
        self.reporter, self._reader, self._count = reporter, reader, count
        self._scorer = BatchScorer(reporter.predictor.scorer, reader.spec, count, reporter.threads)
        reporter.attach(reader.spec)
        self.journals: list[Journal] = []

    def follow_outcomes(self, safety: Safety) -> None:
        """Keep a journal for each env."""
        if not self.journals:
            self._truth = _Truth(self._reader.layers, safety)
            limit = self._reader.layers.time_limit
            self.journals = [Journal(self.reporter, limit) for _ in range(self._count)]

    def predict(self, arrivals: Sequence[Arrival]) -> dict[str, np.ndarray]:
        """Each key of `info`, with a value for each arrival."""
        actions = [each.action for each in arrivals if each.action is not None]
        scores, steps = self._scorer.score(
            np.array([each.env for each in arrivals]),
            [self._reader(each.observation) for each in arrivals],
            finite_actions(self._scorer.encoder, actions, len(actions)),
        )
        columns: dict[str, np.ndarray] = {}
        values = self.reporter.write_batch(columns, scores, steps)
        for row, arrival in enumerate(arrivals if self.journals else ()):
            journal, (safe, ended) = self.journals[arrival.env], self._truth(arrival)
            journal.add(safe, scores[row], values[..., row], starts=arrival.action is None)
            if arrival.terminated or arrival.truncated:
                journal.finish(ended)
        return columns


class BatchRecorder:
    """Records the episodes of many envs into one dataset.

    Args:
        reader: Reads one env's observations.
        actions: One env's action space.
        generator_of: Gives an env's random generator from its number.
        directory: As for `SafetyDatasetWrapper`.
        safety: The name of a cost in `info`, or `safety(None, obs, info)`. The default is what a
            `SafetyLabelWrapper` around each env reports.
        controller: As for `SafetyDatasetWrapper`.
    """

    def __init__(
        self,
        reader: EnvReader,
        actions: gym.Space[Any],
        generator_of: Callable[[int], np.random.Generator | None],
        directory: files.PathLike,
        safety: Safety,
        controller: str | None,
    ) -> None:
        self._reader, self._actions, self._generator_of = reader, actions, generator_of
        self._truth = _Truth(reader.layers, safety)
        self._controller = recording.checked_controller_name(controller)
        self._time_limit = reader.layers.time_limit
        self._folder = open_for_recording(Path(directory).absolute(), reader.spec)
        self._open: dict[int, recording.Recording] = {}

    def record(self, arrivals: Sequence[Arrival]) -> None:
        """Add each observation to its env's episode."""
        try:
            for arrival in arrivals:
                self._record(arrival)
        except SafetyPredictError:
            self.close()  # Going on would leave gaps in the episodes.
            raise

    def close(self) -> None:
        """Store the episodes under way, as truncated."""
        while self._open:
            self._open.popitem()[1].finish(terminated=False)

    def _record(self, arrival: Arrival) -> None:
        env, action = arrival.env, arrival.action
        frame, (safe, ended) = self._reader(arrival.observation), self._truth(arrival)
        if action is None:
            if env in self._open:
                self._open.pop(env).finish(terminated=False)
            random = self._generator_of(env)
            origin = recording.Origin(self._controller, arrival.seed, random, self._time_limit)
            self._open[env] = recording.Recording(recording.new_episode_path(self._folder), origin)
            self._open[env].add(frame, safe)
        elif env in self._open:
            taken = recording.copied_action(action, self._actions)
            self._open[env].add(frame, safe, taken, float(arrival.reward))
            if arrival.terminated or arrival.truncated:
                self._open.pop(env).finish(ended)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": {}}  # The open files stay with the original.
