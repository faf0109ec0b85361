"""Running a predictor recipe, stage by stage.

Each stage keeps its result under a name made from everything that it depends on. A second run
therefore goes on from where the first stopped, and a changed recipe never reuses a stale result.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gym_safety_predict import files, parallel, records, storage
from gym_safety_predict.calibrating import fit_calibrations
from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.errors import require_training
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.report import Evaluation, evaluate
from gym_safety_predict.report.page import write_report
from gym_safety_predict.scoring import ScoredEpisodes, Scorer
from gym_safety_predict.stats.calibration import Settings
from gym_safety_predict.training.collection import Rollouts
from gym_safety_predict.training.recipes import Episodes, PredictorRecipe
from gym_safety_predict.training.score_rollouts import score_rollouts


class _Calibrations(records.Record):
    sets: tuple[storage.CalibrationSet, ...]


@dataclass(frozen=True)
class Pipeline:
    """A recipe, and the folder that holds its stages."""

    recipe: PredictorRecipe
    work_dir: Path
    workers: parallel.Workers = 1
    progress: bool = True
    #: Loading hundreds of controllers takes seconds, so each set's are loaded once.
    _loaded: dict[str, Rollouts] = field(default_factory=dict)

    def run(self, out: Path, overwrite: bool = False) -> dict[str, Evaluation]:
        """Save the predictor in `out` and the reports in the working folder."""
        require_training("run")
        recipe = self.recipe
        # A wrong name or a folder that is taken fails now, and not after the training.
        parts = (*recipe.train, *recipe.calibrate, *recipe.test.values())
        receipt = self._place("saved", recipe, *(self._rollouts(each).identity() for each in parts))
        manifest = out / storage.MANIFEST
        if not overwrite and receipt.exists() and manifest.exists():
            overwrite = files.read(receipt) == _digest(out)  # It is this recipe's own result.
        storage.check_free(out, overwrite)
        predictor = self.predictor()
        evaluations = {name: self.test(predictor, name) for name in recipe.test}
        quality = next(iter(evaluations.values())).quality()
        tested = SafetyPredictor(predictor.scorer, predictor.manifest.calibrations, quality)
        files.write_bytes(receipt, files.digest_of(tested.manifest).encode())
        tested.save(out, overwrite=overwrite)
        return evaluations

    def dataset(self, parts: Sequence[Episodes]) -> SafetyDataset:
        """Collect episodes with their frames."""
        folder = self._place("episodes", *(self._rollouts(each).identity() for each in parts))
        for each in parts:
            self._rollouts(each).record(folder, self.workers, self.progress)
        return SafetyDataset(folder)

    def model(self) -> Scorer:
        """Collect the training episodes, and train."""
        from gym_safety_predict.training.model_training import train_model

        data = [self._rollouts(each).identity() for each in self.recipe.train]
        folder = self._place("model", self.recipe.training, *data)

        def train() -> storage.ModelSpec:
            dataset = self.dataset(self.recipe.train)
            scorer = train_model(
                dataset, self.recipe.training, work_dir=folder, progress=self.progress
            )
            storage.write_model(folder, scorer.spec, scorer.graph, scorer.weights)
            return scorer.spec

        spec = records.cached(storage.ModelSpec, folder / "model.json", train)
        return Scorer(spec, *storage.read_model(folder, spec))

    def predictor(self) -> SafetyPredictor:
        """Train, and fit each of the recipe's calibrations."""
        scorer = self.model()
        sets = [each for part in self.recipe.calibrate for each in self.calibrations(scorer, part)]
        return SafetyPredictor(scorer, sets)

    def calibrations(self, scorer: Scorer, part: Episodes) -> Sequence[storage.CalibrationSet]:
        """Calibrate and bound on one set of episodes."""
        recipe = self.recipe
        settings = Settings(recipe.alpha, seed=recipe.training.seed, alarm_lead=recipe.alarm_lead)
        identity = self._rollouts(part).identity()
        path = self._place("calibration", scorer.spec, settings, identity).with_suffix(".json")

        def fit() -> _Calibrations:
            scored = scorer.scored(self.held_out(scorer, part), self.progress, self.workers)
            scorer.refuse_trained_on(scored)
            return _Calibrations(sets=fit_calibrations(scored, scorer.spec, settings))

        return records.cached(_Calibrations, path, fit).sets

    def test(self, predictor: SafetyPredictor, name: str) -> Evaluation:
        """Evaluate on one test set, with its controller's own calibration if there is one."""
        episodes = self.held_out(predictor.scorer, self.recipe.test[name])
        drivers = {episode.info.controller for episode in episodes}
        named = {
            c.controller
            for c in predictor.manifest.calibrations
            if c.variant == episodes.env.variant
        }
        own = drivers.pop() if len(drivers) == 1 and drivers <= named else None
        evaluation = evaluate(
            predictor, episodes, controller=own, workers=self.workers, progress=self.progress
        )
        frames = episodes if isinstance(episodes, SafetyDataset) else None
        write_report(
            evaluation, self.work_dir / "reports" / name, f"{self.recipe.name}: {name}", frames
        )
        return evaluation

    def held_out(self, scorer: Scorer, part: Episodes) -> SafetyDataset | ScoredEpisodes:
        """Play calibration or test episodes."""
        if part.keep_frames:
            return self.dataset([part])
        return score_rollouts(
            scorer,
            self._rollouts(part),
            workers=self.workers,
            work_dir=self.work_dir,
            progress=self.progress,
        )

    def _rollouts(self, part: Episodes) -> Rollouts:
        recipe = self.recipe
        rollouts = Rollouts(
            part.env or recipe.env,
            part.controllers,
            part.episodes,
            part.seed,
            recipe.safety,
            recipe.env_kwargs if part.env_kwargs is None else part.env_kwargs,
            recipe.frames,
        )
        return self._loaded.setdefault(repr(part), rollouts)

    def _place(self, stage: str, *inputs: Any) -> Path:
        return self.work_dir / f"{stage}-{files.digest_of(*inputs)}"


def _digest(folder: Path) -> bytes:
    return files.digest_of(records.load(storage.Manifest, folder / storage.MANIFEST)).encode()
