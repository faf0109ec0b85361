"""Recalibrating from the outcomes of the episodes that a predictor has just seen."""

import warnings
from collections import deque
from typing import Any

from gym_safety_predict.alarming import NO_ALARM
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.records import refuse_unknown
from gym_safety_predict.scoring import ScoredEpisodes
from gym_safety_predict.stats.calibration import FEWEST_EPISODES, Settings
from gym_safety_predict.wrappers.outcomes import Outcome

_NEW_LOSS = 3  # Untrusted episodes in a row. One alone may just be odd.


def refuse_fallback(has_fallback: bool) -> None:
    """Recalibration needs outcomes that the usual controller brought about."""
    if has_fallback:
        raise SafetyPredictError(
            "recalibration cannot work under a fallback: at the alarm the usual controller no "
            "longer drives, so what it would have come to is never seen"
        )


class Recalibrator:
    """Recalibrates on the latest `episodes`, once in `every`, with the keywords of `calibrate`."""

    def __init__(self, every: int, episodes: int, **options: Any) -> None:
        if not all(isinstance(n, int) and n >= FEWEST_EPISODES for n in (every, episodes)):
            raise SafetyPredictError(f"`every` and `episodes` must be at least {FEWEST_EPISODES}")
        self._options: dict[str, Any] = {"calibrators": ["platt"], **options}
        refuse_unknown(options, Settings.keywords())
        Settings(**self._options)
        self._recent: deque[Outcome] = deque(maxlen=episodes)
        self._every, self._seen, self.count = every, 0, 0

    def add(self, outcome: Outcome, predictor: SafetyPredictor) -> SafetyPredictor | None:
        """Keep an outcome, and return the recalibrated predictor if one is due."""
        self._recent.append(outcome)
        self._seen += 1
        if not self._is_due():
            return None
        self.count += 1
        kept = [(each.episode, each.scores, each.signatures) for each in self._recent]
        episodes, scores, signatures = zip(*kept, strict=True)
        digest = predictor.manifest.model.digest
        scored = ScoredEpisodes(episodes, scores, signatures, digest, outcome.env)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", NO_ALARM)  # The wrapper keeps its old one.
            options: dict[str, Any] = {"alarm_lead": outcome.alarm_lead, **self._options}
            return predictor.calibrate(scored, **options)

    def _is_due(self) -> bool:
        return self._seen % self._every == 0


class Recovery(Recalibrator):
    """Leaves a trusted calibration alone, and replaces one that has lost trust.

    It recalibrates on the first 40 episodes after the loss, and to tighten the intervals again each
    time that their number has doubled, up to 640. Earlier episodes may predate the change.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(40, 640, **options)
        self._untrusted_in_a_row = 0

    def add(self, outcome: Outcome, predictor: SafetyPredictor) -> SafetyPredictor | None:
        """Keep an outcome if trust has been lost, and return the new predictor if one is due."""
        lost = outcome.trusted_share < 0.5
        self._untrusted_in_a_row = self._untrusted_in_a_row + 1 if lost else 0
        if self._seen < self._every:  # A passing fault is over once most steps have been trusted.
            is_over = sum(each.trusted_share - 0.5 for each in self._recent) > 0
        else:
            is_over = self._untrusted_in_a_row >= _NEW_LOSS or self._seen == self._recent.maxlen
        if is_over:
            self._recent.clear()
            self._seen = 0
        recalibrated = super().add(outcome, predictor) if lost or self._recent else None
        if recalibrated:
            self._untrusted_in_a_row = 0
        return recalibrated

    def _is_due(self) -> bool:
        return self._seen % self._every == 0 and (self._seen // self._every).bit_count() == 1
