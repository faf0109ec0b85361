"""What TOML recipes may hold, and reading them."""

import io
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from gym_safety_predict import files, records, shipped
from gym_safety_predict.data.labels import rising_horizons
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.stats.calibration import FEWEST_EPISODES

_LARGEST_RECIPE = 1 << 20


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError(
            f"it names a folder, so use letters, digits, '-', '_' and '.'; got {name!r}"
        )
    return name


FolderName = Annotated[str, AfterValidator(_folder_name)]


class ControllerRecipe(records.Record):
    """A `train-controller` recipe. Steps count the DQN's decisions."""

    name: FolderName
    env: str
    env_kwargs: dict[str, Any] = Field(default_factory=dict)
    actions: tuple[int, ...] | tuple[tuple[float, ...], ...] | None = None
    repeat: PositiveInt = 4
    stack: int = Field(default=3, gt=0, le=64)
    #: The grey level, from 0 to 1, that the network reads as zero.
    background: float = Field(default=0.5, ge=0, le=1)
    #: Show the network the newest frame, and the changes between frames in place of the older ones.
    differences: bool = False
    steps: PositiveInt
    seed: int = Field(default=0, ge=0, lt=2**31)
    patience: PositiveInt | None = None
    reward_scale: PositiveFloat = 1.0
    replay_megabytes: PositiveFloat = 1000
    learning_starts: PositiveInt = 2000
    learning_rate: PositiveFloat = 5e-4
    batch_size: PositiveInt = 64
    train_every: PositiveInt = 4
    gamma: float = Field(default=0.98, gt=0, le=1)
    n_steps: PositiveInt = 3
    target_update_every: PositiveInt = 1000
    exploration_steps: PositiveInt = 20_000
    final_exploration: float = Field(default=0.02, ge=0, le=1)
    checkpoint_every: PositiveInt = 10_000
    selection_episodes: PositiveInt = 10
    #: Further controllers to keep, by name, from the first checkpoint at or after a step.
    snapshots: dict[FolderName, PositiveInt] = Field(default_factory=dict)


class Training(records.Record):
    """How to train a model; see `fit`."""

    horizons: tuple[int, ...]
    model: Literal["default", "cnn", "latent-lstm", "composite-latent", "composite-image"] = (
        "default"
    )
    epochs: PositiveInt = 20
    seed: int = Field(default=0, ge=0)
    use_actions: bool = True
    window: PositiveInt | None = None
    history: int | None = Field(default=None, ge=0)
    frame_size: int | None = Field(default=None, ge=8, le=512)
    label: Literal["at", "throughout"] = "throughout"
    evaluator: Literal["cnn", "augmented", "robust"] = "cnn"
    safety_loss: bool = True
    most_samples: PositiveInt | None = None
    score_every: PositiveInt | None = None

    @field_validator("model", mode="before")
    @classmethod
    def _suggest_model(cls, model: Any) -> Any:
        names = list(get_args(cls.model_fields["model"].annotation))
        if model not in names:
            raise ValueError(f"unknown model {model!r}{records.suggestion(str(model), names)}")
        return model

    @field_validator("horizons", mode="before")
    @classmethod
    def _sort_horizons(cls, horizons: Any) -> tuple[int, ...]:
        return rising_horizons(horizons)


class Episodes(records.Record):
    """Episodes to play. In a controller's name, `{first..last}` stands for each number between."""

    controllers: tuple[str, ...] = Field(min_length=1)
    episodes: PositiveInt
    seed: int = Field(ge=0)
    #: Another env than the recipe's.
    env: str | None = None
    #: Other keywords for it than the recipe's.
    env_kwargs: dict[str, Any] | None = None
    #: Store the frames of calibration or test episodes too, and not only their scores.
    keep_frames: bool = False


class PredictorRecipe(records.Record):
    """A `run` recipe: collect, train, calibrate and test."""

    name: FolderName
    env: str
    env_kwargs: dict[str, Any] = Field(default_factory=dict)
    #: For an env with no built-in task: a cost in `info`, or a function's "module:name".
    safety: str | None = None
    frames: str | None = None
    training: Training
    alpha: float = Field(default=0.05, ge=0.001, lt=0.5)
    alarm_lead: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    train: tuple[Episodes, ...] = Field(min_length=1)
    #: Each gives one calibration, and the first the default.
    calibrate: tuple[Episodes, ...] = Field(min_length=1)
    #: Each gives a report of its name, and the first the predictor's recorded quality.
    test: dict[FolderName, Episodes] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_sets(self) -> Self:
        if isinstance(self.alarm_lead, tuple) and self.alarm_lead[0] > self.alarm_lead[1]:
            raise ValueError("expected the shortest lead first in alarm_lead")
        if sum(each.episodes for each in self.train) < 2:
            raise ValueError("training needs at least 2 episodes")
        if min(each.episodes for each in self.calibrate) < FEWEST_EPISODES:
            raise ValueError(f"each calibration needs at least {FEWEST_EPISODES} episodes")
        seeds = [each.seed for each in (*self.train, *self.calibrate)]
        seeds += {each.seed for each in self.test.values()}  # Tests may share tracks, to pair them.
        if len(set(seeds)) < len(seeds):
            raise ValueError(f"each set of episodes needs a seed of its own, got {seeds}")
        return self


def read_recipe(kind: type[records.RecordT], name_or_path: files.PathLike) -> records.RecordT:
    """Read a recipe from a file, or one that ships with the package by its name."""
    path = Path(name_or_path)
    if not path.is_file():
        named = {recipe.stem: recipe for recipe in sorted(shipped.root("training").glob("*.toml"))}
        if str(name_or_path) not in named:
            hint = records.suggestion(path.stem, list(named))
            raise SafetyPredictError(f"{path} is neither a file nor a shipped recipe{hint}")
        path = named[str(name_or_path)]
    try:
        content = io.BytesIO(files.read(path, _LARGEST_RECIPE))
        values = tomllib.loads(io.TextIOWrapper(content, "utf-8-sig").read())
    except UnicodeDecodeError:
        raise SafetyPredictError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SafetyPredictError(f"{path} is not valid TOML: {error}") from None
    return records.validate(kind, values, path)
