import json
import shutil
import sys

import gymnasium as gym
import pytest
import toy
from PIL import Image

from gym_safety_predict import Rollouts, SafetyDataset, SafetyPredictor, shipped, zoo
from gym_safety_predict.cli import main
from gym_safety_predict.reproduction.plan import ReproductionRecipe
from gym_safety_predict.training import dqn, recipes

CONTROLLER_RECIPE = """# Un petit contrôleur.
name = "drifter"
env = "Drift-v0"
env_kwargs = { shape = [16, 30, 3] }
repeat = 2
steps = 300
learning_starts = 50
checkpoint_every = 100
selection_episodes = 1
replay_megabytes = 0.5
snapshots = { early = 100 }
"""
ENV = ["--env", toy.ENV_ID, "--env-kwargs", '{"shape": [16, 30, 3]}', "--safety", "cost"]


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


@pytest.fixture(scope="module")
def drifter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("controller")
    (folder / "recipe.toml").write_text(CONTROLLER_RECIPE, encoding="utf-8-sig", newline="\r\n")
    assert run("train-controller", folder / "recipe.toml", "--out", folder / "out") == 0
    return folder / "out" / "drifter"


def test_controller_training_resumes_within_its_memory(drifter, tmp_path, monkeypatch):
    recipe = recipes.read_recipe(recipes.ControllerRecipe, drifter.parents[1] / "recipe.toml")
    saved, buffers, save = [], [], dqn.save_checkpoint
    learn = dqn.DQN.learn

    def save_then_stop(*arguments):
        save(*arguments)
        saved.append(arguments[-1]["steps"])
        if saved == [100, 200]:
            raise KeyboardInterrupt

    monkeypatch.setattr(dqn, "save_checkpoint", save_then_stop)
    monkeypatch.setattr(
        dqn.DQN, "learn", lambda m, *a, **k: buffers.append(m.replay_buffer) or learn(m, *a, **k)
    )
    with pytest.raises(KeyboardInterrupt):
        dqn.train_controller(recipe, tmp_path)
    controller = zoo.load_controller(dqn.train_controller(recipe, tmp_path))
    assert saved == [100, 200, 300]
    assert 0.4e6 < buffers[0].observations.nbytes + buffers[0].next_observations.nbytes <= 0.5e6
    assert zoo.load_controller(tmp_path / "early").manifest.training_steps == 100
    actions = toy.play(gym.make(toy.ENV_ID, shape=(16, 30, 3)), 0, controller, 10)[1]
    assert actions[::2].tolist() == actions[1::2].tolist()


def test_collect_train_calibrate_evaluate(drifter, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    playing, quick = [*ENV, "--controller", drifter, "--episodes", 20], ["--calibrator", "beta"]
    assert run("collect", "data", *playing) == 0
    assert len(SafetyDataset("data")) == 20
    training = ["train", "data", "--out", "first", "--horizons", "2,5", "--epochs", 1, *quick]
    assert run(*training) == 0
    assert run(*training) == 1
    assert "already holds a predictor" in capsys.readouterr().err
    assert run("calibrate", "first", "data", "--out", "second") == 1
    assert run("calibrate", "first", "--out", "second", *playing, *quick) == 1
    assert capsys.readouterr().err.count("was trained on 10 of these 20") == 2
    assert run("calibrate", "first", "--out", "second", *playing, *quick, "--seed", 1) == 0
    assert len(SafetyPredictor.load("second").calibration().episodes) == 20
    assert len(list((tmp_path / "second").iterdir())) == 3
    assert run("evaluate", "second", *playing, "--seed", 2) == 0
    assert "20 unseen episodes" in capsys.readouterr().out
    assert json.loads((tmp_path / "evaluation/evaluation.json").read_text())["episodes"] == 20


def test_run_reuses_stages_but_never_stale_ones(drifter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_recipe(epochs, *options):
        sets = {"[[train]]": 10, "[[calibrate]]": 4, "[test.fresh]": 3}
        (tmp_path / "recipe.toml").write_text(
            f'name = "toy"\nenv = "{toy.ENV_ID}"\nsafety = "cost"\n'
            "env_kwargs = { shape = [16, 30, 3] }\n"
            f"training = {{ horizons = [2], epochs = {epochs} }}\n"
            + "".join(
                f"{table}\ncontrollers = ['{drifter}']\nepisodes = {count}\nseed = {count}\n"
                for table, count in sets.items()
            )
        )
        return run("run", "recipe.toml", *options)

    def stages():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/toy/*-*/**/*.*")}

    assert run_recipe(1) == 0
    first, finished = SafetyPredictor.load("runs/toy/predictor"), stages()
    assert (tmp_path / "runs/toy/reports/fresh/report.html").exists()
    assert run_recipe(1) == 0
    assert stages() == finished
    assert run_recipe(2) == 1  # The folder is taken, which shows before any work is done.
    assert stages() == finished
    assert run_recipe(2, "--out", "longer") == 0
    assert SafetyPredictor.load("longer").scorer.graph != first.scorer.graph
    assert finished.items() <= stages().items()


def test_the_demo_shows_the_car_leaving_the_road(tmp_path, capsys):
    assert run("demo", "--out", tmp_path / "demo.gif") == 0
    assert "Went off the road at step" in capsys.readouterr().out
    assert Image.open(tmp_path / "demo.gif").n_frames > 100


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (CONTROLLER_RECIPE.replace("repeat", "repaet"), "did you mean 'repeat'?"),
        (CONTROLLER_RECIPE.replace("300", "-3"), "steps: Input should be greater than 0"),
        (CONTROLLER_RECIPE.replace("drifter", "../up"), "name:"),
        (CONTROLLER_RECIPE.replace("repeat = 2", "actions = [7]"), "action 7 is not in"),
        ("name = ", "not valid TOML"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, capsys, recipe, message):
    (tmp_path / "recipe.toml").write_text(recipe, encoding="utf-8")
    assert run("train-controller", tmp_path / "recipe.toml", "--out", tmp_path / "out") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_shipped_recipes_make_everything_in_the_zoo(capsys):
    made = []
    for path in shipped.root("training").glob("*.toml"):
        if path.name.startswith("paper-"):
            assert set(recipes.read_recipe(ReproductionRecipe, path.stem).size) == {
                "paper",
                "small",
            }
            continue
        kind = recipes.ControllerRecipe if "-dqn" in path.name else recipes.PredictorRecipe
        recipe = recipes.read_recipe(kind, path.stem)
        made += [recipe.name, *getattr(recipe, "snapshots", ())]
    assert sorted(made) == sorted([*zoo.predictors(), *zoo.controllers(), "quickstart"])
    assert run("zoo") == 0
    listing = capsys.readouterr().out
    assert all(name in listing for name in made if name != "quickstart")


def test_a_controller_that_is_there_is_not_trained_over(drifter, tmp_path, capsys):
    shutil.copytree(drifter, tmp_path / "drifter")
    assert run("train-controller", drifter.parents[1] / "recipe.toml", "--out", tmp_path) == 1
    assert "already there" in capsys.readouterr().err


def test_a_changed_constant_in_your_module_changes_the_stage(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    identities = set()
    for action in (0, 2, 2):
        (tmp_path / "mine.py").write_text(f"GO = {action}{' ' * action}\ndef drive(_): return GO\n")
        monkeypatch.delitem(sys.modules, "mine", raising=False)
        identities.add(Rollouts(toy.ENV_ID, "mine:drive", 1).identity())
    assert len(identities) == 2
