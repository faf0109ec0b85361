"""A dataset, laid out for the networks that are to learn from it."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import torch

from gym_safety_predict import files
from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.data.frames import Preprocessing
from gym_safety_predict.data.window import Window
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.models.network import Inputs, Network
from gym_safety_predict.models.precision import mixed_precision
from gym_safety_predict.tasks import task_named
from gym_safety_predict.training import loop
from gym_safety_predict.training.recipes import Training
from gym_safety_predict.training.schedules import Schedule
from gym_safety_predict.training.tape import Tape

Part = TypeVar("Part", bound=Network)
#: To learn from, and to decide when to stop.
Tapes = tuple[Tape, Tape]
_MOST_STOPPING_EPISODES = 120


def built(make: Callable[[Inputs], Part], inputs: Inputs, seed: int) -> Part:
    """A new network whose weights follow from the seed. Torch's global seed is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return make(inputs)


class Lessons(ExitStack):
    """Tapes of all episodes but a tenth, and of that tenth. They are written on first use."""

    def __init__(
        self,
        dataset: SafetyDataset,
        training: Training,
        preprocessing: Preprocessing,
        window: Window,
        folder: Path | None,
        device: str,
        progress: bool,
    ) -> None:
        super().__init__()
        self.dataset, self.training, self.task = dataset, training, task_named(dataset.env.task)
        self._layout = (preprocessing, window, training.horizons, folder)
        self._device, self._progress = device, progress
        self._encoded: dict[int, Tapes] = {}
        self.preprocessing = preprocessing

    def digest(self, *more: object) -> str:
        """A short name that differs wherever these lessons, or `more`, differ."""
        settings = self.training.model_dump(
            include={"epochs", "seed", "most_samples", "use_actions"}
        )
        episodes = sorted({episode.info.fingerprint for episode in self.dataset})
        return files.digest_of(episodes, self._layout[:2], settings, more)

    @functools.cached_property
    def tapes(self) -> Tapes:
        """The tapes of frames."""
        count = min(_MOST_STOPPING_EPISODES, len(self.dataset) / 10)
        learning, stopping = self.dataset.split(
            (len(self.dataset) - count, count), self.training.seed
        )
        tape = self.enter_context(Tape(learning, *self._layout, self._progress))
        if not tape.known_labels.all():
            raise SafetyPredictError(
                f"no training episode is long enough for the horizon "
                f"{self.training.horizons[tape.known_labels.argmin()]}: the longest has "
                f"{max(episode.info.steps for episode in learning)} steps"
            )
        return tape, self.enter_context(Tape(stopping, *self._layout))

    @functools.cached_property
    def inputs(self) -> Inputs:
        """The data's sizes and typical values."""
        return self.tapes[0].inputs(self.training.use_actions, not self.task.camera_follows)

    def encoded_tapes(self, encoder: Network) -> Tapes:
        """The tapes with each frame encoded, once and for all, by a network that is trained."""
        if id(encoder) not in self._encoded:
            device = loop.pick_device(self._device)
            encoder.to(device)

            @torch.no_grad()
            def encode(frames: torch.Tensor) -> torch.Tensor:
                with mixed_precision(device):
                    return encoder.encode(frames.to(device)).float().cpu()

            learning, stopping = (self.enter_context(t.encoded(encode)) for t in self.tapes)
            self._encoded[id(encoder)] = learning, stopping
            encoder.cpu()
        return self._encoded[id(encoder)]

    def train(
        self, network: Part, tapes: Tapes, schedule: Schedule, checkpoint: Path | None, name: str
    ) -> Part:
        """Run the one training loop."""
        return loop.train(
            network,
            *tapes,
            schedule,
            seed=self.training.seed,
            device=self._device,
            checkpoint=checkpoint,
            progress=name if self._progress else None,
        )
