import numpy as np
import pytest
import torch
from sklearn import metrics as sklearn_metrics

from gym_safety_predict import SafetyPredictError as Error
from gym_safety_predict import calibrate
from gym_safety_predict.stats.calibrators import CALIBRATORS, fit_curve, netcal_model
from gym_safety_predict.stats.metrics import weighted_metrics


def overconfident(count, seed=0, dtype=np.float64):
    random = np.random.default_rng(seed)
    logits = random.normal(0, 1.5, count)
    truth = 1 / (1 + np.exp(-logits))
    scores = 1 / (1 + np.exp(-3 * logits))
    return scores.astype(dtype), (random.random(count) < truth).astype(int), truth


@pytest.mark.parametrize("name", CALIBRATORS)
def test_knots_equal_netcal(name):
    scores, labels, _ = overconfident(1500)
    expected = (
        netcal_model(name).fit(scores, labels).transform(scores).clip(0.5 / 1501, 1 - 0.5 / 1501)
    )
    curve = fit_curve(name, scores, labels, np.random.default_rng(0))
    no_hole = expected > 0.001 if name == "enir" else slice(None)
    np.testing.assert_allclose(curve(scores)[no_hole], expected[no_hole], atol=1e-3)
    assert len(curve.scores) < 400


@pytest.mark.parametrize("name", CALIBRATORS)
def test_each_calibrator_mends_float32_scores_on_new_samples(name):
    curve = fit_curve(name, *overconfident(4000, dtype=np.float32)[:2], np.random.default_rng(0))
    scores, _, truth = overconfident(5000, seed=1)
    assert np.abs(curve(scores) - truth).mean() < 0.5 * np.abs(scores - truth).mean()
    assert curve(scores[truth > 0.3]).min() > 0.01


def test_selection_is_quiet_seeded_and_keeps_the_ranking_of_rare_events(capsys):
    random = np.random.default_rng(0)
    risk = random.random(20_000) ** 30 * 0.5
    # All in the histogram's last bin, where a constant has no calibration error.
    scores, labels = 1 - risk / 10, random.random(20_000) > risk
    state = torch.get_rng_state()
    first, second = (calibrate(scores, labels, np.arange(20_000) // 50) for _ in range(2))
    assert first == second
    assert np.mean((first.predict(scores)[0] - labels) ** 2) < 0.85 * labels.var()
    assert capsys.readouterr() == ("", "")
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("kind", ["all safe", "all unsafe", "constant", "separable"])
def test_degenerate_data_gives_no_confident_wrong_number(kind):
    random, episodes = np.random.default_rng(0), np.arange(1200) // 100
    scores = np.full(1200, 0.9) if kind == "constant" else random.uniform(0.7, 1, 1200)
    labels = {
        "all safe": np.ones(1200),
        "all unsafe": np.zeros(1200),
        "constant": episodes % 2,
        "separable": scores > 0.85,
    }[kind]
    chance, lower, upper = calibrate(scores, labels, episodes).predict([0.0, 0.9, 1.0])
    assert (chance > 0).all()
    assert (chance < 1).all()
    assert (upper - lower > 0.2).all()
    assert (chance[0], lower[0], upper[0]) == (pytest.approx(0, abs=0.01), 0, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": [np.nan] * 8}, "got nan"),
        ({"scores": [2.0] * 8}, "sigmoid"),
        ({"scores": [0.5]}, "one length"),
        ({"labels": [2] * 8}, "labels of 1, 0 or -1"),
        ({"labels": [-1] * 8}, "record 4 more"),
        ({"episodes": [0] * 8}, "record 3 more"),
        ({"alpha": 0.95}, "alpha"),
        ({"bins": 0}, "bins"),
        ({"method": "frame"}, "'episode' or 'paper'"),
        ({"calibrators": ["isotonik"]}, "did you mean 'isotonic'"),
    ],
)
def test_bad_input_is_refused(change, message):
    arguments = {"scores": np.linspace(0, 1, 8), "labels": [0, 1] * 4, "episodes": list("abcdefgh")}
    with pytest.raises(Error, match=message):
        calibrate(**arguments | change)


def test_metrics_agree_with_scikit_learn_under_episode_weights():
    scores, labels, _ = overconfident(3000)
    episodes, weights = np.arange(3000) // 100, np.random.default_rng(0).integers(1, 4, (1, 30))
    found = weighted_metrics(scores, scores > 0.3, labels, episodes, weights)
    each = weights[0][episodes]
    balanced = each / np.bincount(labels, each)[labels]
    expected = {
        "brier": sklearn_metrics.brier_score_loss(labels, scores, sample_weight=each),
        "auc": sklearn_metrics.roc_auc_score(labels, scores, sample_weight=each),
        "f1": sklearn_metrics.f1_score(labels, scores > 0.3, sample_weight=balanced),
        "fpr": 1
        - sklearn_metrics.recall_score(labels, scores > 0.3, pos_label=0, sample_weight=each),
    }
    assert {name: found[name][0] for name in expected} == pytest.approx(expected, abs=2e-4)


def test_literal_calibration_errors():
    chances, labels = np.array([0.25, 0.25, 0.25, 0.95]), np.array([1, 0, 0, 0])
    found = weighted_metrics(chances, chances > 0.5, labels, np.zeros(4, int), np.ones((1, 1)))
    assert (found["ece"][0], found["mce"][0]) == pytest.approx((0.3, 0.95))
