"""From scores to what is reported: chances, intervals and flags."""

from dataclasses import dataclass

import numpy as np

from gym_safety_predict.alarming import Trigger
from gym_safety_predict.data.familiarity import Strangeness
from gym_safety_predict.data.signatures import SIGN_EVERY
from gym_safety_predict.stats.grid import GridLookup
from gym_safety_predict.storage import CalibrationSet, ModelSpec


@dataclass(frozen=True, eq=False)
class Prediction:
    """What the wrapper reports, for each observation of an episode.

    `trusted` goes by the frames alone, and `alarm` is None for a predictor that has none.
    """

    score: np.ndarray
    chance: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    ready: np.ndarray
    trusted: np.ndarray
    alarm: np.ndarray | None


class Chances:
    """Applies a calibration set, whose grid depends on how far the episode has come.

    Unless it `holds` for the env's `variant`, nothing is trusted.
    """

    def __init__(self, calibration: CalibrationSet, model: ModelSpec, variant: str | None) -> None:
        self.first_ready_step = model.window.first_ready_step
        # An env that is not the task's own, such as a replay, has no variant to tell.
        self.holds = variant in (None, calibration.variant) or model.env.task is None
        #: An unfamiliar frame stands for those up to the next signed one, and stays in the window.
        self.doubted_steps = SIGN_EVERY + self.first_ready_step
        self._opening_steps = calibration.opening_steps
        self._main = GridLookup(calibration.main)
        self._opening = GridLookup(calibration.opening) if calibration.opening else self._main
        self._main_frames = Strangeness(calibration.familiar)
        self._opening_frames = Strangeness(calibration.familiar_opening or calibration.familiar)

    def strangeness(self, step: int) -> Strangeness:
        """The judge of the frames at this step."""
        return self._opening_frames if step < self._opening_steps else self._main_frames

    def at_step(self, step: int, scores: np.ndarray, trusted: bool = True) -> np.ndarray:
        """Chance, lower and upper, stacked, for scores (..., label, horizon) from this step."""
        lookup = self._opening if step < self._opening_steps else self._main
        values = lookup.predict(scores)
        if step < self.first_ready_step or not trusted:
            values[1], values[2] = 0.0, 1.0
        return values

    def at_steps(self, steps: np.ndarray, scores: np.ndarray, trusted: np.ndarray) -> np.ndarray:
        """The same for scores (n, label, horizon) that each come from a step of their own."""
        starts = np.array(sorted({0, self.first_ready_step, self._opening_steps}))
        if steps.min() >= starts[-1]:
            values = self.at_step(int(starts[-1]), scores)
        else:
            stretches = starts[starts.searchsorted(steps, "right") - 1]
            values = np.empty((3, *scores.shape))
            for start in np.unique(stretches):
                values[:, stretches == start] = self.at_step(start, scores[stretches == start])
        values[1, ~trusted], values[2, ~trusted] = 0.0, 1.0
        return values

    def over_episode(
        self, scores: np.ndarray, signatures: np.ndarray, trigger: Trigger | None
    ) -> Prediction:
        """The prediction for an episode's scores, (observation, label, horizon)."""
        steps, scores = np.arange(len(scores)), scores.astype(np.float64)
        signed, clear_from = steps[::SIGN_EVERY], np.zeros(len(steps), int)
        opening, main = (judge(signatures) for judge in (self._opening_frames, self._main_frames))
        strange = np.where(signed < self._opening_steps, opening.max(1), main.max(1)) > 1
        clear_from[signed[strange]] = signed[strange] + self.doubted_steps
        trusted = (steps >= np.maximum.accumulate(clear_from)) & self.holds
        chance, lower, upper = self.at_steps(steps, scores, trusted)
        ready = steps >= self.first_ready_step
        alarm = trigger.rings(scores, ready, trusted) if trigger else None
        return Prediction(scores, chance, lower, upper, ready, trusted, alarm)
