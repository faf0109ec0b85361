import json
import re

import numpy as np
import pytest
import toy

from gym_safety_predict import SafetyPredictError as Error
from gym_safety_predict import evaluate
from gym_safety_predict.report.page import write_report


def test_figures_match_a_direct_computation(predictor, fresh_dataset):
    chances = np.concatenate(
        [
            predictor.predict(fresh_dataset.frames(i), episode.actions, horizon=10).chance
            for i, episode in enumerate(fresh_dataset)
        ]
    )
    labels = np.concatenate(fresh_dataset.labels(10))
    known = labels >= 0
    now = np.concatenate([episode.safe for episode in fresh_dataset])[known]
    errors, labels = (chances - labels)[known] ** 2, labels[known]
    results = evaluate(predictor, fresh_dataset).head("at", 10).overall
    brier = results.everything.chance["brier"]
    assert brier.value == pytest.approx(errors.mean(), rel=1e-4)
    assert results.safe_now.chance["brier"].value == pytest.approx(errors[now].mean(), rel=1e-4)
    baseline = now.mean() * labels[now].var() + (~now).mean() * labels[~now].var()
    assert results.everything.baseline["brier"].value == pytest.approx(baseline)
    # Error bars over episodes are far wider than over frames, which are correlated.
    assert brier.high - brier.low > 1.5 * 3.92 * errors.std() / len(errors) ** 0.5


def test_episodes_that_made_the_predictor_are_left_out(predictor, dataset):
    evaluation = evaluate(predictor, dataset)
    assert (evaluation.episodes, evaluation.left_out) == (20, 180)
    used = set(predictor.calibration().episodes)
    with pytest.raises(Error, match="none of these 80 episodes is new"):
        evaluate(
            predictor,
            dataset.select(i for i, e in enumerate(dataset) if e.info.fingerprint in used),
        )


def test_the_page_is_self_contained_and_names_stay_text(predictor, tmp_path):
    toy.record(tmp_path / "data", range(6000, 6010), "<script>x</script>")
    dataset = toy.record(tmp_path / "data", range(6010, 6020), "a & b")
    page = write_report(evaluate(predictor, dataset), tmp_path, "<b>", dataset).read_text("utf-8")
    assert "<script>" not in page
    assert "<b>" not in page
    assert "&lt;script&gt;" in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert "The frame at step" in page
    stored = json.loads((tmp_path / "evaluation.json").read_text("utf-8"))
    assert list(stored["heads"][0]["controllers"]) == ["<script>x</script>", "a & b"]
