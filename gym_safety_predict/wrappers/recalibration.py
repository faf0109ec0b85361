"""Recalibrating from the outcomes of the episodes that a predictor has just seen."""

from collections import deque
from typing import Any

import numpy as np

from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.scoring import ScoredEpisodes
from gym_safety_predict.stats.calibration import FEWEST_EPISODES, Settings
from gym_safety_predict.wrappers.outcomes import Outcome


class Recalibrator:
    """Recalibrates on the latest `episodes`, once in `every`, with the keywords of `calibrate`."""

    def __init__(self, every: int, episodes: int, **options: Any) -> None:
        if not all(isinstance(n, int) and n >= FEWEST_EPISODES for n in (every, episodes)):
            raise SafetyPredictError(f"`every` and `episodes` must be at least {FEWEST_EPISODES}")
        self._options: dict[str, Any] = {"calibrators": ["platt"], **options}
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
        return predictor.calibrate(scored, **self._options)

    def _is_due(self) -> bool:
        return self._seen % self._every == 0


class Recovery(Recalibrator):
    """Leaves a trusted calibration alone, and replaces one that has lost trust.

    It recalibrates on the first 40 episodes after the loss, and to tighten the intervals again each
    time that their number has doubled, up to 640. Earlier episodes may predate the change.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(40, 640, **options)
        self._recovered = False

    def add(self, outcome: Outcome, predictor: SafetyPredictor) -> SafetyPredictor | None:
        """Keep an outcome if trust has been lost, and return the new predictor if one is due."""
        lost = outcome.trusted_share < 0.5
        was_passing = self._recent and not self._recovered and self._trusted_share() >= 0.5
        if (lost and self._recovered) or was_passing or self._seen == self._recent.maxlen:
            self._recent.clear()
            self._seen, self._recovered = 0, False
        if not (lost or self._recent):
            return None
        recalibrated = super().add(outcome, predictor)
        self._recovered |= recalibrated is not None
        return recalibrated

    def _trusted_share(self) -> float:
        return float(np.mean([outcome.trusted_share for outcome in self._recent]))

    def _is_due(self) -> bool:
        return self._seen % self._every == 0 and (self._seen // self._every).bit_count() == 1
