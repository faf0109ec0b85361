"""The speed of training and of calibration."""

import dataclasses
import functools
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np
from timing import (
    COMMAND,
    DRIVERS,
    FAST,
    SCRATCH,
    cpu,
    new_folder,
    recorded,
    replay,
    shell,
    show,
    steps_in,
    stock_step,
)

import gym_safety_predict as package
from gym_safety_predict.calibrating import fit_calibrations
from gym_safety_predict.data.window import Window
from gym_safety_predict.models.default import DefaultNetwork
from gym_safety_predict.models.monolithic import CNN
from gym_safety_predict.models.paper import Target
from gym_safety_predict.stats.calibration import Samples, Settings
from gym_safety_predict.stats.calibrators import Curve
from gym_safety_predict.tasks import task_named
from gym_safety_predict.training import loop
from gym_safety_predict.training.model_training import MODELS, train_model
from gym_safety_predict.training.recipes import Training
from gym_safety_predict.training.schedules import Schedule
from gym_safety_predict.training.tape import Tape


def training() -> None:
    """Labelled frames a second: the default model for all horizons, the paper's CNN for one."""
    task, horizons = task_named("carracing"), package.SafetyPredictor.load("carracing").horizons
    dataset, folder = recorded(90), Path(SCRATCH.name)

    def rate(kind: Callable, layout: tuple, schedule: Schedule | None) -> tuple[float, float]:
        with Tape(dataset, *layout, folder) as tape, Tape(dataset.select([0]), *layout) as held_out:
            schedule = schedule or Schedule.for_epochs(tape, 1)
            network = kind(tape.inputs(uses_actions=True))
            loop.train(network, tape, held_out, Schedule(2, 2, 2), device="cpu")
            seconds = cpu(loop.train, network, tape, held_out, schedule, device="cpu")
            starts = np.random.default_rng(0).integers(
                tape.length, size=(schedule.steps, schedule.runs)
            )
            loading = cpu(
                lambda: [tape.batch(each, schedule.predictions) and None for each in starts]
            )
        return schedule.steps * schedule.runs * schedule.predictions / seconds, loading / seconds

    layout = (task.preprocessing(dataset.env.frame_shape), task.window, horizons)
    cnn = functools.partial(CNN, target=Target(1, 0))
    paper, _ = rate(cnn, (layout[0].resized(64, 64), Window(length=1), [20]), Schedule(200, 128, 1))
    ours, loading = rate(DefaultNetwork, layout, None)
    show(
        "training loop, default / paper's CNN",
        ours / paper,
        f"{ours:.0f}/s, {paper:.0f}/s; loading {loading:.1%}",
    )
    for episodes in (12, 90):
        words = ("--horizons", "20,100,200", "--epochs", 10)
        data = package.collect(new_folder(), FAST, DRIVERS[1], episodes, progress=False)
        seconds = {
            "fit": cpu(package.fit, data, horizons=[20, 100, 200], epochs=10, progress=False),
            "train command": cpu(
                shell, *COMMAND, "train", data.directory, "--out", new_folder(), *words
            ),
        }
        for name, spent in seconds.items():
            # Half of the episodes train, ten times each; the CNN needs a model for each horizon.
            alone = 3 * 10 * steps_in(data) / 2 / paper
            show(
                f"CNNs' training alone / whole {name}, {episodes} episodes",
                alone / spent,
                f"{spent:.1f} s",
            )


def five_models() -> None:
    """Each model on the cart pole, against the default: training on equal samples, and a step."""
    dataset = package.collect(new_folder(), "cartpole", "cartpole-driver-5003", 40, progress=False)
    training, stepping = {}, {}
    for model in MODELS:
        settings, start = (
            Training(model=model, horizons=(3, 27), most_samples=2560),
            time.process_time(),
        )
        scorer = train_model(dataset[:30], settings, device="cpu", progress=False)
        training[model] = time.process_time() - start
        sets = fit_calibrations(
            scorer.scored(dataset[30:]), scorer.spec, Settings(calibrators=["isotonic"])
        )
        bare = gym.make("gym_safety_predict/PixelCartPole-v0")
        env = package.SafetyPredictionWrapper(bare, package.SafetyPredictor(scorer, sets))
        replay(env, dataset[:1])
        stepping[model] = (
            cpu(replay, env, dataset[:3]) - cpu(replay, bare, dataset[:3])
        ) / steps_in(dataset[:3])
    for model in MODELS:
        show(
            f"training, {model} / default",
            training[model] / training["default"],
            f"{training[model]:.1f} s",
        )
        show(
            f"wrapper step, {model} / default",
            stepping[model] / stepping["default"],
            f"{stepping[model] * 1e6:.0f} us",
        )


def calibration() -> None:
    """All 22 heads with all seven calibrators, and one head's bounds, against their budgets."""
    predictor = package.SafetyPredictor.load("carracing")
    played = predictor.scorer.scored(recorded(90).filter(DRIVERS[1]))
    for episodes in (100, 2000):
        drawn = played.select(np.random.default_rng(0).integers(len(played), size=episodes))
        infos = [e.info.model_copy(update={"fingerprint": str(i)}) for i, e in enumerate(drawn)]
        fresh = [dataclasses.replace(e, info=info) for e, info in zip(drawn, infos, strict=True)]
        spent = cpu(predictor.calibrate, dataclasses.replace(drawn, episodes=fresh))
        show(
            f"2 CPU minutes / calibrate, {episodes} episodes of scores",
            120 / spent,
            f"{spent:.1f} s",
        )
    words = ("carracing", "--controller", DRIVERS[1], "--episodes", 30, "--out", new_folder())
    spent = cpu(shell, *COMMAND, "calibrate", *words)
    show(
        "stock steps alone / calibrate command, 30 rollouts",
        stock_step() * 30_000 / spent,
        f"{spent:.1f} s",
    )
    random, curve = (
        np.random.default_rng(0),
        Curve(method="none", scores=(0, 1), chances=(0.01, 0.99)),
    )
    for episodes in (60, 2000):
        scores = random.random(60_000)
        samples = Samples(
            scores, random.random(60_000) < scores, np.arange(60_000) * episodes // 60_000
        )
        spent = cpu(Settings().bound, curve, samples, samples, curve(scores))
        show(
            f"0.1 s / bounds, 60,000 samples in {episodes} episodes",
            0.1 / spent,
            f"{spent * 1e3:.0f} ms",
        )
