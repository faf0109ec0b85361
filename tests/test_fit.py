import numpy as np
import pytest
import torch
import toy

from gym_safety_predict import SafetyPredictError as Error
from gym_safety_predict import collect, fit
from gym_safety_predict.data.frames import Preprocessing
from gym_safety_predict.data.window import Window
from gym_safety_predict.models.default import DefaultNetwork
from gym_safety_predict.training import loop
from gym_safety_predict.training.model_training import as_scorer
from gym_safety_predict.training.recipes import Training
from gym_safety_predict.training.tape import Tape

QUICK = {"horizons": [3], "calibrators": ["isotonic"], "progress": False}


def test_the_fitted_predictor_beats_the_baseline_on_its_test_episodes(predictor):
    assert predictor.horizons == (3, 10)
    assert len(predictor.manifest.quality) == 4
    assert all(each.brier < each.baseline_brier for each in predictor.manifest.quality)


def test_the_splits_share_no_episode(predictor):
    trained, calibrated = (
        predictor.manifest.model.training_episodes,
        predictor.calibration().episodes,
    )
    assert (len(trained), len(calibrated), len({*trained, *calibrated})) == (100, 80, 180)
    assert predictor.manifest.quality[0].test_episodes == 20


@pytest.mark.parametrize(
    "window", [Window(length=1), Window(length=5), Window(length=12, stride=3)]
)
def test_training_sees_each_step_once_and_as_the_exported_graph_does(dataset, window):
    episodes, preprocessing = dataset.select(range(3)), Preprocessing(height=7, width=13)
    with Tape(episodes, preprocessing, window, [2, 9]) as tape, torch.no_grad():
        network = DefaultNetwork(tape.inputs(uses_actions=True))
        batch = tape.batch(tape.run_starts(6), 6)
        real = batch.safe.flatten() >= 0
        trained = network.scores(network.batch_outputs(batch))[real].reshape(-1, 2, 2).numpy()
    scorer = as_scorer(network, Training(horizons=[2, 9]), [episodes], preprocessing)
    exported = np.concatenate(scorer.scored(episodes).scores)
    np.testing.assert_allclose(np.sort(trained, axis=0), np.sort(exported, axis=0), atol=1e-6)
    labels = batch.labels.flatten(0, 1)[real][:, 1, 1].numpy()
    expected = np.concatenate(episodes.labels(9, "throughout"))
    assert trained[:, 0, 0] @ labels == pytest.approx(exported[:, 0, 0] @ expected, rel=1e-6)


def test_scores_are_products_of_the_heads_chances(dataset):
    with Tape(dataset.select([0]), Preprocessing(height=8, width=8), Window(length=1), [2, 9]) as t:
        network = DefaultNetwork(t.inputs(uses_actions=True))
    risks = torch.tensor([[0.1, 0.5, 0.2, 0.5, 0.75]])
    at, throughout = [0.45 + 0.55 * 0.5, 0.36 + 0.64 * 0.25], [0.9 * 0.5, 0.9 * 0.5 * 0.8]
    assert network.scores(risks.logit())[0].tolist() == pytest.approx(at + throughout, abs=1e-5)


def test_a_resumed_fit_equals_an_unbroken_one(dataset, tmp_path, monkeypatch):
    small, rounds, mean_loss = dataset.select(range(30)), [], loop.mean_loss

    def interrupted(*arguments):
        rounds.append(None)
        if len(rounds) == 3:
            raise KeyboardInterrupt
        return mean_loss(*arguments)

    state = torch.get_rng_state()
    unbroken = fit(small, epochs=4, **QUICK)
    assert torch.equal(state, torch.get_rng_state())
    monkeypatch.setattr(loop, "mean_loss", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(small, epochs=4, work_dir=tmp_path, **QUICK)
    assert fit(small, epochs=4, work_dir=tmp_path, **QUICK).manifest == unbroken.manifest
    assert len(rounds) == 5
    fit(small, epochs=1, work_dir=tmp_path, **QUICK)
    assert len(rounds) == 6  # Other settings never go on from that checkpoint.


def test_training_stops_early(dataset, monkeypatch):
    losses, mean_loss = [], loop.mean_loss
    monkeypatch.setattr(loop, "mean_loss", lambda *a: losses.append(mean_loss(*a)) or losses[-1])
    fit(dataset.select(range(12)), epochs=200, **QUICK)
    assert len(losses) == np.argmin(losses) + 6 < 200


def test_frames_alone(dataset):
    predictor = fit(dataset.select(range(10)), epochs=1, use_actions=False, window=2, **QUICK)
    frames, actions = dataset.frames(0), dataset[0].actions
    scores = [predictor.predict(frames, each).score for each in (actions, (actions + 1) % 3)]
    np.testing.assert_array_equal(*scores)
    assert predictor.window == 2


def test_many_controllers_are_held_out_whole(tmp_path):
    controllers = {f"lean-{n}": toy.Wanderer(n / 200) for n in range(45)}
    dataset = collect(tmp_path, toy.ENV_ID, controllers, 90, safety="cost", progress=False)
    predictor = fit(dataset, epochs=1, **QUICK)
    calibration = predictor.calibration()
    drivers = {e.info.controller for e in dataset if e.info.fingerprint in calibration.episodes}
    assert (calibration.scope, calibration.bounding_controllers) == ("new", 20)
    assert not drivers & set(predictor.manifest.model.training_controllers)


@pytest.mark.parametrize(
    ("episodes", "options", "message"),
    [
        (0, {}, "record 10 more"),
        (7, {}, "record 3 more"),
        (10, {"horizons": [3, 100]}, "long enough for the horizon 100"),
        (10, {"horizons": [0]}, "whole steps"),
        (10, {"model": "defualt"}, "did you mean 'default'"),
        (10, {"epochs": 0}, "epochs"),
        (10, {"device": "abacus"}, "cannot train on the device"),
    ],
)
def test_bad_requests_are_refused(dataset, episodes, options, message):
    with pytest.raises(Error, match=message):
        fit(dataset.select(range(episodes)), **QUICK | options)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_training_on_a_gpu(dataset):
    predictor = fit(dataset, epochs=4, device="cuda", **QUICK)
    assert all(each.brier < each.baseline_brier for each in predictor.manifest.quality)
