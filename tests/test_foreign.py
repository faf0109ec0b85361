"""Models that we did not train."""

import numpy as np
import pytest
import torch
import toy

from gym_safety_predict import SafetyPredictError as Error
from gym_safety_predict import SafetyPredictionWrapper, SafetyPredictor, evaluate, vector
from gym_safety_predict.export import to_onnx

QUICK = {"horizons": 3, "calibrators": ["isotonic"]}


@pytest.fixture(scope="module")
def few(dataset):
    return dataset.select(range(40))


def row(frame):
    return (frame[0, :, 0] / 255).astype(np.float32)


def logit(rows):
    return 4 - 10 * np.abs(rows @ np.linspace(-1.1, 1.1, 30) / (rows.sum(axis=1) + 1e-3))


def chance(rows):
    return 1 / (1 + np.exp(-logit(rows)))


class Module(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout, self.norm = torch.nn.Dropout(), torch.nn.BatchNorm1d(1, eps=1e-9)

    def forward(self, rows):
        place = self.dropout(rows) @ torch.linspace(-1.1, 1.1, 30) / (rows.sum(dim=1) + 1e-3)
        return self.norm(4 - 10 * place.abs()[:, None])


def scores(predictor):
    infos = toy.play(SafetyPredictionWrapper(toy.Drift(), predictor), 1, steps=30)[2]
    return [info["safety_score"] for info in infos]


EXPECTED = chance(np.array([row(frame) for frame in toy.play(toy.Drift(), 1, steps=30)[0]]))


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (chance, {}),
        (lambda x: 1 - chance(x)[:, None], {"safe_class": 0}),
        (lambda x: torch.tensor(logit(x), requires_grad=True), {"output": "logit"}),
        (lambda x: np.stack([0 * logit(x) + 2, logit(x) + 2], 1), {"output": "class-logits"}),
        (
            lambda x: np.stack([chance(x), 1 - chance(x)], 1),
            {"output": "class-probabilities", "safe_class": 0},
        ),
    ],
)
def test_every_form_of_output(few, function, options):
    predictor = SafetyPredictor.from_function(function, few, preprocess=row, **QUICK, **options)
    assert scores(predictor) == pytest.approx(EXPECTED, abs=1e-6)


def test_calibration_mends_an_overconfident_model(dataset, fresh_dataset):
    options = {"preprocess": row, "output": "logit", **QUICK}
    predictor = SafetyPredictor.from_function(lambda x: 4 * logit(x) + 5, dataset, **options)
    results = evaluate(predictor, fresh_dataset).head("at", 3).overall
    assert results.everything.chance["ece"].value < results.everything.score["ece"].value / 3
    assert results.coverage >= 0.9


def test_windows_and_actions_arrive_oldest_first_live_offline_and_batched(few):
    def function(frames, actions):
        assert frames.shape[1:] == (4, 14, 30, 3)
        return np.stack([frames[:, 0, 0, 15, 0] / 255, actions[:, -1, 2]], axis=1)

    options = {"horizons": [2, 5], "window": 4, "use_actions": True, "calibrators": ["isotonic"]}
    predictor = SafetyPredictor.from_function(function, few, **options)
    frames, actions, infos = toy.play(SafetyPredictionWrapper(toy.Drift(), predictor), 1, steps=20)
    live = [info["safety_score"] for info in infos]
    assert live[3:] == pytest.approx(frames[:-3, 0, 15, 0] / 255)
    assert [info["safety_ready"] for info in infos[:5]] == [0, 0, 0, 1, 1]
    assert predictor.predict(frames, actions).score.tolist() == live
    assert predictor.predict(frames, actions, horizon=5).score[1:].tolist() == list(actions == 2)
    envs = vector.SafetyPredictionWrapper(toy.gym.make_vec(toy.ENV_ID, 2), predictor)
    envs.reset(seed=0)
    assert [envs.step(np.array([0, a]))[4]["safety_score"][1] for a in actions] == live[1:]


def test_a_module_is_left_as_it_was_found(few, tmp_path):
    module, random = Module().double().train(), torch.get_rng_state()
    before = {name: value.clone() for name, value in module.state_dict().items()}
    predictor = SafetyPredictor.from_torch(module, few, preprocess=row, output="logit", **QUICK)
    assert module.training
    torch.testing.assert_close(dict(module.state_dict()), before)
    assert torch.equal(torch.get_rng_state(), random)
    predictor.save(tmp_path)
    assert scores(SafetyPredictor.load(tmp_path, preprocess=row)) == pytest.approx(
        EXPECTED, abs=1e-5
    )


def test_an_onnx_file_with_a_fixed_batch_of_one(few, tmp_path):
    (tmp_path / "model.onnx").write_bytes(to_onnx(Module(), {"x": torch.rand(1, 30)}, ["y"]))
    options = {"preprocess": row, "output": "logit", **QUICK}
    predictor = SafetyPredictor.from_onnx(tmp_path / "model.onnx", few, **options)
    assert scores(predictor) == pytest.approx(EXPECTED, abs=1e-5)


def test_a_calibration_is_loaded_only_for_its_own_function(few, tmp_path):
    predictor = SafetyPredictor.from_function(chance, few, preprocess=row, **QUICK)
    predictor.save(tmp_path)
    assert SafetyPredictor.load(tmp_path, chance, preprocess=row).manifest == predictor.manifest
    with pytest.raises(Error, match=r"load\(folder, function=...\)"):
        SafetyPredictionWrapper(toy.Drift(), tmp_path)
    for function, preprocess in [(lambda x: chance(x) ** 2, row), (chance, lambda x: row(x) ** 2)]:
        with pytest.raises(Error, match="other outputs"):
            SafetyPredictor.load(tmp_path, function, preprocess=preprocess)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (logit, {}, "output='logit'"),
        (lambda x: np.stack([chance(x)] * 2, 1), {}, "class-probabilities"),
        (lambda x: np.full(len(x), np.nan), {}, "NaN"),
        (lambda x: 0.5, {}, "each of 6 windows"),
        (lambda x: x.shape[9], {}, r"IndexError.*float32 \(6, 30\)"),
        (lambda x: np.random.default_rng().random(len(x)), {}, "dropout"),
        (chance, {"output": "logits"}, "'logit'"),
        (chance, {"windw": 3}, "did you mean 'window'"),
    ],
)
def test_a_model_that_does_not_fit_its_description_is_refused(few, function, options, message):
    with pytest.raises(Error, match=message):
        SafetyPredictor.from_function(function, few, preprocess=row, **QUICK, **options)
