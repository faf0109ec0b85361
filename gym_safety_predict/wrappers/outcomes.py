"""Keeping an episode's predictions beside what then happened."""

import uuid
from dataclasses import dataclass

import numpy as np

from gym_safety_predict.data.episodes import Episode, EpisodeInfo
from gym_safety_predict.data.labels import labels_of
from gym_safety_predict.wrappers.reporting import Reporter


@dataclass(frozen=True, eq=False)
class Outcome:
    """A finished episode, without its frames, actions and rewards.

    Attributes:
        episode: Its true safety, and how it ended.
        scores: (observation, label, horizon).
        reported: (observation, 3): the chance, lower and upper under the plain keys of `info`.
        labels: What those chances were chances of: 1, 0, or -1 where unknown or not ready.
    """

    episode: Episode
    scores: np.ndarray
    reported: np.ndarray
    labels: np.ndarray


class Journal:
    """Follows one env from its next reset on, and holds the last finished episode."""

    def __init__(self, reporter: Reporter, time_limit: int | None) -> None:
        self._reporter, self._time_limit = reporter, time_limit
        self._steps: list[tuple[bool, np.ndarray, np.ndarray]] = []
        self.last: Outcome | None = None

    def add(self, safe: bool, scores: np.ndarray, values: np.ndarray, starts: bool) -> None:
        """Add an observation's true safety, its scores, and what `Reporter.write` returned."""
        if starts:
            self.finish(terminated=False)
        if starts or self._steps:
            self._steps.append((safe, scores.copy(), values[:, *self._reporter.head].copy()))

    def finish(self, terminated: bool) -> None:
        """End the episode under way, if it has a step."""
        steps, self._steps = self._steps, []
        if len(steps) < 2:
            return
        safe, scores, reported = map(np.array, zip(*steps, strict=True))
        info = EpisodeInfo(
            fingerprint=uuid.uuid4().hex[:16],
            controller=None,
            seed=None,
            steps=len(steps) - 1,
            terminated=terminated,
            time_limit=self._time_limit,
        )
        episode = Episode(info, safe, np.zeros(info.steps), np.zeros(info.steps))
        labels = labels_of(episode, self._reporter.horizons[0], self._reporter.label)
        labels[: self._reporter.predictor.window - 1] = -1
        self.last = Outcome(episode, scores.astype(np.float32), reported, labels)
