"""The slower examples, and those for other libraries, each run as a user would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gym_safety_predict import SafetyDataset, SafetyPredictor

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)

    def run(*words, python=sys.executable):
        environment = os.environ | {"SDL_VIDEODRIVER": "dummy"}
        environment.pop("MINARI_DATASETS_PATH", None)
        return subprocess.check_output([python, *words], cwd=tmp_path, env=environment, text=True)

    return run


@pytest.mark.parametrize("script", ["tianshou_dqn.py", "torchrl_rollout.py"])
def test_chances_reach_the_library(run, script):
    count, low, high = re.search(r"(\d+) chances from (\S+) to (\S+)", run(script)).groups()
    assert int(count) >= 200
    assert float(low) < 0.2 < 0.8 < float(high)


def test_rl_baselines3_zoo(run):
    words = ["--algo", "dqn", "--env", "CartPole-v1", "--conf-file", "rl_zoo.yml", "--seed", "0"]
    assert "calibration_error" in run("-m", "rl_zoo3.train", *words, "--eval-freq", "-1")


@pytest.mark.parametrize(
    "python", [sys.executable, ROOT / ".venv/gymnasium-0.29/bin/python"], ids=["current", "0.29"]
)
def test_a_cleanrl_loop(run, python):
    cost = re.search(r"mean cost (\S+),", run("cleanrl_loop.py", python=python))[1]
    assert 0 < float(cost) < 1


def test_every_single_env_wrapper_on_gymnasium_0_29(run, tmp_path):
    program = """
import copy, gymnasium as gym, numpy as np, gym_safety_predict as package
from gymnasium.utils.env_checker import check_env
env = gym.make("CarRacing-v2", max_episode_steps=30)
print(gym.__version__, type(env.unwrapped).__module__)
env = package.SafetyLabelWrapper(gym.wrappers.FrameStack(env, 2), horizon=5)
env = package.SafetyPredictionWrapper(package.SafetyDatasetWrapper(env, "data"), "carracing")
env.reset(seed=0)
infos = [env.step(np.array([0, 0.3, 0]))[4] for _ in range(30)]
print(infos[-1]["safety_label"], infos[-1]["safety_ready"], infos[-1]["safety_chance"] > 0.5)
pole = package.SafetyPredictionWrapper(gym.make("gym_safety_predict/PixelCartPole-v0"), "cartpole")
check_env(gym.make(pole.spec), skip_render_check=True)
"""
    shown = run("-c", program, python=ROOT / ".venv/gymnasium-0.29/bin/python")
    assert "0.29.1 gymnasium.envs.box2d.car_racing\n1.0 1.0 True" in shown
    assert SafetyDataset(tmp_path / "data").frames(0).shape == (31, 96, 96, 3)


def test_own_controller(run, tmp_path):
    assert "recalibrated: " in run("own_controller.py", "--episodes", "4")
    assert SafetyPredictor.load(tmp_path / "my-carracing").controllers[0] == "towards-the-road"


def test_own_env(run, tmp_path):
    assert "'safety_ready': np.float64(1.0)" in run("own_env.py")
    quality = SafetyPredictor.load(tmp_path / "ledge-predictor").manifest.quality
    assert all(each.brier < each.baseline_brier for each in quality)


def test_own_predictor(run):
    lines = re.findall(r"pushing right: \[(.*)\]", run("own_predictor.py"))
    chances = [[float(word) for word in line.split()] for line in lines]
    assert chances[1] == pytest.approx(chances[0], abs=0.05)
    assert chances[2] == chances[0]
    assert chances[0][-1] < chances[0][1] / 2


def test_lunar_lander(run, tmp_path):
    assert "'safety_ready': np.float64(1.0)" in run("lunar_lander.py", "--episodes", "10")
    recipe = tmp_path / "lunar-lander.toml"
    recipe.write_text(re.sub(r"episodes = \d+", "episodes = 4", recipe.read_text()))
    command = Path(sys.executable).with_name("gym-safety-predict")
    assert "fresh: 4 unseen episodes" in run("run", recipe, python=command)


def test_sb3_training(run, tmp_path):
    assert "calibration_error" in run("sb3_training.py", "--steps", "2048")
    assert len(SafetyDataset(tmp_path / "ppo-episodes")) > 20
    assert SafetyPredictor.load(tmp_path / "ppo-predictor").calibration().scope == "one"


def test_minari(run):
    assert "identical frames: True" in run("minari_round_trip.py")


def test_dask(run):
    assert "20 episodes:" in run("dask_cluster.py")
