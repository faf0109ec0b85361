"""Random splits that never cut an episode."""

from collections.abc import Sequence

import numpy as np

from gym_safety_predict.errors import SafetyPredictError, TooLittleDataError


def require_episodes(have: int, need: int, purpose: str) -> None:
    """Refuse, and say how many more episodes it takes."""
    if have < need:
        raise TooLittleDataError(
            f"{purpose} needs at least {need} different episodes, got {have}; "
            f"record {need - have} more"
        )


def deal(count: int, shares: Sequence[float], seed: int) -> list[np.ndarray]:
    """Deal the numbers below `count` into sorted parts in proportion to `shares`, none empty."""
    if not len(shares) or not all(0 < share < np.inf for share in shares):
        raise SafetyPredictError(f"expected positive shares, got {shares}")
    require_episodes(count, len(shares), f"a split in {len(shares)} parts")
    wanted = np.asarray(shares) / sum(shares) * count
    sizes = np.maximum(1, np.round(wanted).astype(int))
    while surplus := int(sizes.sum()) - count:
        spare = np.where(sizes > 1, sizes - wanted, -np.inf) if surplus > 0 else wanted - sizes
        sizes[spare.argmax()] -= np.sign(surplus)
    order = random_generator(seed).permutation(count)
    return [np.sort(part) for part in np.split(order, np.cumsum(sizes)[:-1])]


def random_generator(seed: int) -> np.random.Generator:
    """A generator of our own, so that a user's global seed is never touched."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise SafetyPredictError(f"expected a whole, non-negative seed, got {seed!r}")
    return np.random.default_rng(seed)
