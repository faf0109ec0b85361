"""Whether the calibration still applies, judged by the frames and by the outcomes."""

import warnings

import numpy as np

from gym_safety_predict.chances import Chances
from gym_safety_predict.data.signatures import ASPECTS
from gym_safety_predict.errors import SafetyPredictWarning
from gym_safety_predict.stats.audit import TOLERANCE, Audit

# A lone odd frame must not use up the one warning. A flicker must, so a streak fades slowly.
_WARNING_STREAK, _FADE = 3, 0.25


class Trust:
    """The evidence against one calibration, from `count` envs."""

    def __init__(self, count: int, check_frames: bool, recovers: bool) -> None:
        self._remedy = (
            "The wrapper will recalibrate if this lasts"
            if recovers
            else "To fit the predictor to things as they are now, calibrate() it on new episodes "
            "or, with no fallback, pass recalibrate=True to the wrapper"
        )
        self._check_frames, self._warned = check_frames, set[str]()
        #: For each env, the step from which its window holds no unfamiliar frame.
        self._clear_from, self._streaks = [0] * count, [0.0] * count

    def start(self, chances: Chances) -> None:
        """Give a calibration a clean record of outcomes."""
        self._chances, self.audit = chances, Audit()

    def holds(self, env: int, step: int, signature: np.ndarray | None) -> bool:
        """Whether an env's newest prediction can be trusted."""
        if signature is not None and self._check_frames:
            self._look(env, step, signature)
        return step >= self._clear_from[env] and self._chances.holds and not self.audit.verdict

    def weigh(self, gains: np.ndarray) -> None:
        """Take a finished episode into account."""
        self.audit.add(gains)
        if self.audit.verdict:
            self._warn(
                "outcomes",
                f"over {self.audit.episodes} episodes the system was safe {self.audit.verdict} "
                f"often than the intervals say, by more than {TOLERANCE}. The controller or the "
                "env differs from the calibration's",
            )

    def _look(self, env: int, step: int, signature: np.ndarray) -> None:
        if step == 0:
            self._clear_from[env] = 0
        strangeness = self._chances.strangeness(step)(signature).tolist()
        if max(strangeness) <= 1:
            self._streaks[env] = max(self._streaks[env] - _FADE, 0)
            return
        self._clear_from[env] = step + self._chances.doubted_steps
        self._streaks[env] += 1
        if self._streaks[env] >= _WARNING_STREAK and self._chances.holds:
            aspects = [name for name, value in zip(ASPECTS, strangeness, strict=True) if value > 1]
            self._warn(
                "frames",
                f"the frames are unlike the calibration's ({', '.join(aspects)}). Check "
                "the camera, and any wrapper that changes frames",
            )

    def _warn(self, kind: str, cause: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warnings.warn(
                f"The prediction is not trusted, so its interval is [0, 1]: {cause}. "
                f"{self._remedy}.",
                SafetyPredictWarning,
                stacklevel=2,
            )
