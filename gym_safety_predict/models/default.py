"""The default predictor: one small network for both labels and every horizon."""

import math

import torch
from torch import nn
from torch.nn import functional

from gym_safety_predict.models.bootstrap import bootstrapped
from gym_safety_predict.models.habits import Habits
from gym_safety_predict.models.muon import Muon
from gym_safety_predict.models.network import SCORE_MARGIN, Batch, Inputs, Network
from gym_safety_predict.models.precision import mixed_precision

_DENSE, _DROPOUT = -2, 0.3  # Where the encoder's dense layer begins, and the highest rate.
_MASKS = 61


class DefaultNetwork(Network):
    """A patch encoder, and a dense head over the window.

    The head gives the risk of being unsafe now, of a first violation between each horizon and the
    next, and of not being back by each horizon after one. Their products are the two labels'
    scores, so "throughout" never rises with the horizon nor passes "at".
    """

    features, picks_steps = 96, False
    mean_frame: torch.Tensor
    pixel_scale: torch.Tensor
    factors: torch.Tensor
    terms: torch.Tensor
    floor: torch.Tensor
    horizon_weights: torch.Tensor

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.register_buffer("mean_frame", inputs.mean_frame.clone())
        deviation = (
            inputs.frame_deviation if inputs.pixel_deviation is None else inputs.pixel_deviation
        )
        self.register_buffer("pixel_scale", torch.as_tensor(1 / deviation), persistent=False)
        for name, constant in _products(inputs.horizons).items():
            self.register_buffer(name, constant, persistent=False)
        # Long horizons are mostly chance, and at equal weight their noise swamps the encoder.
        weights = torch.tensor(inputs.horizon_steps) ** -0.5
        self.register_buffer("horizon_weights", weights / weights.sum(), persistent=False)
        height, width = inputs.mean_frame.shape
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 16, 4, stride=4, padding=((-height % 4 + 1) // 2, (-width % 4 + 1) // 2)),
            nn.ReLU(inplace=True),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Flatten(),
        )
        flat = self.encoder(torch.zeros(1, 1, height, width)).shape[1]
        self.encoder.extend([nn.Linear(flat, self.features), nn.ReLU()])
        self.encoder.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        seen = inputs.window.frames * self.features + inputs.window.length * self.action_size
        history = inputs.window.history
        self.habits = Habits(self.action_size, history) if history else None
        seen += Habits.size if history else 0
        self.head = nn.Sequential(
            nn.Linear(seen, 192),
            nn.ReLU(inplace=True),
            nn.Linear(192, 128),
            nn.ReLU(inplace=True),
            nn.Linear(128, 1 + 2 * inputs.horizons),
        )
        with torch.no_grad():  # Start where most steps are survived, or long horizons learn late.
            self.head[-1].get_parameter("bias")[: 1 + inputs.horizons] -= 2.0

    def optimizer(self) -> torch.optim.Optimizer:
        """Muon, which in equal CPU time reaches a clearly lower held-out loss than AdamW."""
        decay = min(90 / self.inputs.samples**0.5, 0.5)  # The less data, the more it needs.
        return Muon(self.parameters(), lr=4e-3, weight_decay=decay)

    def encode(self, frames: torch.Tensor) -> torch.Tensor:
        """Encode how each frame differs from the average one."""
        pixels = frames.float().sub_(self.mean_frame).mul_(self.pixel_scale)
        return self.encoder[_DENSE:](self._thinned(self.encoder[:_DENSE](pixels[:, None])))

    def _thinned(self, values: torch.Tensor) -> torch.Tensor:
        """Dropout, which helps on 100,000 steps or fewer, and no longer on a million."""
        rate = _DROPOUT * min(max(6 - math.log10(self.inputs.samples), 0), 1)
        if not (rate and self.training and torch.is_grad_enabled()):
            return values
        # A mask for every row would take longer to draw than the step takes to compute.
        masks = functional.dropout(values.new_ones(_MASKS, values.shape[1]), rate)
        return values * masks.repeat(-(-len(values) // _MASKS), 1)[: len(values)]

    def batch_windows(self, batch: Batch) -> torch.Tensor:
        """Each window, and then the controller's habits."""
        rows, window = super().batch_windows(batch), self.inputs.window
        if self.habits is None:
            return rows
        # The last column tells the steps from the padding, whose actions are zeros.
        actions = self.standardised(batch.past_actions[..., :-1]) * batch.past_actions[..., -1:]
        first = window.history + window.length - 1
        ends = torch.arange(first, actions.shape[1], window.stride, device=rows.device)
        habits = self.habits.over_runs(actions, ends, batch.steps.long())
        return torch.cat([rows, habits], dim=1)

    def windows(
        self,
        frames: torch.Tensor,
        actions: torch.Tensor,
        memory: torch.Tensor,
        picked: torch.Tensor,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each window, and then the habits, which have their own part of the memory."""
        if self.habits is None:
            return super().windows(frames, actions, memory, picked)
        recent, earlier = memory.split([super().memory_size, self.habits.memory_size], dim=1)
        rows, recent = super().windows(frames, actions, recent, picked)
        habits, earlier = self.habits(rows[:, -2 * self.action_size :], earlier, frames.shape[1])
        return torch.cat([rows, habits], dim=1), torch.cat([recent, earlier], dim=1)

    @property
    def memory_size(self) -> int:
        """The numbers that one env's graph carries from a step to the next."""
        return super().memory_size + (self.habits.memory_size if self.habits else 0)

    def decide(self, windows: torch.Tensor) -> torch.Tensor:
        """The logits of the risks."""
        return self.head(self._thinned(windows))

    def scores(self, outputs: torch.Tensor) -> torch.Tensor:
        """Multiply the head's chances out to "at" and "throughout"."""
        products = (functional.softplus(outputs) @ self.factors).exp()
        return torch.addmm(self.floor, products, self.terms)

    def loss(self, outputs: torch.Tensor, safe: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Cross-entropy at natural class rates. Safe now is learnt too: it shapes the encoder."""
        scores, known = self.scores(outputs).view_as(labels), (labels >= 0) * self.horizon_weights
        ahead = functional.binary_cross_entropy(scores, labels.clamp(min=0), known, reduction="sum")
        now = functional.binary_cross_entropy_with_logits(
            -outputs[:, 0], safe.clamp(min=0), safe >= 0, reduction="sum"
        )
        return ahead / 2 + now / 4

    def training_loss(self, batch: Batch) -> torch.Tensor:
        """The same, against bootstrapped targets."""
        with mixed_precision(batch.frames.device):
            outputs = self.batch_outputs(batch).float()
        scores, inputs = self.scores(outputs.detach()).view_as(batch.labels), self.inputs
        targets = bootstrapped(scores, batch, inputs.horizon_steps, inputs.window.stride)
        labels = torch.where(batch.labels < 0, batch.labels, targets)
        return self.loss(outputs, batch.safe.flatten(), labels.flatten(0, 1))


def _products(horizons: int) -> dict[str, torch.Tensor]:
    """Matrices that multiply the chances out in four operators, as sums of their logarithms.

    With s the chance of surviving to a horizon and b that of being back by it, `factors` gives s,
    b and sb, and `terms` gives "at", s + b - sb, and "throughout", s.
    """
    survive = functional.pad(torch.ones(1 + horizons, horizons).triu(-1), (0, 0, 0, horizons))
    back = functional.pad(torch.eye(horizons), (0, 0, 1 + horizons, 0))
    terms = torch.kron(torch.tensor([[1.0, 1.0], [1.0, 0.0], [-1.0, 0.0]]), torch.eye(horizons))
    return {
        "factors": -torch.cat([survive, back, survive + back], dim=1),
        "terms": terms * (1 - 2 * SCORE_MARGIN),
        "floor": torch.full((2 * horizons,), SCORE_MARGIN),
    }
