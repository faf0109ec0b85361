"""From episodes to a trained model that runs without torch."""

import contextlib
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch

from gym_safety_predict import files, records
from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.data.episodes import unique_seeds
from gym_safety_predict.data.frames import Preprocessing
from gym_safety_predict.data.window import Window
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.models import paper
from gym_safety_predict.models.default import DefaultNetwork
from gym_safety_predict.models.evaluators import evaluator_kind
from gym_safety_predict.models.network import Network
from gym_safety_predict.scoring import Scorer
from gym_safety_predict.storage import ModelSpec
from gym_safety_predict.tasks import task_named
from gym_safety_predict.training import loop
from gym_safety_predict.training.checkpoints import weights_of
from gym_safety_predict.training.lessons import Lessons, built
from gym_safety_predict.training.paper_family import Family
from gym_safety_predict.training.recipes import Training
from gym_safety_predict.training.schedules import Schedule


def _default(family: Family) -> Network:
    lessons, training = family.lessons, family.lessons.training
    network = built(DefaultNetwork, lessons.inputs, training.seed)
    schedule = Schedule.for_epochs(lessons.tapes[0], training.epochs, training.most_samples)
    checkpoint = family.folder / f"default-{lessons.digest(training.horizons)}.checkpoint"
    return lessons.train(network, lessons.tapes, schedule, checkpoint, "training")


MODELS: dict[str, Callable[[Family], Network]] = {
    "default": _default,
    "cnn": Family.cnn,
    "latent-lstm": Family.latent_lstm,
    "composite-latent": Family.composite_latent,
    "composite-image": Family.composite_image,
}
#: Forecast steps that cost as much as one step of a monolithic model.
_CHEAP_FORECAST_STEPS = {"composite-latent": 25, "composite-image": 3}
_HISTORY = 512


def train_model(dataset: SafetyDataset, training: Training, **options: Any) -> Scorer:
    """Train on all of `dataset` but a tenth, which decides when to stop; see `family_for`."""
    with family_for(dataset, training, **options) as family:
        network = MODELS[training.model](family)
        uses_shared = training.model not in ("default", "cnn")
        seen = [dataset, family.shared.dataset] if uses_shared else [dataset]
        return as_scorer(network, training, seen, family.lessons.preprocessing)


@contextlib.contextmanager
def family_for(
    dataset: SafetyDataset,
    training: Training,
    *,
    device: str = "auto",
    work_dir: files.PathLike | None = None,
    shared: SafetyDataset | None = None,
    progress: bool = True,
) -> Iterator[Family]:
    """Get ready to train.

    Args:
        dataset: The training episodes.
        training: The settings.
        device: A torch device, or "auto".
        work_dir: Keeps checkpoints and finished parts, each under a digest of what made it.
        shared: Other episodes to train a VAE or an evaluator on.
        progress: Whether to show progress bars.
    """
    loop.pick_device(device)
    evaluator_kind(training.evaluator, dataset.env.task)
    preprocessing, window = _layout(dataset, training)
    with contextlib.ExitStack() as stack:
        # Not the system's temporary folder if that can be helped: it is often held in memory.
        beside = dataset.directory if os.access(dataset.directory, os.W_OK) else None
        scratch = tempfile.TemporaryDirectory
        folder = Path(work_dir or stack.enter_context(scratch(prefix=".training-", dir=beside)))
        folder.mkdir(parents=True, exist_ok=True)
        rest = (folder, device, progress)
        own = Lessons(dataset, training, preprocessing, window, *rest)
        # Single frames are the same for every model, so their parts can be reused.
        plain = training.model_copy(update={"use_actions": False, "horizons": (1,)})
        frames = Lessons(shared or dataset, plain, preprocessing, Window(length=1), *rest)
        yield Family(stack.enter_context(own), folder, stack.enter_context(frames))


def _layout(dataset: SafetyDataset, training: Training) -> tuple[Preprocessing, Window]:
    task, shape = task_named(dataset.env.task), dataset.env.frame_shape
    preprocessing, length, stride = (
        task.preprocessing(shape),
        task.window.length,
        task.window.stride,
    )
    if training.model != "default":
        if training.frame_size or (training.model == "cnn" and training.window not in (None, 1)):
            raise SafetyPredictError("the paper's models take 64x64 frames, and its CNN only one")
        preprocessing = preprocessing.resized(paper.SIZE, paper.SIZE)
        length, stride = 1 if training.model == "cnn" else task.paper_window, 1
    elif training.frame_size:
        size = Preprocessing.default_for(shape, training.frame_size)
        preprocessing = preprocessing.resized(size.height, size.width)
    length = training.window or length
    has_habits = training.model == "default" and training.use_actions
    if training.history and not has_habits:
        raise SafetyPredictError("a history is for the default model, with actions")
    # Habits tell controllers apart. With one controller they would tell episodes apart.
    usual = _HISTORY if has_habits and length > 1 and len(dataset.controllers) > 1 else 0
    history = usual if training.history is None else training.history
    window = {"length": length, "stride": math.gcd(length, stride), "history": history}
    return preprocessing, records.validate(Window, window, "window")


def as_scorer(
    network: Network,
    training: Training,
    datasets: Sequence[SafetyDataset],
    preprocessing: Preprocessing,
) -> Scorer:
    """Export a network that was trained on `datasets`, so that it runs without torch."""
    graph, weights = network.export(), safetensors.torch.save(weights_of(network))
    cheap_steps, longest = _CHEAP_FORECAST_STEPS.get(training.model), max(training.horizons)
    spec = ModelSpec(
        name=training.model,
        env=datasets[0].env,
        preprocessing=preprocessing,
        window=network.inputs.window,
        horizons=training.horizons,
        uses_actions=network.inputs.uses_actions,
        horizon_limit=longest if cheap_steps else None,
        score_every=training.score_every or math.ceil(longest / (cheap_steps or longest)),
        graph_sha256=files.sha256(graph),
        weights_sha256=files.sha256(weights),
        training_controllers=sorted({name for each in datasets for name in each.controllers}),
        training_episodes=sorted({e.info.fingerprint for each in datasets for e in each}),
        training_seeds=unique_seeds([episode for each in datasets for episode in each]),
    )
    return Scorer(spec, graph, weights)
