"""Each page's code blocks, run in an empty folder. The README's are among the quick tests."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from gym_safety_predict import SafetyPredictionWrapper

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in sorted(DOCS.glob("*.md")) if blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_python(page, tmp_path):
    check = "assert 0 < env.get_wrapper_attr('predictor').horizons[0]"
    program = "\n".join([*blocks(page, "python"), check])
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize(("block", "made"), [(0, "other"), (1, "runs/quickstart/predictor")])
def test_commands(block, made, tmp_path):
    for line in blocks(DOCS / "commands.md", "sh")[block].splitlines():
        words = [sys.executable, "-m", "gym_safety_predict", *shlex.split(line)[1:]]
        subprocess.run(words, cwd=tmp_path, check=True)
    env = SafetyPredictionWrapper(gym.make("gym_safety_predict/PixelCartPole-v0"), tmp_path / made)
    assert 0 < env.reset(seed=0)[1]["safety_chance"] < 1
