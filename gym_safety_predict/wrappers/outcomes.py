"""Keeping an episode's predictions beside what then happened."""

import uuid
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gym_safety_predict.data.episodes import Episode, EpisodeInfo
from gym_safety_predict.data.spaces import EnvSpec


class Entry(NamedTuple):
    """One observation's prediction."""

    #: (label, horizon).
    scores: np.ndarray
    #: The chance, lower and upper for each of the scores, stacked.
    values: np.ndarray
    signature: np.ndarray | None
    trusted: bool
    alarm: bool


@dataclass(frozen=True, eq=False)
class Outcome:
    """A finished episode, without its frames, actions and rewards.

    Attributes:
        env: Where it ran, and under whose safety.
        episode: Its true safety, and how it ended.
        scores: (observation, label, horizon).
        signatures: Those of its signed frames.
        reported: (observation, 3): the chance, lower and upper under the plain keys of `info`.
        labels: What those chances were chances of: 1, 0, or -1 where unknown or not ready.
        trusted_share: The share of its observations whose prediction was trusted.
        alarm_lead: That of the alarm in use, which a recalibration must set again.
    """

    env: EnvSpec
    episode: Episode
    scores: np.ndarray
    signatures: np.ndarray
    reported: np.ndarray
    labels: np.ndarray
    trusted_share: float
    alarm_lead: tuple[int, int] | None


def episode_of(safe: list[bool], terminated: bool, time_limit: int | None) -> Episode:
    """An episode of which only the true safety was kept."""
    info = EpisodeInfo(
        fingerprint=uuid.uuid4().hex[:16],
        controller=None,
        seed=None,
        steps=len(safe) - 1,
        terminated=terminated,
        time_limit=time_limit,
    )
    nothing = np.broadcast_to(0.0, info.steps)
    return Episode(info, np.array(safe), nothing, nothing)
