"""A folder of recorded episodes."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, Self, overload

import numpy as np

from gym_safety_predict import files, records
from gym_safety_predict.data import episode_files
from gym_safety_predict.data.episodes import Episode, by_controller, distinct
from gym_safety_predict.data.frames import Preprocessing
from gym_safety_predict.data.labels import labels_of
from gym_safety_predict.data.spaces import EnvSpec
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.stats.splits import deal

MANIFEST, EPISODES = "dataset.json", "episodes"


class DatasetManifest(records.Record):
    """The content of `dataset.json`."""

    format: Literal["gym-safety-predict dataset"] = "gym-safety-predict dataset"
    version: int = 1
    env: EnvSpec
    #: The digest of the safety with which a resumable command began the dataset.
    labelled_by: str | None = None


def open_for_recording(directory: Path, env: EnvSpec, labelled_by: str | None = None) -> Path:
    """Start a dataset or check that `env` belongs in it, and return the folder for episodes."""
    manifest = directory / MANIFEST
    if directory.exists() and not directory.is_dir():
        raise SafetyPredictError(f"{directory} is a file; a dataset is a folder")
    wanted = DatasetManifest(env=env, labelled_by=labelled_by)
    found = records.load(DatasetManifest, manifest) if manifest.exists() else None
    # Another start may have left a manifest, and no episode, not even an open one.
    if found is None or (found != wanted and not any((directory / EPISODES).glob("*"))):
        records.save(manifest, wanted)
        found = records.load(DatasetManifest, manifest)  # Another recorder may have come first.
    stored = found.env
    # A task's envs differ in id alone: its versions, and its fast simulator.
    if stored != (env.model_copy(update={"id": stored.id}) if env.task else env):
        raise SafetyPredictError(
            f"{directory} holds episodes of {stored}, not of {env}; record into another folder"
        )
    if labelled_by and found.labelled_by not in (None, labelled_by):
        raise SafetyPredictError(
            f"{directory} was labelled by another safety than this one; record into another folder"
        )
    return directory / EPISODES


class SafetyDataset(Sequence[Episode]):
    """The finished episodes in a folder, as they stood when it was opened.

    An index gives an `Episode`, and a slice a view. Frames stay on disk until asked for.

    Attributes:
        directory: The dataset's folder.
        env: The frames and actions of the recorded env.
    """

    def __init__(self, directory: files.PathLike) -> None:
        self.directory = Path(directory).absolute()
        if not (self.directory / MANIFEST).is_file():
            raise SafetyPredictError(f"{self.directory} is not a dataset: it has no {MANIFEST}")
        self.env = records.load(DatasetManifest, self.directory / MANIFEST).env
        folder = files.inside_its_folder(self.directory / EPISODES)
        self._paths = sorted(folder.glob(f"[!.]*{episode_files.SUFFIX}"))
        self._episodes = [episode_files.read_episode(path) for path in self._paths]
        for path, episode in zip(self._paths, self._episodes, strict=True):
            fits = episode.info.frame_shape in (None, self.env.frame_shape)
            if not fits or episode.actions.shape[1:] != self.env.actions.shape:
                raise SafetyPredictError(f"the episode {path} is not one of {self.env}")

    @classmethod
    def of(cls, dataset: Self | files.PathLike) -> Self:
        """The dataset itself, or the one in a folder."""
        return dataset if isinstance(dataset, SafetyDataset) else cls(dataset)

    def __len__(self) -> int:
        return len(self._episodes)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Episode | Self:
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        return self._episodes[index]

    def __repr__(self) -> str:
        return f"SafetyDataset({str(self.directory)!r}, {len(self)} episodes)"

    @property
    def controllers(self) -> list[str]:
        """The names under which episodes were recorded."""
        return sorted(name for name in by_controller(self) if name is not None)

    def labels(self, horizon: int, label: str = "at") -> list[np.ndarray]:
        """One int8 array an episode, one entry an observation: 1 safe, 0 unsafe, -1 unknown."""
        return [labels_of(episode, horizon, label) for episode in self]

    def frames(self, index: int, preprocessing: Preprocessing | None = None) -> np.ndarray:
        """An episode's T+1 observations, exactly as recorded unless `preprocessing` is given."""
        return np.concatenate(list(self.frame_chunks(index, preprocessing)))

    def frame_chunks(
        self, index: int, preprocessing: Preprocessing | None = None
    ) -> Iterator[np.ndarray]:
        """The same frames about a megabyte at a time, for episodes too long to hold."""
        count = self[index].info.steps + 1
        chunks = episode_files.read_frames(self._paths[index], count, self.env.frame_shape)
        return map(preprocessing.batch, chunks) if preprocessing else chunks

    def select(self, indices: Iterable[int]) -> Self:
        """A view of some episodes."""
        view, chosen = copy.copy(self), list(indices)
        view._paths = [self._paths[index] for index in chosen]
        view._episodes = [self._episodes[index] for index in chosen]
        return view

    def filter(self, controller: str | Iterable[str]) -> Self:
        """A view of the episodes of one controller, or of several."""
        names = [controller] if isinstance(controller, str) else list(controller)
        known = self.controllers
        for name in names:
            if name not in known:
                hint = records.suggestion(name, known) if known else "; no episode names one"
                raise SafetyPredictError(f"{self.directory} has no controller {name!r}{hint}")
        return self.select(i for i, e in enumerate(self) if e.info.controller in names)

    def split(self, shares: Sequence[float], seed: int = 0) -> list[Self]:
        """Split at random by episode. Replays of an episode count once, so none can leak."""
        positions = np.array(distinct(self), int)
        return [self.select(positions[part]) for part in deal(len(positions), shares, seed)]
