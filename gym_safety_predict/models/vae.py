"""The variational autoencoder of the paper's Table 17, with its Equations 2 and 3."""

import copy

import torch
from torch import nn

from gym_safety_predict.models.evaluators import Evaluator
from gym_safety_predict.models.network import Batch, Inputs
from gym_safety_predict.models.paper import LATENT, SIZE, PaperNetwork, class_loss
from gym_safety_predict.models.precision import mixed_precision

LATENT_WEIGHT, SAFETY_WEIGHT = 1, SIZE**2


class VAE(PaperNetwork):
    """Encodes a frame as a latent: the mean and the log deviation, side by side.

    Args:
        inputs: The frames' typical values.
        evaluator: Adds the safety loss. It stays as it is.
    """

    features = 2 * LATENT

    def __init__(self, inputs: Inputs, evaluator: Evaluator | None = None) -> None:
        super().__init__(inputs)
        self.evaluator = copy.deepcopy(evaluator).requires_grad_(False) if evaluator else None
        down = [(1, 32), (32, 64), (64, 128), (128, 256)]
        self.encoder = nn.Sequential(
            *(layer for pair in down for layer in (nn.Conv2d(*pair, 4, stride=2), nn.ReLU())),
            nn.Flatten(),
            nn.Linear(1024, self.features),
        )
        up = [(128, 64, 5), (64, 32, 6), (32, 1, 6)]
        self.decoder = nn.Sequential(
            *(nn.Linear(LATENT, 1024), nn.ReLU()),
            # A transposed convolution of a single pixel is a dense layer, which runs far faster.
            *(nn.Linear(1024, 128 * 5 * 5), nn.Unflatten(1, (128, 5, 5))),
            *(layer for size in up for layer in (nn.ReLU(), nn.ConvTranspose2d(*size, stride=2))),
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def encode(self, frames: torch.Tensor) -> torch.Tensor:
        """Map uint8 frames to latents."""
        return self.encoder(self.normalised(frames.float() / 255))

    def decode(self, latents: torch.Tensor) -> torch.Tensor:
        """Map latents, by their means, to images. The decoder starts from the average image."""
        average = self.mean_image.clamp(0.02, 0.98)
        return (self.decoder(latents[:, :LATENT])[:, 0] + (average / (1 - average)).log()).sigmoid()

    def batch_loss(self, batch: Batch) -> torch.Tensor:
        """Equation 3, for each frame: squared error, KL divergence and the safety loss."""
        frames, safe = batch.frames.flatten(0, 1), batch.safe.flatten()
        with mixed_precision(frames.device):
            mean, log_deviation = self.encode(frames).float().chunk(2, dim=1)
            noise = torch.randn(mean.shape).to(mean.device)
            images = self.decode(mean + log_deviation.exp() * noise).float()
            unsafety = class_loss(self.evaluator.judge(images), safe) if self.evaluator else 0
        errors = (images - frames / 255).square().sum(dim=(1, 2))
        divergences = ((mean**2 + (2 * log_deviation).exp() - 1) / 2 - log_deviation).sum(dim=1)
        return (errors + LATENT_WEIGHT * divergences)[safe >= 0].sum() + SAFETY_WEIGHT * unsafety
