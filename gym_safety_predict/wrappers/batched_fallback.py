"""Handing control to a fallback in many envs, whichever library steps them."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.wrappers.batched import BatchPredictor, row_of
from gym_safety_predict.wrappers.fallback import Fallback, Handover, Original, put_over
from gym_safety_predict.wrappers.reporting import prefix_first


def predictors_among(followers: Sequence[Any], prefix: str) -> list[BatchPredictor]:
    """The predictors, starting with the one whose keys have this prefix."""
    return prefix_first(followers, BatchPredictor, prefix, "vector prediction wrapper")


class BatchHandover:
    """A `Handover` for each env, over the predictors and recorders that are its `followers`."""

    def __init__(
        self,
        followers: Sequence[Any],
        fallback: Fallback,
        hold: int,
        prefix: str,
        actions: gym.Space[Any],
    ) -> None:
        predictors = predictors_among(followers, prefix)
        self._batch, self._followers, self.key = predictors[0], followers, f"{prefix}fallback"
        if self._batch.layers.find(["SafetyDatasetWrapper", "SafetyPredictionWrapper"]):
            raise SafetyPredictError(
                "a recorder or a predictor in each env would not learn of a takeover; use the "
                "vector wrappers for those too, or a fallback in each env"
            )
        put_over([each.reporter for each in predictors])
        self._handovers = [
            Handover(Original.of(fallback), hold, actions) for _ in self._batch.latest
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
                for each in self._followers:
                    each.note_takeover(env)
        return np.array(chosen), taken_over
