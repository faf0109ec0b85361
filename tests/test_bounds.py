import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from populations import coverage, simulate
from scipy import stats

from gym_safety_predict import calibrate
from gym_safety_predict.stats import bounds


def one_bin(chances, labels, episodes):
    return bounds.Binned(chances, labels, labels, episodes, np.zeros(len(labels), int), 1)


@pytest.mark.parametrize("kind", ["ordinary", "rare", "stuck"])
@pytest.mark.parametrize(("episodes", "trials"), [(30, 100), (128, 100), (600, 100)])
def test_every_bin_is_covered(kind, episodes, trials):
    held, _ = coverage(simulate(kind, episodes=600, steps=50), episodes, trials)
    assert held.min() >= 0.95


def test_the_papers_method_under_covers_on_the_same_episodes():
    held, _ = coverage(simulate("stuck", episodes=600, steps=50), 128, 40, method="paper")
    assert held.min() < 0.6


def test_intervals_shrink_with_episodes():
    population = simulate("ordinary")
    few, many = (coverage(population, episodes, 3)[1] for episodes in (128, 2000))
    assert few < 0.2
    assert many < 0.04


def test_episodes_of_one_sample_give_clopper_pearson():
    labels = np.arange(200) < 150
    samples = one_bin(np.full(200, 0.75), labels, np.arange(200))
    below, above = bounds.episode_margins(samples, 0.05, np.random.default_rng(0))[:, 0]
    exact = stats.binomtest(150, 200).proportion_ci(0.975)
    assert (0.75 - below, 0.75 + above) == pytest.approx(tuple(exact), abs=0.006)


def test_the_papers_method_is_algorithm_one():
    data = np.random.default_rng(1)
    chances, labels = data.random(5000), data.random(5000) < 0.45
    random, errors = np.random.default_rng(2), []
    for _ in range(200):
        drawn = random.integers(5000, size=1000)
        errors.append(abs(chances[drawn].mean() - labels[drawn].mean()))
    samples = one_bin(chances, labels, np.zeros(5000, int))
    margins = bounds.paper_margins(samples, 0.05, np.random.default_rng(2))
    assert margins[:, 0] == pytest.approx([sorted(errors)[191 - 1]] * 2)  # ceil(201 * 0.95)


def test_the_bound_over_controllers_holds_for_a_new_one():
    random, held = np.random.default_rng(0), []
    episodes = np.arange(24).repeat(200)
    for _ in range(300):
        rates = random.beta(6, 3, 24)
        samples = one_bin(np.full(4800, 0.65), random.random(4800) < rates[episodes], episodes)
        margin = bounds.controller_margins(samples, np.arange(24), 0.05)[0, 0]
        held.append(np.mean(np.abs(random.beta(6, 3, 500) - 0.65) <= margin))
    assert 0.95 <= np.mean(held) < 0.985


def test_too_few_controllers_give_no_bound():
    samples = one_bin(np.full(18, 0.5), np.ones(18, bool), np.arange(18))
    assert bounds.controller_margins(samples, np.arange(18), 0.05).tolist() == [[1], [1]]


@given(
    st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=4, max_size=60),
    st.sampled_from(["episode", "paper"]),
)
def test_intervals_are_ordered(samples, method):
    scores, labels = zip(*samples, strict=True)
    ids = np.arange(len(scores)) % 7
    calibration = calibrate(scores, labels, ids, method=method, calibrators=["isotonic"])
    probes = np.array([0, *scores, 1])
    chance, lower, upper = calibration.predict(probes)
    assert ((lower >= 0) & (lower <= chance) & (chance <= upper) & (upper <= 1)).all()
    assert ((chance > 0) & (chance < 1)).all()
    assert calibration.bin_of(probes).max() < 10


@pytest.mark.parametrize("episodes", [30, 128])
def test_stuck_episodes_that_run_longer_than_the_others_are_covered(episodes):
    random, held = np.random.default_rng(0), []
    true_rate = 0.98 * 20 * 0.97 / (0.98 * 20 + 0.02 * 400)
    for trial in range(60):
        stuck = random.random(episodes) < 0.02
        ids = np.repeat(np.arange(episodes), np.where(stuck, 400, 20))
        labels = (random.random(len(ids)) < 0.97) & ~stuck[ids]
        result = calibrate(
            np.full(len(ids), 0.97),
            labels,
            ids,
            calibrators=["isotonic"],
            seed=trial,
            longest_episode=400,
        )
        _, lower, upper = result.predict(0.97)
        held.append(lower <= true_rate <= upper)
    assert np.mean(held) >= 0.95


def test_a_bin_with_no_failure_reaches_all_the_way_to_one():
    chances = 1 - np.random.default_rng(0).exponential(1e-3, 50_000)
    samples = one_bin(chances, np.ones(50_000, bool), np.arange(50_000) // 100)
    assert bounds.episode_margins(samples, 0.05, np.random.default_rng(0))[1, 0] == 1


def test_controllers_that_never_fail_get_a_tight_bound():
    samples = one_bin(np.full(2400, 0.99), np.ones(2400, bool), np.arange(24).repeat(100))
    assert bounds.controller_margins(samples, np.arange(24), 0.05) == pytest.approx(0.01)
