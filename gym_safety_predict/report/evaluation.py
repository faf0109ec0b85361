"""Measuring a predictor, with error bars over episodes."""

from dataclasses import dataclass

import numpy as np

from gym_safety_predict import files
from gym_safety_predict.alarming import offered_trigger
from gym_safety_predict.chances import Chances, Prediction
from gym_safety_predict.data.episodes import by_controller, distinct
from gym_safety_predict.data.labels import LABELS, cut_early
from gym_safety_predict.errors import SafetyPredictError, TooLittleDataError
from gym_safety_predict.parallel import Workers
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.report.alarms import measure_alarm
from gym_safety_predict.report.results import (
    Bin,
    Evaluation,
    Group,
    Head,
    Metrics,
    Miss,
    Slice,
    estimate_of,
)
from gym_safety_predict.scoring import GivenEpisodes, ScoredEpisodes, opened
from gym_safety_predict.stats.alarms import Lead
from gym_safety_predict.stats.metrics import RESAMPLES, episode_weights, weighted_metrics
from gym_safety_predict.stats.outcomes import SAFE, UNKNOWN, UNSAFE
from gym_safety_predict.stats.splits import random_generator
from gym_safety_predict.storage import CalibrationSet

_MISSES, _MISS_HORIZON = 6, 20
_SAMPLE = np.dtype(
    [(name, np.float64) for name in ("score", "chance", "lower", "upper")]
    + [("episode", np.intp), ("bin", np.intp)]
    + [(name, np.bool_) for name in ("safe", "safe_now", "ready", "opening")]
)


def evaluate(
    predictor: SafetyPredictor | files.PathLike,
    dataset: GivenEpisodes,
    *,
    controller: str | None = None,
    alarm_lead: Lead | None = None,
    miss_rate: float | None = None,
    seed: int = 0,
    workers: Workers = 1,
    progress: bool = False,
) -> Evaluation:
    """Measure a predictor on the episodes that neither trained nor calibrated it.

    Args:
        predictor: A zoo name, a folder or a `SafetyPredictor`.
        dataset: A dataset, its folder, or the result of `score_rollouts`.
        controller: Whose calibration to use; the default is the predictor's default.
        alarm_lead: As for the wrapper.
        miss_rate: As for the wrapper.
        seed: Fixes the resampling behind the error bars.
        workers: As for `collect`.
        progress: Whether to show a progress bar.
    """
    predictor = SafetyPredictor.of(predictor)
    given = opened(dataset)
    calibration = predictor.calibration(controller, given.env.variant)
    if calibration.custom_safety != given.env.custom_safety:
        raise SafetyPredictError(
            "the predictor and the episodes differ in what is safe: one has the built-in task's "
            "safety, and the other one of your own"
        )
    model = predictor.manifest.model
    trigger = offered_trigger(calibration, model, alarm_lead, miss_rate)
    trained, calibrated = predictor.scorer.trained_on(given), set(calibration.episodes)
    fresh = given.select(
        i for i in distinct(given) if not (trained[i] or given[i].info.fingerprint in calibrated)
    )
    if not len(fresh):
        raise TooLittleDataError(
            f"none of these {len(given)} episodes is new to the predictor; "
            "record at least 1 more, with another seed"
        )
    scored = predictor.scorer.scored(fresh, progress, workers)
    chances = Chances(calibration, model, given.env.variant)
    pairs = zip(scored.scores, scored.signatures, strict=True)
    predictions = [chances.over_episode(*pair, trigger) for pair in pairs]
    trial = _Trial(
        scored,
        predictions,
        scored.label_tables(predictor.horizons, censored=False),
        calibration,
        seed,
    )
    heads = (
        trial.head(label, index, horizon)
        for label in range(len(LABELS))
        for index, horizon in enumerate(predictor.horizons)
    )
    miss_horizon = min(predictor.horizons, key=lambda k: abs(k - _MISS_HORIZON))
    owner = calibration.controller or "the controller that it was calibrated on"
    return Evaluation(
        episodes=len(scored),
        cut_early=cut_early(scored),
        left_out=len(given) - len(scored),
        calibration=owner if calibration.scope == "one" else "a new controller",
        alpha=calibration.alpha,
        heads=[head for head in heads if head],
        misses=trial.worst_misses(predictor.horizon_index(miss_horizon), miss_horizon),
        untrusted=1 - np.concatenate([each.trusted for each in predictions]).mean(),
        alarm=measure_alarm(scored, predictions, trigger, seed)
        if trigger and model.score_every == 1
        else None,
    )


@dataclass(frozen=True, eq=False)
class _Trial:
    """Predictions and labels for each test episode."""

    scored: ScoredEpisodes
    predictions: list[Prediction]
    tables: list[np.ndarray]
    calibration: CalibrationSet
    seed: int

    def head(self, label: int, index: int, horizon: int) -> Head | None:
        """The results for one head; None if no episode is long enough for its horizon."""
        samples = [self._samples(episode, label, index) for episode in range(len(self.scored))]
        threshold = self.calibration.main[label][index].safe_rate
        overall = self._slice(samples, threshold)
        if overall is None:
            return None
        groups = by_controller(self.scored.episodes)
        slices = {
            name: self._slice([samples[i] for i in groups[name]], threshold)
            for name in sorted(filter(None, groups) if len(groups) > 1 else ())
        }
        controllers = {name: own for name, own in slices.items() if own}
        return Head(label=LABELS[label], horizon=horizon, overall=overall, controllers=controllers)

    def _samples(self, episode: int, label: int, index: int) -> np.ndarray:
        prediction, labels = self.predictions[episode], self.tables[episode][:, label, index]
        samples = np.zeros(len(labels), _SAMPLE)
        for name in ("score", "chance", "lower", "upper"):
            samples[name] = getattr(prediction, name)[:, label, index]
        samples["safe"], samples["safe_now"] = labels == SAFE, self.scored.episodes[episode].safe
        samples["ready"] = prediction.ready
        samples["opening"][: self.calibration.opening_steps] = True
        samples = samples[labels != UNKNOWN]
        grids = (self.calibration.opening or self.calibration.main, self.calibration.main)
        bins = [grid[label][index].bin_of(samples["score"]) for grid in grids]
        samples["bin"] = np.where(samples["opening"], bins[0], bins[1])
        return samples

    def _slice(self, episodes: list[np.ndarray], threshold: float) -> Slice | None:
        samples = np.concatenate(episodes)
        samples["episode"] = np.repeat(np.arange(len(episodes)), [len(own) for own in episodes])
        weights = episode_weights(len(episodes), RESAMPLES, random_generator(self.seed))
        everything = _group(samples, weights, threshold)
        if everything is None:
            return None
        ready = samples[samples["ready"]]
        keys = 2 * ready["bin"] + ready["opening"]
        return Slice(
            episodes=len(episodes),
            everything=everything,
            safe_now=_group(samples[samples["safe_now"]], weights, threshold),
            opening=_group(samples[samples["opening"]], weights, threshold),
            half_width=np.mean(ready["upper"] - ready["lower"]) / 2 if len(ready) else None,
            bins=[_bin(ready[keys == key], weights) for key in np.unique(keys)],
        )

    def worst_misses(self, index: int, horizon: int) -> list[Miss]:
        """The most confident wrong calls of "safe throughout", at most one an episode."""
        misses = []
        for episode, prediction, table in zip(
            self.scored.episodes, self.predictions, self.tables, strict=True
        ):
            wrong = episode.safe & prediction.ready & (table[:, 1, index] == UNSAFE)
            if wrong.any():
                step = int(np.where(wrong, prediction.chance[:, 1, index], -1).argmax())
                misses.append(
                    Miss(
                        **episode.info.model_dump(include={"fingerprint", "controller", "seed"}),
                        horizon=horizon,
                        step=step,
                        violation_step=step + int(episode.safe[step:].argmin()),
                        chance=prediction.chance[step, 1, index],
                    )
                )
        return sorted(misses, key=lambda miss: -miss.chance)[:_MISSES]


def _group(samples: np.ndarray, weights: np.ndarray, threshold: float) -> Group | None:
    if not len(samples):
        return None
    safe, episodes = samples["safe"].astype(np.float64), samples["episode"].copy()

    def metrics(chances: np.ndarray, called_safe: np.ndarray) -> Metrics:
        values = weighted_metrics(chances, called_safe, safe, episodes, weights)
        return {name: estimate_of(resampled) for name, resampled in values.items()}

    now = samples["safe_now"].astype(np.intp)
    rates = np.bincount(now, safe) / np.maximum(np.bincount(now), 1)
    scores, chances = samples["score"].copy(), samples["chance"].copy()
    return Group(
        samples=len(samples),
        safe_rate=safe.mean(),
        score=metrics(scores, scores >= 0.5),
        chance=metrics(chances, chances >= threshold),
        baseline=metrics(rates[now], samples["safe_now"]),
    )


def _bin(samples: np.ndarray, weights: np.ndarray) -> Bin:
    counts, errors = (
        weights @ np.bincount(samples["episode"], values, weights.shape[1])
        for values in (None, samples["safe"] - samples["chance"])
    )
    quantiles = np.quantile(
        errors[counts > 0] / counts[counts > 0], [0.025, 0.25, 0.5, 0.75, 0.975]
    )
    return Bin(
        opening=bool(samples["opening"][0]),
        samples=len(samples),
        safe_rate=samples["safe"].mean(),
        errors=quantiles.tolist(),
        **{name: samples[name].mean() for name in ("score", "chance", "lower", "upper")},
    )
