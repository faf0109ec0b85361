"""Calibrated chances of staying safe, for agents that are controlled from images."""

import importlib
from typing import TYPE_CHECKING, Any

from gym_safety_predict import zoo
from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.stats.calibration import calibrate
from gym_safety_predict.tasks import register_envs
from gym_safety_predict.wrappers.cost import SafetyCostWrapper
from gym_safety_predict.wrappers.dataset import SafetyDatasetWrapper
from gym_safety_predict.wrappers.fallback import SafetyFallbackWrapper
from gym_safety_predict.wrappers.label import SafetyLabelWrapper
from gym_safety_predict.wrappers.prediction import SafetyPredictionWrapper
from gym_safety_predict.wrappers.render import SafetyRenderWrapper

if TYPE_CHECKING:
    from gym_safety_predict.report import evaluate
    from gym_safety_predict.training.collection import Rollouts, collect
    from gym_safety_predict.training.fitting import fit
    from gym_safety_predict.training.score_rollouts import score_rollouts

__version__ = "0.1.0"
__all__ = [
    "Rollouts",
    "SafetyCostWrapper",
    "SafetyDataset",
    "SafetyDatasetWrapper",
    "SafetyFallbackWrapper",
    "SafetyLabelWrapper",
    "SafetyPredictError",
    "SafetyPredictionWrapper",
    "SafetyPredictor",
    "SafetyRenderWrapper",
    "calibrate",
    "collect",
    "evaluate",
    "fit",
    "score_rollouts",
    "zoo",
]

# Imported on first use, so that a program that only predicts starts quickly.
_MODULE_OF = {
    "Rollouts": "training.collection",
    "collect": "training.collection",
    "evaluate": "report",
    "fit": "training.fitting",
    "score_rollouts": "training.score_rollouts",
}


def __getattr__(name: str) -> Any:
    if name in ("minari", "sb3", "vector"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


register_envs()
