"""Seeded, resumable rollouts on several workers."""

import contextlib
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import joblib
from tqdm.auto import tqdm

from gym_safety_predict import files, zoo
from gym_safety_predict.controllers import Controller
from gym_safety_predict.controllers.dqn import DQNController
from gym_safety_predict.data import episode_files
from gym_safety_predict.data.dataset import SafetyDataset, open_for_recording
from gym_safety_predict.data.spaces import EnvSpec
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.tasks import describe, make_env
from gym_safety_predict.wrappers.dataset import Recording, copied_action
from gym_safety_predict.wrappers.safety import Safety, TrueSafety

#: Episode i of a run resets with `seed * MOST_EPISODES + i`, so no two seeds share an episode.
MOST_EPISODES = 1_000_000
MOST_STEPS = 1_000_000

Controllers = files.PathLike | Sequence[files.PathLike] | Mapping[str, Controller]
StartRecording = Callable[[gym.Env[Any, Any], Path, str, int], Recording]

_open_envs: dict[str, gym.Env[Any, Any]] = {}


@dataclass(frozen=True)
class Rollouts:
    """Which episodes to run. The same values give the same episodes, whatever the worker count.

    Attributes:
        env: A Gymnasium id, or a task's name for its fast simulator.
        controllers: Zoo names or controller folders, or a mapping from names to your own
            controllers. They take turns, episode by episode.
        episodes: How many in all.
        seed: Runs with different seeds share no episode.
        safety: As for `SafetyDatasetWrapper`.
        env_kwargs: Passed to `gym.make`.
    """

    env: str
    controllers: Controllers
    episodes: int
    seed: int = 0
    safety: Safety = None
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.episodes, int) or not 1 <= self.episodes <= MOST_EPISODES:
            raise SafetyPredictError(
                f"expected 1 to {MOST_EPISODES} episodes, got {self.episodes!r}"
            )
        if not isinstance(self.seed, int) or self.seed < 0:
            raise SafetyPredictError(f"expected a whole, non-negative seed, got {self.seed!r}")

    def describe_env(self) -> EnvSpec:
        """The env's frames and actions."""
        with contextlib.closing(make_env(self.env, **self.env_kwargs)) as env:
            TrueSafety(env, self.safety)
            return describe(env)

    def identity(self) -> str:
        """A digest that differs between rollouts that give different episodes."""
        tags = [self._tag(*driver) for driver in _named_controllers(self.controllers).items()]
        return files.sha256(repr((tags, self.episodes, self.seed)).encode())

    def record(self, directory: files.PathLike, workers: int, progress: bool) -> None:
        """Add the episodes to a dataset."""
        self.identity()  # A wrong name must fail before the folder is made.
        folder = open_for_recording(Path(directory).absolute(), self.describe_env())
        self.run(folder, Recording, workers, progress)

    def run(
        self, folder: Path, start_recording: StartRecording, workers: int, progress: bool
    ) -> list[Path]:
        """Run the episodes that `folder` does not hold yet, and return the files of all."""
        if not isinstance(workers, int) or workers < 1:
            raise SafetyPredictError(f"expected at least 1 worker, got {workers!r}")
        with make_env(self.env, **self.env_kwargs) as env:
            # Workers get the spec, since the user's own ids are not registered there.
            job = _Job(uuid.uuid4().hex, env.spec, self.safety, start_recording)
        drivers = list(_named_controllers(self.controllers).items())
        tags = [self._tag(name, controller) for name, controller in drivers]
        paths, tasks = [], []
        for index in range(self.episodes):
            seed, turn = self.seed * MOST_EPISODES + index, index % len(drivers)
            paths.append(folder / f"{seed:012d}-{tags[turn]}{episode_files.SUFFIX}")
            if not paths[-1].exists():
                tasks.append(joblib.delayed(job.play)(*drivers[turn], seed, paths[-1]))
        pool = joblib.Parallel(min(workers, len(tasks)) or 1, return_as="generator_unordered")
        done = self.episodes - len(tasks)
        try:
            for _ in tqdm(
                pool(tasks), "episodes", self.episodes, initial=done, disable=not progress
            ):
                pass
        finally:
            _close_envs()
        return paths

    def _tag(self, name: str, controller: Controller) -> str:
        """Differs between settings, so that one never passes for another's finished episode."""
        weights = controller.manifest.graph_sha256 if isinstance(controller, DQNController) else ""
        safety = getattr(self.safety, "__qualname__", type(self.safety).__name__)
        source = self.safety if isinstance(self.safety, str) else safety
        settings = (self.env, sorted(self.env_kwargs.items()), name, weights, source)
        return files.sha256(repr(settings).encode())[:8]


def _named_controllers(controllers: Controllers) -> dict[str, Controller]:
    if isinstance(controllers, Mapping):
        named = dict(controllers)
    else:
        given = (
            [controllers]
            if isinstance(controllers, str) or not isinstance(controllers, Sequence)
            else controllers
        )
        sources = [name for source in given for name in _expanded(source)]
        loaded = [zoo.load_controller(source) for source in sources]
        names = [Path(source).name for source in sources]
        named = dict(zip(names, loaded, strict=True))
        if len(named) < len(names):
            raise SafetyPredictError(f"controllers need different names, got {names}")
    if not named or not all(isinstance(n, str) and callable(c) for n, c in named.items()):
        raise SafetyPredictError("expected at least one controller, each a callable with a name")
    return named


def _expanded(source: files.PathLike) -> list[files.PathLike]:
    """`driver-{3..5}` is three names."""
    span = isinstance(source, str) and re.fullmatch(r"(.*)\{(\d{1,6})\.\.(\d{1,6})\}", source)
    return [f"{span[1]}{n}" for n in range(int(span[2]), int(span[3]) + 1)] if span else [source]


@dataclass(frozen=True)
class _Job:
    token: str
    spec: Any
    safety: Safety
    start_recording: StartRecording

    def play(self, name: str, controller: Controller, seed: int, path: Path) -> None:
        """Run one episode to its own end: cutting a bad one short would hide violations."""
        if self.token not in _open_envs:  # One env a worker: Box2D worlds are never freed.
            _close_envs()
            _open_envs[self.token] = gym.make(self.spec)
        env = _open_envs[self.token]
        is_safe = TrueSafety(env, self.safety)
        if hasattr(controller, "seed"):
            controller.seed(seed)
        if hasattr(controller, "reset"):
            controller.reset()
        observation, info = env.reset(seed=seed)
        recording = self.start_recording(env, path, name, seed)
        try:
            recording.add(observation, is_safe(env, observation, info, at_reset=True))
            for _ in range(MOST_STEPS):
                action = controller(observation)
                taken = copied_action(action, env.action_space)
                observation, reward, terminated, truncated, info = env.step(action)
                safe = is_safe(env, observation, info, at_reset=False)
                recording.add(observation, safe, taken, float(reward))
                if terminated or truncated:
                    recording.finish(bool(terminated))
                    return
            raise SafetyPredictError(
                f"an episode passed {MOST_STEPS} steps; give the env a time limit"
            )
        finally:
            recording.discard()


def _close_envs() -> None:
    while _open_envs:
        _open_envs.popitem()[1].close()


def collect(
    directory: files.PathLike,
    env: str,
    controllers: Controllers,
    episodes: int,
    *,
    seed: int = 0,
    workers: int = 1,
    safety: Safety = None,
    env_kwargs: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> SafetyDataset:
    """Record labelled episodes into a dataset. Running it again adds only those that are missing.

    Args:
        directory: The dataset's folder.
        env: A Gymnasium id, or "carracing" for the fast simulator.
        controllers: Zoo names or controller folders, or a mapping from names to your own
            controllers. They take turns, episode by episode.
        episodes: How many in all.
        seed: Runs with different seeds share no episode.
        workers: Processes to use. The episodes do not depend on it.
        safety: As for `SafetyDatasetWrapper`.
        env_kwargs: Passed to `gym.make`.
        progress: Whether to show a progress bar.

    Returns:
        Every episode in the folder.
    """
    rollouts = Rollouts(env, controllers, episodes, seed, safety, env_kwargs or {})
    rollouts.record(directory, workers, progress)
    return SafetyDataset(directory)
