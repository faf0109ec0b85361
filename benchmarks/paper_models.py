"""The two of the paper's models that we measure ourselves against, built from its appendix."""

import torch
from torch import nn
from torch.nn import functional

from gym_safety_predict.data.frames import Preprocessing
from gym_safety_predict.data.window import Window
from gym_safety_predict.models.network import Inputs, Network

PREPROCESSING = Preprocessing(height=64, width=64, hidden=((56, 64, 0, 8),))
CNN_WINDOW, CNN_BATCH = Window(length=1), 128
LSTM_WINDOW = 15


class PaperCNN(Network):
    """Table 13: one frame and one action give the "throughout" label at one horizon.

    Classes are weighted to 1:1, which is what the paper's resampling gives on average.
    """

    features = 256

    def __init__(self, inputs: Inputs, horizon_index: int = 0, safe_rate: float = 0.5) -> None:
        super().__init__(inputs)
        self.horizon_index = horizon_index
        self.class_weights = 0.5 / torch.tensor([1 - safe_rate, safe_rate], dtype=torch.float32)
        self.encoder = nn.Sequential(
            *(nn.Conv2d(1, 6, 3), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
            nn.Flatten(),
            *(nn.Linear(2704, 1024), nn.ReLU(), nn.Linear(1024, self.features), nn.ReLU()),
        ).to(memory_format=torch.channels_last)
        self.last = nn.Linear(self.features + self.action_size, 2)

    def optimizer(self) -> torch.optim.Optimizer:
        """Adam, as in the paper."""
        return torch.optim.Adam(self.parameters(), lr=1e-3, fused=True)

    def encode(self, frames: torch.Tensor) -> torch.Tensor:
        """Normalise as the default model does, and convolve."""
        pixels = (frames.float() - self.inputs.mean_frame) / self.inputs.frame_deviation
        return self.encoder(pixels[:, None])

    def decide(self, windows: torch.Tensor) -> torch.Tensor:
        """The logits of unsafe and safe."""
        return self.last(windows)

    def loss(self, outputs: torch.Tensor, safe: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Cross-entropy."""
        target = labels[:, 1, self.horizon_index].long()
        return functional.cross_entropy(
            outputs, target, self.class_weights, ignore_index=-1, reduction="sum"
        )


class LatentLSTM(nn.Module):
    """Tables 15 and 17: a VAE's encoder on each frame of the window, then an LSTM."""

    def __init__(self) -> None:
        super().__init__()
        widths = [(1, 32), (32, 64), (64, 128), (128, 256)]
        layers = [part for pair in widths for part in (nn.Conv2d(*pair, 4, stride=2), nn.ReLU())]
        self.encoder = nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 64))
        self.lstm, self.last = nn.LSTM(64 + 3, 256), nn.Linear(256, 2)

    @torch.inference_mode()
    def forward(self, frames: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        """The class probabilities for one window."""
        hidden, _ = self.lstm(torch.cat([self.encoder(frames), actions], dim=1))
        return self.last(hidden[-1]).softmax(0)
