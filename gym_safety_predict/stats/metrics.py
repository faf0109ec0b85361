"""Metrics on flat arrays, where safe is the positive class, as in the paper.

Each is a function of sums over samples. Sums are kept for each episode, so that resampling
episodes, which gives the error bars, is one matrix product.
"""

import numpy as np

from gym_safety_predict.stats.bounds import equal_count_edges

CALIBRATION_BINS = 10
#: Behind every error bar.
RESAMPLES = 200
_AUC_BINS = 256


def calibration_error(chances: np.ndarray, labels: np.ndarray) -> float:
    """The expected calibration error over ten bins of equal width."""
    return float(np.abs(np.bincount(_width_bins(chances), labels - chances)).sum() / len(labels))


def _width_bins(chances: np.ndarray) -> np.ndarray:
    return np.minimum((chances * CALIBRATION_BINS).astype(np.intp), CALIBRATION_BINS - 1)


def episode_weights(episodes: int, resamples: int, random: np.random.Generator) -> np.ndarray:
    """(1 + resamples, episodes): a row of ones, then how often each resample holds each episode."""
    draws = random.multinomial(episodes, np.full(episodes, 1 / episodes), resamples)
    return np.vstack([np.ones(episodes), draws])


def weighted_metrics(
    chances: np.ndarray,
    called_safe: np.ndarray,
    labels: np.ndarray,
    episodes: np.ndarray,
    weights: np.ndarray,
) -> dict[str, np.ndarray]:
    """Every metric under each row of episode weights; NaN where it is undefined.

    F1 and FPR judge `called_safe` at a 1:1 class balance, which is what the paper's resampling
    gives on average. AUC is taken over 256 quantiles of the chances.
    """

    def sums(bins: np.ndarray | int, count: int, values: np.ndarray | None = None) -> np.ndarray:
        cells = np.bincount(episodes * count + bins, values, weights.shape[1] * count)
        return weights @ cells.reshape(-1, count)

    residuals, classes = labels - chances, labels.astype(np.intp)
    bins = _width_bins(chances)
    counts = sums(bins, CALIBRATION_BINS)
    gaps = np.abs(sums(bins, CALIBRATION_BINS, residuals))
    edges = equal_count_edges(chances, _AUC_BINS)
    ranks = sums(classes * _AUC_BINS + np.searchsorted(edges, chances, "right"), 2 * _AUC_BINS)
    unsafe, safe = ranks[:, :_AUC_BINS], ranks[:, _AUC_BINS:]
    unsafe_count, safe_count, total = unsafe.sum(axis=1), safe.sum(axis=1), counts.sum(axis=1)
    calls = sums(classes, 2, called_safe)
    with np.errstate(invalid="ignore", divide="ignore"):
        fpr, tpr = calls[:, 0] / unsafe_count, calls[:, 1] / safe_count
        ordered_pairs = (safe * (unsafe.cumsum(axis=1) - unsafe / 2)).sum(axis=1)
        return {
            "brier": sums(0, 1, residuals**2)[:, 0] / total,
            "ece": gaps.sum(axis=1) / total,
            "mce": np.fmax.reduce(gaps / counts, axis=1),
            "auc": ordered_pairs / (safe_count * unsafe_count),
            "f1": 2 * tpr / (1 + tpr + fpr),
            "fpr": fpr,
        }
