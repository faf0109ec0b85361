"""A predictor as a folder: a JSON manifest, an ONNX graph and safetensors weights."""

import contextlib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, StringConstraints, field_validator, model_validator

from gym_safety_predict import files, records
from gym_safety_predict.data.familiarity import Familiar
from gym_safety_predict.data.frames import Preprocessing
from gym_safety_predict.data.labels import rising_horizons
from gym_safety_predict.data.spaces import EnvSpec
from gym_safety_predict.data.window import Window
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.stats.alarms import Alarm
from gym_safety_predict.stats.grid import Grid

MANIFEST = "predictor.json"

Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


class ForeignSpec(records.Record):
    """How to call a model that someone else trained."""

    output: Literal["probability", "logit", "class-probabilities", "class-logits"]
    safe_class: Literal[0, 1]
    has_window_axis: bool
    #: Whether it needs the user's `preprocess` function.
    preprocessed: bool
    #: Its outputs on made-up frames, by which `load` recognises the user's code.
    probe: tuple[float | None, ...] = ()


class ModelSpec(records.Record):
    """A trained model: what it takes, what it gives, and what it learnt from."""

    name: str
    env: EnvSpec
    preprocessing: Preprocessing | None
    window: Window
    horizons: tuple[PositiveInt, ...]
    uses_actions: bool
    #: For a model that forecasts, the longest horizon that it can be calibrated for.
    horizon_limit: PositiveInt | None = None
    #: Calibration and evaluation score one step in this many.
    score_every: PositiveInt = 1
    foreign: ForeignSpec | None = None
    graph_sha256: Digest | None
    weights_sha256: Digest | None = None
    training_controllers: tuple[str, ...] = ()
    #: The fingerprints of the episodes that it was trained or early-stopped on.
    training_episodes: tuple[str, ...] = ()
    #: The same episodes by controller and seed, which a replay that differs a little shares.
    training_seeds: dict[str, tuple[int, ...]] = Field(default_factory=dict)

    @field_validator("horizons")
    @classmethod
    def _check_horizons(cls, horizons: tuple[int, ...]) -> tuple[int, ...]:
        if horizons != rising_horizons(horizons):
            raise ValueError("expected horizons in rising order")
        return horizons

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of a frame as the model's scorer takes it."""
        small = self.preprocessing
        return (small.height, small.width) if small else self.env.frame_shape

    @property
    def digest(self) -> str:
        """Differs between models that score differently."""
        return files.sha256(
            self.model_dump_json(exclude={"training_episodes", "training_seeds"}).encode()
        )


class CalibrationSet(records.Record):
    """Calibrations of every head, for one controller or for a new one."""

    #: "one": the controller that drove. "new": any controller like those that drove.
    scope: Literal["one", "new"]
    controller: str | None
    #: The variant of the task's env that it holds for.
    variant: str | None = None
    #: The controllers whose episodes give the bounds.
    bounding_controllers: int
    alpha: float
    method: str
    #: The first `opening_steps` observations of an episode use `opening`.
    opening_steps: int
    opening: Grid | None
    main: Grid
    #: The frames that it was made on, in the opening and after it.
    familiar_opening: Familiar | None
    familiar: Familiar
    #: The first is the default.
    alarms: tuple[Alarm, ...] = Field(min_length=1)
    #: As in `EnvSpec`: which safety its chances are of.
    custom_safety: bool
    longest_episode: PositiveInt
    episodes: tuple[str, ...]


class Quality(records.Record):
    """How the default calibration did on test episodes, for one label and horizon."""

    label: str
    horizon: int
    test_episodes: int
    brier: float | None
    baseline_brier: float | None
    ece: float | None
    half_width: float | None


class Manifest(records.Record):
    """The content of `predictor.json`."""

    format: Literal["gym-safety-predict predictor"] = "gym-safety-predict predictor"
    version: int = 1
    model: ModelSpec
    #: For each variant of the env, the first is the default.
    calibrations: tuple[CalibrationSet, ...] = Field(min_length=1)
    quality: tuple[Quality, ...] = ()

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        for each in self.calibrations:
            rows = [*each.main, *(each.opening or ())]
            if any(len(row) != len(self.model.horizons) for row in rows):
                raise ValueError("expected a calibration for each label and horizon")
            if any(alarm.horizon not in self.model.horizons for alarm in each.alarms):
                raise ValueError("expected alarms on the model's horizons")
        return self


def _model_files(folder: Path, model: ModelSpec) -> list[tuple[Path, str | None]]:
    """Files are named by content, so a save cannot damage the predictor that it replaces."""
    digests = {"model-{}.onnx": model.graph_sha256, "weights-{}.safetensors": model.weights_sha256}
    return [(folder / name.format(str(digest)[:8]), digest) for name, digest in digests.items()]


def graph_path(folder: Path, model: ModelSpec) -> Path:
    """Where a model's graph is."""
    return _model_files(folder, model)[0][0]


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
    """Write the files that a model has."""
    for (path, digest), content in zip(_model_files(folder, model), (graph, weights), strict=True):
        if digest:
            files.write_bytes(path, content)


def read_model(folder: Path, model: ModelSpec) -> tuple[bytes, bytes]:
    """Read and verify a model's graph and weights; empty where it has none."""
    graph, weights = (
        files.read_verified(path, digest) if digest else b""
        for path, digest in _model_files(folder, model)
    )
    return graph, weights


def write(folder: Path, manifest: Manifest, graph: bytes, weights: bytes, overwrite: bool) -> None:
    """Save, so that the folder holds the old predictor or the new one at every moment."""
    check_free(folder, overwrite)
    stale = set()
    with contextlib.suppress(SafetyPredictError):
        stale = set(_model_files(folder, records.load(Manifest, folder / MANIFEST).model))
    write_model(folder, manifest.model, graph, weights)
    records.save(folder / MANIFEST, manifest)
    for path, _ in stale - set(_model_files(folder, manifest.model)):
        path.unlink(missing_ok=True)
