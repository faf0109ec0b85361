"""How soon the zoo loses trust when something changes, and how seldom when nothing does.

Name sections to run only those: frames, changes, unchanged. Played episodes are kept in runs/trust.
"""

import sys
from collections import deque
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from camera_faults import HELD_OUT, KNOWN

import gym_safety_predict as package
from gym_safety_predict.data.labels import label_table
from gym_safety_predict.stats.audit import Audit, episode_gains
from gym_safety_predict.tasks import make_env

WORK, GRACE, FAULTY_STEPS = Path("runs/trust"), 25, 100


def frames() -> None:
    """A fault sets in at a random step of episodes that a controller drove with a sound camera."""
    for task, controller, drivers in (
        ("carracing", None, "carracing-driver-{8000..8059}"),
        ("carracing", "carracing-dqn", "carracing-dqn"),
        ("cartpole", None, "cartpole-driver-{8000..8059}"),
        ("cartpole", "cartpole-dqn", "cartpole-dqn"),
    ):
        predictor = package.SafetyPredictor.load(task)
        data = package.collect(WORK / str(controller or task), task, drivers, 60, seed=800)
        flagged = {name: [] for name in ("clean", *KNOWN, *HELD_OUT)}
        for index, episode in enumerate(data):
            clean, actions = data.frames(index), episode.actions
            flagged["clean"] += [~predictor.predict(clean, actions, controller=controller).trusted]
            start = np.random.default_rng(index).integers(max(len(clean) - FAULTY_STEPS, 1))
            for name, fault in (KNOWN | HELD_OUT).items():
                seen = np.concatenate([clean[:start], fault(clean[start:][:FAULTY_STEPS])])
                found = predictor.predict(seen, actions[: len(seen) - 1], controller=controller)
                flagged[name] += [~found.trusted[start + GRACE :]]
        if task == "carracing":  # Offline, so that only the frames can give it away.
            folder, options = WORK / f"colours-{controller}", {"domain_randomize": True}
            data = package.collect(folder, task, drivers, 30, seed=801, env_kwargs=options)
            flagged["domain_randomize"] = [
                ~predictor.predict(data.frames(i), each.actions, controller=controller).trusted[
                    GRACE:
                ]
                for i, each in enumerate(data)
            ]
        print(f"{task}, {controller or 'unseen drivers'}: the share of steps flagged")
        for name, flags in flagged.items():
            print(f"  {name:20} {np.concatenate(flags).mean():.3f}", flush=True)


class Changed(gym.Wrapper):
    """A task's env with a steering bias, a delay in its actions, or less grip on the road."""

    def __init__(self, task: str, bias: float = 0, delay: int = 0, grip: float = 1) -> None:
        super().__init__(make_env(task).unwrapped)
        self.bias, self.delay, self.grip = bias, delay, grip

    def reset(self, **options: Any) -> Any:
        """Start an episode, with no actions on their way."""
        result, self.pending = self.env.reset(**options), deque()
        for tile in getattr(self.env, "road", ()):
            tile.road_friction = self.grip
        return result

    def step(self, action: Any) -> Any:
        """Pass the action on, changed."""
        self.pending.append(action + np.float32([self.bias, 0, 0]) if self.bias else action)
        return self.env.step(
            self.pending.popleft() if len(self.pending) > self.delay else self.pending[0]
        )


def _gains(task: str, rollouts: package.Rollouts, *controllers: str | None) -> list[list]:
    """For each calibration, what the wrapper's test would make of each episode."""
    predictor = package.SafetyPredictor.load(task)
    scored, found = package.score_rollouts(predictor, rollouts, work_dir=WORK), []
    for chances in map(predictor.chances, controllers):
        found.append([])
        for episode, *arrays in zip(scored, scored.scores, scored.signatures, strict=True):
            said, labels = (
                chances.over_episode(*arrays, None),
                label_table(episode, predictor.horizons),
            )
            found[-1].append(episode_gains(said.lower, said.upper, labels, episode.info.time_limit))
    return found


def _episodes_until_flag(gains: list[np.ndarray], order: Any) -> float:
    audit = Audit()
    for index in order:
        audit.add(gains[index])
        if audit.verdict:
            return audit.episodes
    return np.inf


def changes() -> None:
    """Episodes until the best DQN's own calibration is contradicted, in 100 resampled runs."""
    for task, driver, change in (
        ("carracing", "carracing-dqn-reckless", {}),
        ("carracing", "carracing-dqn-learner", {}),
        *(("carracing", "carracing-dqn", {"bias": bias}) for bias in (0.05, 0.15)),
        *(("carracing", "carracing-dqn", {"delay": delay}) for delay in (2, 4)),
        *(("carracing", "carracing-dqn", {"grip": grip}) for grip in (0.85, 0.7)),
        ("cartpole", "cartpole-dqn-learner", {}),
        ("cartpole", "cartpole-dqn", {"delay": 1}),
    ):
        env_id, limit = f"Changed-{task}-v0", make_env(task).spec.max_episode_steps
        if env_id not in gym.registry:
            gym.register(env_id, Changed, max_episode_steps=limit, kwargs={"task": task})
        played = 60 if task == "carracing" else 500
        rollouts = package.Rollouts(env_id, driver, played, seed=802, env_kwargs=change)
        name = f"{task}-dqn"
        (gains,) = _gains(task, rollouts, name)
        orders = (np.random.default_rng(seed).integers(played, size=500) for seed in range(100))
        counts = [_episodes_until_flag(gains, order) for order in orders]
        median, late = np.quantile(counts, [0.5, 0.9], method="higher")
        scored = package.score_rollouts(package.SafetyPredictor.load(task), rollouts, work_dir=WORK)
        found = package.evaluate(task, scored, controller=name)
        error = max(head.overall.everything.chance["ece"].value for head in found.heads)
        print(
            f"{driver} {change or ''}: median {median:g}, 90% within {late:g}; worst ECE "
            f"{error:.2f}, {found.untrusted:.0%} of steps unfamiliar",
            flush=True,
        )


def unchanged() -> None:
    """Each DQN for 500 episodes, under the default calibration and under any of its own."""
    for driver in package.zoo.controllers():
        task = driver.split("-")[0]
        names = [None, *{driver}.intersection(package.SafetyPredictor.load(task).controllers)]
        every = _gains(task, package.Rollouts(task, driver, 500, seed=803), *names)
        for name, gains in zip(names, every, strict=True):
            flag = _episodes_until_flag(gains, range(500))
            verdict = "trusted throughout" if flag == np.inf else f"flagged at episode {flag}"
            print(f"{driver}, {'named' if name else 'not named'}: {verdict}", flush=True)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (frames, changes, unchanged)}
    for chosen in sys.argv[1:] or sections:
        sections[chosen]()
