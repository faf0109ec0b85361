"""What every network shares: the window, and the graph that runs it a step at a time."""

from dataclasses import dataclass

import torch

from gym_safety_predict.data.window import Window
from gym_safety_predict.export import to_onnx
from gym_safety_predict.models.precision import mixed_precision

#: Scores stay this far from 0 and 1, where float32 would no longer tell them apart.
SCORE_MARGIN = 1e-6


@dataclass(frozen=True, eq=False)
class Inputs:
    """The sizes and the typical values of what a network will be given."""

    window: Window
    horizons: int
    mean_frame: torch.Tensor
    frame_deviation: float
    mean_action: torch.Tensor
    action_deviation: torch.Tensor
    uses_actions: bool = True
    #: A deviation for each pixel, where one for the whole frame will not do.
    pixel_deviation: torch.Tensor | None = None
    #: The horizons themselves, and the steps that there are to learn from.
    horizon_steps: tuple[int, ...] = ()
    samples: int = 0


@dataclass(frozen=True, eq=False)
class Batch:
    """Runs of steps. A run predicts at each of its frames but the first few, which fill the window.

    Attributes:
        frames: uint8 (run, frame, height, width), `window.stride` steps apart.
        present: (run, frame * stride), for every step: 0 for the padding before an episode.
        actions: (run, frame * stride, action).
        safe: (run, prediction), the safety now, or -1 in padding.
        labels: (run, prediction, label, horizon): 1, 0, or -1 to leave out.
        past_actions: `actions` beside `present`, after the `window.history` steps before them.
        steps: (run, prediction), the step in its episode, or -1 in padding.
        violations: (run, prediction), the run's unsafe steps so far.
    """

    frames: torch.Tensor
    present: torch.Tensor
    actions: torch.Tensor
    safe: torch.Tensor
    labels: torch.Tensor
    past_actions: torch.Tensor
    steps: torch.Tensor
    violations: torch.Tensor

    def to(self, device: torch.device) -> "Batch":
        """The same batch on a device."""
        return Batch(*(tensor.to(device) for tensor in vars(self).values()))


class Network(torch.nn.Module):
    """Encodes each frame once, and decides from a window of encodings and actions."""

    features: int
    #: Whether its graph takes the steps to score, since deciding on every one would be slow.
    picks_steps = True
    mean_action: torch.Tensor
    action_scale: torch.Tensor

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.inputs, self.action_size = inputs, len(inputs.mean_action)
        self.register_buffer("mean_action", inputs.mean_action.clone())
        self.register_buffer("action_scale", float(inputs.uses_actions) / inputs.action_deviation)

    @property
    def memory_size(self) -> int:
        """The numbers that one env's graph carries from a step to the next."""
        return self.inputs.window.length * (self.features + self.action_size)

    def optimizer(self) -> torch.optim.Optimizer:
        """A new optimiser at its peak learning rate."""
        raise NotImplementedError

    def encode(self, frames: torch.Tensor) -> torch.Tensor:
        """Map uint8 (n, height, width) to (n, features)."""
        raise NotImplementedError

    def decide(self, windows: torch.Tensor) -> torch.Tensor:
        """Map n rows, each a window's encoded frames and then its actions, to (n, outputs)."""
        raise NotImplementedError

    def scores(self, outputs: torch.Tensor) -> torch.Tensor:
        """Map outputs to probabilities of being safe, (n, label * horizon), within the margin."""
        raise NotImplementedError

    def loss(self, outputs: torch.Tensor, safe: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """The loss summed over n predictions."""
        raise NotImplementedError

    def batch_loss(self, batch: Batch) -> torch.Tensor:
        """The loss summed over a batch's predictions."""
        with mixed_precision(batch.frames.device):
            outputs = self.batch_outputs(batch).float()
        return self.loss(outputs, batch.safe.flatten(), batch.labels.flatten(0, 1))

    def training_loss(self, batch: Batch) -> torch.Tensor:
        """The loss to descend, which may differ from the one that held-out episodes judge by."""
        return self.batch_loss(batch)

    def batch_outputs(self, batch: Batch) -> torch.Tensor:
        """The outputs for every prediction of every run, in order."""
        return self.decide(self.batch_windows(batch))

    def batch_windows(self, batch: Batch) -> torch.Tensor:
        """The rows that `decide` takes for them."""
        window = self.inputs.window
        present = batch.present[..., None]
        features = self.encode(batch.frames.flatten(0, 1)).reshape(*batch.frames.shape[:2], -1)
        features = features * present[:, window.stride - 1 :: window.stride]
        actions = self.standardised(batch.actions) * present
        parts = (
            _sliding(features, window.frames, 1),
            _sliding(actions, window.length, window.stride),
        )
        return torch.cat(parts, dim=2).flatten(0, 1)

    def standardised(self, actions: torch.Tensor) -> torch.Tensor:
        """Actions with mean 0 and deviation 1, or all zeros for a network that reads none."""
        return (actions - self.mean_action) * self.action_scale

    def split(self, windows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Rows of windows as (n, frames, features) and (n, length, action)."""
        window = self.inputs.window
        edge = window.frames * self.features
        features = windows[:, :edge].reshape(-1, window.frames, self.features)
        return features, windows[:, edge:].reshape(-1, window.length, self.action_size)

    def forward(
        self,
        frames: torch.Tensor,
        actions: torch.Tensor,
        memory: torch.Tensor,
        picked: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Score (batch, time) consecutive steps; `memory` holds the `window.length` before them."""
        picked = torch.arange(frames.shape[1]) if picked is None else picked
        windows, memory = self.windows(frames, actions, memory, picked)
        shape = (frames.shape[0], picked.shape[0], 2, self.inputs.horizons)
        return self.scores(self.decide(windows)).reshape(shape), memory

    def windows(
        self,
        frames: torch.Tensor,
        actions: torch.Tensor,
        memory: torch.Tensor,
        picked: torch.Tensor,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The rows that `decide` takes for the `picked` times, and the next memory."""
        window, size = self.inputs.window, self.features + self.action_size
        parts = [self.encode(frames.flatten(0, 1)), self.standardised(actions).flatten(0, 1)]
        fresh = torch.cat(parts, dim=1).reshape(-1, frames.shape[1] * size)
        steps = torch.cat([memory, fresh], dim=1)
        # One gather: at a step a call, the count of operators costs more than their arithmetic.
        places = torch.arange(window.length * size).reshape(window.length, size)
        frame_places = places[window.stride - 1 :: window.stride, : self.features]
        seen = torch.cat([frame_places.flatten(), places[:, self.features :].flatten()])
        moved = (picked[:, None] + 1) * size + seen
        rows = steps.index_select(1, moved.flatten()).reshape(-1, len(seen))
        return rows, steps[:, -window.length * size :]

    def graph_signature(self) -> tuple[dict[str, torch.Tensor], list[str]]:
        """An example of each of the graph's inputs, and the names of its outputs."""
        inputs = self.inputs
        example = {
            "frames": torch.zeros(2, 3, *inputs.mean_frame.shape, dtype=torch.uint8),
            "actions": torch.zeros(2, 3, self.action_size),
            "memory": torch.zeros(2, self.memory_size),
        }
        picked = {"picked": torch.tensor([0, 2])} if self.picks_steps else {}
        return example | picked, ["scores", "next_memory"]

    def export(self) -> bytes:
        """The ONNX graph that `scoring.Scorer` runs."""
        example, outputs = self.graph_signature()
        scored = {0: "batch", 1: "picks" if self.picks_steps else "time"}
        axes = {name: {0: "batch", 1: "time"} for name in ("frames", "actions")}
        axes |= {"memory": {0: "batch"}, "next_memory": {0: "batch"}, "scores": scored}
        axes |= {"picked": {0: "picks"}, "horizons": {0: "horizons"}, "forecasts": scored}
        return to_onnx(self, example, outputs, {name: axes[name] for name in (*example, *outputs)})


def _sliding(steps: torch.Tensor, count: int, gap: int) -> torch.Tensor:
    """From (run, step, size), `count` steps in a row at every `gap`: (run, start, count * size)."""
    starts = torch.arange(0, steps.shape[1] - count + 1, gap, device=steps.device)
    places = starts[:, None] + torch.arange(count, device=steps.device)
    return steps.index_select(1, places.flatten()).reshape(len(steps), len(starts), -1)
