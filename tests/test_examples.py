"""The examples and the manual's code, run as a user would."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from gym_safety_predict import SafetyDataset
from gym_safety_predict.cli import commands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "training/README.md"]


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_carracing(run_example):
    pairs = re.findall(r"steps (\S+) .* there (\S+)", run_example("carracing.py"))
    assert len(pairs) == 6
    assert all(float(throughout) <= float(at) for at, throughout in pairs)


def test_vector_envs(run_example):
    assert "chances: [" in run_example("vector_envs.py")
    assert len(SafetyDataset("random-pushes")) > 16


def test_the_readmes_code_runs():
    blocks = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(encoding="utf-8"), re.DOTALL)
    names = {}
    exec("\n".join(blocks), names)
    assert 0 < names["info"]["safety_chance"] < 1


def test_every_command_in_the_manual_parses():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    lines = re.findall(r"^gym-safety-predict (.*)", text, re.MULTILINE)
    assert len(lines) > 8
    for name, *words in (shlex.split(line, comments=True) for line in lines):
        commands.commands[name].make_context(name, words)


@pytest.mark.parametrize(
    "page", [*PAGES, *ROOT.glob("zoo/*/README.md")], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
