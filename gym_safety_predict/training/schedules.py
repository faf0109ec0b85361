"""What a network is shown, for how long, and at which learning rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gym_safety_predict.models.paper import Target
from gym_safety_predict.training.tape import Tape

_LONGEST_ROUND = 2000  # Steps between checkpoints, where an epoch is longer.
_HELD_OUT_SAMPLES = 2048
#: Rounds without a better held-out loss that make a plateau.
PLATEAU_ROUNDS = 5


@dataclass(frozen=True, eq=False)
class Schedule:
    """Every step once an epoch, in batches of `runs` runs with `predictions` predictions each."""

    steps: int
    runs: int
    predictions: int
    #: Training stops after this many rounds without a better held-out loss.
    patience: ClassVar[int] = PLATEAU_ROUNDS

    @classmethod
    def for_epochs(cls, tape: Tape, epochs: int, most_samples: int | None = None) -> "Schedule":
        """Smaller batches for less data, so that an epoch has about a hundred steps or more."""
        size = min(max(tape.length // 100, 32), 640)
        predictions = max(size // 32, 4)
        runs = size // predictions
        steps = epochs * math.ceil(len(tape.run_starts(predictions)) / runs)
        return cls(min(steps, math.ceil((most_samples or steps * size) / size)), runs, predictions)

    def epoch(self, tape: Tape, random: np.random.Generator) -> np.ndarray:
        """Where an epoch's runs start, in order."""
        return random.permutation(tape.run_starts(self.predictions))

    def round_steps(self, epoch_steps: int) -> int:
        """Steps between looks at the held-out loss."""
        return min(epoch_steps, _LONGEST_ROUND)

    def held_out(self, tape: Tape) -> list[tuple[np.ndarray, int]]:
        """Batches of run starts, with their predictions: one step in each stride of the window."""
        starts = tape.run_starts(64)[:: tape.window.stride]
        return [(starts[i : i + 4], 64) for i in range(0, len(starts), 4)]

    def rate_at(self, step: int, plateaus: int) -> float:
        """The share of the peak learning rate: a short warm-up, then a straight fall to zero."""
        warm_up = min(200, self.steps // 10 + 1)
        return min((step + 1) / warm_up, 1 - step / self.steps)


@dataclass(frozen=True, eq=False)
class PlateauSchedule(Schedule):
    """The paper's rules: classes resampled to 1:1, and a rate that falls on each plateau."""

    #: For each of the two tapes, the starts of the runs in each class that is present.
    classes: Sequence[Sequence[np.ndarray]]
    patience = 3 * PLATEAU_ROUNDS

    @classmethod
    def for_samples(
        cls, tapes: Sequence[Tape], samples: int, runs: int, predictions: int, target: Target | None
    ) -> "PlateauSchedule":
        """With no `target`, every run is of one class."""
        classes = [
            tape.starts_by_class(target.of_batch) if target else [tape.run_starts(predictions)]
            for tape in tapes
        ]
        return cls(math.ceil(samples / (runs * predictions)), runs, predictions, classes)

    def epoch(self, tape: Tape, random: np.random.Generator) -> np.ndarray:
        """As many runs as the tape has, drawn with replacement, equally from each class."""
        return resampled(self.classes[0], len(tape.run_starts(self.predictions)), random)

    def round_steps(self, epoch_steps: int) -> int:
        """A short run, too, needs enough looks to find a plateau."""
        return min(super().round_steps(epoch_steps), math.ceil(self.steps / 20))

    def held_out(self, tape: Tape) -> list[tuple[np.ndarray, int]]:
        """One fixed 1:1 sample."""
        count = (
            min(_HELD_OUT_SAMPLES // self.predictions, tape.length, self.steps * self.runs // 50)
            + 8
        )
        starts = resampled(self.classes[1], count, np.random.default_rng(0))
        return [(starts[i : i + self.runs], self.predictions) for i in range(0, count, self.runs)]

    def rate_at(self, step: int, plateaus: int) -> float:
        """A tenth as much after each plateau."""
        return 0.1**plateaus


def resampled(classes: Sequence[np.ndarray], count: int, random: np.random.Generator) -> np.ndarray:
    """`count` draws with replacement, equally many from each class."""
    drawn = [random.choice(starts, math.ceil(count / len(classes))) for starts in classes]
    return random.permutation(np.concatenate(drawn))[:count]
