"""A wrapper that reports the calibrated chance of being safe."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from gym_safety_predict import files
from gym_safety_predict.live import LiveScorer
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.tasks import task_of
from gym_safety_predict.tasks.reading import EnvReader
from gym_safety_predict.wrappers.outcomes import Journal, Outcome
from gym_safety_predict.wrappers.reporting import Reporter
from gym_safety_predict.wrappers.safety import Safety, TrueSafety, require_single_env


class SafetyPredictionWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Adds the chance of being safe `horizon` steps from now, and its interval, to `info`.

    The keys are `safety_chance`, `safety_lower`, `safety_upper`, `safety_score` and
    `safety_ready`. Observations, rewards and flags pass through untouched.

    Args:
        env: An env whose frames and actions are those that the predictor was trained on.
        predictor: A zoo name, a folder or a `SafetyPredictor`.
        horizon: The paper's k; the default is the predictor's shortest. A list also adds
            `safety_chance_k100` and so on for each, and the plain keys hold the first.
        label: "at" for safe at step t+k, "throughout" for safe at every step from t to t+k.
        controller: The controller that drives, if the predictor has a calibration for it.
        frames: A key of a Dict observation, or "render". The default is the observation, or its
            only image, or else `render()`.
        prefix: The start of each key.
        threads: Threads for the model.

    Example:
        >>> env = SafetyPredictionWrapper(gym.make("CarRacing-v3"), "carracing", horizon=20)
        >>> _, info = env.reset(seed=0)
        >>> sorted(info)
        ['safety_chance', 'safety_lower', 'safety_ready', 'safety_score', 'safety_upper']
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        predictor: SafetyPredictor | files.PathLike,
        *,
        horizon: int | Sequence[int] | None = None,
        label: str = "at",
        controller: str | None = None,
        frames: str | None = None,
        prefix: str = "safety_",
        threads: int = 1,
    ) -> None:
        require_single_env(env, type(self).__name__)
        options: dict[str, Any] = {"label": label, "controller": controller}
        options |= {"prefix": prefix, "threads": threads}
        self.reporter = Reporter(predictor, horizon=horizon, **options)
        horizons = list(self.reporter.horizons)
        gym.utils.RecordConstructorArgs.__init__(
            self,
            predictor=predictor if isinstance(predictor, SafetyPredictor) else os.fspath(predictor),
            horizon=horizons if isinstance(horizon, Iterable) else horizons[0],
            frames=frames,
            **options,
        )
        gym.Wrapper.__init__(self, env)
        self._reader = EnvReader.of(env, frames, self.reporter.task)
        self._scorer = LiveScorer(self.predictor.scorer, self._reader.spec, threads)
        self.reporter.attach(self._reader.spec)
        self._step = 0
        self._journal: Journal | None = None

    @property
    def predictor(self) -> SafetyPredictor:
        """The predictor in use."""
        return self.reporter.predictor

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the env, and start an empty window."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._step = 0
        scores = self._scorer.start(self._reader(observation))
        return observation, self._report(observation, info, scores)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the env, and predict from the new observation."""
        self._scorer.take_action(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._step += 1
        info = self._report(observation, info, self._scorer.score(self._reader(observation)))
        if self._journal and (terminated or truncated):
            self._journal.finish(bool(terminated) or task_of(self.env).goal_reached(self.env))
        return observation, reward, terminated, truncated, info

    def use_predictor(self, predictor: SafetyPredictor) -> None:
        """Go on with a recalibration of the predictor, even in mid-episode."""
        self.reporter.use(predictor)

    def follow_outcomes(self, safety: Safety = None) -> None:
        """From the next reset on, keep each episode's predictions beside its true safety."""
        if not self._journal:
            self._is_safe = TrueSafety(self.env, safety)
            self._journal = Journal(self.reporter, self._reader.layers.time_limit)

    def last_outcome(self) -> Outcome | None:
        """The last episode that finished since `follow_outcomes`."""
        return self._journal.last if self._journal else None

    def _report(self, observation: Any, info: dict[str, Any], scores: np.ndarray) -> dict[str, Any]:
        reported = dict(info)
        values = self.reporter.write(reported, scores, self._step)
        if self._journal:
            starts = self._step == 0
            safe = self._is_safe(self.env, observation, info, starts)
            self._journal.add(safe, scores, values, starts)
        return reported
