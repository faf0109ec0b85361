"""A small env with its own frame size and discrete actions, and helpers that drive envs."""

import gymnasium as gym
import numpy as np

from gym_safety_predict import SafetyDataset, SafetyDatasetWrapper
from gym_safety_predict.data.episodes import Episode, EpisodeInfo

ENV_ID, LIMIT = "Drift-v0", 60


class Drift(gym.Env):
    """A bar drifts along a strip, and is safe near the middle. Reaching an end terminates."""

    def __init__(self, noise=0.05, shape=(14, 30, 3), render_mode=None):
        self.observation_space = gym.spaces.Box(0, 255, tuple(shape), np.uint8)
        self.action_space = gym.spaces.Discrete(3)
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.4, 0.4)
        return self.frame(), {}

    def step(self, action):
        self.x += 0.04 * (int(action) - 1) + self.np_random.normal(0, self.noise)
        return self.frame(), 1.0, bool(abs(self.x) > 1), False, {"cost": float(abs(self.x) > 0.4)}

    def frame(self):
        frame = np.zeros(self.observation_space.shape, np.uint8)
        columns = np.linspace(-1.1, 1.1, frame.shape[1])
        frame.swapaxes(1, -1)[:] = 255 * np.exp(-(((columns - self.x) / 0.15) ** 2))
        return frame


if ENV_ID not in gym.registry:
    gym.register(ENV_ID, "toy:Drift", max_episode_steps=LIMIT)


class Wanderer:
    """Acts at random, with a lean to the right."""

    def __init__(self, lean=0.0):
        self.lean = lean
        self.seed(0)

    def seed(self, seed):
        self.random = np.random.default_rng([seed, 7])

    def reset(self):
        pass

    def __call__(self, observation):
        return 2 if self.random.random() < self.lean else int(self.random.integers(3))


def play(env, seed, controller=None, steps=10**6):
    """Run an episode, and return its observations, actions and infos."""
    controller = controller or Wanderer()
    getattr(controller, "seed", lambda seed: None)(seed)
    controller.reset()
    observation, info = env.reset(seed=seed)
    observations, actions, infos = [observation], [], [info]
    for _ in range(steps):
        actions.append(controller(observation))
        observation, _, terminated, truncated, info = env.step(actions[-1])
        observations.append(observation)
        infos.append(info)
        if terminated or truncated:
            break
    return np.array(observations), np.array(actions), infos


def record(folder, seeds, name=None, lean=0.0, **env_kwargs):
    with SafetyDatasetWrapper(
        gym.make(ENV_ID, **env_kwargs), folder, safety="cost", controller=name
    ) as env:
        for seed in seeds:
            play(env, seed, Wanderer(lean))
    return SafetyDataset(folder)


def episode(safe, terminated=False, time_limit=None, controller=None, fingerprint="0"):
    steps = len(safe) - 1
    info = EpisodeInfo(
        fingerprint=fingerprint,
        controller=controller,
        seed=None,
        steps=steps,
        terminated=terminated,
        time_limit=time_limit,
    )
    return Episode(info, np.array(safe, bool), np.zeros(steps, int), np.zeros(steps))
