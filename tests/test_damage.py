"""Damaged, foreign and outsized files are refused by name, and never change an answer."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from gym_safety_predict import (
    SafetyDataset,
    SafetyPredictError,
    SafetyPredictor,
    files,
    storage,
    zoo,
)

STORED = Path(__file__).parent / "stored" / "v1"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "données à moi")


def answers(folder):
    dataset = SafetyDataset(folder / "dataset")
    predictor = SafetyPredictor.load(folder / "predictor")
    controller, found = zoo.load_controller(folder / "controller"), []
    for index, episode in enumerate(dataset):
        frames = dataset.frames(index)
        said = predictor.predict(frames, episode.actions, horizon=10, label="throughout")
        controller.reset()
        found.append(
            {key: values.astype(float).tolist() for key, values in vars(said).items()}
            | {"frames": int(frames.sum()), "reward": episode.rewards.sum()}
            | {"labels": dataset.labels(3)[index].tolist(), "seed": episode.info.seed}
            | {"choices": [controller(frame) for frame in frames]}
        )
    return found


def test_format_version_1_opens_with_the_same_answers(stored):
    expected = json.loads((stored / "answers.json").read_text())
    for ours, theirs in zip(answers(stored), expected, strict=True):
        assert ours.keys() == theirs.keys()
        for key, values in theirs.items():
            np.testing.assert_allclose(ours[key], values, atol=1e-3, err_msg=key)


def test_a_manifest_that_an_editor_has_saved_again_opens(stored):
    for path in stored.glob("*/*.json"):
        text = json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True)
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert answers(stored) == answers(STORED)


@pytest.mark.parametrize("part", ["dataset", "predictor", "controller"])
def test_no_damage_changes_an_answer_in_silence(stored, part):
    expected, random, refusals = answers(stored), np.random.default_rng(0), 0
    for path in sorted(each for each in (stored / part).rglob("*") if each.is_file()):
        whole = path.read_bytes()
        for trial in range(30):
            content, place = bytearray(whole), random.integers(len(whole))
            content[place] ^= 1 << random.integers(3 if trial % 2 else 8)
            path.write_bytes(content if trial > 2 else (b"", whole[:place], b"[" * 10**5)[trial])
            try:
                assert answers(stored) == expected
            except SafetyPredictError as error:
                assert path.name in str(error)
                assert "\n" not in str(error)
                refusals += 1
        path.write_bytes(whole)
    assert refusals > 50


@pytest.mark.parametrize(
    "pattern", ["predictor/*.onnx", "*/predictor.json", "dataset/episodes", "dataset/*/*.zip"]
)
def test_a_link_out_of_the_folder_is_not_followed(stored, pattern):
    path = next(stored.glob(pattern))
    path.symlink_to(path.rename(stored / "elsewhere"))
    with pytest.raises(SafetyPredictError, match=f"{path.name} is a link"):
        answers(stored)


@pytest.mark.parametrize("pattern", ["predictor/*.onnx", "dataset/*/*.zip"])
def test_a_pipe_is_not_waited_for(stored, pattern):
    path = next(stored.glob(pattern))
    path.unlink()
    os.mkfifo(path)
    with pytest.raises(SafetyPredictError, match="regular file"):
        answers(stored)


def with_graph(folder, graph):
    old = SafetyPredictor.load(folder)
    model = old.manifest.model.model_copy(update={"graph_sha256": files.sha256(graph)})
    manifest = old.manifest.model_copy(update={"model": model})
    storage.write(folder, manifest, graph, old.scorer.weights, overwrite=True)


@pytest.mark.parametrize(
    "location", ["weights.bin", "../{folder.name}/weights.bin", "{folder}/weights.bin"]
)
def test_a_graph_reads_no_other_file(stored, monkeypatch, location):
    monkeypatch.chdir(stored)
    model = onnx.load(next(stored.glob("predictor/*.onnx")))
    tensor = max(model.graph.initializer, key=lambda each: len(each.raw_data))
    Path("weights.bin").write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, location.format(folder=stored))
    tensor.ClearField("raw_data")
    with_graph(stored / "predictor", model.SerializeToString())
    with pytest.raises(SafetyPredictError, match=r"model-\w+\.onnx"):
        SafetyPredictor.load(stored / "predictor")


def test_another_model_s_graph_is_refused(stored):
    with_graph(stored / "predictor", (stored / "controller/model.onnx").read_bytes())
    with pytest.raises(SafetyPredictError, match="onnx does not fit its manifest"):
        SafetyPredictor.load(stored / "predictor")


@contextlib.contextmanager
def replacing(folder, name):
    """Write another member of this name into one of the episodes."""
    path = next(folder.glob("dataset/episodes/*.zip"))
    with (
        zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for other in set(old.namelist()) - {name}:
            new.writestr(other, old.read(other))
        with new.open(name, "w") as member:
            yield member


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_pickle_in_an_episode_is_not_run(stored, monkeypatch):
    monkeypatch.chdir(stored)
    with replacing(stored, "actions.npy") as member:
        np.save(member, np.array([Trap()]))
    with pytest.raises(SafetyPredictError, match="damaged"):
        SafetyDataset("dataset")
    assert not Path("ran").exists()


def test_safety_that_is_not_true_or_false_is_refused(stored):
    steps = SafetyDataset(stored / "dataset")[0].info.steps
    for path in sorted(stored.glob("dataset/episodes/*.zip"))[1:]:
        path.unlink()
    with replacing(stored, "safe.npy") as member:
        np.save(member, np.ones(steps + 1, int))
    with pytest.raises(SafetyPredictError, match="bool safety"):
        SafetyDataset(stored / "dataset")


CAPPED = """
import resource, sys
from gym_safety_predict import SafetyDataset, SafetyPredictError, SafetyPredictor
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20),) * 2)
for folder in sys.argv[1:]:
    try:
        SafetyDataset(folder + "/dataset").frames(0), SafetyPredictor.load(folder + "/predictor")
    except SafetyPredictError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_outsized_files_are_refused_under_a_cap_on_memory(tmp_path):
    causes = ["limit of 64 MB", "limit of 1024 MB", "larger than the limit", "damaged", "8192"]
    folders = [shutil.copytree(STORED, tmp_path / str(n)) for n in range(len(causes))]
    os.truncate(folders[0] / "predictor/predictor.json", 8 << 30)
    os.truncate(next(folders[1].glob("predictor/*.onnx")), 8 << 30)
    with replacing(folders[2], "safe.npy") as member:
        for _ in range(300):
            member.write(bytes(1 << 20))
    with replacing(folders[3], "rewards.npy") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(member, header)
    path = folders[4] / "dataset/dataset.json"
    path.write_text(path.read_text().replace("[14,30,3]", "[100000,100000,3]"))
    lines = subprocess.check_output(
        [sys.executable, "-c", CAPPED, *folders], text=True
    ).splitlines()
    for line, folder, cause in zip(lines, folders, causes, strict=True):
        assert str(folder) in line
        assert cause in line
