import numpy as np
import pytest
import torch
import toy
from PIL import Image

from gym_safety_predict import SafetyPredictError as Error
from gym_safety_predict import SafetyPredictionWrapper, SafetyPredictor, collect, fit
from gym_safety_predict.cli import main
from gym_safety_predict.data.frames import Preprocessing
from gym_safety_predict.data.window import Window
from gym_safety_predict.models.evaluators import distorted
from gym_safety_predict.models.paper import Target
from gym_safety_predict.training.model_training import as_scorer, family_for
from gym_safety_predict.training.recipes import Training
from gym_safety_predict.training.schedules import PlateauSchedule
from gym_safety_predict.training.tape import Tape

TINY = {"most_samples": 128, "window": 3, "calibrators": ["isotonic"], "progress": False}


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return toy.record(tmp_path_factory.mktemp("few"), range(10), max_episode_steps=25, noise=0.1)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return tmp_path_factory.mktemp("parts")


@pytest.mark.parametrize(
    ("model", "use_actions"),
    [("cnn", True), ("latent-lstm", False), ("composite-latent", True), ("composite-image", True)],
)
def test_each_model_goes_from_fit_to_the_wrapper(few, parts, tmp_path, model, use_actions):
    options = TINY | {"window": 1} if model == "cnn" else TINY
    fit(few, horizons=[1, 4], model=model, use_actions=use_actions, work_dir=parts, **options).save(
        tmp_path
    )
    predictor = SafetyPredictor.load(tmp_path)
    frames, actions, infos = toy.play(
        SafetyPredictionWrapper(toy.Drift(), tmp_path, horizon=4), 1, steps=9
    )
    offline = predictor.predict(frames, actions, horizon=4).score
    assert offline == pytest.approx([info["safety_score"] for info in infos], abs=1e-5)
    # An action changes the prediction that follows it, and none before.
    actions[5] = (actions[5] + 1) % 3
    moved = predictor.predict(frames, actions, horizon=4).score != offline
    assert not moved[:6].any()
    assert moved[6:].any() == use_actions or model.startswith("composite")


def test_parts_are_reused_and_a_composite_serves_other_horizons(few, parts, tmp_path):
    fit(few, horizons=[1, 4], model="latent-lstm", work_dir=parts, **TINY)
    shared = {path: path.stat().st_mtime_ns for path in parts.glob("*.safetensors")}
    predictor = fit(few, horizons=[1, 4], model="composite-latent", work_dir=parts, **TINY)
    assert all(path.stat().st_mtime_ns == time for path, time in shared.items())
    assert len(list(parts.glob("*VAE-*.safetensors"))) == 1
    assert len(list(parts.glob("CNNEvaluator-*.safetensors"))) == 1
    fresh = toy.record(tmp_path / "data", range(50, 54), max_episode_steps=12)
    other = predictor.calibrate(fresh, horizons=[2, 3, 4], calibrators=["isotonic"])
    old, new = (each.scorer.scored(fresh).scores[0] for each in (predictor, other))
    np.testing.assert_allclose(new[..., 2], old[..., 1], atol=1e-6)
    assert (new[..., 0] != new[..., 2]).any()
    with pytest.raises(Error, match="any horizon up to 4"):
        predictor.calibrate(fresh, horizons=5)
    other.save(tmp_path / "composite")
    with pytest.raises(SystemExit) as stop:
        main(
            [
                str(word)
                for word in (
                    "forecast",
                    tmp_path / "composite",
                    tmp_path / "data",
                    "--step",
                    5,
                    "--out",
                    tmp_path / "f.png",
                )
            ]
        )
    assert stop.value.code == 0
    assert Image.open(tmp_path / "f.png").width > 4 * 192


def test_the_exported_rollout_feeds_its_own_forecasts_back(few, parts):
    training = Training(model="composite-image", horizons=[1, 4], most_samples=128, window=3)
    with family_for(few, training, work_dir=parts, progress=False) as family, torch.no_grad():
        network = family.composite_image()
        frames = torch.from_numpy(family.lessons.preprocessing.batch(few.frames(0)[:3]))
        actions = torch.eye(3)
        hidden = cell = torch.zeros(1, *network.rollout.cell.state_shape)
        inputs = list(zip(network.encode(frames), network.standardised(actions), strict=True))
        for step in range(3 + 3):
            state, action = (x[None] for x in inputs[step])
            state, action, hidden, cell = network.rollout.cell(state, action, hidden, cell)
            if step >= 2:
                inputs.append((state[0], action[0]))
        expected = network.coder.decode(torch.stack([inputs[3][0], inputs[6][0]]))
    scorer = as_scorer(network, training, [few], family.lessons.preprocessing)
    outputs = scorer.run(
        frames[None].numpy(), actions[None].numpy(), scorer.empty_memory(1), np.array([2])
    )
    np.testing.assert_allclose(outputs[2][0, 0], expected, atol=1e-5)


def test_scoring_one_step_in_several_gives_the_same_scores_there(predictor, fresh_dataset):
    episodes, scorer = fresh_dataset.select(range(8)), predictor.scorer
    sparse = type(scorer)(scorer.spec.model_copy(update={"score_every": 11}), scorer.graph, b"")
    every, some = (np.concatenate(each.scored(episodes).scores) for each in (scorer, sparse))
    scored = ~np.isnan(some[:, 0, 0])
    assert scored.mean() == pytest.approx(1 / 11, abs=0.02)
    np.testing.assert_allclose(some[scored], every[scored], atol=1e-5)


def test_classes_are_resampled_to_one_to_one(dataset):
    target = Target(label=1, horizon=0)
    with Tape(
        dataset.select(range(20)), Preprocessing(height=4, width=4), Window(length=3), [1]
    ) as tape:
        schedule = PlateauSchedule.for_samples([tape, tape], 1000, 100, 1, target)
        labels = target.of_batch(tape.batch(schedule.epoch(tape, np.random.default_rng(0)), 1))
    assert sum(map(len, schedule.classes[0])) == tape.known_labels[0]
    assert len(schedule.classes[0][1]) > 1.3 * len(schedule.classes[0][0])
    assert set(labels.tolist()) == {0, 1}
    assert labels.mean() == pytest.approx(0.5, abs=0.01)
    assert [schedule.rate_at(9, plateaus) for plateaus in range(3)] == pytest.approx([1, 0.1, 0.01])


@pytest.mark.parametrize(
    ("task", "driver", "episodes"),
    [("carracing", "carracing-dqn-reckless", 3), ("cartpole", "cartpole-driver-3", 30)],
)
def test_the_robust_evaluators_work_on_inverted_colours_too(tmp_path, task, driver, episodes):
    dataset = collect(tmp_path, task, driver, episodes, progress=False)
    training = Training(
        model="composite-image", horizons=[1], evaluator="robust", most_samples=12_800
    )
    with family_for(dataset.select(range(1, episodes)), training, progress=False) as family:
        evaluator = family.evaluator()
    images = torch.from_numpy(dataset.frames(0, family.shared.preprocessing)) / 255
    torch.testing.assert_close(
        evaluator.judge(1 - images), evaluator.judge(images), atol=1e-3, rtol=1e-3
    )
    right = evaluator.judge(images).argmax(dim=1).numpy() == dataset[0].safe
    assert min(right[dataset[0].safe].mean(), right[~dataset[0].safe].mean()) > 0.75


def test_augmentation_changes_brightness_inverts_and_blurs():
    torch.manual_seed(0)
    images = torch.full((200, 64, 64), 0.2)
    images[:, 32, 32] = 0.7
    corner, beside = distorted(images)[:, [0, 32], [0, 33]].T
    assert (corner > 0.5).float().mean() == pytest.approx(0.5, abs=0.1)
    assert corner[corner < 0.5].std() > 0.02
    assert ((beside - corner).abs() > 0.01).float().mean() > 0.5
