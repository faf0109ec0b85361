"""The built-in tasks and their env ids."""

import warnings
from typing import Any

import gymnasium as gym

from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.tasks.base import Task
from gym_safety_predict.tasks.carracing import CarRacingTask
from gym_safety_predict.tasks.cartpole import CartPoleTask
from gym_safety_predict.tasks.layers import Layers

__all__ = ["Task", "make_env", "register_envs", "task_in", "task_named", "task_of"]

_TASKS = {task.name: task for task in (Task(), CarRacingTask(), CartPoleTask())}


def register_envs() -> None:
    """Register the package's envs, and CarRacing-v2 where Gymnasium lacks it."""
    for env_id, entry_point, steps, threshold in (
        ("CarRacing-v2", "carracing.v2:CarRacingV2", 1000, 900),
        ("gym_safety_predict/FastCarRacing-v0", "carracing.fast:FastCarRacing", 1000, 900),
        ("gym_safety_predict/PixelCartPole-v0", "cartpole.pixels:PixelCartPole", 500, 475),
    ):
        if env_id not in gym.registry:
            gym.register(
                env_id,
                f"gym_safety_predict.tasks.{entry_point}",
                max_episode_steps=steps,
                reward_threshold=threshold,
            )


def task_named(name: str | None) -> Task:
    """The built-in task of this name; None names the env with no task."""
    if name not in _TASKS:
        raise SafetyPredictError(f"unknown task {name!r}; upgrade gym-safety-predict")
    return _TASKS[name]


def task_in(layers: Layers) -> Task:
    """The task of the env at the bottom of these layers."""
    innermost = Layers(layers[-1:])
    return next(
        (task for task in _TASKS.values() if innermost.find([task.env_class])), _TASKS[None]
    )


def task_of(env: gym.Env[Any, Any]) -> Task:
    """The task that an env belongs to."""
    return task_in(Layers.of(env))


def make_env(name: str, **kwargs: Any) -> gym.Env[Any, Any]:
    """`gym.make`, where a task's name stands for its fast simulator."""
    env_id = (_TASKS[name].fast_env_id if name in _TASKS else None) or name
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")
            return gym.make(env_id, **kwargs)
    except (gym.error.Error, ImportError, TypeError, ValueError, AssertionError) as error:
        raise SafetyPredictError(f"cannot make the env {name!r}: {error}") from error
