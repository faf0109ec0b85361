"""An endless family of cart pole drivers, from steady to hopeless, all from pixels.

Driver n always has the same make-up; its noise follows `seed`.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gym_safety_predict.controllers import Controller
from gym_safety_predict.data.spaces import checked_frame
from gym_safety_predict.tasks.cartpole import SIZE

NETWORKS = ("cartpole-dqn", "cartpole-dqn-learner", "cartpole-dqn-novice")
#: Driver n is of kind `KINDS[n % len(KINDS)]`.
KINDS = ("dqn", "steady", "noisy-dqn", "sloppy", "late-dqn", "sloppy", "steady", "blind")
_OFFSETS = np.arange(SIZE) - (SIZE - 1) / 2


@dataclass
class Balancer:
    """Pushes the cart towards where the pole is leaning and falling."""

    damping: float
    centring: float
    bias: float

    def __post_init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget the last episode."""
        self._seen: deque[tuple[float, float]] = deque(maxlen=3)

    def __call__(self, frame: np.ndarray) -> int:
        """Choose left (0) or right (1)."""
        dark = 255 * 24 - frame[12:36, :, 0].sum(axis=0, dtype=np.int64)
        lean = float(dark @ _OFFSETS / (dark.sum() + 1)) / 26  # Radians, while they are few.
        place = 1 - float(frame[-1].sum()) / (255 * SIZE / 2)
        self._seen.append((lean, place))
        fall, drift = lean - self._seen[0][0], place - self._seen[0][1]
        return int(lean + self.damping * fall + self.centring * (place + 25 * drift) > self.bias)


@dataclass
class PoleDriver:
    """A source of actions, which may come late, be held, or give way to random ones."""

    kind: str
    source: Controller | None
    delay: int = 0
    hold: int = 1
    lapse_rate: float = 0.0
    #: The chance that a lapse pushes right.
    lapse_side: float = 0.5
    _random: np.random.Generator = field(default_factory=np.random.default_rng, repr=False)

    def __post_init__(self) -> None:
        self.reset()

    def seed(self, seed: int) -> None:
        """Fix the noise."""
        self._random = np.random.default_rng([seed, 1])

    def reset(self) -> None:
        """Forget the last episode."""
        if self.source is not None:
            self.source.reset()
        self._pending = deque(step % 2 for step in range(self.delay))
        self._step = self._action = 0

    def __call__(self, frame: Any) -> int:
        """Choose left (0) or right (1). With no source, take turns."""
        if self._step == 0:
            checked_frame(frame, (SIZE, SIZE, 1))
        self._pending.append(self.source(frame) if self.source else 1 - self._action)
        wanted = self._pending.popleft()
        if self._step % self.hold == 0:
            lapses = self._random.random() < self.lapse_rate
            self._action = int(self._random.random() < self.lapse_side) if lapses else wanted
        self._step += 1
        return self._action


def careful_driver() -> PoleDriver:
    """A balancer with no bad habits."""
    return PoleDriver("careful", Balancer(damping=3, centring=0.02, bias=0))


def make_driver(number: int, load_network: Callable[[str], Controller]) -> PoleDriver:
    """Build driver `number`, taking any DQN that it needs from `load_network`."""
    random, kind = np.random.default_rng([number, 0]), KINDS[number % len(KINDS)]
    network, hold = NETWORKS[random.integers(len(NETWORKS))], int(random.choice([1, 1, 1, 2, 3]))
    if kind == "blind":
        rate, side = random.choice([1, 1, 1, 0]), random.choice([0.5, 0.5, 0.5, 0.7, 0, 1])
        return PoleDriver(kind, None, 0, hold, float(rate), float(side))
    if kind == "late-dqn":
        return PoleDriver(kind, load_network(network), int(random.integers(2)), hold)
    if "dqn" in kind:
        return PoleDriver(
            kind,
            load_network(network),
            lapse_rate=random.uniform(0, 0.05 if kind == "dqn" else 0.5),
        )
    if kind == "steady":
        source = Balancer(random.uniform(4, 12), random.uniform(0, 0.2), random.normal(0, 0.01))
        return PoleDriver(kind, source, lapse_rate=random.choice([0, 0, 0.1]))
    source = Balancer(random.uniform(0, 6), random.uniform(0, 0.3), random.normal(0, 0.03))
    return PoleDriver(kind, source, int(random.integers(2)), hold, random.uniform(0, 0.4))
