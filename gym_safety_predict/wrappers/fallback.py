"""A wrapper that hands control to a fallback policy while the alarm is up."""

import os
from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from gym_safety_predict import files, zoo
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.wrappers.prediction import prediction_wrappers
from gym_safety_predict.wrappers.reporting import Reporter
from gym_safety_predict.wrappers.safety import require_single_env

Fallback = Callable[[Any], Any] | files.PathLike
HOLD = 25


def check_fallback(reporter: Reporter) -> None:
    """Refuse a prediction that a fallback cannot work with."""
    reporter.require_alarm()
    if reporter.recalibrate:
        raise SafetyPredictError(
            "recalibrate=True cannot work under a fallback: once trust is lost, the usual "
            "controller no longer drives, so there is nothing to recalibrate on"
        )


class Handover:
    """Decides who drives one env."""

    def __init__(self, fallback: Fallback, hold: int, actions: gym.Space[Any]) -> None:
        if not isinstance(hold, int) or hold < 1:
            raise SafetyPredictError(f"expected a hold of at least 1 step, got {hold!r}")
        self._policy: Any = fallback if callable(fallback) else zoo.load_controller(fallback)
        self._has_memory = callable(getattr(self._policy, "reset", None))
        self._hold, self._shape, self._steps_left = hold, actions.shape, 0
        #: The fallback's action for the next step, or None while the usual controller drives.
        self.action: Any = None

    def observe(self, observation: Any, alarm: bool, starts: bool) -> None:
        """Take in the observation on which the next action is chosen."""
        if starts and self._has_memory:
            self._policy.reset()
        self._steps_left = self._hold if alarm else 0 if starts else max(self._steps_left - 1, 0)
        # A policy with a memory sees every step, so that it is up to date when it takes over.
        action = self._policy(observation) if self._steps_left or self._has_memory else None
        if (self._steps_left or self._has_memory) and (
            action is None or np.shape(action) != self._shape
        ):
            raise SafetyPredictError(
                f"the fallback must return an action of shape {self._shape}, got {action!r}"
            )
        self.action = action if self._steps_left else None


class SafetyFallbackWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Steps the env with a fallback's actions in place of yours while `safety_alarm` is up.

    `info["safety_fallback"]` is 1 after a step that the fallback drove. The chance still means "if
    the usual controller goes on". The alarm is also up while the prediction is not trusted.

    Args:
        env: An env with a `SafetyPredictionWrapper`, whose options choose the alarm.
        fallback: A function from an observation to an action, or a zoo controller's name. One with
            a `reset()` is reset with the env, and is shown every observation.
        hold: Control comes back once the alarm has been down for this many steps.
        prefix: That of the prediction's keys.

    Example:
        >>> from gym_safety_predict import SafetyPredictionWrapper
        >>> env = SafetyPredictionWrapper(gym.make("CarRacing-v3"), "carracing")
        >>> _, info = SafetyFallbackWrapper(env, "carracing-careful").reset(seed=0)
        >>> float(info["safety_fallback"])
        0.0
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        fallback: Fallback,
        *,
        hold: int = HOLD,
        prefix: str = "safety_",
    ) -> None:
        require_single_env(env, type(self).__name__)
        self._predictions = prediction_wrappers(env, prefix)
        check_fallback(self._predictions[0].reporter)
        self._handover = Handover(fallback, hold, env.action_space)
        gym.utils.RecordConstructorArgs.__init__(
            self,
            fallback=fallback if callable(fallback) else os.fspath(fallback),
            hold=hold,
            prefix=prefix,
            _disable_deepcopy=True,
        )
        gym.Wrapper.__init__(self, env)
        self._alarm_key, self._key = f"{prefix}alarm", f"{prefix}fallback"

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the env, and give control back."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._handover.observe(observation, info[self._alarm_key], starts=True)
        return observation, info | {self._key: np.float64(0)}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the env with your action, or with the fallback's."""
        taken_over = self._handover.action is not None
        if taken_over:
            action = self._handover.action
            for each in self._predictions:
                each.note_takeover()
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._handover.observe(observation, info[self._alarm_key], starts=False)
        info[self._key] = np.float64(taken_over)
        return observation, reward, terminated, truncated, info
