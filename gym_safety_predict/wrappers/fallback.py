"""A wrapper that hands control to a fallback policy while the alarm is up."""

import copy
import os
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple, SupportsFloat

import gymnasium as gym
import numpy as np

from gym_safety_predict import files, zoo
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.tasks.layers import wrappers_of
from gym_safety_predict.wrappers.prediction import prediction_wrappers
from gym_safety_predict.wrappers.recalibration import refuse_fallback
from gym_safety_predict.wrappers.reporting import Reporter
from gym_safety_predict.wrappers.safety import require_single_env

Fallback = Callable[[Any], Any] | files.PathLike
HOLD = 25


def put_over(reporters: Sequence[Reporter]) -> None:
    """Check that a fallback can follow the first one's alarm, and tell them all that it does."""
    reporters[0].require_alarm()
    for reporter in reporters:
        refuse_fallback(reporter.recalibrate)
        reporter.has_fallback = True


class Original(NamedTuple):
    """A fallback to copy: one with a memory cannot serve two envs."""

    policy: Any

    @classmethod
    def of(cls, fallback: Any) -> Any:
        """What each further env is given in place of `fallback`."""
        if hasattr(fallback, "reset"):
            return cls(fallback)
        return os.fspath(fallback) if isinstance(fallback, os.PathLike) else fallback


class Handover:
    """Decides who drives one env."""

    def __init__(self, fallback: Fallback, hold: int, actions: gym.Space[Any]) -> None:
        if not isinstance(hold, int | np.integer) or hold < 1:
            raise SafetyPredictError(f"expected a hold of at least 1 step, got {hold!r}")
        if isinstance(fallback, Original):
            fallback = copy.deepcopy(fallback.policy)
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
        action = self._ask(observation) if self._steps_left or self._has_memory else None
        self.action = action if self._steps_left else None

    def _ask(self, observation: Any) -> Any:
        action = self._policy(observation)
        numbers = np.asarray(action, object)
        if numbers.shape != self._shape or not all(isinstance(x, Real) for x in numbers.flat):
            raise SafetyPredictError(
                f"the fallback must return an action of shape {self._shape}, got {action!r}"
            )
        return action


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
        put_over([each.reporter for each in prediction_wrappers(env, prefix)])
        self._followers = [
            each for each in wrappers_of(env) if hasattr(type(each), "note_takeover")
        ]
        self._handover = Handover(fallback, hold, env.action_space)
        gym.utils.RecordConstructorArgs.__init__(
            self,
            fallback=Original.of(fallback),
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
            for each in self._followers:
                each.note_takeover()
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._handover.observe(observation, info[self._alarm_key], starts=False)
        info[self._key] = np.float64(taken_over)
        return observation, reward, terminated, truncated, info
