"""Reading a `VecEnv`, where at `done` the info is the old episode's and the observation the new."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from gym_safety_predict import files
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.tasks import Task
from gym_safety_predict.tasks.layers import Layers
from gym_safety_predict.tasks.reading import EnvReader
from gym_safety_predict.wrappers.batched import Arrival, row_of
from gym_safety_predict.wrappers.batched_recording import BatchRecorder
from gym_safety_predict.wrappers.safety import Safety


def reader_of(venv: VecEnv, frames: str | None, task: Task | None = None) -> EnvReader:
    """The reader of one env's observations, as they are after `venv`'s wrappers."""
    if not isinstance(venv, VecEnv):
        raise SafetyPredictError(f"expected a Stable-Baselines3 VecEnv, got {type(venv).__name__}")
    stack, base = 1, venv
    while isinstance(base, VecEnvWrapper):
        if isinstance(base, VecNormalize) and base.norm_obs:
            raise SafetyPredictError(
                "VecNormalize has changed the frames; put VecSafetyPrediction or VecSafetyDataset "
                "underneath it, or pass it norm_obs=False"
            )
        if "handover" in vars(base):
            raise SafetyPredictError(
                "a VecSafetyFallback underneath replaces actions unseen; put it on the outside"
            )
        if isinstance(base, VecFrameStack):
            stack *= base.stacked_obs.n_stack
        base = base.venv
    if hasattr(base, "envs"):
        layers = Layers.of(base.envs[0])
    else:
        layers = Layers.remote(lambda *words: base.env_method(*words, indices=0)[0])
    return EnvReader(layers, venv.observation_space, venv.action_space, frames, task, stack=stack)


def recorder_of(
    venv: VecEnv,
    directory: files.PathLike,
    safety: Safety,
    controller: str | None,
    frames: str | None,
) -> BatchRecorder:
    """A recorder for `venv`'s arrivals."""

    def generator_of(env: int) -> np.random.Generator:
        return venv.get_attr("np_random", env)[0]

    reader = reader_of(venv, frames)
    return BatchRecorder(reader, venv.action_space, generator_of, directory, safety, controller)


def starts(venv: VecEnv, observations: Any, envs: Sequence[int]) -> list[Arrival]:
    """The first observations of these envs' episodes."""
    infos = venv.unwrapped.reset_infos
    return [Arrival(env, row_of(observations, env), infos[env].copy) for env in envs]


def after_step(
    venv: VecEnv, actions: np.ndarray, observations: Any, rewards: Any, dones: Any, infos: Any
) -> list[Arrival]:
    """One arrival for each env, in order, and then one for each env that was reset."""
    moves = []
    for env, (done, info) in enumerate(zip(dones.tolist(), infos, strict=True)):
        observation = info["terminal_observation"] if done else row_of(observations, env)
        truncated = done and info.get("TimeLimit.truncated", False)
        flags = (done and not truncated, truncated, done)
        moves.append(Arrival(env, observation, info.copy, actions[env], rewards[env], *flags))
    return moves + starts(venv, observations, np.flatnonzero(dones).tolist())
