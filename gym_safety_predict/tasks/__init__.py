"""The built-in tasks, their env ids, and what can be read off a wrapped env."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from gym_safety_predict.data.spaces import ActionSpace, EnvSpec, frame_shape_of
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.tasks.base import Task
from gym_safety_predict.tasks.carracing import CarRacingTask

_TASKS: dict[str | None, Task] = {task.name: task for task in (Task(), CarRacingTask())}
# Classes go by name, so that neither Box2D nor Stable-Baselines3 is imported to look for them.
_TASK_OF_CLASS = {"gymnasium.envs.box2d.car_racing.CarRacing": "carracing"}
_SKIP_ATTRIBUTES = {
    "MaxAndSkipObservation": "_skip",
    "MaxAndSkipEnv": "_skip",
    "AtariPreprocessing": "frame_skip",
    "RepeatAction": "num_repeats",
    "DecisionSteps": "repeat",
}


def register_envs() -> None:
    """Register the package's envs, and CarRacing-v2 where Gymnasium lacks it."""
    for env_id, entry_point in {
        "CarRacing-v2": "v2:CarRacingV2",
        "gym_safety_predict/FastCarRacing-v0": "fast:FastCarRacing",
    }.items():
        if env_id not in gym.registry:
            gym.register(
                env_id,
                f"gym_safety_predict.tasks.carracing.{entry_point}",
                max_episode_steps=1000,
                reward_threshold=900,
            )


def task_named(name: str | None) -> Task:
    """The built-in task of this name; None names the env with no task."""
    if name not in _TASKS:
        raise SafetyPredictError(f"unknown task {name!r}; upgrade gym-safety-predict")
    return _TASKS[name]


def task_of(env: gym.Env[Any, Any]) -> Task:
    """The task that an env belongs to."""
    classes = (f"{kind.__module__}.{kind.__name__}" for kind in type(env.unwrapped).__mro__)
    return _TASKS[next((_TASK_OF_CLASS[name] for name in classes if name in _TASK_OF_CLASS), None)]


def make_env(name: str, **kwargs: Any) -> gym.Env[Any, Any]:
    """`gym.make`, where a task's name stands for its fast simulator."""
    env_id = (_TASKS[name].fast_env_id if name in _TASKS else None) or name
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")
            return gym.make(env_id, **kwargs)
    except (gym.error.Error, ImportError, TypeError) as error:
        raise SafetyPredictError(f"cannot make the env {name!r}: {error}") from error


def describe(env: gym.Env[Any, Any]) -> EnvSpec:
    """Read an env's frames, actions and frame skip."""
    return EnvSpec(
        id=env.unwrapped.spec.id if env.unwrapped.spec else None,
        task=task_of(env).name,
        frame_shape=frame_shape_of(env.observation_space),
        actions=ActionSpace.of(env.action_space),
        frame_skip=math.prod(_skip_of(wrapper) for wrapper in _wrappers(env)),
    )


def time_limit_of(env: gym.Env[Any, Any]) -> int | None:
    """The most steps that an episode can have, counted in this env's own steps."""
    limits, skip = [], 1
    for wrapper in _wrappers(env):
        if isinstance(wrapper, gym.wrappers.TimeLimit):
            limits.append(-(-wrapper._max_episode_steps // skip))
        skip *= _skip_of(wrapper)
    return min(limits, default=None)


def _skip_of(wrapper: gym.Wrapper[Any, Any, Any, Any]) -> int:
    names = (kind.__name__ for kind in type(wrapper).__mro__)
    attribute = next((_SKIP_ATTRIBUTES[name] for name in names if name in _SKIP_ATTRIBUTES), "")
    return int(vars(wrapper).get(attribute, 1))


def _wrappers(env: gym.Env[Any, Any]) -> Iterator[gym.Wrapper[Any, Any, Any, Any]]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
