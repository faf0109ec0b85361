"""Preprocessed training data on disk, read in runs, so that memory does not grow with it."""

import copy
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self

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


class _Strip:
    """Records in a file that has no name, so that even a killed process leaves nothing."""

    def __init__(self, blank: np.ndarray, folder: Path | None) -> None:
        self.blank, self.length = blank, 0
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def append(self, records: np.ndarray) -> None:
        self.file.write(records.reshape(-1).view(np.uint8).data)
        self.length += len(records)

    def pad(self, count: int) -> None:
        self.append(self.blank.repeat(count))

    def read(self, starts: np.ndarray, count: int) -> np.ndarray:
        """`count` records from each start, with blanks past the end."""
        runs, size = np.empty((len(starts), count), self.blank.dtype), self.blank.itemsize
        for run, start in zip(runs, starts.tolist(), strict=True):
            self.file.seek(start * size)
            if (read := self.file.readinto(run.view(np.uint8).data) // size) < count:
                run[read:] = self.blank
        return runs


def _blank_step(frame: tuple[Any, ...], action_size: int, horizons: int) -> np.ndarray:
    fields = [("frame", *frame), ("action", np.float32, (action_size,)), ("step", np.int32)]
    fields += [("safe", np.int8), ("labels", np.int8, (2, horizons))]
    blank = np.zeros(1, np.dtype(fields, align=True))
    blank["step"] = blank["safe"] = blank["labels"] = UNKNOWN
    return blank


class Tape:
    """Episodes end to end in an unnamed file, each after a window of padding.

    Args:
        dataset: The episodes.
        preprocessing: How frames reach the model.
        window: What one prediction looks at.
        horizons: The horizons to label.
        folder: Where the file lives.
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
        self.window, self._folder, self._horizons = window, folder, tuple(horizons)
        self.known_labels = np.zeros(len(horizons), np.int64)
        frame = (np.uint8, (preprocessing.height, preprocessing.width))
        self._steps = _Strip(_blank_step(frame, encoder.size, len(horizons)), folder)
        # The actions again, so that a long history is read without its frames.
        self._actions = _Strip(np.zeros(1, [("row", np.float32, encoder.size + 1)]), folder)
        self._actions.pad(window.history)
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
            self._steps.pad(window.length)
            self._actions.pad(window.length)
            self._actions.append(np.column_stack([actions, np.ones_like(actions[:, 0])]))
            start = 0
            for frames in dataset.frame_chunks(index, preprocessing):
                steps, part = (
                    self._steps.blank.repeat(len(frames)),
                    slice(start, start + len(frames)),
                )
                steps["frame"], steps["action"] = frames, actions[part]
                steps["safe"], steps["labels"] = dataset[index].safe[part], labels[part]
                steps["step"] = np.arange(part.start, part.stop)
                self._steps.append(steps)
                start = part.stop

    @property
    def length(self) -> int:
        """The steps on the tape, padding included."""
        return self._steps.length

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._steps.file.close()
        self._actions.file.close()

    def run_starts(self, predictions: int) -> np.ndarray:
        """Where runs of this many predictions start, so that each step is predicted once."""
        stride = self.window.stride
        blocks = np.arange(0, self.length - self.window.length, predictions * stride)
        return (blocks[:, None] + np.arange(1, stride + 1)).reshape(-1)

    def batch(self, starts: np.ndarray, predictions: int) -> Batch:
        """Read runs. The first prediction of each is at the last step of its first window."""
        window = self.window
        count = window.length + (predictions - 1) * window.stride
        steps = self._steps.read(starts, count)
        past = self._actions.read(starts if window.history else starts[:0], window.history + count)[
            "row"
        ]
        seen = steps[:, window.stride - 1 :: window.stride]
        predicted = seen[:, window.frames - 1 :]
        violations = (steps["safe"] == UNSAFE).cumsum(axis=1)[:, window.length - 1 :: window.stride]
        numbers = (steps["safe"] >= 0, steps["action"], predicted["safe"], predicted["labels"])
        more = (past, predicted["step"], violations)
        floats = (torch.from_numpy(array.astype(np.float32)) for array in (*numbers, *more))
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
        tape, others = copy.copy(self), ["action", "step", "safe", "labels"]
        first = self._steps.blank
        frame = (np.float32, encode(torch.from_numpy(first["frame"].copy())).shape[1:])
        blank = _blank_step(frame, first["action"].size, len(self.known_labels))
        tape._steps = _Strip(blank, self._folder)
        for start in range(0, self.length, _SCAN):
            steps = self._steps.read(np.array([start]), min(_SCAN, self.length - start))[0]
            features = encode(torch.from_numpy(steps["frame"].copy())).numpy()
            coded = blank.repeat(len(steps))
            coded["frame"], coded[others] = features, steps[others]
            tape._steps.append(coded)
        return tape

    def inputs(self, uses_actions: bool, per_pixel: bool = False) -> Inputs:
        """Describe the data to a network, from up to 2,000 evenly spread steps."""
        places = np.unique(np.linspace(0, self.length - 1, 2000).astype(int))
        steps = self._steps.read(places, 1)[:, 0]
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
            horizon_steps=self._horizons,
            samples=self.length,
        )
