"""The paper's monolithic predictors, which need a network for each horizon."""

from collections.abc import Sequence

import torch
from torch import nn

from gym_safety_predict.models.network import Inputs, Network
from gym_safety_predict.models.paper import (
    HIDDEN,
    LATENT,
    Classifier,
    Target,
    scores_for_both_labels,
)


def image_layers() -> nn.Module:
    """Table 13 up to FC2: a 64x64 image to 256 features."""
    layers = nn.Sequential(
        *(nn.Conv2d(1, 6, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
        nn.Flatten(),
        *(nn.Linear(2704, 1024), nn.ReLU(), nn.Linear(1024, HIDDEN), nn.ReLU()),
    )
    return layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class CNN(Classifier):
    """Table 13: one frame, and the action that led to it."""

    features = HIDDEN

    def __init__(self, inputs: Inputs, target: Target) -> None:
        super().__init__(inputs, target)
        self.layers, self.last = image_layers(), nn.Linear(HIDDEN + self.action_size, 2)

    def encode(self, frames: torch.Tensor) -> torch.Tensor:
        """Convolve."""
        return self.layers(self.normalised(frames.float() / 255))

    def decide(self, windows: torch.Tensor) -> torch.Tensor:
        """FC3."""
        return self.last(windows)


class LatentLSTM(Classifier):
    """Table 15: an LSTM over the window's latents. It trains on frames that are already encoded."""

    features = 2 * LATENT

    def __init__(self, inputs: Inputs, target: Target) -> None:
        super().__init__(inputs, target)
        self.lstm = nn.LSTM(self.features + self.action_size, HIDDEN, batch_first=True)
        self.last = nn.Linear(HIDDEN, 2)

    def encode(self, frames: torch.Tensor) -> torch.Tensor:
        """They are latents already."""
        return frames

    def decide(self, windows: torch.Tensor) -> torch.Tensor:
        """Classify from the last hidden state."""
        return self.last(self.lstm(torch.cat(self.split(windows), dim=2))[0][:, -1])


class Monolithic(Network):
    """One classifier for each horizon, on their own features or on those of a shared `encoder`."""

    def __init__(
        self, inputs: Inputs, members: Sequence[Classifier], encoder: Network | None = None
    ) -> None:
        super().__init__(inputs)
        self.members, self.encoder = nn.ModuleList(members), encoder
        self._members: list[Network] = list(members)
        self._encoders = [encoder] if encoder else self._members
        self.features = sum(each.features for each in self._encoders)

    def encode(self, frames: torch.Tensor) -> torch.Tensor:
        """Every encoder's features, side by side."""
        return torch.cat([each.encode(frames) for each in self._encoders], dim=1)

    def decide(self, windows: torch.Tensor) -> torch.Tensor:
        """(n, horizon, 2) logits."""
        features, actions = self.split(windows)
        parts = features.split(self._members[0].features, dim=2)
        own = (parts[index % len(parts)] for index in range(len(self._members)))
        seen = (torch.cat([part.flatten(1), actions.flatten(1)], dim=1) for part in own)
        return torch.stack([m.decide(x) for m, x in zip(self._members, seen, strict=True)], dim=1)

    def scores(self, outputs: torch.Tensor) -> torch.Tensor:
        """The softmax of each member."""
        return scores_for_both_labels(outputs)
