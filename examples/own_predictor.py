"""Calibrate and attach a model that was made elsewhere. Needs `[train]`."""

import gymnasium as gym
import numpy as np
import torch

from gym_safety_predict import SafetyPredictionWrapper, SafetyPredictor, collect


def upper_pole(frame: np.ndarray) -> np.ndarray:
    """The model's own preprocessing: how dark each column is, above the cart."""
    return 1 - frame[12:36].mean(axis=0) / 255


class Lean(torch.nn.Module):
    """Stands in for your trained model. It gives logits of "safe" from the last three frames."""

    def forward(self, columns: torch.Tensor) -> torch.Tensor:
        """Extend the pole's motion a little way ahead."""
        place = (columns * torch.linspace(-31.5, 31.5, 64)).sum(2) / (columns.sum(2) + 1e-3)
        return 3 - (place[:, 2] + 3 * (place[:, 2] - place[:, 0])).abs()


model = Lean()
dataset = collect("pole-data", "cartpole", "cartpole-driver-3", episodes=200)
options = {"horizons": 6, "window": 3, "preprocess": upper_pole, "output": "logit"}

from_torch = SafetyPredictor.from_torch(model, dataset, **options)
from_function = SafetyPredictor.from_function(
    lambda columns: model(torch.from_numpy(columns).float()), dataset, **options
)
from_torch.save("lean", overwrite=True)
loaded = SafetyPredictor.load("lean", preprocess=upper_pole)  # Code is never saved.

for predictor in (from_torch, from_function, loaded):
    env = SafetyPredictionWrapper(gym.make("gym_safety_predict/PixelCartPole-v0"), predictor)
    env.reset(seed=1)
    chances = [env.step(1)[4]["safety_chance"] for _ in range(8)]
    print("pushing right:", np.round(chances, 2))
