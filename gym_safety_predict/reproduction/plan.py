"""What a reproduction recipe holds, and the predictors that it compares."""

from dataclasses import dataclass
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from gym_safety_predict import records
from gym_safety_predict.report.results import Evaluation
from gym_safety_predict.training.recipes import FolderName, Training


class Size(records.Record):
    """How much data and training a reproduction gets."""

    horizons: tuple[PositiveInt, ...]
    #: Those that get predictors of their own, and that every predictor is tested on.
    tested: tuple[str, ...] = Field(min_length=1)
    #: For each controller. The others are for each tested one.
    train_episodes: int = Field(ge=2)
    calibration_episodes: int = Field(ge=4)
    test_episodes: PositiveInt
    epochs: PositiveInt
    most_samples: PositiveInt | None = None
    score_every: PositiveInt = 1
    #: For the conv-LSTM, whose forecasts cost the most.
    image_score_every: PositiveInt = 1


class ReproductionRecipe(records.Record):
    """A `reproduce` recipe."""

    name: FolderName
    env: str
    controllers: tuple[str, ...] = Field(min_length=1)
    seed: int = Field(ge=0)
    size: dict[FolderName, Size] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_tested(self) -> Self:
        for size in self.size.values():
            if strangers := set(size.tested) - set(self.controllers):
                raise ValueError(f"the tested {sorted(strangers)} are not among the controllers")
        return self


@dataclass(frozen=True)
class Variant:
    """One row of the tables."""

    model: str
    #: Trained on one controller's frames, and not on all controllers' frames and actions.
    specific: bool
    evaluator: str = "cnn"
    safety_loss: bool = True

    def __str__(self) -> str:
        name = f"{self.model}, {'specific' if self.specific else 'independent'}"
        name += f", {self.evaluator} evaluator" if self.model.startswith("composite") else ""
        return name if self.safety_loss else f"{name}, no safety loss"

    def training(self, size: Size) -> Training:
        """Its settings at this size."""
        is_image = self.model == "composite-image"
        settings = size.model_dump(include={"horizons", "epochs", "most_samples"})
        settings |= {"score_every": size.image_score_every if is_image else size.score_every}
        if self.model == "default":
            # Its samples are cheap: this takes no longer than the paper's CNNs do.
            settings |= {"epochs": min(size.epochs, 5), "most_samples": None}
        own = {"model": self.model, "evaluator": self.evaluator, "safety_loss": self.safety_loss}
        return records.validate(
            Training, {**settings, **own, "use_actions": not self.specific}, self
        )


VARIANTS = (
    *(
        Variant(model, specific)
        for model in ("default", "cnn", "latent-lstm")
        for specific in (True, False)
    ),
    Variant("composite-latent", True),
    Variant("composite-latent", True, "robust"),
    Variant("composite-latent", False),
    Variant("composite-latent", False, "robust"),
    Variant("composite-latent", False, "augmented"),
    Variant("composite-latent", False, safety_loss=False),
    Variant("composite-image", True),
    Variant("composite-image", False),
    Variant("composite-image", False, "robust"),
    Variant("composite-image", False, "augmented"),
)


class Result(records.Record):
    """A variant's tests, one for each tested controller, under each method of bounding."""

    episode: tuple[Evaluation, ...]
    paper: tuple[Evaluation, ...]
    cpu_seconds: float


class PartResult(records.Record):
    """A row of the paper's Table 12, at a 1:1 balance."""

    name: str
    accuracy: float
    fpr: float
    #: For a VAE: the squared error, summed over an image's pixels.
    reconstruction: float | None = None


class PartResults(records.Record):
    """The rows for some evaluators and a VAE."""

    rows: tuple[PartResult, ...]
    cpu_seconds: float
