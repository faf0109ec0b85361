"""Handing control to a fallback in many envs, whichever library steps them."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np

from gym_safety_predict.wrappers.batched import BatchPredictor, row_of
from gym_safety_predict.wrappers.fallback import Fallback, Handover, check_fallback


class BatchHandover:
    """A `Handover` for each env. A fallback that has a memory is copied for each."""

    def __init__(
        self, batch: BatchPredictor, fallback: Fallback, hold: int, actions: gym.Space[Any]
    ) -> None:
        check_fallback(batch.reporter)
        self._batch, self.key = batch, f"{batch.reporter.prefix}fallback"
        self._handovers = [
            Handover(
                copy.deepcopy(fallback) if hasattr(fallback, "reset") else fallback, hold, actions
            )
            for _ in batch.latest
        ]

    def observe(self, observations: Any, envs: Any, starting: Any) -> None:
        """Take in the observations of `envs`, of which those marked `starting` begin an episode."""
        for env in envs:
            entry = self._batch.latest[env]
            alarm = bool(entry and entry.alarm)
            self._handovers[env].observe(row_of(observations, env), alarm, bool(starting[env]))

    def override(self, actions: Any, moving: Any) -> tuple[np.ndarray, np.ndarray]:
        """The actions to take, and 1 for each of the `moving` envs that its fallback drives."""
        chosen, taken_over = list(actions), np.zeros(len(self._handovers))
        for env, handover in enumerate(self._handovers):
            if handover.action is not None and moving[env]:
                chosen[env], taken_over[env] = handover.action, 1
                if self._batch.journal:
                    self._batch.journal.finish(env, terminated=False)
        return np.array(chosen), taken_over
