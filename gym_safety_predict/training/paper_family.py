"""Training the paper's predictors, part by part, with its rules."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import filelock
import safetensors.torch

from gym_safety_predict import files
from gym_safety_predict.data.labels import label_index
from gym_safety_predict.errors import SafetyPredictWarning
from gym_safety_predict.models import composite, monolithic
from gym_safety_predict.models.evaluators import Evaluator, evaluator_kind
from gym_safety_predict.models.network import Inputs, Network
from gym_safety_predict.models.paper import Classifier, Target
from gym_safety_predict.models.vae import VAE
from gym_safety_predict.training.checkpoints import load_tensors, save_tensors, weights_of
from gym_safety_predict.training.lessons import Lessons, built
from gym_safety_predict.training.schedules import PlateauSchedule

Part = TypeVar("Part", bound=Network)
#: The paper allows a VAE 500 epochs where it allows a predictor 100.
_VAE_EPOCHS = 5
_BATCH = 128
#: A forecaster's batch, and what one of its samples counts for against `most_samples`.
_FORECASTING = {composite.LatentForecaster: (64, 1), composite.ImageForecaster: (16, 8)}


@dataclass(frozen=True, eq=False)
class Family:
    """Trains parts, or takes them from `folder` if the same data and settings made them before.

    Attributes:
        lessons: The predictor's own data and settings.
        folder: Where parts are kept.
        shared: The data of the VAE and the evaluator, which may be more than the predictor's own.
    """

    lessons: Lessons
    folder: Path
    shared: Lessons

    def cnn(self) -> Network:
        """`cnn`: a CNN for each horizon."""
        return monolithic.Monolithic(self.lessons.inputs, self._classifiers(monolithic.CNN))

    def latent_lstm(self) -> Network:
        """`latent-lstm`: a VAE's encoder, and an LSTM for each horizon."""
        vae = self.vae()
        return monolithic.Monolithic(
            self.lessons.inputs, self._classifiers(monolithic.LatentLSTM, vae), vae
        )

    def composite_latent(self) -> Network:
        """`composite-latent`: a VAE, an LSTM forecaster and an evaluator."""
        vae = self.vae()
        forecaster = self._forecaster(composite.LatentForecaster, vae)
        return composite.Composite(self.lessons.inputs, vae, forecaster, self.evaluator())

    def composite_image(self) -> Network:
        """`composite-image`: a conv-LSTM forecaster and an evaluator."""
        forecaster = self._forecaster(composite.ImageForecaster)
        return composite.Composite(self.lessons.inputs, forecaster, forecaster, self.evaluator())

    def evaluator(self, name: str | None = None) -> Evaluator:
        """The evaluator of this name, or the one that the settings name."""
        kind = evaluator_kind(name or self.lessons.training.evaluator, self.lessons.task.name)
        return self._part(kind.__name__, kind, self.shared, target=Target())

    def vae(self) -> VAE:
        """The VAE, with the safety loss if the settings ask for it."""
        judge = self.evaluator("cnn") if self.lessons.training.safety_loss else None
        name = "SafetyVAE" if judge else "VAE"
        vae = self._part(name, lambda inputs: VAE(inputs, judge), self.shared, epochs=_VAE_EPOCHS)
        vae.evaluator = None
        return vae

    def _classifiers(self, kind: type[Classifier], vae: VAE | None = None) -> list[Classifier]:
        training, members = self.lessons.training, []
        for index, horizon in enumerate(training.horizons):
            target = Target(label_index(training.label), index)
            name = f"{kind.__name__}-{training.label}-{horizon}"
            make = functools.partial(kind, target=target)
            members.append(self._part(name, make, self.lessons, target=target, vae=vae))
        return members

    def _forecaster(self, kind: Any, vae: VAE | None = None) -> Any:
        batch, cost = _FORECASTING[kind]
        options: dict[str, Any] = {"vae": vae, "batch": batch, "predictions": 2, "cost": cost}
        return self._part(kind.__name__, kind, self.lessons, **options)

    def _part(
        self,
        name: str,
        make: Callable[[Inputs], Part],
        lessons: Lessons,
        *,
        target: Target | None = None,
        vae: VAE | None = None,
        epochs: int = 1,
        batch: int = _BATCH,
        predictions: int = 1,
        cost: int = 1,
    ) -> Part:
        training = lessons.training
        encoder = vae and files.sha256(safetensors.torch.save(weights_of(vae)))
        path = self.folder / f"{name}-{lessons.digest(encoder)}.safetensors"
        # Whoever comes second waits for the part, and does not train it again.
        with filelock.FileLock(path.with_suffix(".lock")):
            if not path.exists():
                tapes = lessons.encoded_tapes(vae) if vae else lessons.tapes
                samples = epochs * training.epochs * tapes[0].length
                schedule = PlateauSchedule.for_samples(
                    tapes,
                    min(samples, (training.most_samples or cost * samples) // cost + 1),
                    batch,
                    predictions,
                    target,
                )
                if target and len(schedule.classes[0]) < 2:
                    warnings.warn(
                        f"{name} has only one class to learn from", SafetyPredictWarning, 2
                    )
                network = built(make, lessons.inputs, training.seed)
                checkpoint = path.with_suffix(".checkpoint")
                network = lessons.train(network, tapes, schedule, checkpoint, name)
                save_tensors(path, weights_of(network), {})
                checkpoint.unlink(missing_ok=True)
        part = built(make, self.lessons.inputs, training.seed)
        part.load_state_dict(load_tensors(path)[0])
        return part
