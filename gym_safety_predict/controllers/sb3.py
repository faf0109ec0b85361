"""A model that Stable-Baselines3 saved. Its zip holds pickles, so it is never opened unasked."""

import functools
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from gym_safety_predict import files, records
from gym_safety_predict.errors import SafetyPredictError, require_extra

PREFIX = "sb3:"
_ALGORITHMS = ["A2C", "DDPG", "DQN", "PPO", "SAC", "TD3"]


@dataclass(frozen=True)
class SB3Controller:
    """Plays a saved model's deterministic policy on the env's observations, as they are."""

    algorithm: str
    path: Path
    digest: str

    @classmethod
    def named(cls, source: str) -> Self:
        """The controller that `sb3:ALGORITHM:PATH` stands for."""
        require_extra("train", "an SB3 controller", "stable_baselines3")
        algorithm, _, path = source.removeprefix(PREFIX).partition(":")
        if algorithm.upper() not in _ALGORITHMS:
            hint = records.suggestion(algorithm.upper(), _ALGORITHMS)
            raise SafetyPredictError(f"expected sb3:ALGORITHM:PATH, got {source!r}{hint}")
        return cls(algorithm.upper(), Path(path).absolute(), files.sha256(files.read(Path(path))))

    def reset(self) -> None:
        """There is nothing to forget."""

    def __call__(self, observation: Any) -> Any:
        """Choose the next action."""
        try:
            return _loaded(self).predict(observation, deterministic=True)[0]
        except (ValueError, KeyError, AttributeError, TypeError, AssertionError) as error:
            raise SafetyPredictError(
                f"cannot play {self.path} as a {self.algorithm} on this env: {error}. If it needs "
                "stacked or normalised observations, give a class of your own as module:name"
            ) from error


@functools.lru_cache(maxsize=8)
def _loaded(controller: SB3Controller) -> Any:
    algorithm = pkgutil.resolve_name(f"stable_baselines3:{controller.algorithm}")
    # No seed, since SB3 would set the global ones; and no room for a replay buffer.
    return algorithm.load(controller.path, device="cpu", seed=None, buffer_size=1)
