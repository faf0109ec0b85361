"""A predictor as a folder: a JSON manifest, an ONNX graph and safetensors weights."""

import contextlib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, StringConstraints, model_validator

from gym_safety_predict import files
from gym_safety_predict.data.frames import Preprocessing
from gym_safety_predict.data.spaces import EnvSpec
from gym_safety_predict.data.window import Window
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.stats.grid import Grid

MANIFEST = "predictor.json"

Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


class ModelSpec(files.Record):
    """A trained model: what it takes, what it gives, and what it learnt from."""

    name: str
    env: EnvSpec
    preprocessing: Preprocessing
    window: Window
    horizons: tuple[PositiveInt, ...] = Field(min_length=1)
    uses_actions: bool
    graph_sha256: Digest
    weights_sha256: Digest
    training_controllers: tuple[str, ...]
    #: The fingerprints of the episodes that it was trained or early-stopped on.
    training_episodes: tuple[str, ...]


class CalibrationSet(files.Record):
    """Calibrations of every head, for one controller or for a new one."""

    #: "one": the controller that drove. "new": any controller like those that drove.
    scope: Literal["one", "new"]
    controller: str | None
    #: The controllers whose episodes give the bounds.
    bounding_controllers: int
    alpha: float
    method: str
    #: The first `opening_steps` observations of an episode use `opening`.
    opening_steps: int
    opening: Grid | None
    main: Grid
    episodes: tuple[str, ...]


class Quality(files.Record):
    """How the default calibration did on test episodes, for one label and horizon."""

    label: str
    horizon: int
    test_episodes: int
    brier: float | None
    baseline_brier: float | None
    ece: float | None
    half_width: float | None


class Manifest(files.Record):
    """The content of `predictor.json`."""

    format: Literal["gym-safety-predict predictor"] = "gym-safety-predict predictor"
    version: int = 1
    model: ModelSpec
    #: The first is the default.
    calibrations: tuple[CalibrationSet, ...] = Field(min_length=1)
    quality: tuple[Quality, ...] = ()

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        for each in self.calibrations:
            rows = [*each.main, *(each.opening or ())]
            if any(len(row) != len(self.model.horizons) for row in rows):
                raise ValueError("expected a calibration for each label and horizon")
        return self


def graph_path(folder: Path, model: ModelSpec) -> Path:
    """Files are named by content, so a save cannot damage the predictor that it replaces."""
    return folder / f"model-{model.graph_sha256[:8]}.onnx"


def weights_path(folder: Path, model: ModelSpec) -> Path:
    """Where the torch weights are."""
    return folder / f"weights-{model.weights_sha256[:8]}.safetensors"


def check_free(folder: Path, overwrite: bool) -> None:
    """Refuse a place that a predictor cannot, or may not, be saved in."""
    if folder.exists() and not folder.is_dir():
        raise SafetyPredictError(f"{folder} is a file; a predictor is saved as a folder")
    if (folder / MANIFEST).exists() and not overwrite:
        raise SafetyPredictError(
            f"{folder} already holds a predictor; choose another folder, or replace it with "
            "overwrite=True (--overwrite)"
        )


def write_model(folder: Path, model: ModelSpec, graph: bytes, weights: bytes) -> None:
    """Write a model's two files."""
    files.write_bytes(graph_path(folder, model), graph)
    files.write_bytes(weights_path(folder, model), weights)


def read_model(folder: Path, model: ModelSpec) -> tuple[bytes, bytes]:
    """Read and verify a model's graph and weights."""
    return (
        files.read_verified(graph_path(folder, model), model.graph_sha256),
        files.read_verified(weights_path(folder, model), model.weights_sha256),
    )


def write(folder: Path, manifest: Manifest, graph: bytes, weights: bytes, overwrite: bool) -> None:
    """Save, so that the folder holds the old predictor or the new one at every moment."""
    check_free(folder, overwrite)
    stale = set()
    with contextlib.suppress(SafetyPredictError):
        old = files.read_versioned(Manifest, folder / MANIFEST).model
        stale = {graph_path(folder, old), weights_path(folder, old)}
    write_model(folder, manifest.model, graph, weights)
    files.write_record(folder / MANIFEST, manifest)
    for path in stale - {graph_path(folder, manifest.model), weights_path(folder, manifest.model)}:
        path.unlink(missing_ok=True)
