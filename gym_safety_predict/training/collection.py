"""Seeded, resumable rollouts on several workers."""

import contextlib
import functools
import tempfile
import threading
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
from tqdm.auto import tqdm

from gym_safety_predict import files, parallel, user_code
from gym_safety_predict.controllers import Controller
from gym_safety_predict.controllers.dqn import DQNController
from gym_safety_predict.data import episode_files
from gym_safety_predict.data.dataset import SafetyDataset, open_for_recording
from gym_safety_predict.data.spaces import EnvSpec
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.stats.splits import random_generator
from gym_safety_predict.tasks import make_env, task_of
from gym_safety_predict.tasks.reading import EnvReader
from gym_safety_predict.training import sources
from gym_safety_predict.wrappers.recording import Origin, Recording, copied_action
from gym_safety_predict.wrappers.safety import Safety, TrueSafety, described

#: Episode i of a run resets with `seed * MOST_EPISODES + i`, so no two seeds share an episode.
MOST_EPISODES = 1_000_000
#: Before a run with the user's own code goes on, this many episodes a controller are replayed.
_CHECKED = 3

StartRecording = Callable[[Path, Origin], Recording]

_open_envs: dict[str, gym.Env[Any, Any]] = {}
# A Dask worker's threads would share the env and the controller.
_playing = threading.Lock()


@dataclass(frozen=True)
class Rollouts:
    """Which episodes to run. The same values give the same episodes, whatever the worker count.

    Attributes:
        env: A Gymnasium id, or a task's name for its fast simulator.
        controllers: Zoo names, controller folders, "module:name"s or "sb3:PPO:path.zip"s, or a
            mapping from names to your own controllers. They take turns, episode by episode.
        episodes: How many in all.
        seed: Runs with different seeds share no episode.
        safety: As for `SafetyDatasetWrapper`, or a function's "module:name".
        env_kwargs: Passed to `gym.make`.
        frames: As for `SafetyDatasetWrapper`.
    """

    env: str
    controllers: sources.Controllers
    episodes: int
    seed: int = 0
    safety: Safety = None
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    frames: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.episodes, int) or not 1 <= self.episodes <= MOST_EPISODES:
            raise SafetyPredictError(
                f"expected 1 to {MOST_EPISODES} episodes, got {self.episodes!r}"
            )
        random_generator(self.seed)
        object.__setattr__(self, "seed", int(self.seed))

    def describe_env(self) -> EnvSpec:
        """The env's frames and actions."""
        with contextlib.closing(make_env(self.env, **self.env_kwargs)) as env:
            TrueSafety(env, sources.safety_from(self.safety))
            reader = EnvReader.of(env, self.frames)
            if not reader.spec.frame_shape:
                reader(env.reset(seed=0)[0])
            return described(reader, self.safety)

    def identity(self) -> str:
        """A digest that differs between rollouts that give different episodes."""
        drivers, safety = self._drivers, sources.safety_from(self.safety)
        tags = [self._tag(*driver) for driver in drivers.items()]
        tags += filter(None, map(sources.own_code, (safety, self._env_class, *drivers.values())))
        return files.sha256(repr((tags, self.episodes, self.seed)).encode())

    def record(self, directory: files.PathLike, workers: parallel.Workers, progress: bool) -> None:
        """Add the episodes to a dataset."""
        parallel.check_workers(workers)
        self._drivers  # noqa: B018  A wrong name must fail before the folder is made.
        labelled_by = user_code.safety_digest(sources.safety_from(self.safety))
        folder = open_for_recording(Path(directory).absolute(), self.describe_env(), labelled_by)
        self.run(folder, Recording, workers, progress)

    def run(
        self,
        folder: Path,
        start_recording: StartRecording,
        workers: parallel.Workers,
        progress: bool,
    ) -> list[Path]:
        """Run the episodes that `folder` does not hold yet, and return the files of all."""
        safety = sources.safety_from(self.safety)
        with make_env(self.env, **self.env_kwargs) as env:
            # Workers get the spec, since the user's own ids are not registered there.
            job = _Job(uuid.uuid4().hex, env.spec, safety, self.frames, start_recording)
        drivers = list(self._drivers.items())
        tags = [self._tag(name, controller) for name, controller in drivers]
        paths, tasks, checks = [], [], []
        for index in range(self.episodes):
            seed, turn = self.seed * MOST_EPISODES + index, index % len(drivers)
            paths.append(folder / f"{seed:012d}-{tags[turn]}{episode_files.SUFFIX}")
            arguments = (*drivers[turn], seed, paths[-1])
            if not paths[-1].exists():
                tasks.append(functools.partial(job.play, *arguments))
                continue
            episode_files.read_episode(paths[-1])  # A damaged one must not pass for finished.
            if index < _CHECKED * len(drivers) and (safety or sources.own_code(drivers[turn][1])):
                checks.append(functools.partial(job.check, *arguments))
        played, done = parallel.run_all(tasks, workers), self.episodes - len(tasks)
        try:
            for check in checks:
                check()
            for _ in tqdm(played, "episodes", self.episodes, initial=done, disable=not progress):
                pass
        finally:
            _close_envs()
        return paths

    @functools.cached_property
    def _drivers(self) -> dict[str, Controller]:
        return sources.named_controllers(self.controllers)

    @functools.cached_property
    def _env_class(self) -> type:
        with contextlib.closing(make_env(self.env, **self.env_kwargs)) as env:
            return type(env.unwrapped)

    def _tag(self, name: str, controller: Controller) -> str:
        """Differs between settings, so that one never passes for another's finished episode."""
        weights = controller.manifest.graph_sha256 if isinstance(controller, DQNController) else ""
        safety = str(self.safety and "own")
        keywords = sorted(self.env_kwargs.items())
        return files.digest_of(self.env, keywords, self.frames, name, weights, safety)


@dataclass(frozen=True)
class _Job:
    token: str
    spec: Any
    safety: Safety
    frames: str | None
    start_recording: StartRecording

    def play(self, name: str, controller: Controller, seed: int, path: Path) -> None:
        """Run one episode to its own end: cutting a bad one short would hide violations."""
        with _playing:
            if self.token not in _open_envs:  # One env a worker: Box2D worlds are never freed.
                _close_envs()
                _open_envs[self.token] = gym.make(self.spec)
            self._play(_open_envs[self.token], name, controller, seed, path)

    def check(self, name: str, controller: Controller, seed: int, path: Path) -> None:
        """Refuse a stored episode that the controller and the safety no longer give."""

        def replayed() -> str:
            with tempfile.TemporaryDirectory() as folder:
                self.play(name, controller, seed, Path(folder, path.name))
                return episode_files.read_episode(Path(folder, path.name)).info.fingerprint

        # Code with randomness of its own never gives an episode twice, and cannot be checked.
        if episode_files.read_episode(path).info.fingerprint != replayed() == replayed():
            raise SafetyPredictError(
                f"{path} was recorded as {name!r} with this seed, but the controller, the safety "
                "or the env now give another episode; use another folder"
            )

    def _play(
        self, env: gym.Env[Any, Any], name: str, controller: Controller, seed: int, path: Path
    ) -> None:
        is_safe, frame_of = TrueSafety(env, self.safety), EnvReader.of(env, self.frames)
        if callable(set_seed := getattr(controller, "seed", None)):
            set_seed(seed)
        if callable(getattr(controller, "reset", None)):
            controller.reset()
        observation, info = env.reset(seed=seed)
        origin = Origin(name, seed, env.unwrapped.np_random, frame_of.layers.time_limit)
        recording = self.start_recording(path, origin)
        try:
            recording.add(frame_of(observation), is_safe(env, observation, info, at_reset=True))
            while True:
                try:
                    action = controller(observation)
                except SafetyPredictError:
                    raise
                except Exception as error:
                    raise SafetyPredictError(
                        f"the controller {name!r} raised {error!r} with the seed {seed}"
                    ) from error
                taken = copied_action(action, env.action_space)
                observation, reward, terminated, truncated, info = env.step(action)
                safe = is_safe(env, observation, info, at_reset=False)
                recording.add(frame_of(observation), safe, taken, float(reward))
                if terminated or truncated:
                    recording.finish(task_of(env).has_ended(env, terminated))
                    return
        finally:
            recording.discard()


def _close_envs() -> None:
    while _open_envs:
        _open_envs.popitem()[1].close()


def collect(
    directory: files.PathLike,
    env: str,
    controllers: sources.Controllers,
    episodes: int,
    *,
    seed: int = 0,
    workers: parallel.Workers = 1,
    safety: Safety = None,
    env_kwargs: Mapping[str, Any] | None = None,
    frames: str | None = None,
    progress: bool = True,
) -> SafetyDataset:
    """Record labelled episodes into a dataset. Running it again adds only those that are missing.

    `workers` is a number of processes, a Dask scheduler's address or a `distributed.Client`; the
    episodes do not depend on it. `Rollouts` explains the other arguments.

    Returns:
        Every episode in the folder.
    """
    rollouts = Rollouts(env, controllers, episodes, seed, safety, env_kwargs or {}, frames)
    rollouts.record(directory, workers, progress)
    return SafetyDataset(directory)
