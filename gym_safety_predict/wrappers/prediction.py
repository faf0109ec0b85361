"""A wrapper that reports the calibrated chance of being safe."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, SupportsFloat

import gymnasium as gym

from gym_safety_predict import files
from gym_safety_predict.live import LiveScorer
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.stats.alarms import Lead
from gym_safety_predict.tasks import task_of
from gym_safety_predict.tasks.layers import wrappers_of
from gym_safety_predict.tasks.reading import EnvReader
from gym_safety_predict.wrappers.journal import Journal, follows_by_default
from gym_safety_predict.wrappers.outcomes import Entry, Outcome
from gym_safety_predict.wrappers.reporting import Reporter, prefix_first
from gym_safety_predict.wrappers.safety import Safety, TrueSafety, require_single_env


class SafetyPredictionWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Adds the chance of being safe `horizon` steps from now, and its interval, to `info`.

    The keys are `safety_chance`, `safety_lower`, `safety_upper`, `safety_score`, `safety_ready`,
    `safety_trusted` and `safety_alarm`. Observations, rewards and flags pass through untouched.

    Args:
        env: An env whose frames and actions are those that the predictor was trained on.
        predictor: A zoo name, a folder or a `SafetyPredictor`.
        horizon: The paper's k; the default is the predictor's shortest. A list also adds
            `safety_chance_k100` and so on for each, and the plain keys hold the first.
        label: "at" for safe at step t+k, "throughout" for safe at every step from t to t+k.
        controller: The controller that drives, if the predictor has a calibration for it.
        alarm_lead: The fewest steps of warning that the alarm gives; the default is the task's.
        miss_rate: The share of first violations that the alarm may miss; the default is 0.1.
        safety: As for `SafetyLabelWrapper`, to test the intervals against outcomes. A built-in
            task's safety, or that of a `SafetyLabelWrapper` underneath, is used unasked.
        check_frames: Whether unfamiliar frames take away trust.
        recalibrate: Whether to regain lost trust by recalibrating on the outcomes seen.
        frames: A key of a Dict observation, or "render". The default is the observation, or its
            only image, or else `render()`.
        prefix: The start of each key.
        threads: Threads for the model.

    Example:
        >>> env = SafetyPredictionWrapper(gym.make("CarRacing-v3"), "carracing", horizon=20)
        >>> _, info = env.reset(seed=0)
        >>> [key.removeprefix("safety_") for key in info]
        ['chance', 'lower', 'upper', 'score', 'ready', 'trusted', 'alarm']
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        predictor: SafetyPredictor | files.PathLike,
        *,
        horizon: int | Sequence[int] | None = None,
        label: str = "at",
        controller: str | None = None,
        alarm_lead: Lead | None = None,
        miss_rate: float | None = None,
        safety: Safety = None,
        check_frames: bool = True,
        recalibrate: bool = False,
        frames: str | None = None,
        prefix: str = "safety_",
        threads: int = 1,
    ) -> None:
        require_single_env(env, type(self).__name__)
        options: dict[str, Any] = {"label": label, "controller": controller}
        options |= {"alarm_lead": alarm_lead, "miss_rate": miss_rate, "check_frames": check_frames}
        options |= {"recalibrate": recalibrate, "prefix": prefix, "threads": threads}
        self.reporter = Reporter(predictor, horizon=horizon, **options)
        horizons = list(self.reporter.horizons)
        gym.utils.RecordConstructorArgs.__init__(
            self,
            predictor=predictor if isinstance(predictor, SafetyPredictor) else os.fspath(predictor),
            horizon=horizons if isinstance(horizon, Iterable) else horizons[0],
            safety=safety,
            frames=frames,
            _disable_deepcopy=True,
            **options,
        )
        gym.Wrapper.__init__(self, env)
        self._reader = EnvReader.of(env, frames, self.reporter.task)
        self._scorer = LiveScorer(self.predictor.scorer, self._reader.spec, threads)
        self.reporter.attach(self._reader.spec)
        self._step = 0
        #: The newest prediction, for every label and horizon.
        self.latest: Entry | None = None
        self._journal: Journal | None = None
        if follows_by_default(self.reporter, self._reader.layers, safety, readable=True):
            self.follow_outcomes(safety)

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
        if self._journal:
            self._journal.start(0)
        return observation, self._report(observation, info)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the env, and predict from the new observation."""
        self._scorer.take_action(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._step += 1
        info = self._report(observation, info)
        if self._journal and (terminated or truncated):
            self._journal.finish(0, task_of(self.env).has_ended(self.env, terminated))
        return observation, reward, terminated, truncated, info

    def use_predictor(self, predictor: SafetyPredictor) -> None:
        """Go on with a recalibration of the predictor, even in mid-episode."""
        self.reporter.use(predictor)

    def follow_outcomes(self, safety: Safety = None) -> None:
        """From the next reset on, keep each episode's predictions beside its true safety."""
        if not self._journal or safety not in (None, self._journal.safety):
            self._is_safe = TrueSafety(self.env, safety)
            self._journal = Journal(self.reporter, 1, self._reader.layers, safety)

    def note_takeover(self) -> None:
        """Another policy drives the next step, so the rest of the episode tests no chance."""
        if self._journal:
            self._journal.finish(0, terminated=False)

    def last_outcome(self) -> Outcome | None:
        """The last episode that finished since `follow_outcomes`."""
        return self._journal.last[0] if self._journal else None

    def _report(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        reported, step = dict(info), self._step
        scores, signature = self._scorer.score(self._reader(observation), step)
        self.latest = self.reporter.write(reported, scores, step, signature)
        if self._journal:
            self._journal.add(0, self._is_safe(self.env, observation, info, step == 0), self.latest)
        return reported


def prediction_wrappers(env: gym.Env[Any, Any], prefix: str) -> list[SafetyPredictionWrapper]:
    """Those in and under `env`, starting with the one whose keys have this prefix."""
    kind = SafetyPredictionWrapper
    return prefix_first(wrappers_of(env), kind, prefix, kind.__name__)
