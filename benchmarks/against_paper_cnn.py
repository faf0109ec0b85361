"""Train the paper's CNN on the zoo predictor's data and CPU time, and compare Brier scores.

Run it on the working folder of `gym-safety-predict run carracing`. It is resumable.
"""

import time
from pathlib import Path

import click
import numpy as np
import torch

from gym_safety_predict import SafetyDataset, SafetyPredictor, evaluate
from gym_safety_predict.calibrating import fit_calibrations
from gym_safety_predict.models.monolithic import CNN, Monolithic
from gym_safety_predict.models.paper import Target
from gym_safety_predict.pipeline import Pipeline
from gym_safety_predict.scoring import Scorer
from gym_safety_predict.stats.calibration import Settings
from gym_safety_predict.training.lessons import built
from gym_safety_predict.training.model_training import as_scorer, family_for
from gym_safety_predict.training.recipes import PredictorRecipe, Training, read_recipe
from gym_safety_predict.training.schedules import PlateauSchedule, Schedule
from gym_safety_predict.training.tape import Tape

# The CNN is slow, so both models are compared on every eighth frame.
TRAINING = Training(model="cnn", horizons=(20, 100, 200), score_every=8)
BATCH = 128


class WholeBudget(PlateauSchedule):
    """The CNN at its best: no early stop, and the falling rate that the default model gets."""

    rate_at = Schedule.rate_at

    def round_steps(self, epoch_steps: int) -> int:
        """Too few rounds to run out of patience."""
        return self.steps // 4 + 1


def train_cnns(dataset: SafetyDataset, folder: Path, cpu_seconds: float) -> Scorer:
    """One model a horizon, each with as many steps as fit in `cpu_seconds`."""
    with family_for(dataset, TRAINING, work_dir=folder) as family:
        lessons, plan, members = family.lessons, folder / "samples.txt", []
        for index, horizon in enumerate(TRAINING.horizons):
            target = Target(1, index)
            network = built(lambda inputs: CNN(inputs, target), lessons.inputs, 0)  # noqa: B023
            if not plan.exists():
                spare = CNN(lessons.inputs, target)
                plan.write_text(str(int(cpu_seconds * _samples_a_second(spare, lessons.tapes[0]))))
            schedule = WholeBudget.for_samples(
                lessons.tapes, int(plan.read_text()), BATCH, 1, target
            )
            start, checkpoint = time.process_time(), folder / f"k{horizon}.checkpoint"
            members.append(lessons.train(network, lessons.tapes, schedule, checkpoint, "CNN"))
            print(f"k={horizon}: {schedule.steps} steps, {time.process_time() - start:.0f} CPU s")
        network = Monolithic(lessons.inputs, members)
        return as_scorer(network, TRAINING, [dataset], lessons.preprocessing)


def _samples_a_second(network: CNN, tape: Tape) -> float:
    optimizer, random, times = network.optimizer(), np.random.default_rng(0), []
    for _ in range(200):
        start = time.process_time()
        optimizer.zero_grad()
        network.batch_loss(tape.batch(random.integers(tape.length, size=BATCH), 1)).backward()
        optimizer.step()
        times.append(time.process_time() - start)
    return BATCH / float(np.median(times))


@click.command()
@click.argument("work_dir", type=Path)
@click.option(
    "--cpu-seconds", type=float, required=True, help="What the zoo model's training took."
)
def main(work_dir: Path, cpu_seconds: float) -> None:
    """Print each test set's Brier scores, at natural class rates and after calibration."""
    torch.set_num_threads(1)
    recipe = read_recipe(PredictorRecipe, "carracing")
    pipeline = Pipeline(recipe, work_dir, progress=False)
    cnn = train_cnns(pipeline.dataset(recipe.train), work_dir / "paper-cnn", cpu_seconds)
    seen = cnn.scored(pipeline.dataset(recipe.calibrate[:1]))
    theirs = SafetyPredictor(cnn, fit_calibrations(seen, cnn.spec, Settings()))
    zoo = SafetyPredictor.load("carracing")
    spec = zoo.scorer.spec.model_copy(update={"score_every": TRAINING.score_every})
    ours = SafetyPredictor(Scorer(spec, zoo.scorer.graph, b""), zoo.manifest.calibrations)
    for name in ("new-drivers", "dqns"):
        results = [evaluate(each, pipeline.dataset([recipe.test[name]])) for each in (theirs, ours)]
        for horizon in TRAINING.horizons:
            groups = [each.head("throughout", horizon).overall.everything for each in results]
            paper, default = (group.chance["brier"].value for group in groups)
            gain = 1 - default / paper
            print(f"{name}, k={horizon}: CNN {paper:.4f}, ours {default:.4f}, {gain:.1%} lower")


if __name__ == "__main__":
    main()
