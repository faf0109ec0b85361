"""Prediction and recording for Gymnasium's vector envs, in every autoreset mode."""

import functools
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList

from gym_safety_predict import files
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.tasks import Task
from gym_safety_predict.tasks.layers import Layers
from gym_safety_predict.tasks.reading import EnvReader
from gym_safety_predict.wrappers import overlay
from gym_safety_predict.wrappers.batched import Arrival, BatchPredictor, row_of
from gym_safety_predict.wrappers.batched_fallback import BatchHandover, predictors_among
from gym_safety_predict.wrappers.batched_recording import BatchRecorder
from gym_safety_predict.wrappers.fallback import HOLD, Fallback
from gym_safety_predict.wrappers.reporting import Reporter
from gym_safety_predict.wrappers.safety import Safety

__all__ = [
    "SafetyDatasetWrapper",
    "SafetyFallbackWrapper",
    "SafetyPredictionWrapper",
    "SafetyRenderWrapper",
]

Info = dict[str, Any]


class _Following(VectorWrapper):
    """Works out which observations follow from an action, and which start an episode."""

    def __init__(self, env: VectorEnv, frames: str | None, task: Task | None = None) -> None:
        if not isinstance(env, VectorEnv):
            raise SafetyPredictError(
                f"expected a gymnasium.vector.VectorEnv, got {type(env).__name__}"
            )
        super().__init__(env)
        self._mode = _mode_of(env)
        self._check_wrappers(env)
        spaces = (env.single_observation_space, env.single_action_space)
        self._reader = EnvReader(_layers_of(env.unwrapped), *spaces, frames, task)
        self._done = np.zeros(self.num_envs, bool)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset every env, or those in `options["reset_mask"]`."""
        mask = _reset_mask(self, options)
        observations, info = self.env.reset(seed=seed, options=options)
        self._done[mask] = False
        if not isinstance(seed, list | tuple):
            seed = [None if seed is None else seed + env for env in range(self.num_envs)]
        starts = self._starts(mask, observations, info)
        return observations, self._arrive([a._replace(seed=seed[a.env]) for a in starts], info)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        """Step every env."""
        taken = np.asarray(actions).copy()
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        starting, self._done = self._done, terminated | truncated
        moving, final = ~starting, np.zeros(self.num_envs, bool)
        if self._mode == AutoresetMode.SAME_STEP:
            moving, starting, final = ~final, self._done, self._done
        arrivals = [
            Arrival(
                env,
                info["final_obs"][env] if final[env] else row_of(observations, env),
                functools.partial(_unpacked, info["final_info"] if final[env] else info, env),
                taken[env],
                rewards[env],
                terminated[env],
                truncated[env],
                final[env],
            )
            for env in np.flatnonzero(moving).tolist()
        ]
        arrivals += self._starts(starting, observations, info)
        return observations, rewards, terminated, truncated, self._arrive(arrivals, info)

    def _arrive(self, arrivals: list[Arrival], info: Info) -> Info:
        raise NotImplementedError

    def _starts(self, mask: np.ndarray, observations: Any, info: Info) -> list[Arrival]:
        return [
            Arrival(env, row_of(observations, env), functools.partial(_unpacked, info, env))
            for env in np.flatnonzero(mask).tolist()
        ]

    def _check_wrappers(self, env: VectorEnv) -> None:
        while isinstance(env, VectorWrapper):
            if isinstance(env, DictInfoToList | SafetyFallbackWrapper):
                raise SafetyPredictError(f"{type(env).__name__} must go outside this wrapper")
            env = env.env


class SafetyPredictionWrapper(_Following):
    """The single-env wrapper's keys, as arrays with masks, from one model call a step.

    Under `SAME_STEP` autoreset, an episode's last prediction is in `info["final_info"]`.

    Args:
        env: A vector env.
        predictor: A zoo name, a folder or a `SafetyPredictor`.
        frames: The key of the frames in a Dict observation.
        safety: As for `vector.SafetyDatasetWrapper`, to test the intervals against outcomes.
        **options: The other keywords of the single-env wrapper.
    """

    def __init__(
        self,
        env: VectorEnv,
        predictor: SafetyPredictor | files.PathLike,
        *,
        frames: str | None = None,
        safety: Safety = None,
        **options: Any,
    ) -> None:
        reporter = Reporter(predictor, **options)
        super().__init__(env, frames, reporter.task)
        envs = getattr(env.unwrapped, "envs", ())
        self.batch = BatchPredictor(reporter, self._reader, self.num_envs, envs, safety)

    @property
    def predictor(self) -> SafetyPredictor:
        """The predictor in use."""
        return self.batch.reporter.predictor

    def _arrive(self, arrivals: list[Arrival], info: Info) -> Info:
        columns, envs = self.batch.predict(arrivals), np.array([each.env for each in arrivals])
        if len(envs) <= self.num_envs:
            return info | self._spread(columns, envs, slice(None))
        final = np.array([each.terminated or each.truncated for each in arrivals])
        last = info["final_info"] | self._spread(columns, envs, final)
        return info | self._spread(columns, envs, ~final) | {"final_info": last}

    def _spread(self, columns: Info, envs: np.ndarray, rows: Any) -> Info:
        spread, chosen = {}, envs[rows]
        for key, column in columns.items():
            spread[key], spread[f"_{key}"] = np.zeros(self.num_envs), np.zeros(self.num_envs, bool)
            spread[key][chosen], spread[f"_{key}"][chosen] = column[rows], True
        return spread


class SafetyDatasetWrapper(_Following):
    """Records every env's episodes, as the single-env wrapper does.

    Args:
        env: A vector env.
        directory: The dataset's folder.
        safety: The name of a cost in `info`, or `safety(None, obs, info)`. Leave it out if each
            env has a `SafetyLabelWrapper`, which built-in tasks and functions of the env need.
        controller: The name of the controller that drives.
        frames: The key of the frames in a Dict observation.
    """

    def __init__(
        self,
        env: VectorEnv,
        directory: files.PathLike,
        *,
        safety: Safety = None,
        controller: str | None = None,
        frames: str | None = None,
    ) -> None:
        super().__init__(env, frames)
        self.batch = BatchRecorder(
            self._reader, env.single_action_space, self._generator, directory, safety, controller
        )

    def close(self, **kwargs: Any) -> None:
        """Store the episodes under way, and close the envs."""
        try:
            if hasattr(self, "batch"):  # Gymnasium 1.2 closes one that was refused, too.
                self.batch.close()
        finally:
            super().close(**kwargs)

    def _arrive(self, arrivals: list[Arrival], info: Info) -> Info:
        self.batch.record(arrivals)
        return info

    def _generator(self, env: int) -> np.random.Generator | None:
        base: Any = self.unwrapped
        return base.get_attr("np_random")[env] if hasattr(base, "get_attr") else None


class SafetyFallbackWrapper(VectorWrapper):
    """The single-env wrapper of this name, outside a `vector.SafetyPredictionWrapper`."""

    def __init__(
        self, env: VectorEnv, fallback: Fallback, *, hold: int = HOLD, prefix: str = "safety_"
    ) -> None:
        self._handover = BatchHandover(
            _followers(env), fallback, hold, prefix, env.single_action_space
        )
        super().__init__(env)
        self._mode, self._done = _mode_of(env), np.zeros(self.num_envs, bool)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset every env, or those in `options["reset_mask"]`."""
        mask = _reset_mask(self, options)
        observations, info = self.env.reset(seed=seed, options=options)
        self._done[mask] = False
        self._handover.observe(observations, np.flatnonzero(mask), mask)
        return observations, self._marked(info, np.zeros(self.num_envs), mask)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        """Step every env, with its fallback's action where the alarm is up."""
        starting, every = self._done, np.ones(self.num_envs, bool)
        actions, taken_over = self._handover.override(actions, ~starting)
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        self._done = terminated | truncated
        if self._mode == AutoresetMode.SAME_STEP:
            starting, self._done = self._done, ~every
            if starting.any():
                info = info | {"final_info": self._marked(info["final_info"], taken_over, starting)}
            taken_over = taken_over * ~starting
        self._handover.observe(observations, range(self.num_envs), starting)
        return observations, rewards, terminated, truncated, self._marked(info, taken_over, every)

    def _marked(self, info: Info, taken_over: np.ndarray, mask: np.ndarray) -> Info:
        key = self._handover.key
        return info | {key: taken_over * mask, f"_{key}": mask.copy()}


class SafetyRenderWrapper(VectorWrapper):
    """The single-env wrapper of this name, outside a `vector.SafetyPredictionWrapper`."""

    def __init__(
        self, env: VectorEnv, *, width: int = overlay.WIDTH, prefix: str = "safety_"
    ) -> None:
        self._batch, self._width = predictors_among(_followers(env), prefix)[0], width
        self._infos = [Info() for _ in range(env.num_envs)]
        overlay.check_drawable(env.render_mode, width)
        super().__init__(env)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset every env, or those in `options["reset_mask"]`."""
        mask = _reset_mask(self, options)
        observations, info = self.env.reset(seed=seed, options=options)
        for env in np.flatnonzero(mask).tolist():
            self._infos[env] = info
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        """Step every env."""
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        self._infos = [info] * self.num_envs
        return observations, rewards, terminated, truncated, info

    def render(self) -> Any:
        """Each env's picture, above its newest prediction."""
        batch = self._batch
        return tuple(
            overlay.drawn(
                frame,
                batch.reporter,
                batch.latest[env],
                _unpacked(self._infos[env], env),
                self._width,
            )
            for env, frame in enumerate(self.env.render() or ())
        )


def _followers(env: VectorEnv) -> list[Any]:
    """The predictors and recorders in and under `env`."""
    if isinstance(env, DictInfoToList):
        raise SafetyPredictError("DictInfoToList must go outside this wrapper")
    own = [env.batch] if isinstance(env, SafetyPredictionWrapper | SafetyDatasetWrapper) else []
    return own + _followers(env.env) if isinstance(env, VectorWrapper) else []


def _reset_mask(env: VectorEnv, options: Info | None) -> np.ndarray:
    return (options or {}).get("reset_mask", np.ones(env.num_envs, bool))


def _mode_of(env: VectorEnv) -> AutoresetMode:
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def _layers_of(base: Any) -> Layers:
    if hasattr(base, "envs"):
        return Layers.of(base.envs[0])
    if not hasattr(base, "call"):  # A natively vectorised env has no single envs inside.
        return Layers()
    return Layers.remote(lambda *words: base.call(*words)[0])


def _unpacked(info: Info, env: int) -> Info:
    """One env's part of a vector `info`."""
    return {
        key: _unpacked(values, env) if isinstance(values, dict) else values[env]
        for key, values in info.items()
        if not (key.startswith("_") and key[1:] in info)
        and (f"_{key}" not in info or info[f"_{key}"][env])
    }
