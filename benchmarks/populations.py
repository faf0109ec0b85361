"""Simulated populations of episodes, whose true rates are known, and coverage trials on them."""

from dataclasses import dataclass

import numpy as np
from scipy import signal, special

from gym_safety_predict import calibrate


@dataclass(frozen=True)
class Population:
    """Scores and labels, (episode, step). Trials draw episodes from it with replacement."""

    scores: np.ndarray
    labels: np.ndarray


def simulate(kind: str, episodes: int = 1500, steps: int = 100) -> Population:
    """Episodes whose risk and whose luck both drift slowly, scored by an overconfident model.

    "rare" has about 1% of unsafe labels. In "stuck", 2% of episodes are unsafe throughout while
    the model gives them one high score.
    """
    random = np.random.default_rng(0)

    def drifting() -> np.ndarray:
        noise = random.normal(size=(episodes, 3 * steps))
        return signal.lfilter([(1 - 0.97**2) ** 0.5], [1, -0.97], noise)[:, -steps:]

    logits = 1.5 * drifting() + (5.5 if kind == "rare" else 1.0)
    labels = special.ndtr(drifting()) < special.expit(logits)
    scores = special.expit(1.5 * logits)
    if kind == "stuck":
        stuck = episodes // 50
        scores[:stuck], labels[:stuck] = random.normal(0.97, 1e-3, (stuck, steps)), False
    return Population(scores, labels)


def coverage(
    population: Population, episodes: int, trials: int, method: str = "episode"
) -> tuple[np.ndarray, float]:
    """The share of trials in which each bin's interval held the true rate, and the half-width."""
    random, held, widths = np.random.default_rng(episodes), [], []
    order = population.scores.argsort(axis=None)
    scores, labels = population.scores.flat[order], population.labels.flat[order]
    ids = np.arange(episodes).repeat(population.scores.shape[1])
    for trial in range(trials):
        drawn = random.integers(len(population.scores), size=episodes)
        sample = population.scores[drawn].ravel(), population.labels[drawn].ravel(), ids
        calibration = calibrate(*sample, method=method, calibrators=["isotonic"], seed=trial)
        _, lower, upper = calibration.predict(scores)
        bins = calibration.bin_of(scores)
        too_high, too_low = (np.bincount(bins, gap, 10) for gap in (lower - labels, labels - upper))
        held.append((too_high <= 0) & (too_low <= 0))
        widths.append((upper - lower).mean() / 2)
    return np.mean(held, axis=0), float(np.mean(widths))
