"""From episodes to a trained model that runs without torch."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch

from gym_safety_predict import files
from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.data.frames import Preprocessing
from gym_safety_predict.data.window import Window
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.models.default import DefaultNetwork
from gym_safety_predict.models.network import Network
from gym_safety_predict.scoring import Scorer
from gym_safety_predict.storage import ModelSpec
from gym_safety_predict.tasks import task_named
from gym_safety_predict.training import loop
from gym_safety_predict.training.checkpoints import weights_of
from gym_safety_predict.training.recipes import Training
from gym_safety_predict.training.tape import Tape

MODELS: dict[str, type[Network]] = {"default": DefaultNetwork}
_MOST_STOPPING_EPISODES = 120


def train_model(
    dataset: SafetyDataset,
    training: Training,
    *,
    device: str = "auto",
    work_dir: files.PathLike | None = None,
    progress: bool = True,
) -> Scorer:
    """Train on all of `dataset` but a tenth, which decides when to stop."""
    if training.model not in MODELS:
        hint = files.suggestion(training.model, list(MODELS))
        raise SafetyPredictError(f"unknown model {training.model!r}{hint}")
    task = task_named(dataset.env.task)
    loop.pick_device(device)
    preprocessing, window = task.preprocessing(dataset.env.frame_shape), task.window
    if training.window is not None:
        stride = math.gcd(training.window, window.stride)
        window = files.validate(Window, {"length": training.window, "stride": stride}, "window")
    stopping_count = min(_MOST_STOPPING_EPISODES, len(dataset) / 10)
    learning, stopping = dataset.split(
        (len(dataset) - stopping_count, stopping_count), training.seed
    )
    fingerprints = sorted({episode.info.fingerprint for episode in dataset})
    # Not the system's temporary folder if that can be helped: it is often held in memory.
    tape_folder = dataset.directory if os.access(dataset.directory, os.W_OK) else None
    checkpoint = None
    if work_dir is not None:
        tape_folder, checkpoint = Path(work_dir), Path(work_dir) / "checkpoint.safetensors"
        episodes = files.sha256("".join(fingerprints).encode())
        files.claim_folder(tape_folder, training.model_dump() | {"episodes": episodes})
    layout = (preprocessing, window, training.horizons, tape_folder)
    with Tape(learning, *layout, progress) as tape, Tape(stopping, *layout) as held_out:
        if not tape.known_labels.all():
            raise SafetyPredictError(
                f"no training episode is long enough for the horizon "
                f"{training.horizons[tape.known_labels.argmin()]}: the longest has "
                f"{max(episode.info.steps for episode in learning)} steps"
            )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(training.seed)
            network = MODELS[training.model](tape.inputs(training.use_actions))
        network = loop.train(
            network,
            tape,
            held_out,
            loop.Schedule.for_epochs(tape, training.epochs),
            seed=training.seed,
            device=device,
            checkpoint=checkpoint,
            progress=progress,
        )
    return as_scorer(network, training.model, dataset, preprocessing, training.horizons)


def as_scorer(
    network: Network,
    name: str,
    dataset: SafetyDataset,
    preprocessing: Preprocessing,
    horizons: Sequence[int],
) -> Scorer:
    """Export a network that was trained on `dataset`, so that it runs without torch."""
    graph, weights = network.export(), safetensors.torch.save(weights_of(network))
    spec = ModelSpec(
        name=name,
        env=dataset.env,
        preprocessing=preprocessing,
        window=network.inputs.window,
        horizons=tuple(horizons),
        uses_actions=network.inputs.uses_actions,
        graph_sha256=files.sha256(graph),
        weights_sha256=files.sha256(weights),
        training_controllers=tuple(dataset.controllers),
        training_episodes=tuple(sorted({episode.info.fingerprint for episode in dataset})),
    )
    return Scorer(spec, graph, weights)
