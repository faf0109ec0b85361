"""Side-by-side timings, printed as ratios. Name sections to run only those.

Everything but the worker scaling is CPU time on one core.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", PYGAME_HIDE_SUPPORT_PROMPT="1")

import dataclasses
import functools
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

import gym_safety_predict as package
from gym_safety_predict.data.window import Window
from gym_safety_predict.models.default import DefaultNetwork
from gym_safety_predict.models.monolithic import CNN, LatentLSTM
from gym_safety_predict.models.network import Inputs
from gym_safety_predict.models.paper import Target
from gym_safety_predict.models.vae import VAE
from gym_safety_predict.stats.calibration import Samples, Settings
from gym_safety_predict.stats.calibrators import Curve
from gym_safety_predict.tasks import task_named
from gym_safety_predict.training import loop
from gym_safety_predict.training.schedules import Schedule
from gym_safety_predict.training.tape import Tape

FAST, STOCK = "gym_safety_predict/FastCarRacing-v0", "CarRacing-v3"
DRIVERS = ["carracing-dqn", "carracing-dqn-reckless", "carracing-driver-5001"]
COMMAND = (sys.executable, "-m", "gym_safety_predict")
SCRATCH = tempfile.TemporaryDirectory(dir=Path.cwd(), prefix=".benchmark-")


def new_folder() -> Path:
    """A name that is not taken, and that goes when the benchmark ends."""
    return Path(tempfile.mkdtemp(dir=SCRATCH.name)) / "out"


def cpu(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> float:
    """The CPU seconds of a call, those of the processes that it waits for included."""

    def clock() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = clock()
    function(*arguments, **keywords)
    return clock() - start


def shell(*words: Any) -> None:
    """Run a command quietly."""
    subprocess.run([str(word) for word in words], check=True, capture_output=True)


def show(name: str, ratio: float, detail: str) -> None:
    """Print one result."""
    print(f"{name:<58} {ratio:8.3g}x  {detail}", flush=True)


@functools.cache
def recorded(episodes: int) -> package.SafetyDataset:
    """Episodes that nothing was tuned on."""
    return package.collect(new_folder(), FAST, DRIVERS, episodes, seed=500, progress=False)


def steps_in(dataset: package.SafetyDataset) -> int:
    """The steps of all episodes."""
    return sum(episode.info.steps for episode in dataset)


def replay(env: gym.Env, dataset: package.SafetyDataset) -> list[np.ndarray]:
    """Play a dataset's actions again, resets included."""
    frames = []
    for episode in dataset:
        frames.append(env.reset(seed=episode.info.seed)[0])
        frames += [env.step(action)[0] for action in episode.actions]
    return frames


@functools.cache
def stock_step() -> float:
    """Seconds for a step of the bare stock env, over three whole episodes."""
    return cpu(replay, gym.make(STOCK), recorded(3)) / steps_in(recorded(3))


def simulator() -> None:
    """The fast env against the stock one: time, pixels and the zoo predictor's chances."""
    dataset, predictor = recorded(3), package.SafetyPredictor.load("carracing")
    fast = cpu(replay, gym.make(FAST), dataset) / steps_in(dataset)
    show(
        "FastCarRacing-v0 / stock",
        stock_step() / fast,
        f"{fast * 1e6:.0f} us, {stock_step() * 1e6:.0f} us",
    )
    for randomize in (False, True):
        episode = dataset.select([1])
        pair = [
            np.array(replay(gym.make(i, domain_randomize=randomize), episode))
            for i in (FAST, STOCK)
        ]
        gaps = np.abs(pair[0].astype(np.int16) - pair[1])
        moves = [
            np.abs(
                np.subtract(
                    *(predictor.predict(f, episode[0].actions, horizon=k).chance for f in pair)
                )
            )
            for k in predictor.horizons
        ]
        print(
            f"  domain_randomize={randomize}: mean gap {gaps.mean():.3f} levels, "
            f"{(gaps <= 8).mean():.3%} within 8, chances differ by {np.mean(moves):.4f}"
        )


def collection() -> None:
    """`collect`, with controller, labels, compression and disk, against the bare stock env."""
    options = [word for name in DRIVERS for word in ("--controller", name)]
    for episodes in (3, 45):
        steps, folders = steps_in(recorded(episodes)), (new_folder(), new_folder())
        seconds = {
            "Python": cpu(
                package.collect, folders[0], FAST, DRIVERS, episodes, seed=500, progress=False
            ),
            "command": cpu(
                shell,
                *COMMAND,
                "collect",
                folders[1],
                *options,
                "--episodes",
                episodes,
                "--seed",
                500,
            ),
        }
        for interface, spent in seconds.items():
            ratio, detail = stock_step() * steps / spent, f"{spent / steps * 1e6:.0f} us a step"
            show(f"collect, {interface}, {episodes} episodes / stock", ratio, detail)


def workers() -> None:
    """The wall time of `collect` with one worker and with two."""
    seconds = []
    for count in (1, 2):
        start = time.perf_counter()
        package.collect(new_folder(), FAST, DRIVERS, 120, workers=count, progress=False)
        seconds.append(time.perf_counter() - start)
    show(
        "collect, 2 workers / 1 worker, 120 episodes",
        seconds[0] / seconds[1],
        f"{seconds[1]:.1f} s",
    )


class Replay(gym.Env):
    """Hands out recorded frames at almost no cost."""

    def __init__(self, frames: np.ndarray) -> None:
        stock = gym.make(STOCK)
        self.observation_space, self.action_space = stock.observation_space, stock.action_space
        self.frames = frames

    def reset(self, **_: Any) -> tuple[np.ndarray, dict]:
        """Start again."""
        self.remaining = iter(self.frames)
        return next(self.remaining), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """The next frame."""
        return next(self.remaining), 0.0, False, False, {}


class Stopwatch(gym.Wrapper):
    """Adds up the CPU time of the steps below it."""

    seconds = 0.0

    def step(self, action: Any) -> Any:
        """Time one step."""
        start = time.process_time()
        result = self.env.step(action)
        self.seconds += time.process_time() - start
        return result


def paper_step() -> float:
    """Seconds for the paper's latent LSTM on its 15 frames, in eager torch."""
    inputs = Inputs(Window(length=15), 1, torch.zeros(64, 64), 1.0, torch.zeros(3), torch.ones(3))
    vae, lstm = VAE(inputs), LatentLSTM(inputs, Target())
    frames, actions = torch.randint(255, (15, 64, 64), dtype=torch.uint8), torch.rand(1, 45)

    @torch.inference_mode()
    def predict() -> torch.Tensor:
        return lstm.decide(torch.cat([vae.encode(frames).view(1, -1), actions], 1)).softmax(1)

    return float(np.median([cpu(predict) for _ in range(200)]))


def wrapper() -> None:
    """A wrapper step against the paper's latent LSTM on its whole window, and the stock step."""
    episode, predictor = recorded(3).select([0]), package.SafetyPredictor.load("carracing")
    frames, steps = recorded(3).frames(0), episode[0].info.steps
    paper = paper_step()
    for name, options in {
        "one horizon": {"horizon": 20},
        "11 horizons": {"horizon": predictor.horizons},
    }.items():
        env = package.SafetyPredictionWrapper(Replay(frames), predictor, **options)
        step = np.median([cpu(replay, env, episode) for _ in range(9)]) / steps
        show(
            f"paper's LSTM / wrapper step, {name}",
            paper / step,
            f"{paper * 1e6:.0f} us, {step * 1e6:.0f} us",
        )
    # The stock env's drawing empties the CPU's caches between predictions, so time it there too.
    inner = Stopwatch(gym.make(STOCK))
    outer = Stopwatch(package.SafetyPredictionWrapper(inner, predictor, horizon=20))
    replay(outer, episode)
    added = outer.seconds - inner.seconds
    detail = f"{added / steps * 1e6:.0f} us, {added / inner.seconds:.1%}"
    show("stock step / wrapper step around it", inner.seconds / added, detail)
    batch = cpu(predictor.predict, frames, episode[0].actions) / steps
    show("paper's LSTM / predict, a frame", paper / batch, f"{batch * 1e6:.0f} us")


def start_up() -> None:
    """Import and load against `import torch`, each in a new process."""
    ours = "import gym_safety_predict as p; p.SafetyPredictor.load('carracing')"
    commands = {
        "import torch": (sys.executable, "-c", "import torch"),
        "import and load": (sys.executable, "-c", ours),
        "the zoo command": (*COMMAND, "zoo"),
    }
    seconds = {name: min(cpu(shell, *words) for _ in range(3)) for name, words in commands.items()}
    slow = seconds.pop("import torch")
    for name, spent in seconds.items():
        show(f"import torch / {name}", slow / spent, f"{slow:.2f} s, {spent:.2f} s")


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


SECTIONS = (simulator, collection, workers, wrapper, start_up, training, calibration)

if __name__ == "__main__":
    with SCRATCH:
        by_name = {section.__name__: section for section in SECTIONS}
        for chosen in [by_name[name] for name in sys.argv[1:] or by_name]:
            chosen()
