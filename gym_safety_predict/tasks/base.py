"""What the package needs to know about a kind of env. The base class is the env with no task."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from gym_safety_predict.data.frames import Preprocessing
from gym_safety_predict.data.spaces import ActionEncoder, ActionSpace
from gym_safety_predict.data.window import Window
from gym_safety_predict.stats.bounds import PAPER_RESAMPLING

SafetyFunction = Callable[[gym.Env[Any, Any], Any, dict[str, Any]], Any]


class Task:
    """An env's safety property, image set-up and action encoding."""

    name: str | None = None
    #: The name of the class that the task's envs derive from.
    env_class = ""
    #: The env that collection and controller training use unless told otherwise.
    fast_env_id: str | None = None
    window = Window(length=8)
    #: From the paper's Table 11: its models' m, and Algorithm 1's N and M.
    paper_window = 8
    paper_resampling = PAPER_RESAMPLING
    #: If not, each pixel is scaled on its own. Else scenery that differs between episodes drowns
    #: out a small agent, and a model learns to recognise episodes.
    camera_follows = False
    #: Observations at an episode's start that are unlike the rest, and get their own calibration.
    opening_steps = 0
    #: The default alarm's shortest and longest lead; without one, it ends at the first horizon.
    alarm_lead: tuple[int, int] | None = None

    def safety(self) -> SafetyFunction | None:
        """A new function that tells whether one env is safe now, if the task has one."""
        return None

    def goal_reached(self, env: gym.Env[Any, Any]) -> bool:
        """Whether the episode ended by finishing its job, whichever flag the env raised."""
        return False

    def has_ended(self, env: gym.Env[Any, Any], terminated: Any) -> bool:
        """Whether an episode that is over came to its own end, and was not cut off."""
        return bool(terminated) or self.goal_reached(env)

    def variant(self, attribute: Callable[[str], Any]) -> str | None:
        """What sets this env apart from the task's others, if it needs a calibration of its own."""
        return None

    def viewed_shape(self, frame_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape that frames of this shape have once the task has cut its view out of them."""
        return frame_shape

    def viewed(self, frame: np.ndarray) -> np.ndarray:
        """The frame as it is recorded and predicted from."""
        return frame

    def preprocessing(self, frame_shape: tuple[int, ...]) -> Preprocessing:
        """How frames of this shape reach a model."""
        return Preprocessing.default_for(frame_shape)

    def equivalent_actions(self, actions: ActionSpace) -> tuple[ActionSpace, ...]:
        """Every action space whose encoding means the same as that of `actions`."""
        return (actions,)

    def action_encoder(self, actions: ActionSpace) -> ActionEncoder:
        """How actions of this space reach a model."""
        return actions.encoder()
