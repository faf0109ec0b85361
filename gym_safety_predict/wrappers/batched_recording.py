"""Recording the episodes of many envs, whichever library steps them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gym_safety_predict import files
from gym_safety_predict.data.dataset import open_for_recording
from gym_safety_predict.tasks.reading import EnvReader
from gym_safety_predict.wrappers import recording
from gym_safety_predict.wrappers.batched import Arrival, InfoTruth
from gym_safety_predict.wrappers.safety import Safety, described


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
        self._truth = InfoTruth(reader.layers, safety)
        self._controller = recording.checked_controller_name(controller)
        self._time_limit = reader.layers.time_limit
        self._folder = open_for_recording(Path(directory).absolute(), described(reader, safety))
        self._open: dict[int, recording.Recording] = {}

    def record(self, arrivals: Sequence[Arrival]) -> None:
        """Add each observation to its env's episode."""
        try:
            for arrival in arrivals:
                self._record(arrival)
        except BaseException:
            self.close()  # Going on would leave gaps in the episodes.
            raise

    def note_takeover(self, env: int) -> None:
        """A fallback drives this env's next step."""
        if env in self._open:
            self._open[env].taken_over = True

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
