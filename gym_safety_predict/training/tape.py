"""Preprocessed training data on disk, read in runs, so that memory does not grow with it."""

import copy
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np
import torch
from tqdm.auto import tqdm

from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.data.frames import Preprocessing
from gym_safety_predict.data.labels import label_tables
from gym_safety_predict.data.window import Window
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.models.network import Batch, Inputs
from gym_safety_predict.scoring import actions_before
from gym_safety_predict.stats.outcomes import CENSORED, SAFE, UNKNOWN, UNSAFE
from gym_safety_predict.tasks import task_named

_SCAN = 128  # Steps read at a time.


class Tape:
    """Episodes end to end in an unnamed file, each after a window of padding.

    Args:
        dataset: The episodes.
        preprocessing: How frames reach the model.
        window: What one prediction looks at.
        horizons: The horizons to label.
        folder: Where the file lives. It has no name, so even a killed process leaves nothing.
        progress: Whether to show a progress bar.
    """

    def __init__(
        self,
        dataset: SafetyDataset,
        preprocessing: Preprocessing,
        window: Window,
        horizons: Sequence[int],
        folder: Path | None = None,
        progress: bool = False,
    ) -> None:
        encoder = task_named(dataset.env.task).action_encoder(dataset.env.actions)
        self.window, self.length, self._folder = window, 0, folder
        self.known_labels = np.zeros(len(horizons), np.int64)
        self._step = np.dtype(
            [
                ("frame", np.uint8, (preprocessing.height, preprocessing.width)),
                ("action", np.float32, (encoder.size,)),
                ("safe", np.int8),
                ("labels", np.int8, (2, len(horizons))),
            ],
            align=True,
        )
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        tables = tqdm(
            label_tables(dataset, horizons), "preparing", len(dataset), disable=not progress
        )
        for index, labels in enumerate(tables):
            actions = actions_before(dataset[index].actions, encoder)
            if not np.isfinite(actions).all():
                raise SafetyPredictError(
                    f"episode {index} of {dataset} has NaN or infinite actions"
                )
            self.known_labels += (labels[:, 0] >= 0).sum(axis=0)
            labels[labels == CENSORED] = UNSAFE
            self._append(self._padding(window.length))
            start = 0
            for frames in dataset.frame_chunks(index, preprocessing):
                steps, part = np.zeros(len(frames), self._step), slice(start, start + len(frames))
                steps["frame"], steps["action"] = frames, actions[part]
                steps["safe"], steps["labels"] = dataset[index].safe[part], labels[part]
                self._append(steps)
                start = part.stop

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._file.close()

    def run_starts(self, predictions: int) -> np.ndarray:
        """Where runs of this many predictions start, so that each step is predicted once."""
        stride = self.window.stride
        blocks = np.arange(0, self.length - self.window.length, predictions * stride)
        return (blocks[:, None] + np.arange(1, stride + 1)).reshape(-1)

    def batch(self, starts: np.ndarray, predictions: int) -> Batch:
        """Read runs. The first prediction of each is at the last step of its first window."""
        window = self.window
        steps = self._read(starts, window.length + (predictions - 1) * window.stride)
        seen = steps[:, window.stride - 1 :: window.stride]
        predicted = seen[:, window.frames - 1 :]
        numbers = (steps["safe"] >= 0, steps["action"], predicted["safe"], predicted["labels"])
        floats = (torch.from_numpy(array.astype(np.float32)) for array in numbers)
        return Batch(torch.from_numpy(seen["frame"].copy()), *floats)

    def starts_by_class(self, classes_of: Callable[[Batch], torch.Tensor]) -> list[np.ndarray]:
        """For each class that occurs, where the runs of one prediction with that class start."""
        starts = self.run_starts(_SCAN)
        classes = np.concatenate([classes_of(self.batch(s[None], _SCAN)).numpy() for s in starts])
        places = (starts[:, None] + np.arange(_SCAN) * self.window.stride).ravel()
        found = [places[classes == each] for each in (UNSAFE, SAFE) if (classes == each).any()]
        return found or [places[:1]]

    def encoded(self, encode: Callable[[torch.Tensor], torch.Tensor]) -> Self:
        """A new tape that holds features in place of frames."""
        tape, others = copy.copy(self), ["action", "safe", "labels"]
        tape._file, tape.length = tempfile.TemporaryFile(dir=self._folder), 0  # noqa: SIM115
        for start in range(0, self.length, _SCAN):
            steps = self._read(np.array([start]), min(_SCAN, self.length - start))[0]
            features = encode(torch.from_numpy(steps["frame"].copy())).numpy()
            fields = [(name, self._step[name]) for name in others]
            tape._step = np.dtype([("frame", np.float32, features.shape[1:]), *fields], align=True)
            coded = np.zeros(len(steps), tape._step)
            coded["frame"], coded[others] = features, steps[others]
            tape._append(coded)
        return tape

    def inputs(self, uses_actions: bool, per_pixel: bool = False) -> Inputs:
        """Describe the data to a network, from up to 2,000 evenly spread steps."""
        steps = self._read(np.unique(np.linspace(0, self.length - 1, 2000).astype(int)), 1)[:, 0]
        steps = steps[steps["safe"] >= 0]
        frames, actions = (
            torch.from_numpy(steps[key].astype(np.float32)) for key in ("frame", "action")
        )
        spread, pixels = actions.std(dim=0, correction=0), frames.std(dim=0, correction=0)
        return Inputs(
            self.window,
            len(self.known_labels),
            mean_frame=frames.mean(dim=0),
            frame_deviation=max(1.0, float((frames - frames.mean(dim=0)).std())),
            mean_action=actions.mean(dim=0),
            action_deviation=torch.where(spread > 1e-6, spread, 1.0),
            uses_actions=uses_actions,
            pixel_deviation=pixels + pixels.median() + 2 if per_pixel else None,
        )

    def _padding(self, count: int) -> np.ndarray:
        steps = np.zeros(count, self._step)
        steps["safe"] = steps["labels"] = UNKNOWN
        return steps

    def _append(self, steps: np.ndarray) -> None:
        self._file.write(steps.view(np.uint8).data)
        self.length += len(steps)

    def _read(self, starts: np.ndarray, count: int) -> np.ndarray:
        runs = np.empty((len(starts), count), self._step)
        for run, start in zip(runs, starts.tolist(), strict=True):
            self._file.seek(start * self._step.itemsize)
            read = self._file.readinto(run.view(np.uint8).data) // self._step.itemsize
            if read < count:
                run[read:] = self._padding(count - read)
        return runs
