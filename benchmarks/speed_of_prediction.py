"""The speed of the wrappers, and of starting up."""

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.vec_env import DummyVecEnv
from timing import COMMAND, STOCK, cpu, new_folder, recorded, replay, shell, show, steps_in

import gym_safety_predict as package
from gym_safety_predict.data.window import Window
from gym_safety_predict.models.monolithic import LatentLSTM
from gym_safety_predict.models.network import Inputs
from gym_safety_predict.models.paper import Target
from gym_safety_predict.models.vae import VAE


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
    batch = (
        np.median([cpu(predictor.predict, frames, episode[0].actions) for _ in range(5)]) / steps
    )
    show("paper's LSTM / predict, a frame", paper / batch, f"{batch * 1e6:.0f} us")


def acting() -> None:
    """What the fallback adds to a wrapper step, and the overlay to a rendered frame."""
    episode, frames = recorded(3).select([0]), recorded(3).frames(0)
    watched = package.SafetyPredictionWrapper(Replay(frames), "carracing")
    helped = package.SafetyFallbackWrapper(watched, "carracing-careful")
    alone, both = (
        np.median([cpu(replay, env, episode) for _ in range(5)]) / steps_in(episode)
        for env in (watched, helped)
    )
    show("wrapper step with a fallback / without", both / alone, f"{both * 1e6:.0f} us")
    env = package.SafetyPredictionWrapper(gym.make(STOCK, render_mode="rgb_array"), "carracing")
    drawn = package.SafetyRenderWrapper(env)
    drawn.reset(seed=0)
    plain, whole = (np.median([cpu(each.render) for _ in range(50)]) for each in (env, drawn))
    show("render with the overlay / without", whole / plain, f"{(whole - plain) * 1e3:.1f} ms more")


def vector_envs() -> None:
    """What prediction adds for an env and a step: batched, against a wrapper around each env."""
    frames, action = recorded(3).frames(0), np.array([0, 0.5, 0], np.float32)
    predictor = package.SafetyPredictor.load("carracing")

    def seconds(make: Callable, wrap: Callable, batch: Callable, count: int) -> float:
        envs = batch(make([lambda: wrap(Replay(frames))] * count))
        envs.reset()
        actions = np.tile(action, (count, 1))
        return np.median([cpu(envs.step, actions) for _ in range(200)]) / count

    def same(env: Any) -> Any:
        return env

    single = functools.partial(package.SafetyPredictionWrapper, predictor=predictor)
    for name, make, batched in (
        ("Gymnasium", gym.vector.SyncVectorEnv, package.vector.SafetyPredictionWrapper),
        ("SB3", DummyVecEnv, package.sb3.VecSafetyPrediction),
    ):
        for count in (4, 64):
            bare = seconds(make, same, same, count)
            each = seconds(make, single, same, count) - bare
            once = (
                seconds(make, same, functools.partial(batched, predictor=predictor), count) - bare
            )
            detail = f"{each * 1e6:.0f} us, {once * 1e6:.0f} us"
            show(f"single wrappers / batched, {name}, {count} envs", each / once, detail)


def cart_pole() -> None:
    """PixelCartPole-v0 against rendering the stock env and resizing, and the wrapper on it."""
    pixels = "gym_safety_predict/PixelCartPole-v0"
    dataset = package.collect(new_folder(), pixels, "cartpole-driver-5001", 6, progress=False)
    stock = gym.make("CartPole-v1", render_mode="rgb_array")
    stock.unwrapped.theta_threshold_radians = 1.0
    stock = gym.wrappers.ResizeObservation(gym.wrappers.AddRenderObservation(stock), (64, 64))
    wrapped = package.SafetyPredictionWrapper(gym.make(pixels), "cartpole")
    slow, fast, both = (
        cpu(replay, env, dataset) / steps_in(dataset) for env in (stock, gym.make(pixels), wrapped)
    )
    show(
        "PixelCartPole-v0 / stock, resized",
        slow / fast,
        f"{fast * 1e6:.0f} us, {slow * 1e6:.0f} us",
    )
    show(
        "paper's LSTM / wrapper step, cartpole",
        paper_step() / (both - fast),
        f"{(both - fast) * 1e6:.0f} us",
    )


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
