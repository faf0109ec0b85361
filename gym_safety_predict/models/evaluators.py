"""Evaluators, which judge whether an image, true or forecast, shows a safe state."""

import torch
from torch import nn
from torch.nn import functional

from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.models.monolithic import image_layers
from gym_safety_predict.models.network import Batch, Inputs
from gym_safety_predict.models.paper import HIDDEN, SIZE, Classifier, Target


class Evaluator(Classifier):
    """Learns the safety now from one image."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs, Target())

    def judge(self, images: torch.Tensor) -> torch.Tensor:
        """Map (n, height, width), from 0 to 1, to the logits of unsafe and safe."""
        raise NotImplementedError

    def batch_outputs(self, batch: Batch) -> torch.Tensor:
        """Judge each frame."""
        return self.judge(batch.frames.flatten(0, 1) / 255)


class CNNEvaluator(Evaluator):
    """Table 13, without the action."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.layers = nn.Sequential(image_layers(), nn.Linear(HIDDEN, 2))

    def judge(self, images: torch.Tensor) -> torch.Tensor:
        """Convolve."""
        return self.layers(self.normalised(images))


class AugmentedEvaluator(CNNEvaluator):
    """The same CNN, trained on images with random brightness, inversion and blur."""

    def batch_outputs(self, batch: Batch) -> torch.Tensor:
        """Judge each frame, distorted."""
        return self.judge(distorted(batch.frames.flatten(0, 1) / 255))


def distorted(images: torch.Tensor) -> torch.Tensor:
    """Scale brightness by 0.7 to 1.3, invert half, and blur by up to 1.5 pixels."""
    count = len(images)
    brightness, inverted, blur = torch.rand(3, count, 1, 1).to(images.device)
    images = (images * (0.7 + 0.6 * brightness)).clamp(max=1)
    images = torch.where(inverted < 0.5, 1 - images, images)
    places = torch.arange(SIZE, device=images.device)
    spread = (-(((places[:, None] - places) / (0.1 + 1.4 * blur)) ** 2) / 2).softmax(dim=2)
    return spread @ images @ spread.mT


class RobustEvaluator(Evaluator):
    """One feature made for the task, with a learnt threshold. Inverted colours give the same."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.threshold = nn.Linear(1, 2)
        nn.init.zeros_(self.threshold.weight)

    def optimizer(self) -> torch.optim.Optimizer:
        """Two numbers have far to go."""
        return torch.optim.Adam(self.parameters(), lr=0.1)

    def feature(self, contrast: torch.Tensor) -> torch.Tensor:
        """Map how far each pixel is from the image's median, (n, height, width), to (n,)."""
        raise NotImplementedError

    def judge(self, images: torch.Tensor) -> torch.Tensor:
        """The median stands for the background, whichever way round the colours are."""
        sample = images.float()[:, ::4, ::4].flatten(1)
        # ONNX has no median, but it has top k.
        middle = sample.topk(SIZE**2 // 32 + 1, dim=1).values[:, -2:].mean(dim=1)
        with torch.autocast(images.device.type, enabled=False):
            return self.threshold(self.feature(images - middle[:, None, None])[:, None])


class RoadEvaluator(RobustEvaluator):
    """The ground on both sides of the car is unlike the grass, which fills most of the image."""

    def feature(self, contrast: torch.Tensor) -> torch.Tensor:
        """The size of the mean contrast beside the car, about 2 on the road."""
        return (
            torch.cat([contrast[:, 46:50, 29:30], contrast[:, 46:50, 34:35]], 2).mean((1, 2)).abs()
            * 8
        )


class PoleEvaluator(RobustEvaluator):
    """The pole's upper part is near the middle of the close-up."""

    def feature(self, contrast: torch.Tensor) -> torch.Tensor:
        """How many pixels its centre of contrast is from the middle."""
        weights = functional.relu(contrast[:, 10:30].abs() - 0.1).sum(dim=1)
        columns = torch.arange(SIZE, device=contrast.device) - (SIZE - 1) / 2
        # With no pole in sight, the faint pull of the far edge calls the image unsafe.
        return (((weights * columns).sum(dim=1).abs() + 0.32) / (weights.sum(dim=1) + 0.01)) - 3


_ROBUST: dict[str | None, type[Evaluator]] = {"carracing": RoadEvaluator, "cartpole": PoleEvaluator}


def evaluator_kind(name: str, task: str | None) -> type[Evaluator]:
    """The class for "cnn", "augmented" or "robust"."""
    if name == "robust" and task not in _ROBUST:
        raise SafetyPredictError(f"the robust evaluator exists only for the tasks {list(_ROBUST)}")
    return (
        _ROBUST[task] if name == "robust" else CNNEvaluator if name == "cnn" else AugmentedEvaluator
    )
