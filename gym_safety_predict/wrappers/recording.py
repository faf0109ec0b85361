"""One episode on its way to a file."""

import array
import hashlib
import math
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gym_safety_predict.data import episode_files
from gym_safety_predict.data.episodes import MOST_STEPS, Episode, EpisodeInfo
from gym_safety_predict.errors import SafetyPredictError

_FINGERPRINT_STRIDE = 4  # With every action hashed, some of the frames are enough.
_BLOCK_STEPS = 1024


@dataclass(frozen=True)
class Origin:
    """How an episode began."""

    controller: str | None
    seed: int | None
    #: The env's generator, just after the reset. It tells a replay from a chance likeness.
    random: np.random.Generator | None
    time_limit: int | None


class Recording:
    """Streams an episode's frames to `path`, which exists once the episode is finished."""

    def __init__(self, path: Path, origin: Origin) -> None:
        self._origin, self.taken_over = origin, False
        self._safe, self._rewards = bytearray(), array.array("d")
        self._actions: list[np.ndarray] = []
        self._action_blocks: list[np.ndarray] = []
        self._is_whole, self._frame_shape = True, tuple[int, ...]()
        random_state = origin.random.bit_generator.state if origin.random else None
        self._digest = hashlib.sha256(repr((origin.seed, random_state)).encode())
        self._writer = episode_files.EpisodeWriter(path)

    def add(self, frame: np.ndarray, safe: bool, action: Any = None, reward: float = 0.0) -> None:
        """Add a plain frame, with the action and reward that led to it unless it is the first."""
        if len(self._safe) > MOST_STEPS:
            raise SafetyPredictError(
                f"an episode passed {MOST_STEPS} steps; give the env a time limit"
            )
        # A Ctrl-C or a full disk in here would leave frames and steps out of line.
        frame, self._is_whole = np.ascontiguousarray(frame), False
        if len(self._safe) % _FINGERPRINT_STRIDE == 0:
            self._digest.update(frame.data)
        self._frame_shape = frame.shape
        self._keep(frame)
        if self._safe:
            if len(self._actions) == _BLOCK_STEPS:  # An array for each takes ten times the memory.
                self._action_blocks.append(np.array(self._actions))
                self._actions.clear()
            self._actions.append(action)
            self._rewards.append(reward)
        self._safe.append(bool(safe))
        self._is_whole = True

    def finish(self, terminated: bool, fingerprint: str | None = None) -> None:
        """Store the episode, unless it has no step or one was left half written."""
        if not (self._actions and self._is_whole):
            self.discard()
            return
        safe = np.frombuffer(self._safe, bool).copy()
        actions = np.concatenate([*self._action_blocks, np.array(self._actions)])
        self._digest.update(safe.tobytes() + actions.tobytes())
        info = EpisodeInfo(
            fingerprint=fingerprint or self._digest.hexdigest()[:16],
            controller=self._origin.controller,
            seed=self._origin.seed,
            steps=len(actions),
            terminated=terminated,
            time_limit=self._origin.time_limit,
            frame_shape=self._frame_shape,
            taken_over=self.taken_over,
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


def new_episode_path(folder: Path) -> Path:
    """A name that sorts by time, and that no other recorder takes."""
    return folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}{episode_files.SUFFIX}"


def checked_controller_name(controller: Any) -> str | None:
    """Refuse the controller itself where its name is meant."""
    if not isinstance(controller, str | None):
        raise SafetyPredictError(f"controller= is a name, got a {type(controller).__name__}")
    return controller


def copied_action(action: Any, space: gym.Space[Any]) -> np.ndarray:
    """A copy in the space's shape, since envs and policies may overwrite the original."""
    copy = np.asarray(action).copy()
    if copy.dtype.kind not in "biuf" or copy.size != math.prod(space.shape or ()):
        raise SafetyPredictError(f"expected an action in {space}, got {action!r}")
    if copy.dtype.kind == "f" and not math.isfinite(sum(copy.ravel().tolist())):
        raise SafetyPredictError(f"expected a finite action, got {action!r}")
    if isinstance(space, gym.spaces.Discrete) and not 0 <= copy.item() - space.start < space.n:
        raise SafetyPredictError(f"expected an action in {space}, got {action!r}")
    return copy.reshape(space.shape or ())
