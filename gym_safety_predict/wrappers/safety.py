"""Where true safety comes from: a function, a cost in `info`, or the env's built-in task."""

import functools
from typing import Any

import gymnasium as gym
import numpy as np

from gym_safety_predict.data.spaces import EnvSpec
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.tasks import task_in, task_of
from gym_safety_predict.tasks.base import SafetyFunction
from gym_safety_predict.tasks.layers import Layers
from gym_safety_predict.tasks.reading import EnvReader

Safety = SafetyFunction | str | None


def require_single_env(env: Any, wrapper: str) -> None:
    """Refuse vector envs and other objects before Gymnasium's bare assertion does."""
    if not isinstance(env, gym.Env):
        raise SafetyPredictError(
            f"{wrapper} wraps one gymnasium.Env, got {type(env).__name__}; "
            "for a vector env, see gym_safety_predict.vector and gym_safety_predict.sb3"
        )


class TrueSafety:
    """Reads whether one env is safe now, and refuses answers that are not a yes or a no."""

    def __init__(self, env: gym.Env[Any, Any] | None, safety: Safety) -> None:
        source = _own_source(env) if safety is None and env else safety
        if not (callable(source) or isinstance(source, str)):
            raise SafetyPredictError(
                "safety= must be a function (env, obs, info) -> bool or the name of a cost in "
                f"info, unless the env has a built-in task; got {safety!r}"
            )
        self._source: SafetyFunction | str = source

    def __call__(self, env: Any, observation: Any, info: dict[str, Any], at_reset: bool) -> bool:
        """Whether the env is safe at this observation."""
        if isinstance(self._source, str):
            return _no_cost(info, self._source, at_reset)
        try:
            answer = self._source(env, observation, info)
        except Exception as error:
            if at_reset and isinstance(error, KeyError):
                return True  # It reads a step's key. A wrong key still fails on the first step.
            hint = "; in a vector env it gets no env, so use SafetyLabelWrapper" * (env is None)
            raise SafetyPredictError(f"the safety function raised {error!r}{hint}") from error
        if answer is True or answer is False:
            return answer
        value = np.asarray(answer)
        if value.size != 1 or value.dtype.kind not in "biu" or value.item() not in (0, 1):
            raise SafetyPredictError(  # A float is likely a cost, where 0 means the opposite.
                f"the safety function must return a bool, got {answer!r}; for a cost, where 0 is "
                "safe, pass the name of its key in info"
            )
        return bool(value.item())


def is_custom(layers: Layers, safety: Safety) -> bool:
    """Whether the user's safety, given here or to a wrapper underneath, replaces a task's own."""
    if task_in(layers).name is None:
        return False
    labeller = layers.find(["SafetyLabelWrapper"])
    return safety is not None or bool(labeller and labeller.attribute("labels_are_custom"))


def described(reader: EnvReader, safety: Safety) -> EnvSpec:
    """The env as a dataset that is labelled by `safety` describes it."""
    return reader.spec.model_copy(update={"custom_safety": is_custom(reader.layers, safety)})


def _own_source(env: gym.Env[Any, Any]) -> SafetyFunction | None:
    """What a `SafetyLabelWrapper` underneath reports, or else the built-in task's property."""
    labeller = Layers.of(env).find(["SafetyLabelWrapper"])
    if labeller is None:
        return task_of(env).safety()
    return functools.partial(_reported, f"{labeller.attribute('label_prefix')}now")


def _reported(key: str, env: Any, observation: Any, info: dict[str, Any]) -> Any:
    return bool(info[key])


def _no_cost(info: dict[str, Any], key: str, at_reset: bool) -> bool:
    if key not in info:
        if at_reset:  # A cost belongs to a step, so most envs report none on reset.
            return True
        raise SafetyPredictError(f"info has no cost {key!r}; its keys are {list(info)}")
    cost = np.asarray(info[key])
    if cost.size != 1 or cost.dtype.kind not in "biuf" or not cost.item() >= 0:
        raise SafetyPredictError(f"info[{key!r}] must be a cost of 0 or more, got {info[key]!r}")
    return bool(cost.item() == 0)
