"""A wrapper that records episodes with their true safety."""

import os
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym

from gym_safety_predict import files
from gym_safety_predict.data.dataset import open_for_recording
from gym_safety_predict.tasks import task_of
from gym_safety_predict.tasks.reading import EnvReader
from gym_safety_predict.wrappers.recording import (
    Origin,
    Recording,
    checked_controller_name,
    copied_action,
    new_episode_path,
)
from gym_safety_predict.wrappers.safety import Safety, TrueSafety, described, require_single_env


class SafetyDatasetWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Records each episode's frames, actions, rewards and true safety, losslessly.

    An episode is on disk by the time its last `step` returns. One that `reset` or `close`
    interrupts is stored as truncated. Several wrappers can share a folder.

    Args:
        env: An env that has images to show.
        directory: The dataset's folder. Episodes are added to those already there.
        safety: `safety(env, obs, info) -> bool`, or the name of a cost in `info`, where 0 is safe.
            Built-in tasks need neither.
        controller: The name of the controller that drives.
        frames: A key of a Dict observation, or "render". The default is the observation, or its
            only image, or else `render()`.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        directory: files.PathLike,
        *,
        safety: Safety = None,
        controller: str | None = None,
        frames: str | None = None,
    ) -> None:
        require_single_env(env, type(self).__name__)
        gym.utils.RecordConstructorArgs.__init__(
            self,
            directory=os.fspath(directory),
            safety=safety,
            controller=controller,
            frames=frames,
            _disable_deepcopy=True,
        )
        gym.Wrapper.__init__(self, env)
        self._safety, self._is_safe = safety, TrueSafety(env, safety)
        self._controller = checked_controller_name(controller)
        self._reader, self._directory = EnvReader.of(env, frames), Path(directory).absolute()
        if self._reader.spec.frame_shape:  # That of `render()` is known only after a reset.
            self._opened()
        self._recording: Recording | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Store the episode under way, and start another."""
        self._finish(terminated=False)
        observation, info = self.env.reset(seed=seed, options=options)
        safe = self._is_safe(self.env, observation, info, at_reset=True)
        frame, limit = self._reader(observation), self._reader.layers.time_limit
        origin = Origin(self._controller, seed, self.unwrapped.np_random, limit)
        self._recording = Recording(new_episode_path(self._opened()), origin)
        self._recording.add(frame, safe)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the env, and record. Steps after an episode's end are not recorded."""
        if self._recording is None:
            return self.env.step(action)
        taken = copied_action(action, self.action_space)
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
            safe = self._is_safe(self.env, observation, info, at_reset=False)
            self._recording.add(self._reader(observation), safe, taken, float(reward))
        except BaseException:
            self._finish(terminated=False)  # Going on would leave a gap in the episode.
            raise
        if terminated or truncated:
            self._finish(task_of(self.env).has_ended(self.env, terminated))
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        """Store the episode under way, and close the env."""
        try:
            self._finish(terminated=False)
        finally:
            super().close()

    def note_takeover(self) -> None:
        """A fallback drives the next step, so this is no episode of the usual controller."""
        if self._recording:
            self._recording.taken_over = True

    def _opened(self) -> Path:
        """Checked for each episode: another recorder may have claimed the empty folder since."""
        return open_for_recording(self._directory, described(self._reader, self._safety))

    def _finish(self, terminated: bool) -> None:
        recording, self._recording = self._recording, None
        if recording is not None:
            recording.finish(terminated)

    def __getstate__(self) -> dict[str, Any]:
        # A copy records from its own first reset; the open file stays with the original.
        return {**vars(self), "_recording": None}
