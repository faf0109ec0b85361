"""The paper's seven calibrators, fitted by netcal and kept as knots."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from gym_safety_predict import records
from gym_safety_predict.errors import SafetyPredictError, require_extra
from gym_safety_predict.stats.metrics import calibration_error

#: Each one's netcal class, and the most samples it is fitted on. ENIR takes quadratic time.
CALIBRATORS = {
    "temperature": ("TemperatureScaling", 50_000),
    "logistic": ("LogisticCalibration", 50_000),
    "beta": ("BetaCalibration", 50_000),
    "histogram": ("HistogramBinning", 200_000),
    "isotonic": ("IsotonicRegression", 200_000),
    "enir": ("ENIR", 2_000),
    "bbq": ("BBQ", 5_000),
}
#: Logistic calibration by SciPy, for an install without netcal. It is tried only when named.
PLATT = "platt"
_SCALERS = ("temperature", "logistic", "beta")
_PROBES = 1 / (1 + np.exp(-np.linspace(-16, 16, 2001)))
#: A candidate whose held-out Brier score is worse than the best by more than this is dropped.
_BRIER_TOLERANCE = 1.01
_LEAST_CHANCE = 1e-4
_FOLDS = 2

Probability = Annotated[float, Field(ge=0, le=1)]


class Curve(records.Record):
    """A map from score to chance: straight lines between knots, and level beyond them."""

    method: str
    scores: tuple[Probability, ...] = Field(min_length=1)
    chances: tuple[Annotated[float, Field(gt=0, lt=1)], ...]

    @model_validator(mode="after")
    def _check_knots(self) -> Self:
        if len(self.scores) != len(self.chances) or (np.diff(self.scores) <= 0).any():
            raise ValueError("knots need rising scores, and one chance for each")
        return self

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """The chances of these scores."""
        return np.interp(scores, self.scores, self.chances)


def checked_calibrators(names: Sequence[str] | str | None) -> tuple[str, ...]:
    """The candidates to try; None stands for all seven."""
    chosen = tuple(CALIBRATORS if names is None else [names] if isinstance(names, str) else names)
    for name in chosen or ("",):
        if name not in (*CALIBRATORS, PLATT):
            hint = records.suggestion(str(name), [*CALIBRATORS, PLATT])
            raise SafetyPredictError(f"unknown calibrator {name!r}{hint}")
    return chosen


def select_curve(
    scores: np.ndarray,
    labels: np.ndarray,
    episodes: np.ndarray,
    candidates: Sequence[str],
    random: np.random.Generator,
) -> Curve:
    """Compare the candidates on held-out episodes, and fit the winner on all.

    Lowest ECE alone, the paper's rule, favours a constant when failures are rare. So candidates
    with a clearly worse Brier score are dropped first.
    """
    ranking = list(candidates)
    ids, numbers = np.unique(episodes, return_inverse=True)
    if len(candidates) > 1 and len(ids) >= _FOLDS:
        folds = random.permutation(len(ids))[numbers] % _FOLDS
        held_out = {name: _out_of_fold(name, scores, labels, folds, random) for name in candidates}
        briers = {name: np.mean((labels - held_out[name]) ** 2) for name in candidates}
        bar = min(briers.values()) * _BRIER_TOLERANCE
        ranking.sort(
            key=lambda name: (briers[name] > bar, calibration_error(held_out[name], labels))
        )
    curves = (fit_curve(name, scores, labels, random) for name in ranking)
    return next((curve for curve in curves if curve is not None), None) or _constant(scores, labels)


def _out_of_fold(
    name: str,
    scores: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    chances = np.empty(len(scores))
    for fold in range(_FOLDS):
        held = folds == fold
        rest = scores[~held], labels[~held]
        curve = fit_curve(name, *rest, random) or _constant(*rest)
        chances[held] = curve(scores[held])
    return chances


def _constant(scores: np.ndarray, labels: np.ndarray) -> Curve:
    """What is left when no calibrator fits: the base rate or, with no data, the score itself."""
    if not len(scores):
        return _curve("none", np.array([0.0, 1.0]), np.array([0.0, 1.0]), _LEAST_CHANCE)
    rate = (labels.sum() + 0.5) / (len(labels) + 1)
    return _curve("constant", scores.min(keepdims=True), np.array([rate]), _LEAST_CHANCE)


def _curve(method: str, scores: np.ndarray, chances: np.ndarray, least: float) -> Curve:
    if scores[0] > 0:  # Below the scores that were seen, the model's alarm must not be muted.
        scores, chances = np.append(0.0, scores), np.append(0.0, chances)
    chances = chances.clip(least, 1 - least)
    kept = _needed_knots(scores, chances)
    return Curve(method=method, scores=scores[kept].tolist(), chances=chances[kept].tolist())


def fit_curve(
    name: str, scores: np.ndarray, labels: np.ndarray, random: np.random.Generator
) -> Curve | None:
    """Fit one calibrator; None if the data is of a kind that it cannot fit."""
    most = CALIBRATORS["logistic" if name == PLATT else name][1]
    if len(scores) > most:
        chosen = random.choice(len(scores), most, replace=False)
        scores, labels = scores[chosen], labels[chosen]
    # netcal's scalers silently do nothing on float32.
    scores, labels = scores.astype(np.float64), labels.astype(np.int64)
    # Reading the fit only where there was data avoids the midpoints that empty bins return.
    probes = np.unique(scores)
    if len(probes) < 2 or labels.min() == labels.max():
        return None
    least = max(_LEAST_CHANCE, 0.5 / (len(scores) + 1))
    if name == PLATT:
        return _curve(name, _PROBES, _platt(scores, labels, _PROBES), least)
    if name in _SCALERS:
        probes = _PROBES
    with _quiet():
        model = netcal_model(name)
        try:
            model.fit(scores, labels)
            chances = np.asarray(model.transform(probes), np.float64).reshape(len(probes))
        except (ValueError, IndexError, RuntimeError, ZeroDivisionError):  # ENIR on separable data.
            return None
    if not np.isfinite(chances).all():
        return None
    if name == "enir":  # It has holes between its groups, where it returns exactly 0.
        whole = (chances > 0) | (np.cumsum(chances) == 0)
        probes, chances = probes[whole], chances[whole]
    return _curve(name, probes, chances, least)


def _platt(scores: np.ndarray, labels: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """A logistic fit on the logits, drawn a little towards the identity so that it stays finite."""
    from scipy import optimize, special

    logits = special.logit(scores.clip(_PROBES[0], _PROBES[-1]))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        fitted, pull = weights[0] * logits + weights[1], weights - (1, 0)
        errors = special.expit(fitted) - labels
        value = np.logaddexp(0, fitted).sum() - fitted @ labels + pull @ pull / 2
        return value / len(labels), (pull + np.array([errors @ logits, errors.sum()])) / len(labels)

    limits = [(0, None), (None, None)]
    slope, shift = optimize.minimize(loss, (1, 0), jac=True, bounds=limits).x
    return special.expit(slope * special.logit(probes) + shift)


def netcal_model(name: str) -> Any:
    """A new, unfitted netcal calibrator."""
    require_extra("train", "calibration", "netcal")
    from netcal import binning, scaling

    return getattr(scaling if name in _SCALERS else binning, CALIBRATORS[name][0])()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Hide netcal's prints, progress bars and warnings, and keep it off torch's global seed."""
    require_extra("train", "calibration", "torch")
    import torch

    with (
        warnings.catch_warnings(),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        torch.random.fork_rng(devices=[]),
        torch.enable_grad(),
    ):
        warnings.simplefilter("ignore")
        torch.default_generator.manual_seed(0)
        yield


def _needed_knots(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Drop points that lines between the others pass within 0.0005 of, and closer near 0 and 1."""
    tolerance = 1e-3 * np.sqrt(y * (1 - y))
    kept, spans = [0, len(x) - 1], [(0, len(x) - 1)]
    while spans:
        first, last = spans.pop()
        inside = slice(first, last + 1)
        misses = np.abs(np.interp(x[inside], x[[first, last]], y[[first, last]]) - y[inside])
        if (misses > tolerance[inside]).any():
            worst = first + int(np.where(misses > tolerance[inside], misses, 0).argmax())
            kept.append(worst)
            spans += [(first, worst), (worst, last)]
    return np.unique(kept)
