"""Training and testing every variant, each as a job of its own."""

import functools
import time
from dataclasses import dataclass
from pathlib import Path

from tqdm.auto import tqdm

from gym_safety_predict import files, parallel, records
from gym_safety_predict.calibrating import fit_calibrations
from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.report import Evaluation, evaluate
from gym_safety_predict.report.forecasts import forecast_picture
from gym_safety_predict.report.page import write_report
from gym_safety_predict.reproduction import summary
from gym_safety_predict.reproduction.parts import measure_parts
from gym_safety_predict.reproduction.plan import (
    VARIANTS,
    PartResults,
    ReproductionRecipe,
    Result,
    Size,
    Variant,
)
from gym_safety_predict.scoring import Scorer
from gym_safety_predict.stats.calibration import Settings
from gym_safety_predict.training.collection import Rollouts
from gym_safety_predict.training.model_training import family_for, train_model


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
        episodes = [each.identity() for each in self._rollouts]
        return self.work_dir / "results" / f"{files.digest_of(episodes, self.size, what)}.json"

    def _variant(self, variant: Variant) -> Result:
        return records.cached(Result, self._result_path(variant), lambda: self._try(variant))

    def _try(self, variant: Variant) -> Result:
        start = time.process_time()
        train, calibration, test = self._datasets()
        trained = functools.partial(
            train_model,
            training=variant.training(self.size),
            work_dir=self.work_dir / "parts",
            shared=train,
            progress=False,
        )
        common, tests = None if variant.specific else trained(dataset=train), []
        for name in test.controllers:
            scorer = common or trained(dataset=train.filter(name))
            tests.append(_tested(scorer, calibration.filter(name), test.filter(name)))
        self._illustrate(f"{variant}, on {name}", scorer, tests[-1][0], test.filter(name))
        episode, paper = zip(*tests, strict=True)
        return Result(episode=episode, paper=paper, cpu_seconds=time.process_time() - start)

    def _illustrate(
        self, title: str, scorer: Scorer, found: Evaluation, test: SafetyDataset
    ) -> None:
        folder = self.work_dir / "reports" / title.replace(", ", "_").replace(" ", "-")
        write_report(found, folder, title, test)
        if scorer.spec.horizon_limit:
            picture = forecast_picture(scorer, test, 0, test[0].info.steps // 4)
            files.write_bytes(folder / "forecast.png", picture)

    def _parts(self, safety_loss: bool) -> PartResults:
        path = self._result_path("parts", safety_loss)
        return records.cached(PartResults, path, lambda: self._measure_parts(safety_loss))

    def _measure_parts(self, safety_loss: bool) -> PartResults:
        start = time.process_time()
        train, _, test = self._datasets()
        training = Variant("composite-latent", False, safety_loss=safety_loss).training(self.size)
        evaluators = (
            ("cnn", "robust") if safety_loss else ("augmented",)
        )  # The two jobs share them.
        with family_for(
            train, training, work_dir=self.work_dir / "parts", progress=False
        ) as family:
            rows = measure_parts(family, evaluators, test, self.work_dir)
        return PartResults(rows=rows, cpu_seconds=time.process_time() - start)


def _tested(scorer: Scorer, calibration: SafetyDataset, test: SafetyDataset) -> list[Evaluation]:
    """The test with bounds by episode, and with the same calibrators under Algorithm 1."""
    calibrating, testing = scorer.scored(calibration), scorer.scored(test)
    sets = fit_calibrations(calibrating, scorer.spec, Settings())
    sets += fit_calibrations(calibrating, scorer.spec, Settings(method="paper"), curves_of=sets[0])
    return [evaluate(SafetyPredictor(scorer, [each]), testing) for each in sets]
