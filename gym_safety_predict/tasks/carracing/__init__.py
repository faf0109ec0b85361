"""The racing car: safe while the hull's centre is on the road or a kerb."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from gym_safety_predict.data.frames import Preprocessing
from gym_safety_predict.data.spaces import ActionEncoder, ActionSpace
from gym_safety_predict.data.window import Window
from gym_safety_predict.tasks.base import SafetyFunction, Task

CONTINUOUS = ActionSpace(kind="box", shape=(3,), low=(-1, 0, 0), high=(1, 1, 1))
DISCRETE = ActionSpace(kind="discrete", low=(0,), high=(4,))
#: The steer, gas and brake that the env applies for each discrete action.
DISCRETE_CONTROLS = np.array([[0, 0, 0], [0.6, 0, 0], [-0.6, 0, 0], [0, 0.2, 0], [0, 0, 0.8]])


class OnRoad:
    """Tests the hull's centre against the env's own road and kerb polygons."""

    def __init__(self) -> None:
        self._polygons: list[Any] | None = None
        self._edges = np.empty((0, 3))
        self._quads: list[list[list[float]]] = []
        self._last = 0

    def __call__(self, env: gym.Env[Any, Any], observation: Any, info: dict[str, Any]) -> bool:
        """Whether the car is safe now."""
        car_racing: Any = env.unwrapped
        if car_racing.road_poly is not self._polygons:  # Each reset makes a new list.
            self._polygons = car_racing.road_poly
            self._edges = _inward_edges(np.array([quad for quad, _ in car_racing.road_poly]))
            self._quads = self._edges.reshape(4, -1, 3).swapaxes(0, 1).tolist()
        centre = car_racing.car.hull.position
        x, y = centre.x, centre.y
        # It is mostly on the last tile or just past it, which is far quicker to try than all.
        for ahead, quad in enumerate(self._quads[self._last : self._last + 3]):
            for a, b, c in quad:
                if a * x + b * y + c < 0:
                    break
            else:
                self._last += ahead
                return True
        depths = self._edges.dot((x, y, 1.0)).reshape(4, -1).min(axis=0)
        self._last = int(depths.argmax())
        return bool(depths[self._last] >= 0)


def _inward_edges(quads: np.ndarray) -> np.ndarray:
    """Rows (a, b, c), grouped by edge, with ax + by + c >= 0 inside each convex quad."""
    x, y = quads.T
    next_x, next_y = np.roll(x, -1, axis=0), np.roll(y, -1, axis=0)
    crosses = x * next_y - next_x * y
    winding = np.where(crosses.sum(axis=0) > 0, 1.0, -1.0)
    edges = np.stack([y - next_y, next_x - x, crosses]) * winding
    return np.asfortranarray(edges.reshape(3, -1).T)


class CarRacingTask(Task):
    """CarRacing v2 and v3, continuous and discrete."""

    name = "carracing"
    env_class = "CarRacing"
    fast_env_id = "gym_safety_predict/FastCarRacing-v0"
    window = Window(length=16, stride=4)
    camera_follows = True
    paper_window = 15
    opening_steps = 50  # The camera zooms in for one second.
    alarm_lead = (10, 40)

    def safety(self) -> SafetyFunction:
        """Safe while the hull's centre is on the road or a kerb."""
        return OnRoad()

    def goal_reached(self, env: gym.Env[Any, Any]) -> bool:
        """Whether the lap is finished, which v2 reports as a truncation."""
        car_racing: Any = env.unwrapped
        return bool(car_racing.new_lap or car_racing.tile_visited_count == len(car_racing.track))

    def variant(self, attribute: Callable[[str], Any]) -> str | None:
        """A model that learnt the usual colours is confidently wrong on others."""
        return "has random colours" if attribute("domain_randomize") else None

    def preprocessing(self, frame_shape: tuple[int, ...]) -> Preprocessing:
        """48x48, without the score digits: they give away the past and differ between versions."""
        return Preprocessing(height=48, width=48, hidden=((42, 48, 0, 6),))

    def equivalent_actions(self, actions: ActionSpace) -> tuple[ActionSpace, ...]:
        """Both of the env's action spaces become steer, gas and brake."""
        return (CONTINUOUS, DISCRETE) if actions in (CONTINUOUS, DISCRETE) else (actions,)

    def action_encoder(self, actions: ActionSpace) -> ActionEncoder:
        """Encode actions as steer, gas and brake."""
        return actions.encoder(DISCRETE_CONTROLS if actions == DISCRETE else None)
