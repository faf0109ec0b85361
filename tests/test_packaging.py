import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
SHIPPED = {
    "gym_safety_predict": "gym_safety_predict",
    "training": "gym_safety_predict/_recipes",
    "zoo": "gym_safety_predict/_zoo",
}


def test_a_wheel_from_the_sdist_holds_everything_and_runs_without_the_train_extra(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in SHIPPED:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "setup.cfg", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    expected = {
        f"{inside}/{path.relative_to(source / folder).as_posix()}"
        for folder, inside in SHIPPED.items()
        for path in (source / folder).rglob("*.*")
    }
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall(site)
    program = """
import sys
sys.modules.update(dict.fromkeys(["torch", "netcal", "numba", "onnx", "matplotlib"]))
from gym_safety_predict import shipped
from gym_safety_predict import cli, files
print(shipped.root("zoo"))
cli.main(["demo", "--steps", "30"])
"""
    shown = subprocess.check_output([sys.executable, "-c", program], cwd=site, text=True)
    assert str(site / SHIPPED["zoo"]) in shown
    assert "Wrote demo.gif" in shown


def test_the_zoo_is_small_and_has_model_cards_and_no_pickles():
    paths = list(ROOT.glob("zoo/*/*"))
    assert sum(path.stat().st_size for path in paths) < 20e6
    assert {path.suffix for path in paths} == {".json", ".onnx", ".safetensors", ".md"}
    assert all((path.parent / "README.md").exists() for path in paths)
