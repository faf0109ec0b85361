"""A wrapper that records episodes with their true safety."""

import hashlib
import math
import os
import time
import uuid
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from gym_safety_predict import files
from gym_safety_predict.data import episode_files
from gym_safety_predict.data.dataset import open_for_recording
from gym_safety_predict.data.episodes import Episode, EpisodeInfo
from gym_safety_predict.data.spaces import checked_frame
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.tasks import describe, task_of, time_limit_of
from gym_safety_predict.wrappers.safety import Safety, TrueSafety, require_single_env

_FINGERPRINT_STRIDE = 4  # With every action hashed, some of the frames are enough.


class Recording:
    """One episode on its way to a file.

    Args:
        env: The env, just reset.
        path: The file to write.
        controller: The driver's name.
        seed: What was passed to `reset`.
    """

    def __init__(
        self, env: gym.Env[Any, Any], path: Path, controller: str | None, seed: int | None
    ) -> None:
        self._env, self._controller, self._seed = env, controller, seed
        self._frame_shape = env.observation_space.shape or ()
        self._safe: list[bool] = []
        self._actions: list[np.ndarray] = []
        self._rewards: list[float] = []
        # The random state tells a replay from an episode that is the same by chance.
        random_state = env.unwrapped.np_random.bit_generator.state
        self._digest = hashlib.sha256(repr((seed, random_state)).encode())
        self._writer = episode_files.EpisodeWriter(path)

    def add(self, observation: Any, safe: bool, action: Any = None, reward: float = 0.0) -> None:
        """Add an observation, with the action and reward that led to it unless it is the first."""
        frame = np.ascontiguousarray(checked_frame(observation, self._frame_shape))
        if len(self._safe) % _FINGERPRINT_STRIDE == 0:
            self._digest.update(frame.data)
        self._keep(frame)
        if self._safe:
            self._actions.append(action)
            self._rewards.append(reward)
        self._safe.append(safe)

    def finish(self, terminated: bool) -> None:
        """Store the episode, unless it has no step."""
        if not self._actions:
            self.discard()
            return
        safe, actions = np.array(self._safe), np.array(self._actions)
        self._digest.update(safe.tobytes() + actions.tobytes())
        info = EpisodeInfo(
            fingerprint=self._digest.hexdigest()[:16],
            controller=self._controller,
            seed=self._seed,
            steps=len(actions),
            terminated=terminated or task_of(self._env).goal_reached(self._env),
            time_limit=time_limit_of(self._env),
        )
        episode = Episode(info, safe, actions, np.array(self._rewards))
        self._writer.finish(episode, **self._extra_arrays(episode))

    def discard(self) -> None:
        """Leave no file behind."""
        self._writer.discard()

    def _keep(self, frame: np.ndarray) -> None:
        self._writer.add_frame(frame)

    def _extra_arrays(self, episode: Episode) -> dict[str, np.ndarray]:
        return {}


def copied_action(action: Any, space: gym.Space[Any]) -> np.ndarray:
    """A copy in the space's shape, since envs and policies may overwrite the original."""
    copy = np.array(action)
    if copy.dtype.kind not in "biuf" or copy.size != math.prod(space.shape or ()):
        raise SafetyPredictError(f"expected an action in {space}, got {action!r}")
    return copy.reshape(space.shape or ())


class SafetyDatasetWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Records each episode's frames, actions, rewards and true safety, losslessly.

    An episode is on disk by the time its last `step` returns. One that `reset` or `close`
    interrupts is stored as truncated. Several wrappers can share a folder.

    Args:
        env: An env with image observations.
        directory: The dataset's folder. Episodes are added to those already there.
        safety: `safety(env, obs, info) -> bool`, or the name of a cost in `info`, where 0 is safe.
            Built-in tasks need neither.
        controller: The name of the controller that drives.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        directory: files.PathLike,
        *,
        safety: Safety = None,
        controller: str | None = None,
    ) -> None:
        require_single_env(env, type(self).__name__)
        if not isinstance(controller, str | None):
            raise SafetyPredictError(f"controller= is a name, got a {type(controller).__name__}")
        gym.utils.RecordConstructorArgs.__init__(
            self,
            directory=os.fspath(directory),
            safety=safety,
            controller=controller,
            _disable_deepcopy=True,
        )
        gym.Wrapper.__init__(self, env)
        self._is_safe, self._controller = TrueSafety(env, safety), controller
        self._folder = open_for_recording(Path(directory).absolute(), describe(env))
        self._recording: Recording | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Store the episode under way, and start another."""
        self._finish(terminated=False)
        observation, info = self.env.reset(seed=seed, options=options)
        safe = self._is_safe(self.env, observation, info, at_reset=True)
        name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}{episode_files.SUFFIX}"
        self._recording = Recording(self.env, self._folder / name, self._controller, seed)
        self._recording.add(observation, safe)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the env, and record. Steps after an episode's end are not recorded."""
        if self._recording is None:
            return self.env.step(action)
        taken = copied_action(action, self.action_space)
        observation, reward, terminated, truncated, info = self.env.step(action)
        try:
            safe = self._is_safe(self.env, observation, info, at_reset=False)
            self._recording.add(observation, safe, taken, float(reward))
        except SafetyPredictError:
            self._finish(terminated=False)  # Going on would leave a gap in the episode.
            raise
        if terminated or truncated:
            self._finish(bool(terminated))
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        """Store the episode under way, and close the env."""
        try:
            self._finish(terminated=False)
        finally:
            super().close()

    def _finish(self, terminated: bool) -> None:
        recording, self._recording = self._recording, None
        if recording is not None:
            recording.finish(terminated)

    def __getstate__(self) -> dict[str, Any]:
        # A copy records from its own first reset; the open file stays with the original.
        return {**vars(self), "_recording": None}
