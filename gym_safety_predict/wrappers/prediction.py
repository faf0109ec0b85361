"""A wrapper that reports the calibrated chance of being safe."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from gym_safety_predict import files
from gym_safety_predict.data.labels import checked_horizons, label_index
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.scoring import LiveScorer
from gym_safety_predict.tasks import describe
from gym_safety_predict.wrappers.safety import require_single_env

_NOT_READY, _READY = np.float64(0), np.float64(1)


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
        prefix: str = "safety_",
        threads: int = 1,
    ) -> None:
        require_single_env(env, type(self).__name__)
        if not isinstance(threads, int) or threads < 1:
            raise SafetyPredictError(f"expected at least 1 thread, got {threads!r}")
        self.predictor = SafetyPredictor.of(predictor)
        horizons = checked_horizons(self.predictor.horizons[0] if horizon is None else horizon)
        is_list = isinstance(horizon, Iterable)
        gym.utils.RecordConstructorArgs.__init__(
            self,
            predictor=predictor if isinstance(predictor, SafetyPredictor) else os.fspath(predictor),
            horizon=list(horizons) if is_list else horizons[0],
            label=label,
            controller=controller,
            prefix=prefix,
            threads=threads,
            _disable_deepcopy=True,
        )
        gym.Wrapper.__init__(self, env)
        heads = [(label_index(label), self.predictor.horizon_index(k)) for k in horizons]
        endings = [("", heads[0])]
        if is_list:
            endings += [(f"_k{k}", head) for k, head in zip(horizons, heads, strict=True)]
        self._places = [
            (f"{prefix}{name}{end}", (row, *head))
            for end, head in endings
            for row, name in enumerate(("chance", "lower", "upper"))
        ]
        self._score_key, self._ready_key, self._head = f"{prefix}score", f"{prefix}ready", heads[0]
        self._scorer = LiveScorer(self.predictor.scorer, describe(env), threads)
        self._chances = self.predictor.chances(controller)
        self._step = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the env, and start an empty window."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._step = 0
        return observation, self._report(info, self._scorer.start(observation))

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the env, and predict from the new observation."""
        self._scorer.take_action(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._step += 1
        info = self._report(info, self._scorer.score(observation))
        return observation, reward, terminated, truncated, info

    def _report(self, info: dict[str, Any], scores: np.ndarray) -> dict[str, Any]:
        info = dict(info)
        scores = scores.astype(np.float64)
        values = self._chances.at_step(self._step, scores)
        for key, place in self._places:
            info[key] = values[place]
        info[self._score_key] = scores[self._head]
        info[self._ready_key] = (
            _READY if self._step >= self._chances.first_ready_step else _NOT_READY
        )
        return info
