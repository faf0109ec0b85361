"""An episode without its frames: what happened, and how it ended."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field, PositiveInt

from gym_safety_predict.records import Record

MOST_STEPS = 5_000_000


class EpisodeInfo(Record):
    """What is known about an episode as a whole."""

    #: Equal only for replays of one episode, wherever they are stored.
    fingerprint: str
    controller: str | None
    seed: int | None
    steps: int = Field(gt=0, le=MOST_STEPS)
    #: True if the episode came to its own end, False if it was truncated or abandoned.
    terminated: bool
    time_limit: PositiveInt | None
    #: So that an episode from another env's dataset is not read as this one's.
    frame_shape: tuple[int, ...] | None = None
    #: Whether a fallback drove some of it.
    taken_over: bool = False


@dataclass(frozen=True, eq=False)
class Episode:
    """T steps, and so T+1 observations.

    Attributes:
        info: Who drove, and how the episode ended.
        safe: bool (T+1,), the true safety at each observation.
        actions: (T, ...), where action t leads from observation t to t+1.
        rewards: float64 (T,).
    """

    info: EpisodeInfo
    safe: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray

    def __post_init__(self) -> None:
        lengths = (len(self.safe) - 1, len(self.actions), len(self.rewards))
        if set(lengths) != {self.info.steps}:
            raise ValueError(f"expected arrays for {self.info.steps} steps, got {lengths}")
        kinds = (self.safe.dtype.kind, self.rewards.dtype.kind, self.safe.ndim, self.rewards.ndim)
        if kinds != ("b", "f", 1, 1) or self.actions.dtype.kind not in "biuf":
            raise ValueError("expected flat bool safety, flat float rewards and numeric actions")


def by_controller(episodes: Sequence[Episode]) -> dict[str | None, list[int]]:
    """The positions of each controller's episodes."""
    groups: dict[str | None, list[int]] = {}
    for position, episode in enumerate(episodes):
        groups.setdefault(episode.info.controller, []).append(position)
    return groups


def distinct(episodes: Sequence[Episode]) -> list[int]:
    """One position for each episode, without replays, in an order that depends on content alone."""
    positions = {episode.info.fingerprint: i for i, episode in enumerate(episodes)}
    return [positions[fingerprint] for fingerprint in sorted(positions)]


def unique_seeds(episodes: Sequence[Episode]) -> dict[str, tuple[int, ...]]:
    """Each named controller's seeds. One that began several episodes identifies none of them."""
    infos = (episodes[position].info for position in distinct(episodes))
    starts = Counter((i.controller, i.seed) for i in infos if i.controller and i.seed is not None)
    seeds: dict[str, list[int]] = {}
    for (controller, seed), count in sorted(starts.items()):
        if count == 1:
            seeds.setdefault(controller, []).append(seed)
    return {controller: tuple(own) for controller, own in seeds.items()}
