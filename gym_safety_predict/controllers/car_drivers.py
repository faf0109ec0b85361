"""An endless family of CarRacing drivers that fail in different ways, all from pixels.

A predictor meets controllers that it has never seen, so it has to be trained and bounded on many.
Driver n always has the same make-up; its noise follows `seed`.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gym_safety_predict.controllers import Controller
from gym_safety_predict.data.spaces import checked_frame
from gym_safety_predict.tasks.carracing import DISCRETE_CONTROLS

#: The networks that drivers build on. `carracing-dqn-twitchy` is kept out, to stay unseen.
NETWORKS = tuple(
    f"carracing-dqn{suffix}"
    for suffix in ("", "-novice", "-learner", "-reckless", "-discrete", "-sluggish")
)
#: Driver n is of kind `KINDS[n % len(KINDS)]`.
KINDS = (
    "dqn", "smooth", "noisy-dqn", "stepwise", "late-dqn", "slow",
    "mixed-dqn", "noisy", "full-throttle", "stalling", "dqn", "random",
)  # fmt: skip

_ANGLES = np.linspace(-1.3, 1.3, 21)
_REACH = np.arange(2, 66, 2)
# Rays from the car, as offsets of red values in the flat frame. Pixels are 0.8 as wide as high.
_RAYS = 3 * (
    96 * np.round(72 - np.outer(np.cos(_ANGLES), _REACH)).astype(int)
    + np.clip(np.round(47.5 + 0.8 * np.outer(np.sin(_ANGLES), _REACH)), 0, 95).astype(int)
)


def _speed(frame: np.ndarray) -> float:
    """The car's speed, read from the white bar on the dashboard."""
    return sum(frame[84:94, 13, 0].tolist()) / 12.2


@dataclass
class RoadFollower:
    """Steers towards the longest free view, and slows as the view ahead gets short."""

    top_speed: float
    corner_speed: float
    steering_gain: float
    focus: float
    gas: float
    brake: float
    recovers: bool

    def reset(self) -> None:
        """There is nothing to forget."""

    def __call__(self, frame: np.ndarray) -> tuple[float, float, float]:
        """Choose steer, gas and brake."""
        pixels = frame.reshape(-1)
        grass = pixels[_RAYS + 1].astype(np.int16) - pixels[_RAYS] > 50
        grass[:, -1] = True
        free = grass.argmax(axis=1)
        view = free if free.any() or not self.recovers else (~grass).sum(axis=1)
        weights = (view + 1e-3) ** self.focus
        steer = self.steering_gain * float(weights @ _ANGLES / weights.sum())
        share_free = int(free[len(free) // 2]) / len(_REACH)
        surplus = _speed(frame) - min(self.top_speed, self.corner_speed * (1 + 2 * share_free**2))
        gas = self.gas * min(1.0, -surplus / 5) / (1 + 8 * abs(steer)) if surplus < 0 else 0.0
        return steer, gas, self.brake * min(1.0, surplus / 15) if surplus > 3 else 0.0


@dataclass
class Habits:
    """What a driver does to its source's actions."""

    delay: int = 0
    hold: int = 1
    steering_bias: float = 0.0
    steering_gain: float = 1.0
    gas_gain: float = 1.0
    least_gas: float = 0.0
    brake_gain: float = 1.0
    speed_limit: float = np.inf
    smoothing: float = 0.0
    noise: float = 0.0
    noise_memory: float = 0.0
    #: The chance, each step, of a lapse: a random action held for `lapse_steps`.
    lapse_rate: float = 0.0
    lapse_steps: int = 1
    lapse_brake: float = 1.0
    #: The chance, each step, of a stall: no gas, and `stall_brake`, for `stall_steps`.
    stall_rate: float = 0.0
    stall_steps: int = 0
    stall_brake: float = 0.0
    discrete: bool = False


@dataclass
class Driver:
    """A source of actions, seen through a set of habits. With no source it only has lapses."""

    kind: str
    source: Controller | None
    habits: Habits
    _random: np.random.Generator = field(default_factory=np.random.default_rng, repr=False)

    def __post_init__(self) -> None:
        self.reset()

    def seed(self, seed: int) -> None:
        """Fix the noise."""
        self._random = np.random.default_rng([seed, 1])  # Not the stream that lays out the track.

    def reset(self) -> None:
        """Forget the last episode."""
        if self.source is not None:
            self.source.reset()
        self._pending = deque([(0.0, 0.0, 0.0)] * self.habits.delay)
        self._action = self._lapse = (0.0, 0.0, 0.0)
        self._step = self._lapse_end = self._stall_end = 0
        self._noise = 0.0

    def __call__(self, frame: Any) -> np.ndarray:
        """Choose steer, gas and brake."""
        habits = self.habits
        if self._step == 0:
            checked_frame(frame, (96, 96, 3))
        self._pending.append(tuple(map(float, self.source(frame))) if self.source else (0, 0, 0))  # type: ignore[arg-type]
        wanted = self._pending.popleft()
        if self._step % habits.hold == 0:
            target = self._interrupted(self._distorted(*wanted, frame))
            steer, gas, brake = (
                habits.smoothing * old + (1 - habits.smoothing) * new
                for old, new in zip(self._action, target, strict=True)
            )
            self._action = (min(max(steer, -1.0), 1.0), min(gas, 1.0), min(brake, 1.0))
        self._step += 1
        action = DISCRETE_CONTROLS[self._nearest_discrete()] if habits.discrete else self._action
        return np.array(action, np.float32)

    def _distorted(
        self, steer: float, gas: float, brake: float, frame: np.ndarray
    ) -> tuple[float, float, float]:
        habits = self.habits
        if habits.noise:
            fresh = habits.noise * (1 - habits.noise_memory**2) ** 0.5 * self._random.normal()
            self._noise = habits.noise_memory * self._noise + fresh
        gas = max(gas * habits.gas_gain, habits.least_gas)
        if habits.speed_limit < np.inf and _speed(frame) > habits.speed_limit:
            gas = 0.0
        steer = steer * habits.steering_gain + habits.steering_bias + self._noise
        return steer, gas, brake * habits.brake_gain

    def _interrupted(self, action: tuple[float, float, float]) -> tuple[float, float, float]:
        habits, random = self.habits, self._random.random
        if self._step >= self._lapse_end and random() < habits.lapse_rate:
            self._lapse_end = self._step + habits.lapse_steps
            self._lapse = (2 * random() - 1, random(), habits.lapse_brake * random())
            if habits.discrete:
                self._lapse = tuple(DISCRETE_CONTROLS[int(5 * random())])
        if self._step >= self._stall_end and random() < habits.stall_rate:
            self._stall_end = self._step + habits.stall_steps
        if self._step < self._stall_end:
            return action[0], 0.0, habits.stall_brake
        return self._lapse if self._step < self._lapse_end else action

    def _nearest_discrete(self) -> int:
        steer, gas, brake = self._action
        if abs(steer) > 0.15:
            return 1 if steer > 0 else 2
        return 4 if brake > 0.15 else 3 if gas > 0.02 else 0


def careful_driver() -> Driver:
    """A road follower that slows early for bends."""
    follower = RoadFollower(70, 32, steering_gain=0.8, focus=3, gas=0.5, brake=0.8, recovers=True)
    return Driver("careful", follower, Habits())


def make_driver(number: int, load_network: Callable[[str], Controller]) -> Driver:
    """Build driver `number`, taking any DQN that it needs from `load_network`."""
    random = np.random.default_rng([number, 0])
    kind = KINDS[number % len(KINDS)]

    def between(low: float, high: float) -> float:
        return float(low * (high / low) ** random.random())

    def one_of(*choices: Any) -> Any:
        return choices[random.integers(len(choices))]

    habits = Habits()
    network = one_of(*NETWORKS)
    follower = RoadFollower(
        top_speed=between(8, 35) if kind == "slow" else between(45, 110),
        corner_speed=between(25, 60),
        steering_gain=between(0.4, 1.5),
        focus=between(1.5, 5),
        gas=between(0.2, 1),
        brake=between(0.2, 0.8),
        recovers=one_of(True, True, False),
    )
    either = kind in ("full-throttle", "stalling") and one_of(True, False)
    source: Controller | None = load_network(network) if "dqn" in kind or either else follower
    if kind in ("dqn", "mixed-dqn"):
        habits.gas_gain, habits.brake_gain = between(0.6, 1.5), between(0.5, 1.2)
        habits.steering_gain = between(0.6, 1.6)
        habits.speed_limit = one_of(np.inf, np.inf, between(30, 80))
    if kind in ("smooth", "mixed-dqn", "slow"):
        habits.smoothing = one_of(0.0, between(0.2, 0.8))
        habits.steering_bias = one_of(0.0, float(random.normal(0, 0.05)))
    if kind in ("late-dqn", "stepwise", "slow"):
        habits.delay = one_of(0, 1, 1, 2, 2, 3, 5)
        habits.hold = one_of(1, 1, 2, 3, 4, 6, 8)
        habits.discrete = kind != "late-dqn" and one_of(True, False)
    if kind in ("noisy", "noisy-dqn"):
        if one_of(True, False):
            habits.noise, habits.noise_memory = between(0.05, 0.5), one_of(0.0, 0.0, 0.7, 0.95)
        else:
            habits.lapse_steps = one_of(1, 4, 4, 12)
            habits.lapse_rate = between(0.02, 0.3) / habits.lapse_steps
            habits.lapse_brake = one_of(0.0, 1.0)
    if kind == "full-throttle":
        habits.least_gas, habits.brake_gain = one_of(1.0, between(0.1, 1)), one_of(0.0, 1.0)
    if kind == "stalling":
        habits.stall_rate, habits.stall_steps = between(0.001, 0.01), one_of(30, 100, 300, 1000)
        habits.stall_brake = one_of(0.0, 0.2, 0.8, 1.0)
    if kind == "random":
        source = None
        habits.lapse_rate, habits.lapse_steps = 1.0, one_of(1, 1, 1, 4, 10, 40)
        habits.lapse_brake, habits.discrete = one_of(1.0, 1.0, 0.2, 0.0), one_of(False, False, True)
        if one_of(True, False, False, False):  # One action throughout, as a first script sends.
            habits = Habits(
                least_gas=one_of(0.0, 0.1, 0.3, 0.5, 1.0),
                steering_bias=one_of(0.0, 0.0, float(random.normal(0, 0.3))),
            )
    return Driver(kind, source, habits)
