"""The quality of evaluators and VAEs on test frames: the paper's Table 12."""

from pathlib import Path

import numpy as np
import torch

from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.data.window import Window
from gym_safety_predict.models.evaluators import Evaluator
from gym_safety_predict.models.paper import Target
from gym_safety_predict.reproduction.plan import PartResult
from gym_safety_predict.training.paper_family import Family
from gym_safety_predict.training.schedules import resampled
from gym_safety_predict.training.tape import Tape

_SAMPLES, _BATCHES = 4096, 32


def measure_parts(
    family: Family, evaluators: tuple[str, ...], test: SafetyDataset, folder: Path
) -> list[PartResult]:
    """Train the family's VAE and these evaluators, and test them at a 1:1 balance."""
    vae, judges = family.vae(), {name: family.evaluator(name) for name in evaluators}
    with Tape(test, family.shared.preprocessing, Window(length=1), [1], folder) as tape:
        classes = tape.starts_by_class(Target().of_batch)
        batch = tape.batch(resampled(classes, _SAMPLES, np.random.default_rng(0)), 1)
    frames, safe = batch.frames[:, 0], batch.safe[:, 0] == 1
    rows = [_row(f"{name} evaluator", judge, frames / 255, safe) for name, judge in judges.items()]
    with torch.no_grad():
        decoded = torch.cat([vae.decode(vae.encode(part)) for part in frames.chunk(_BATCHES)])
    error = float((decoded - frames / 255).square().sum(dim=(1, 2)).mean())
    name = f"VAE {'with' if family.lessons.training.safety_loss else 'without'} safety loss"
    return [*rows, _row(name, family.evaluator("cnn"), decoded, safe, error)]


@torch.no_grad()
def _row(
    name: str,
    judge: Evaluator,
    images: torch.Tensor,
    safe: torch.Tensor,
    error: float | None = None,
) -> PartResult:
    calls = torch.cat([judge.judge(part) for part in images.chunk(_BATCHES)]).argmax(dim=1) == 1
    fpr = calls[~safe].sum() / (~safe).sum().clamp(min=1)
    accuracy = (calls == safe).float().mean()
    return PartResult(name=name, accuracy=accuracy, fpr=fpr, reconstruction=error)
