"""The default predictor: one small network for both labels and every horizon."""

import torch
from torch import nn
from torch.nn import functional

from gym_safety_predict.models.muon import Muon
from gym_safety_predict.models.network import SCORE_MARGIN, Inputs, Network


class DefaultNetwork(Network):
    """A patch encoder, and a dense head over the window.

    The head gives the chance of being safe now, the chance of surviving from each horizon to the
    next, and the chance of being back by each horizon after a violation. Their products are the two
    labels' scores, so "throughout" never rises with the horizon nor passes "at".
    """

    features = 96
    mean_frame: torch.Tensor
    mean_action: torch.Tensor
    action_scale: torch.Tensor

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.register_buffer("mean_frame", inputs.mean_frame.clone())
        self.register_buffer("mean_action", inputs.mean_action.clone())
        self.register_buffer("action_scale", float(inputs.uses_actions) / inputs.action_deviation)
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
        seen = inputs.window.frames * self.features + inputs.window.length * len(self.mean_action)
        self.head = nn.Sequential(
            nn.Linear(seen, 192),
            nn.ReLU(inplace=True),
            nn.Linear(192, 128),
            nn.ReLU(inplace=True),
            nn.Linear(128, 1 + 2 * inputs.horizons),
        )
        with torch.no_grad():  # Start where most steps are survived, or long horizons learn late.
            self.head[-1].get_parameter("bias")[: 1 + inputs.horizons] += 2.0

    def optimizer(self) -> torch.optim.Optimizer:
        """Muon, which in equal CPU time reaches a clearly lower held-out loss than AdamW."""
        return Muon(self.parameters(), lr=4e-3, weight_decay=0.05)

    def encode(self, frames: torch.Tensor) -> torch.Tensor:
        """Encode how each frame differs from the average one."""
        pixels = frames.float().sub_(self.mean_frame).mul_(1 / self.inputs.frame_deviation)
        features: torch.Tensor = self.encoder(pixels[:, None])
        return features

    def decide(self, features: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        """Logits of safe now, of surviving to each horizon, and of being back by each."""
        actions = (actions - self.mean_action) * self.action_scale
        outputs: torch.Tensor = self.head(torch.cat([features.flatten(1), actions.flatten(1)], 1))
        return outputs

    def scores(self, outputs: torch.Tensor) -> torch.Tensor:
        """Multiply the head's chances out to "at" and "throughout"."""
        chances, count = outputs.sigmoid(), 1 + self.inputs.horizons
        throughout = chances[:, :count].clamp(min=1e-30).log().cumsum(dim=1)[:, 1:].exp()
        return torch.stack([throughout + (1 - throughout) * chances[:, count:], throughout], dim=1)

    def loss(self, outputs: torch.Tensor, safe: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Cross-entropy at natural class rates. Safe now is learnt too: it shapes the encoder."""
        scores = self.scores(outputs) * (1 - 2 * SCORE_MARGIN) + SCORE_MARGIN
        ahead = functional.binary_cross_entropy(
            scores, labels.clamp(min=0), labels >= 0, reduction="sum"
        )
        now = functional.binary_cross_entropy_with_logits(
            outputs[:, 0], safe.clamp(min=0), safe >= 0, reduction="sum"
        )
        return ahead / (2 * self.inputs.horizons) + now / 4
