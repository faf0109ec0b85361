"""The guarantee of the test on outcomes, on simulated episodes with known true rates."""

import numpy as np
import pytest

from gym_safety_predict.stats.audit import FALSE_FLAGS, TOLERANCE, Audit, episode_gains
from gym_safety_predict.stats.outcomes import CENSORED

STEPS = 20


def gains(random, error, stuck=True):
    """An episode whose true rate is `error` below its lower end. A stuck one has one outcome."""
    lower = np.full((STEPS, 1), random.uniform(0.5, 0.95))
    labels = (random.random(1 if stuck else (STEPS, 1)) < lower - error).astype(np.int8)
    return episode_gains(lower, np.minimum(lower + 0.04, 1), labels, STEPS)


def run(random, errors):
    audit = Audit()
    for error in errors:
        audit.add(gains(random, error))
    return audit


def test_false_flags_stay_rare_at_the_edge_of_the_tolerance():
    random = np.random.default_rng(0)
    flags = [run(random, [TOLERANCE] * 150).verdict is not None for _ in range(200)]
    assert np.mean(flags) <= FALSE_FLAGS


def test_the_bets_are_fair_at_the_edge_and_never_lose_more_than_their_stake():
    random = np.random.default_rng(0)
    won = np.array([gains(random, TOLERANCE, stuck=False) for _ in range(3000)])
    assert won.min() >= -1 - 1e-12
    assert np.abs(won[:, 0].mean(axis=0)).max() < 0.03
    assert won[:, 0, 0, -1].std() > 0.2


@pytest.mark.parametrize(("error", "verdict"), [(0.4, "less"), (-0.45, "more")])
def test_a_change_is_noticed_even_after_a_long_time(error, verdict):
    audit = run(np.random.default_rng(1), [0] * 1000 + [error] * 300)
    assert audit.verdict == verdict
    assert 1000 < audit.episodes < 1300


def test_outcomes_that_were_cut_off_count_for_the_interval():
    middle = np.full((STEPS, 1), 0.5)
    assert episode_gains(middle, middle, np.full((STEPS, 1), CENSORED), STEPS).max() <= 0
