"""A wrapper that reports true safety, and labels as they become known."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from gym_safety_predict.data.labels import checked_horizons
from gym_safety_predict.stats.outcomes import UNKNOWN
from gym_safety_predict.tasks import task_of
from gym_safety_predict.tasks.layers import Layers
from gym_safety_predict.wrappers.safety import Safety, TrueSafety, is_custom, require_single_env


class SafetyLabelWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Adds the true safety now, and the labels of the observation `horizon` steps back, to `info`.

    `safety_now` is 1 or 0. `safety_label` (the "at" label) and `safety_label_throughout` are 1 or
    0 too, or -1 until `horizon` steps have passed. `safety_goal_reached` is 1 once a built-in
    task's job is done, whichever flag the env raises for that.

    Args:
        env: Any env.
        safety: `safety(env, obs, info) -> bool`, or the name of a cost in `info`, where 0 is safe.
            Built-in tasks need neither.
        horizon: The paper's k, in steps. Without one there are no labels.
        prefix: The start of each key.

    Example:
        >>> env = SafetyLabelWrapper(gym.make("CarRacing-v3"), horizon=20)
        >>> _, info = env.reset(seed=0)
        >>> float(info["safety_now"]), float(info["safety_label"])
        (1.0, -1.0)
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        safety: Safety = None,
        *,
        horizon: int | None = None,
        prefix: str = "safety_",
    ) -> None:
        require_single_env(env, type(self).__name__)
        gym.utils.RecordConstructorArgs.__init__(
            self, safety=safety, horizon=horizon, prefix=prefix, _disable_deepcopy=True
        )
        gym.Wrapper.__init__(self, env)
        self._horizon = None if horizon is None else checked_horizons([horizon])[0]
        self._is_safe, self._task, self.label_prefix = TrueSafety(env, safety), task_of(env), prefix
        self.labels_are_custom = is_custom(Layers.of(env), safety)
        self._steps = self._safe_streak = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the env, and forget the last episode."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._steps = self._safe_streak = 0
        return observation, self._labelled(observation, info)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the env, and label."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        return observation, reward, terminated, truncated, self._labelled(observation, info)

    def _labelled(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        safe = self._is_safe(self.env, observation, info, at_reset=self._steps == 0)
        self._safe_streak = self._safe_streak + 1 if safe else 0
        values: dict[str, int] = {"now": safe, "goal_reached": self._task.goal_reached(self.env)}
        if self._horizon is not None:
            known = self._steps >= self._horizon
            values["label"] = safe if known else UNKNOWN
            values["label_throughout"] = self._safe_streak > self._horizon if known else UNKNOWN
        return info | {self.label_prefix + key: np.float64(value) for key, value in values.items()}
