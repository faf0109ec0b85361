"""From a dataset to a predictor: split, train, calibrate, bound and test."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gym_safety_predict import files, records
from gym_safety_predict.alarming import warn_if_no_alarm
from gym_safety_predict.calibrating import fewest_held_out_controllers, fit_calibrations
from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.data.episodes import by_controller, distinct
from gym_safety_predict.errors import require_training
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.report import evaluate
from gym_safety_predict.stats.alarms import Lead
from gym_safety_predict.stats.calibration import Settings
from gym_safety_predict.stats.splits import deal, require_episodes
from gym_safety_predict.training.recipes import Training

#: Training, calibration with validation, and test.
SHARES = (0.5, 0.4, 0.1)
_FEWEST_TO_SPLIT = 10


def fit(
    dataset: SafetyDataset | files.PathLike,
    *,
    horizons: int | Sequence[int],
    model: str = "default",
    epochs: int = 20,
    seed: int = 0,
    alpha: float = 0.05,
    bins: int = 10,
    method: str = "episode",
    calibrators: Sequence[str] | None = None,
    alarm_lead: Lead | None = None,
    device: str = "auto",
    work_dir: files.PathLike | None = None,
    progress: bool = True,
    **options: Any,
) -> SafetyPredictor:
    """Train a predictor on half of the episodes, and calibrate, bound and test it on the rest.

    Args:
        dataset: A dataset or its folder, with at least 10 episodes.
        horizons: The steps ahead (the paper's k) to predict.
        model: "default", or the paper's "cnn", "latent-lstm", "composite-latent" or
            "composite-image".
        epochs: The most passes over the training episodes.
        seed: Fixes the splits, the weights and the resampling.
        alpha: As for `calibrate`.
        bins: As for `calibrate`.
        method: As for `calibrate`.
        calibrators: As for `calibrate`.
        alarm_lead: As for `SafetyPredictor.calibrate`.
        device: A torch device, or "auto" for a CUDA GPU where there is one.
        work_dir: A folder for checkpoints, from which the same call goes on. Other models on the
            same data and seed reuse the VAEs, evaluators and forecasters in it.
        progress: Whether to show progress bars.
        **options: Those below.

    Keyword Args:
        use_actions: False for frames alone, the paper's controller-specific predictor.
        window: The observations (the paper's m) that a prediction sees; the default is the task's.
        history: The latest actions whose averages the default model reads; 512 if the dataset
            has several controllers, and else 0.
        frame_size: The longer side of the default model's grey frames; 64, or the task's.
        label: The label that the paper's monolithic models learn: "throughout" or "at".
        evaluator: A composite's evaluator: "cnn", "augmented" or "robust".
        safety_loss: False for a VAE without the paper's Equation 2.
        most_samples: A limit on the samples that any one network trains on.
        score_every: Calibrate and evaluate on one step in this many; more than 1 for composites.
    """
    require_training("fit")
    from gym_safety_predict.training.model_training import train_model

    settings = Settings(alpha, bins, method, calibrators, seed, alarm_lead)
    options |= {"horizons": horizons, "model": model, "epochs": epochs, "seed": seed}
    training = records.validate(Training, options, "fit")
    learning, calibrating, testing = _split(SafetyDataset.of(dataset), settings)
    scorer = train_model(learning, training, device=device, work_dir=work_dir, progress=progress)
    calibrations = fit_calibrations(scorer.scored(calibrating, progress), scorer.spec, settings)
    warn_if_no_alarm(calibrations[0], scorer.spec)
    evaluation = evaluate(SafetyPredictor(scorer, calibrations), testing, seed=seed)
    return SafetyPredictor(scorer, calibrations, evaluation.quality())


def _split(dataset: SafetyDataset, settings: Settings) -> list[SafetyDataset]:
    """Hold whole controllers out if there are enough; else split each one's episodes alike."""
    dataset = dataset.select(distinct(dataset))
    require_episodes(len(dataset), _FEWEST_TO_SPLIT, "fit")
    groups = [np.array(group) for group in by_controller(dataset).values()]
    held_out = max(fewest_held_out_controllers(settings.alpha), math.ceil(SHARES[1] * len(groups)))
    if len(groups) >= 1.5 * held_out:
        tested = math.ceil(SHARES[2] * len(groups))
        parts = deal(
            len(groups), (len(groups) - held_out - tested, held_out, tested), settings.seed
        )
        return [dataset.select(np.concatenate([groups[i] for i in part])) for part in parts]
    small = [i for group in groups if len(group) < _FEWEST_TO_SPLIT for i in group]
    strata = [group for group in groups if len(group) >= _FEWEST_TO_SPLIT]
    if len(small) >= len(SHARES):
        strata, small = [*strata, np.array(small)], []
    dealt = [[group[part] for part in deal(len(group), SHARES, settings.seed)] for group in strata]
    learning, calibrating, testing = (np.concatenate(parts) for parts in zip(*dealt, strict=True))
    return [dataset.select(part) for part in ([*learning, *small], calibrating, testing)]
