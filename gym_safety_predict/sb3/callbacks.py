"""Callbacks that log safety, record a dataset, and keep a calibration up with the policy."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import unwrap_vec_wrapper

from gym_safety_predict import files
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.sb3 import arrivals as reading
from gym_safety_predict.sb3.wrappers import VecSafetyPrediction
from gym_safety_predict.stats.metrics import calibration_error
from gym_safety_predict.wrappers.outcomes import Outcome
from gym_safety_predict.wrappers.recalibration import Recalibrator, refuse_fallback
from gym_safety_predict.wrappers.safety import Safety


class _OutcomeCallback(BaseCallback):
    """Gathers finished episodes from `VecSafetyPrediction`, or from a wrapper in each env."""

    def __init__(self, safety: Safety) -> None:
        super().__init__()
        self._safety = safety
        self._newest: dict[int, str] = {}

    def _on_training_start(self) -> None:
        self._vec = unwrap_vec_wrapper(self.training_env, VecSafetyPrediction)
        if self._vec:
            self._vec.batch.follow_outcomes(self._safety)
        elif self.training_env.has_attr("follow_outcomes"):
            self.training_env.env_method("follow_outcomes", self._safety)
        else:
            raise SafetyPredictError(
                f"{type(self).__name__} needs VecSafetyPrediction around the training env, or "
                "SafetyPredictionWrapper around each env"
            )

    def _on_step(self) -> bool:
        for env in np.flatnonzero(self.locals["dones"]).tolist():
            if self._vec and self._vec.batch.journal:
                outcome = self._vec.batch.journal.last[env]
            else:
                (outcome,) = self.training_env.env_method("last_outcome", indices=env)
            # An outer wrapper may report an end that the episode underneath has not come to.
            if outcome and outcome.episode.info.fingerprint != self._newest.get(env):
                self._newest[env] = outcome.episode.info.fingerprint
                self._on_outcome(outcome)
        return True

    def _on_outcome(self, outcome: Outcome) -> None:
        raise NotImplementedError


class SafetyLoggingCallback(_OutcomeCallback):
    """Logs means over the last episodes to the model's logger, and so to TensorBoard.

    The keys are `safety/chance`, `safety/interval_width`, `safety/violation_rate` (the share of
    unsafe steps) and `safety/calibration_error` (the ECE of the chances that were reported).

    Args:
        safety: As for the dataset wrapper on the same kind of env.
        episodes: How many to average over.
    """

    def __init__(self, safety: Safety = None, episodes: int = 100) -> None:
        super().__init__(safety)
        if not isinstance(episodes, int) or episodes < 1:
            raise SafetyPredictError(f"expected at least 1 episode, got {episodes!r}")
        self._recent: deque[Outcome] = deque(maxlen=episodes)
        self._stale, self._figures = False, dict[str, float]()

    def _on_outcome(self, outcome: Outcome) -> None:
        self._recent.append(outcome)
        self._stale = True

    def _on_step(self) -> bool:
        super()._on_step()
        # Worked out once for each time that the logger is written out, not for each episode.
        if "safety/violation_rate" not in self.logger.name_to_value:
            self._log()
        return True

    def _on_rollout_end(self) -> None:
        self._log()

    def _log(self) -> None:
        if self._stale:
            self._stale, self._figures = False, _figures(self._recent)
        for name, value in self._figures.items():
            self.logger.record(f"safety/{name}", value)


def _figures(outcomes: Sequence[Outcome]) -> dict[str, float]:
    labels = np.concatenate([outcome.labels for outcome in outcomes])
    chance, lower, upper = np.concatenate([outcome.reported for outcome in outcomes])[labels >= 0].T
    figures = {"violation_rate": 1 - np.concatenate([o.episode.safe for o in outcomes]).mean()}
    if len(chance):
        figures |= {"chance": chance.mean(), "interval_width": (upper - lower).mean()}
        figures |= {"calibration_error": calibration_error(chance, labels[labels >= 0])}
    return {name: float(value) for name, value in figures.items()}


class RecalibrationCallback(_OutcomeCallback):
    """Recalibrates the attached predictor on the policy's latest episodes, as training goes.

    Args:
        safety: As for the dataset wrapper on the same kind of env.
        every: Episodes between recalibrations.
        episodes: How many of the latest to calibrate on.
        **options: The keywords of `calibrate`. One quick calibrator is the default here.

    Attributes:
        predictor: The latest one, to `save` when training is over.
    """

    predictor: SafetyPredictor

    def __init__(
        self, safety: Safety = None, every: int = 50, episodes: int = 200, **options: Any
    ) -> None:
        super().__init__(safety)
        self._recalibrator = Recalibrator(every, episodes, **options)

    def _on_training_start(self) -> None:
        super()._on_training_start()
        vec = self._vec
        reporter = vec.batch.reporter if vec else self.training_env.get_attr("reporter", 0)[0]
        refuse_fallback(reporter.has_fallback)
        self.predictor = reporter.predictor

    def _on_outcome(self, outcome: Outcome) -> None:
        recalibrated = self._recalibrator.add(outcome, self.predictor)
        if recalibrated is None:
            return
        self.predictor = recalibrated
        if self._vec:
            self._vec.batch.reporter.use(recalibrated)
        else:
            self.training_env.env_method("use_predictor", recalibrated)
        self.logger.record("safety/recalibrations", self._recalibrator.count)


class SafetyDatasetCallback(BaseCallback):
    """Records the training episodes. The arguments are those of `VecSafetyDataset`.

    When `learn` goes on without a reset, recording starts with each env's next episode.
    """

    def __init__(
        self,
        directory: files.PathLike,
        *,
        safety: Safety = None,
        controller: str | None = None,
        frames: str | None = None,
    ) -> None:
        super().__init__()
        self._arguments = (directory, safety, controller, frames)

    def _on_training_start(self) -> None:
        venv = self.training_env
        self._recorder = reading.recorder_of(venv, *self._arguments)
        if self.model.num_timesteps == 0:
            self._recorder.record(reading.starts(venv, self.model._last_obs, range(venv.num_envs)))

    def _on_step(self) -> bool:
        step = self.locals
        # On-policy algorithms step the env with clipped actions.
        actions = step["clipped_actions" if "clipped_actions" in step else "actions"]
        normaliser = self.model.get_vec_normalize_env()
        rewards = normaliser.get_original_reward() if normaliser else step["rewards"]
        result = (step["new_obs"], rewards, step["dones"], step["infos"])
        self._recorder.record(reading.after_step(self.training_env, actions, *result))
        return True

    def _on_training_end(self) -> None:
        self._recorder.close()
