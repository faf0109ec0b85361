"""Training and testing every variant, each as a job of its own."""

import functools
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from tqdm.auto import tqdm

from gym_safety_predict import files, parallel
from gym_safety_predict.calibrating import fit_calibrations
from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.data.window import Window
from gym_safety_predict.models.paper import Target
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.report import Evaluation, evaluate
from gym_safety_predict.report.forecasts import forecast_picture
from gym_safety_predict.report.page import write_report
from gym_safety_predict.reproduction import summary
from gym_safety_predict.reproduction.plan import (
    VARIANTS,
    PartResult,
    PartResults,
    ReproductionRecipe,
    Result,
    Size,
    Variant,
)
from gym_safety_predict.scoring import Scorer
from gym_safety_predict.stats.calibration import METHODS, Settings
from gym_safety_predict.training.collection import Rollouts
from gym_safety_predict.training.model_training import family_for, train_model
from gym_safety_predict.training.schedules import resampled
from gym_safety_predict.training.tape import Tape

_PART_SAMPLES = 4096


@dataclass(frozen=True)
class Sweep:
    """A recipe at one size, and the folder that holds its stages."""

    recipe: ReproductionRecipe
    size: Size
    work_dir: Path
    variants: tuple[Variant, ...] = VARIANTS

    def run(self, workers: parallel.Workers = 1, progress: bool = True) -> Path:
        """Do what is not done yet, and return the page of tables."""
        for rollouts in self._rollouts:
            rollouts.record(self._folder_of(rollouts), workers, progress)
        # The shared parts come first, so that few jobs wait for one another.
        jobs = [functools.partial(self._parts, safety_loss) for safety_loss in (True, False)]
        parts = list(tqdm(parallel.run_all(jobs, workers), "parts", 2, disable=not progress))
        tests = [functools.partial(self._variant, variant) for variant in self.variants]
        done = tqdm(parallel.run_all(tests, workers), "models", len(tests), disable=not progress)
        results = dict(zip(self.variants, list(done), strict=True))
        return summary.write(self.work_dir, self.recipe.name, results, parts)

    @functools.cached_property
    def _rollouts(self) -> list[Rollouts]:
        """For training, for calibration with validation, and for the test."""
        recipe, size = self.recipe, self.size
        drivers = (recipe.controllers, size.tested, size.tested)
        counts = (size.train_episodes, size.calibration_episodes, size.test_episodes)
        return [
            Rollouts(recipe.env, names, count * len(names), recipe.seed + number)
            for number, (names, count) in enumerate(zip(drivers, counts, strict=True))
        ]

    def _folder_of(self, rollouts: Rollouts) -> Path:
        return self.work_dir / f"episodes-{rollouts.identity()[:8]}"

    def _datasets(self) -> list[SafetyDataset]:
        return [SafetyDataset(self._folder_of(each)) for each in self._rollouts]

    def _result_path(self, *what: object) -> Path:
        inputs = ([each.identity() for each in self._rollouts], self.size, what)
        return self.work_dir / "results" / f"{files.sha256(repr(inputs).encode())[:8]}.json"

    def _variant(self, variant: Variant) -> Result:
        path, start = self._result_path(variant), time.process_time()
        if not path.exists():
            train, calibration, test = self._datasets()
            scorer, tests = None, dict[str, list[Evaluation]]({method: [] for method in METHODS})
            for name in (Path(source).name for source in self.size.tested):
                if scorer is None or variant.specific:
                    own, training = (
                        train.filter(name) if variant.specific else train,
                        variant.training(self.size),
                    )
                    scorer = train_model(
                        own,
                        training,
                        work_dir=self.work_dir / "parts",
                        shared=train,
                        progress=False,
                    )
                folder = (
                    self.work_dir
                    / "reports"
                    / f"{variant}, {name}".replace(", ", "_").replace(" ", "-")
                )
                for method, found in _tested(
                    scorer, calibration.filter(name), test.filter(name), folder
                ).items():
                    tests[method].append(found)
            files.write_record(path, Result(**tests, cpu_seconds=time.process_time() - start))
        return Result.model_validate_json(path.read_bytes())

    def _parts(self, safety_loss: bool) -> PartResults:
        path, start = self._result_path("parts", safety_loss), time.process_time()
        if path.exists():
            return PartResults.model_validate_json(path.read_bytes())
        train, _, test = self._datasets()
        training = Variant("composite-latent", False, safety_loss=safety_loss).training(self.size)
        with family_for(
            train, training, work_dir=self.work_dir / "parts", progress=False
        ) as family:
            vae = family.vae()
            names = ("cnn", "robust") if safety_loss else ("cnn", "augmented")
            judges = {name: family.evaluator(name) for name in names}
            layout = (family.shared.preprocessing, Window(length=1), [1], self.work_dir)
        with Tape(test, *layout) as tape, torch.no_grad():
            classes = tape.starts_by_class(Target().of_batch)
            batch = tape.batch(resampled(classes, _PART_SAMPLES, np.random.default_rng(0)), 1)
            frames, safe = batch.frames[:, 0], batch.safe[:, 0] == 1
            decoded = torch.cat([vae.decode(vae.encode(part)) for part in frames.split(128)])

            def row(
                name: str, judge: str, images: torch.Tensor, error: float | None = None
            ) -> PartResult:
                calls = (
                    torch.cat([judges[judge].judge(x) for x in images.split(128)]).argmax(1) == 1
                )
                accuracy, fpr = (
                    (calls == safe).float().mean(),
                    calls[~safe].sum() / (~safe).sum().clamp(min=1),
                )
                return PartResult(name=name, accuracy=accuracy, fpr=fpr, reconstruction=error)

            error = float((decoded - frames / 255).square().sum(dim=(1, 2)).mean())
            rows = [
                row(f"{name} evaluator", name, frames / 255) for name in names[not safety_loss :]
            ]
            rows += [
                row(
                    f"VAE {'with' if safety_loss else 'without'} safety loss", "cnn", decoded, error
                )
            ]
        results = PartResults(rows=rows, cpu_seconds=time.process_time() - start)
        files.write_record(path, results)
        return results


def _tested(
    scorer: Scorer, calibration: SafetyDataset, test: SafetyDataset, folder: Path
) -> dict[str, Evaluation]:
    """Calibrate and test under each method, and write the report and any forecast."""
    calibrating, testing = scorer.scored(calibration), scorer.scored(test)
    sets = fit_calibrations(calibrating, scorer.spec, Settings())
    sets += fit_calibrations(calibrating, scorer.spec, Settings(method="paper"), curves_of=sets[0])
    found = {each.method: evaluate(SafetyPredictor(scorer, [each]), testing) for each in sets}
    write_report(found["episode"], folder, folder.name, test)
    if scorer.spec.horizon_limit:
        picture = forecast_picture(scorer, test, 0, test[0].info.steps // 4)
        files.write_bytes(folder / "forecast.png", picture)
    return found
