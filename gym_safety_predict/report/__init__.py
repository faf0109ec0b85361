"""How good a predictor is on episodes that it has never seen."""

from gym_safety_predict.report.evaluation import evaluate
from gym_safety_predict.report.results import Evaluation

__all__ = ["Evaluation", "evaluate"]
