"""Stable-Baselines3: wrappers for its `VecEnv`, and callbacks for training."""

from gym_safety_predict.errors import require_extra

require_extra("train", "gym_safety_predict.sb3", "stable_baselines3")

from gym_safety_predict.sb3.callbacks import (  # noqa: E402
    RecalibrationCallback,
    SafetyDatasetCallback,
    SafetyLoggingCallback,
)
from gym_safety_predict.sb3.wrappers import (  # noqa: E402
    VecSafetyCost,
    VecSafetyDataset,
    VecSafetyFallback,
    VecSafetyPrediction,
)

__all__ = [
    "RecalibrationCallback",
    "SafetyDatasetCallback",
    "SafetyLoggingCallback",
    "VecSafetyCost",
    "VecSafetyDataset",
    "VecSafetyFallback",
    "VecSafetyPrediction",
]
