import dataclasses
import json

import gymnasium as gym
import numpy as np
import pytest
import toy

from gym_safety_predict import (
    SafetyDataset,
    SafetyDatasetWrapper,
    SafetyPredictionWrapper,
    SafetyPredictor,
    evaluate,
    records,
)
from gym_safety_predict import SafetyPredictError as Error
from gym_safety_predict.data.labels import labels_of
from gym_safety_predict.errors import SafetyPredictWarning

QUICK = {"calibrators": ["isotonic"]}


@pytest.fixture(scope="module")
def population(predictor, tmp_path_factory):
    return predictor.scorer.scored(toy.record(tmp_path_factory.mktemp("all"), range(2000, 2500)))


def relabelled(scored, **changes_of):
    """The same episodes, with fields of their `info` set from their position."""
    episodes = [
        dataclasses.replace(
            e, info=e.info.model_copy(update={k: f(i) for k, f in changes_of.items()})
        )
        for i, e in enumerate(scored)
    ]
    return dataclasses.replace(scored, episodes=episodes)


def test_save_and_load_round_trip(predictor, fresh_dataset, tmp_path):
    predictor.save(tmp_path / "prédicteur 1")
    loaded = SafetyPredictor.load(tmp_path / "prédicteur 1")
    assert loaded.manifest == predictor.manifest
    episode = fresh_dataset.frames(0), fresh_dataset[0].actions
    np.testing.assert_array_equal(loaded.predict(*episode).lower, predictor.predict(*episode).lower)
    suffixes = sorted(path.suffix for path in (tmp_path / "prédicteur 1").iterdir())
    assert suffixes == [".json", ".onnx", ".safetensors"]


def test_saving_replaces_only_when_asked_and_never_by_halves(predictor, tmp_path, monkeypatch):
    old = SafetyPredictor.load("carracing")
    old.save(tmp_path)
    with pytest.raises(Error, match="already holds a predictor"):
        predictor.save(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(records, "save", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            predictor.save(tmp_path, overwrite=True)
    assert SafetyPredictor.load(tmp_path).horizons == old.horizons
    predictor.save(tmp_path, overwrite=True)
    assert SafetyPredictor.load(tmp_path).horizons == (3, 10)
    assert len(list(tmp_path.iterdir())) == 3


def test_damage_is_named(predictor, tmp_path):
    predictor.save(tmp_path)
    (graph,) = tmp_path.glob("*.onnx")
    graph.write_bytes(graph.read_bytes()[:-1] + b"x")
    with pytest.raises(Error, match=f"{graph.name} is damaged"):
        SafetyPredictor.load(tmp_path)
    manifest = tmp_path / "predictor.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 9}))
    with pytest.raises(Error, match="format version 9"):
        SafetyPredictor.load(tmp_path)


def test_a_prediction_sees_only_its_window(predictor, fresh_dataset):
    frames, actions = fresh_dataset.frames(0)[:30], fresh_dataset[0].actions[:29]
    scores = predictor.predict(frames, actions).score
    frames[10], actions[9] = 255, (actions[9] + 1) % 3
    changed = predictor.predict(frames, actions).score != scores
    assert np.flatnonzero(changed).tolist() == list(range(10, 10 + predictor.window))


def test_chances_keep_their_logical_order(predictor):
    scores = np.random.default_rng(0).random((500, 2, 2))
    chance = predictor.chances().at_step(100, scores)[0]
    assert (chance[:, 1] <= chance[:, 0]).all()
    assert (chance[:, 1, 1] <= chance[:, 1, 0]).all()
    np.testing.assert_allclose(
        chance[:, 0, 1], predictor.calibration().main[0][1].predict(scores[:, 0, 1])[0], atol=1e-9
    )


def test_coverage_through_the_predictor(predictor, population):
    random, held = np.random.default_rng(0), []
    scores = np.concatenate([own[7:] for own in population.scores])
    dataset_labels = [
        toy_labels(population, k, label) for label in ("at", "throughout") for k in (3, 10)
    ]
    for trial in range(60):
        drawn = relabelled(population.select(random.integers(500, size=100)), fingerprint=str)
        calibrated = predictor.calibrate(drawn, seed=trial, **QUICK)
        _, lower, upper = calibrated.chances().at_step(7, scores)
        for (label, index), labels in zip(np.ndindex(2, 2), dataset_labels, strict=True):
            known = labels >= 0
            bins = calibrated.calibration().main[label][index].bin_of(scores[known, label, index])
            gaps = (lower[:, label, index] - labels, labels - upper[:, label, index])
            held.append(np.all([np.bincount(bins, gap[known], 13) <= 0 for gap in gaps], axis=0))
    assert np.reshape(held, (60, -1)).mean(axis=0).min() >= 0.95
    assert (upper - lower).mean() / 2 < 0.25


def toy_labels(episodes, horizon, label):
    return np.concatenate([labels_of(episode, horizon, label)[7:] for episode in episodes])


def test_recalibration_mends_the_chance_for_another_controller(predictor, tmp_path):
    calibration, test = toy.record(tmp_path, range(3000, 3500), "leaner", 0.5).split([0.6, 0.4])
    own = predictor.calibrate(calibration, **QUICK)
    before, after = (evaluate(p, test).head("at", 10).overall for p in (predictor, own))
    assert after.everything.chance["ece"].value < 0.6 * before.everything.chance["ece"].value
    assert after.coverage > before.coverage
    assert own.controllers == ["leaner", "wanderer"]
    assert own.scorer.graph == predictor.scorer.graph
    assert predictor.controllers == ["wanderer"]


def test_training_episodes_are_refused_even_when_recorded_again(predictor, tmp_path):
    with pytest.raises(Error, match=r"trained on \d+ of these 20 episodes"):
        predictor.calibrate(toy.record(tmp_path, range(20)))


def test_replays_of_one_episode_are_not_evidence(predictor, tmp_path):
    with pytest.raises(Error, match="record 3 more"):
        predictor.calibrate(toy.record(tmp_path, [5000] * 30))


def test_episodes_cut_for_going_badly_do_not_make_it_optimistic(predictor, population, tmp_path):
    with SafetyDatasetWrapper(gym.make(toy.ENV_ID), tmp_path, safety="cost") as env:
        for seed in range(4000, 4300):
            env.reset(seed=seed)
            driver = toy.Wanderer()
            driver.seed(seed)
            while abs(env.unwrapped.x) < 0.35 and not any(env.step(driver(None))[2:4]):
                pass
    with pytest.warns(SafetyPredictWarning, match="cut short"):
        calibrated = predictor.calibrate(SafetyDataset(tmp_path), **QUICK)
    results = evaluate(calibrated, population).head("throughout", 10).overall
    assert all(each.chance < each.safe_rate + 0.05 for each in results.bins)
    assert all(each.covered for each in results.bins)


def test_a_few_controllers_bound_each_but_not_a_new_one(predictor, population):
    mixed = predictor.calibrate(relabelled(population, controller=lambda i: "ab"[i % 2]), **QUICK)
    with pytest.warns(SafetyPredictWarning, match=r"Name one of \['a', 'b'"):
        unnamed = SafetyPredictionWrapper(toy.Drift(), mixed)
    named = SafetyPredictionWrapper(toy.Drift(), mixed, controller="a")
    wide, tight = (toy.play(env, 0, steps=10)[2][-1] for env in (unnamed, named))
    assert (wide["safety_lower"], wide["safety_upper"]) == (0, 1)
    assert tight["safety_upper"] - tight["safety_lower"] < 0.4


def test_many_controllers_bound_a_new_one(predictor, population):
    mixed = predictor.calibrate(relabelled(population, controller=lambda i: f"c{i % 40}"), **QUICK)
    assert (mixed.calibration().scope, mixed.calibration().bounding_controllers) == ("new", 30)
    scores = np.concatenate(population.scores)
    wide, tight = (
        np.mean(np.diff(p.chances().at_step(7, scores)[1:], axis=0))
        for p in (mixed, predictor.calibrate(population, **QUICK))
    )
    assert tight < wide < 0.6


def test_a_replay_that_differs_a_little_is_still_a_training_episode(predictor, tmp_path):
    with pytest.raises(Error, match="was trained on"):
        predictor.calibrate(toy.record(tmp_path, range(20), "wanderer", max_episode_steps=5))


def test_the_interval_allows_for_a_stuck_episode_as_long_as_the_time_limit(predictor, population):
    def width(time_limit):
        ended = relabelled(population, terminated=lambda _: True, time_limit=lambda _: time_limit)
        return np.mean(predictor.calibrate(ended, **QUICK).calibration().main[0][0].below)

    assert width(10 * toy.LIMIT) > 3 * width(toy.LIMIT)


def test_evaluation_invents_no_outcome_after_a_cut(predictor, population):
    episodes = [toy.episode([True] * (n + 1), fingerprint=f"new {n}") for n in (20, 30, 60)]
    scores = [np.full((len(episode.safe), 2, 2), 0.9) for episode in episodes]
    signatures = [population.signatures[0][:1].repeat(len(own[::5]), 0) for own in scores]
    changes = {"episodes": episodes, "scores": scores, "signatures": signatures}
    evaluation = evaluate(predictor, dataclasses.replace(population, **changes))
    assert (evaluation.cut_early, evaluation.head("at", 10).overall.everything.safe_rate) == (2, 1)
