"""The paper's composite predictors: forecast the frame at the horizon, and judge that."""

import copy
import warnings
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from gym_safety_predict.models.evaluators import Evaluator
from gym_safety_predict.models.network import Batch, Inputs, Network
from gym_safety_predict.models.paper import (
    HIDDEN,
    LATENT,
    SIZE,
    PaperNetwork,
    scores_for_both_labels,
)
from gym_safety_predict.models.precision import mixed_precision
from gym_safety_predict.models.vae import VAE

#: The conv-LSTM reads an image as 16 channels of 4x4 patches, as Shi and others do.
_PATCH, _CHANNELS = 4, 32

Step = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]


def _gated(gates: torch.Tensor, cell: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """An LSTM's next hidden state and cell (Table 14)."""
    admit, keep, show, fresh = gates.chunk(4, dim=1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * fresh.tanh()
    return show.sigmoid() * cell.tanh(), cell


class LatentCell(nn.Module):
    """Table 16: from a latent and the action that led to it, the next of both."""

    def __init__(self, action_size: int) -> None:
        super().__init__()
        self.gates = nn.Linear(2 * LATENT + action_size + HIDDEN, 4 * HIDDEN)
        self.latent, self.action = nn.Linear(HIDDEN, 2 * LATENT), nn.Linear(HIDDEN, action_size)
        self.state_shape = [HIDDEN]

    def forward(
        self, latent: torch.Tensor, action: torch.Tensor, hidden: torch.Tensor, cell: torch.Tensor
    ) -> Step:
        """Advance one step."""
        hidden, cell = _gated(self.gates(torch.cat([latent, action, hidden], dim=1)), cell)
        return self.latent(hidden), self.action(hidden), hidden, cell


class ImageCell(nn.Module):
    """Table 14: the same for a flat image in patches, with each action as a plane."""

    def __init__(self, action_size: int) -> None:
        super().__init__()
        self.gates = nn.Conv2d(_PATCH**2 + _CHANNELS, 4 * _CHANNELS, 3, padding=1)
        self.planes = nn.Linear(action_size, 4 * _CHANNELS, bias=False)
        self.image = nn.Conv2d(_CHANNELS, _PATCH**2, 1)
        self.action = nn.Linear(_CHANNELS * (SIZE // _PATCH) ** 2, action_size)
        self.state_shape = [_CHANNELS, SIZE // _PATCH, SIZE // _PATCH]

    def forward(
        self, image: torch.Tensor, action: torch.Tensor, hidden: torch.Tensor, cell: torch.Tensor
    ) -> Step:
        """Advance one step."""
        patches = image.reshape(
            -1, self.image.out_channels, self.state_shape[1], self.state_shape[2]
        )
        gates = self.gates(torch.cat([patches, hidden], dim=1))
        hidden, cell = _gated(gates + self.planes(action)[:, :, None, None], cell)
        return self.image(hidden).flatten(1), self.action(hidden.flatten(1)), hidden, cell


class Forecaster(PaperNetwork):
    """Learns each next step from the true ones before it. Actions are forecast too."""

    cell: LatentCell | ImageCell

    def batch_loss(self, batch: Batch) -> torch.Tensor:
        """The squared error of each forecast that follows a full window."""
        present = batch.present[..., None]
        states = self.encode(batch.frames.flatten(0, 1)).reshape(*batch.present.shape, -1) * present
        actions = self.standardised(batch.actions) * present
        hidden = cell = states.new_zeros(len(states), *self.cell.state_shape)
        errors = []
        for step in range(states.shape[1] - 1):
            with mixed_precision(states.device):
                state, action, hidden, cell = self.cell(
                    states[:, step], actions[:, step], hidden, cell
                )
            error = (state - states[:, step + 1]).square().mean(dim=1)
            errors.append(error + (action - actions[:, step + 1]).square().mean(dim=1) / 10)
        return (torch.stack(errors, dim=1) * batch.present[:, 1:] * batch.present[:, :-1]).sum()


class LatentForecaster(Forecaster):
    """The LSTM forecaster. It trains on frames that are already encoded."""

    features = 2 * LATENT

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.cell = LatentCell(self.action_size)

    def encode(self, frames: torch.Tensor) -> torch.Tensor:
        """They are latents already."""
        return frames


class ImageForecaster(Forecaster):
    """The conv-LSTM forecaster, with the plain rearrangement that stands in for an autoencoder."""

    features = SIZE**2

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.cell = ImageCell(self.action_size)

    def encode(self, frames: torch.Tensor) -> torch.Tensor:
        """Normalise, and cut into patches."""
        return functional.pixel_unshuffle(self.normalised(frames.float() / 255), _PATCH).flatten(1)

    def decode(self, states: torch.Tensor) -> torch.Tensor:
        """Undo `encode`."""
        patches = states.reshape(-1, _PATCH**2, SIZE // _PATCH, SIZE // _PATCH)
        images = functional.pixel_shuffle(patches, _PATCH)[:, 0]
        return (images / self.image_scale + self.mean_image).clamp(0, 1)


class _Rollout(nn.Module):
    """Reads the window, and then feeds its own forecasts back. It is exported as a loop."""

    def __init__(self, cell: LatentCell | ImageCell) -> None:
        super().__init__()
        self.cell = cell

    def forward(
        self,
        states: torch.Tensor,
        actions: torch.Tensor,
        hidden: torch.Tensor,
        horizons: torch.Tensor,
    ) -> torch.Tensor:
        cell, state, action = hidden, states[:, 0], actions[:, 0]
        for step in range(states.size(1)):
            state, action, hidden, cell = self.cell(states[:, step], actions[:, step], hidden, cell)
        kept = state[:, None].repeat(1, horizons.size(0), 1)
        for ahead in range(2, int(horizons.max()) + 1):
            state, action, hidden, cell = self.cell(state, action, hidden, cell)
            kept = torch.where((horizons == ahead)[None, :, None], state[:, None], kept)
        return kept


class Composite(Network):
    """A coder, a forecaster and an evaluator. The horizons are an input of its graph."""

    def __init__(
        self,
        inputs: Inputs,
        coder: VAE | ImageForecaster,
        forecaster: Forecaster,
        evaluator: Evaluator,
    ) -> None:
        super().__init__(inputs)
        self.coder, self.evaluator, self.features = coder, evaluator, coder.features
        self.rollout, self._state_shape = _Rollout(forecaster.cell), forecaster.cell.state_shape

    def encode(self, frames: torch.Tensor) -> torch.Tensor:
        """The coder's features."""
        return self.coder.encode(frames)

    def forward(  # type: ignore[override]
        self,
        frames: torch.Tensor,
        actions: torch.Tensor,
        memory: torch.Tensor,
        picked: torch.Tensor,
        horizons: torch.Tensor,
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """As for any network, and the forecast images, (batch, picked, horizon, height, width)."""
        windows, memory = self.windows(frames, actions, memory, picked)
        hidden = windows.new_zeros(windows.shape[0], *self._state_shape)
        forecasts = self.rollout(*self.split(windows), hidden, horizons)
        images = self.coder.decode(forecasts.reshape(-1, self.features))
        logits = self.evaluator.judge(images).reshape(-1, horizons.shape[0], 2)
        shape = (frames.shape[0], picked.shape[0])
        scores = scores_for_both_labels(logits).reshape(*shape, 2, horizons.shape[0])
        return scores, memory, images.reshape(*shape, horizons.shape[0], SIZE, SIZE)

    def graph_signature(self) -> tuple[dict[str, torch.Tensor], list[str]]:
        """With the horizons, and the forecasts."""
        example, outputs = super().graph_signature()
        return example | {"horizons": torch.tensor([1, 2, 4])}, [*outputs, "forecasts"]

    def export(self) -> bytes:
        """Tracing would unroll the rollout for one horizon, so that part is scripted."""
        scripted: Any = copy.deepcopy(self).cpu()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # As for the exporter.
            scripted.rollout = torch.jit.script(scripted.rollout)
        return Network.export(scripted)
