"""A wrapper that turns predicted risk into a cost or a reward penalty."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.wrappers.safety import require_single_env


@dataclass(frozen=True)
class Cost:
    """How risk is charged; see `SafetyCostWrapper`."""

    penalty: float = 0.0
    key: str | None = "cost"
    cautious: bool = False
    prefix: str = "safety_"

    def __post_init__(self) -> None:
        if not isinstance(self.penalty, Real) or not 0 <= self.penalty < math.inf:
            raise SafetyPredictError(f"expected a penalty of 0 or more, got {self.penalty!r}")

    def charge(self, info: dict[str, Any]) -> float:
        """Write the risk into `info`, and return what it takes off the reward."""
        source = self.prefix + ("lower" if self.cautious else "chance")
        if source not in info:
            raise SafetyPredictError(f"info has no {source!r}; put a prediction wrapper underneath")
        if self.key in info:
            raise SafetyPredictError(
                f"info already has a {self.key!r}, which would be lost; choose another key="
            )
        # An untrusted chance is only a guess. The lower end is then 0, which is right as it is.
        counts = info[f"{self.prefix}ready"] * (self.cautious or info[f"{self.prefix}trusted"])
        risk = np.float64((1 - info[source]) * counts)
        if self.key is not None:
            info[self.key] = risk
        return float(self.penalty * risk)


class SafetyCostWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Puts the risk, one minus the chance, into `info["cost"]`, and can take it off the reward.

    The risk is 0 until the prediction is ready. While it is not trusted the risk is 0 too, or with
    `cautious` 1.

    Args:
        env: An env with a `SafetyPredictionWrapper`.
        penalty: The reward that a step loses at a risk of 1.
        key: Where the risk goes in `info`; None for nowhere.
        cautious: Use the interval's lower end in place of the chance.
        prefix: That of the prediction's keys.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        penalty: float = 0.0,
        *,
        key: str | None = "cost",
        cautious: bool = False,
        prefix: str = "safety_",
    ) -> None:
        require_single_env(env, type(self).__name__)
        self._cost = Cost(penalty, key, cautious, prefix)
        gym.utils.RecordConstructorArgs.__init__(self, **vars(self._cost))
        gym.Wrapper.__init__(self, env)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the env. `info` has the same keys as on a step."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._cost.charge(info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the env, and charge for the risk of the new observation."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, float(reward) - self._cost.charge(info), terminated, truncated, info
