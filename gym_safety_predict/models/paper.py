"""What the paper's networks share: Adam, two classes, and their parts' inputs."""

from dataclasses import dataclass

import torch
from torch.nn import functional

from gym_safety_predict.models.network import SCORE_MARGIN, Batch, Inputs, Network

SIZE = 64
LATENT, HIDDEN = 32, 256


@dataclass(frozen=True)
class Target:
    """What a classifier learns: a label at one horizon or, with neither, the safety now."""

    label: int | None = None
    horizon: int | None = None

    def of(self, safe: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """1, 0 or -1 for each prediction."""
        return safe if self.label is None else labels[..., self.label, self.horizon]

    def of_batch(self, batch: Batch) -> torch.Tensor:
        """The same for a batch, flat."""
        return self.of(batch.safe, batch.labels).flatten()


class PaperNetwork(Network):
    """A part that is trained on its own, on images with values from 0 to 1 or on their latents."""

    mean_image: torch.Tensor
    image_scale: torch.Tensor

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.register_buffer("mean_image", inputs.mean_frame / 255)
        self.register_buffer("image_scale", torch.tensor(255 / inputs.frame_deviation))

    def optimizer(self) -> torch.optim.Optimizer:
        """Adam, at the paper's starting rate."""
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return torch.optim.Adam(trained, lr=1e-3, fused=True)

    def normalised(self, images: torch.Tensor) -> torch.Tensor:
        """Map (n, height, width) to (n, 1, height, width) with mean 0 and deviation 1."""
        return ((images - self.mean_image) * self.image_scale)[:, None]


class Classifier(PaperNetwork):
    """Gives the logits of unsafe and safe for one target."""

    def __init__(self, inputs: Inputs, target: Target) -> None:
        super().__init__(inputs)
        self.target = target

    def loss(self, outputs: torch.Tensor, safe: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Cross-entropy."""
        return class_loss(outputs, self.target.of(safe, labels))


def class_loss(logits: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
    """The cross-entropy summed over the samples whose class is known."""
    return functional.cross_entropy(
        logits.float(), classes.long(), ignore_index=-1, reduction="sum"
    )


def scores_for_both_labels(logits: torch.Tensor) -> torch.Tensor:
    """Map (n, horizon, 2) to (n, label * horizon). Calibration then tells the labels apart."""
    safe = logits.softmax(dim=2)[..., 1].clamp(SCORE_MARGIN, 1 - SCORE_MARGIN)
    return torch.cat([safe, safe], dim=1)
