"""Train the paper's CNN on the zoo predictor's data and CPU time, and compare Brier scores.

Run it on the working folder of a finished `gym-safety-predict run carracing`. It is resumable.
"""

import json
import time
from pathlib import Path

import click
import numpy as np
import torch
from paper_models import CNN_BATCH, CNN_WINDOW, PREPROCESSING, PaperCNN

from gym_safety_predict import SafetyDataset, SafetyPredictor
from gym_safety_predict.data.labels import labels_of
from gym_safety_predict.pipeline import Pipeline
from gym_safety_predict.scoring import actions_before
from gym_safety_predict.stats.calibration import CALIBRATION_SHARES, Samples, Settings
from gym_safety_predict.training import loop
from gym_safety_predict.training.recipes import PredictorRecipe, read_recipe
from gym_safety_predict.training.tape import Tape

HORIZONS = (20, 100, 200)
STRIDE = 8  # The CNN is slow, so both models are compared on every eighth frame.


def train_cnns(dataset: SafetyDataset, folder: Path, cpu_seconds: float) -> list[PaperCNN]:
    """One model a horizon, each with as many steps as fit in `cpu_seconds`."""
    learning, stopping = dataset.split((len(dataset) - 30, 30))
    layout, models = (PREPROCESSING, CNN_WINDOW, HORIZONS, folder), []
    with Tape(learning, *layout) as tape, Tape(stopping, *layout) as held_out:
        inputs, plan = tape.inputs(uses_actions=True), folder / "steps.json"
        if not plan.exists():
            plan.write_text(str(int(cpu_seconds / _seconds_a_step(PaperCNN(inputs), tape))))
        schedule = loop.Schedule(int(plan.read_text()), runs=CNN_BATCH, predictions=1)
        for index, horizon in enumerate(HORIZONS):
            labels = np.concatenate(learning.labels(horizon, "throughout"))
            torch.manual_seed(0)
            network, start = (
                PaperCNN(inputs, index, labels[labels >= 0].mean()),
                time.process_time(),
            )
            checkpoint = folder / f"k{horizon}.safetensors"
            models.append(loop.train(network, tape, held_out, schedule, checkpoint=checkpoint))
            print(f"k={horizon}: {schedule.steps} steps, {time.process_time() - start:.0f} CPU s")
    return models


def _seconds_a_step(network: PaperCNN, tape: Tape) -> float:
    optimizer, random, times = network.optimizer(), np.random.default_rng(0), []
    for _ in range(60):
        start = time.process_time()
        optimizer.zero_grad()
        network.batch_loss(tape.batch(random.integers(tape.length, size=CNN_BATCH), 1)).backward()
        optimizer.step()
        times.append(time.process_time() - start)
    return float(np.median(times))


@torch.no_grad()
def score(models: list[PaperCNN], dataset: SafetyDataset) -> Samples:
    """Scores and labels, (sample, horizon)."""
    encoder, scores, labels = dataset.env.actions.encoder(), [], []
    for index, episode in enumerate(dataset):
        frames = torch.from_numpy(PREPROCESSING.batch(dataset.frames(index)[::STRIDE]))
        actions = torch.from_numpy(actions_before(episode.actions, encoder)[::STRIDE])
        logits = [
            m.decide(torch.cat([m.encode(frames), m.standardised(actions)], 1)) for m in models
        ]
        scores.append(torch.stack(logits, dim=1).softmax(2)[..., 1].numpy())
        labels.append(
            np.stack([labels_of(episode, k, "throughout") for k in HORIZONS], 1)[::STRIDE]
        )
    episodes = np.arange(len(dataset)).repeat([len(own) for own in scores])
    return Samples(np.concatenate(scores), np.concatenate(labels), episodes)


@click.command()
@click.argument("work_dir", type=Path)
@click.option(
    "--cpu-seconds", type=float, required=True, help="What the zoo model's training took."
)
def main(work_dir: Path, cpu_seconds: float) -> None:
    """Print each test set's Brier scores, at natural class rates and after calibration."""
    torch.set_num_threads(1)
    recipe, folder = read_recipe(PredictorRecipe, "carracing"), work_dir / "paper-cnn"
    pipeline = Pipeline(recipe, work_dir, progress=False)
    folder.mkdir(exist_ok=True)
    models = train_cnns(pipeline.dataset(recipe.train), folder, cpu_seconds)
    seen = score(models, pipeline.dataset(recipe.calibrate[:1]).split(CALIBRATION_SHARES)[0])
    ours = SafetyPredictor.load("carracing")
    for name in ("new-drivers", "dqns"):
        dataset = pipeline.dataset([recipe.test[name]])
        theirs, chances = score(models, dataset), ours.chances()
        scored = ours.scorer.scored(dataset).scores
        our_chances = np.concatenate([chances.over_episode(s).chance[::STRIDE, 1] for s in scored])
        for index, horizon in enumerate(HORIZONS):
            head = Samples(seen.scores[:, index], seen.labels[:, index], seen.episodes)
            curve = Settings().fit_curve(head.where(head.labels >= 0))
            labels = theirs.labels[:, index]
            both = curve(theirs.scores[:, index]), our_chances[:, ours.horizon_index(horizon)]
            cnn, default = (np.mean((each - labels)[labels >= 0] ** 2) for each in both)
            row = {
                "test": name,
                "k": horizon,
                "cnn": cnn,
                "ours": default,
                "gain": 1 - default / cnn,
            }
            print(json.dumps(row))


if __name__ == "__main__":
    main()
