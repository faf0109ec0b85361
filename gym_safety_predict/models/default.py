"""The default predictor: one small network for both labels and every horizon."""

import torch
from torch import nn
from torch.nn import functional

from gym_safety_predict.models.muon import Muon
from gym_safety_predict.models.network import SCORE_MARGIN, Inputs, Network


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

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.register_buffer("mean_frame", inputs.mean_frame.clone())
        deviation = (
            inputs.frame_deviation if inputs.pixel_deviation is None else inputs.pixel_deviation
        )
        self.register_buffer("pixel_scale", torch.as_tensor(1 / deviation), persistent=False)
        for name, constant in _products(inputs.horizons).items():
            self.register_buffer(name, constant, persistent=False)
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
        return Muon(self.parameters(), lr=4e-3, weight_decay=0.05)

    def encode(self, frames: torch.Tensor) -> torch.Tensor:
        """Encode how each frame differs from the average one."""
        pixels = frames.float().sub_(self.mean_frame).mul_(self.pixel_scale)
        features: torch.Tensor = self.encoder(pixels[:, None])
        return features

    def decide(self, windows: torch.Tensor) -> torch.Tensor:
        """The logits of the risks."""
        return self.head(windows)

    def scores(self, outputs: torch.Tensor) -> torch.Tensor:
        """Multiply the head's chances out to "at" and "throughout"."""
        products = (functional.softplus(outputs) @ self.factors).exp()
        return torch.addmm(self.floor, products, self.terms)

    def loss(self, outputs: torch.Tensor, safe: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Cross-entropy at natural class rates. Safe now is learnt too: it shapes the encoder."""
        ahead = functional.binary_cross_entropy(
            self.scores(outputs).view_as(labels), labels.clamp(min=0), labels >= 0, reduction="sum"
        )
        now = functional.binary_cross_entropy_with_logits(
            -outputs[:, 0], safe.clamp(min=0), safe >= 0, reduction="sum"
        )
        return ahead / (2 * self.inputs.horizons) + now / 4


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
