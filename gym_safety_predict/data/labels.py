"""Labels, derived from the safety recorded at each step."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from gym_safety_predict.data.episodes import Episode
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.stats.outcomes import CENSORED, SAFE, UNKNOWN

#: "at": safe at step t+k. "throughout": safe at every step from t to t+k.
LABELS = ("at", "throughout")
LONGEST_HORIZON, MOST_HORIZONS = 100_000, 256


def label_index(label: str) -> int:
    """The position of a label on the label axis of scores and targets."""
    if label not in LABELS:
        raise SafetyPredictError(f"expected the label 'at' or 'throughout', got {label!r}")
    return LABELS.index(label)


def checked_horizons(horizons: Any) -> tuple[int, ...]:
    """One horizon or several, as a tuple of whole steps in the order given."""
    many = isinstance(horizons, Iterable) and not isinstance(horizons, str)
    values = list(itertools.islice(horizons, MOST_HORIZONS + 1)) if many else [horizons]
    whole = all(isinstance(k, Integral) and not isinstance(k, bool) for k in values)
    if len(values) > MOST_HORIZONS:
        raise SafetyPredictError(f"expected at most {MOST_HORIZONS} horizons")
    if not values or not whole or not all(1 <= k <= LONGEST_HORIZON for k in values):
        raise SafetyPredictError(
            f"expected horizons that are whole steps from 1 to {LONGEST_HORIZON}, got {horizons!r}"
        )
    return tuple(dict.fromkeys(int(k) for k in values))


def rising_horizons(horizons: Any) -> tuple[int, ...]:
    """The same in rising order, for a record's validator, which must raise ValueError."""
    try:
        return tuple(sorted(checked_horizons(horizons)))
    except SafetyPredictError as error:
        raise ValueError(error) from None


def label_table(episode: Episode, horizons: Sequence[int], limit: int | None = None) -> np.ndarray:
    """Every label of an episode, as int8 (observation, label, horizon).

    After a termination the last state's safety holds. A sample whose horizon passes the time limit,
    the episode's own or `limit`, is UNKNOWN whatever was seen, so that its outcome does not decide
    whether it counts.
    """
    info = episode.info
    target = np.arange(info.steps + 1)[:, None] + np.asarray(horizons)
    last_seen = np.minimum(target, info.steps)
    violations = np.concatenate([[0], np.cumsum(~episode.safe)])
    table = np.stack(
        [episode.safe[last_seen], violations[last_seen + 1] == violations[:-1, None]], axis=1
    ).astype(np.int8)
    if not info.terminated:
        unseen = target > info.steps
        table[:, 0][unseen] = CENSORED
        table[:, 1][unseen & (table[:, 1] == SAFE)] = CENSORED
    limits = [steps for steps in (info.time_limit, limit) if steps is not None]
    if limits:
        table.transpose(1, 0, 2)[:, target > min(limits)] = UNKNOWN
    return table


def labels_of(episode: Episode, horizon: int, label: str) -> np.ndarray:
    """One label at one horizon, UNKNOWN wherever the horizon passes a truncation."""
    cut = None if episode.info.terminated else episode.info.steps
    return label_table(episode, checked_horizons([horizon]), cut)[:, label_index(label), 0].copy()


def _shared_limit(episodes: Sequence[Episode]) -> int | None:
    """The step at which no episode was allowed to go on, whether or not the env declares it."""
    longest = max((episode.info.steps for episode in episodes), default=0)
    was_cut = any(e.info.steps == longest and not e.info.terminated for e in episodes)
    return longest if was_cut else None


def label_tables(
    episodes: Sequence[Episode], horizons: Sequence[int], censored: bool = True
) -> Iterator[np.ndarray]:
    """The label tables on which statistics are taken.

    An episode cut sooner than the others may have been cut for going badly. Leaving out its last
    samples would then hide violations, so they stay, as CENSORED, unless `censored` is False.
    """
    if helped := sum(episode.info.taken_over for episode in episodes):
        raise SafetyPredictError(
            f"a fallback drove part of {helped} of these episodes, which makes their controller "
            "look safer than it is; record without the fallback"
        )
    limit = _shared_limit(episodes)
    for episode in episodes:
        was_cut = not censored and not episode.info.terminated
        yield label_table(episode, horizons, episode.info.steps if was_cut else limit)


def cut_early(episodes: Sequence[Episode]) -> int:
    """How many episodes were truncated before their time limit, and sooner than others."""
    limit, infos = _shared_limit(episodes), (episode.info for episode in episodes)
    return sum(not i.terminated and i.steps not in (i.time_limit, limit) for i in infos)
