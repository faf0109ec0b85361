"""Finding an env's frames, and describing it."""

from typing import Any, Self

import gymnasium as gym
import numpy as np

from gym_safety_predict import records
from gym_safety_predict.data.observations import Layout
from gym_safety_predict.data.spaces import ActionSpace, EnvSpec
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.tasks import Task, task_in
from gym_safety_predict.tasks.layers import Layers

RENDER = "render"


class EnvReader:
    """Turns an env's observations into plain frames.

    Args:
        layers: What the env is made of.
        observations: Its observation space.
        actions: Its action space.
        frames: A key of a Dict observation, or "render". The default is the observation, or its
            only image, or else `render()`.
        task: Whose view of the frames to take; the default is the env's own task.
        env: The env, if it can be asked to render.
        stack: Frames that a vector wrapper adds to each observation.
    """

    def __init__(
        self,
        layers: Layers,
        observations: gym.Space[Any],
        actions: gym.Space[Any],
        frames: str | None = None,
        task: Task | None = None,
        env: gym.Env[Any, Any] | None = None,
        stack: int = 1,
    ) -> None:
        if layers.find(("Autoreset", "AutoResetWrapper")):
            raise SafetyPredictError(
                "an Autoreset wrapper underneath hides where episodes end; put it on the outside"
            )
        if layers.find(["SafetyFallbackWrapper"]):
            raise SafetyPredictError(
                "a SafetyFallbackWrapper underneath replaces actions unseen; put it on the outside"
            )
        own = task_in(layers)
        self.layers, self._task, self._env = layers, task or own, env
        can_render = env is not None and env.render_mode == "rgb_array"
        self._key, self._layout = _source(
            observations, frames, stack * layers.frame_stack, can_render
        )
        self._renders = self._layout is None
        if self._renders and layers.find(["SafetyRenderWrapper"]):
            raise SafetyPredictError(
                "a SafetyRenderWrapper underneath draws on the frames; put it on the outside"
            )
        self._spec = EnvSpec(
            id=layers[-1].env_id if layers else None,
            task=own.name,
            variant=own.variant(layers[-1].attribute) if layers else None,
            frame_shape=(),
            actions=ActionSpace.of(actions),
            frame_skip=layers.frame_skip,
        )

    @classmethod
    def of(
        cls, env: gym.Env[Any, Any], frames: str | None = None, task: Task | None = None
    ) -> Self:
        """The reader of one env in this process."""
        return cls(Layers.of(env), env.observation_space, env.action_space, frames, task, env)

    @property
    def spec(self) -> EnvSpec:
        """The env's description. With `render()`, the frame shape is () until the first frame."""
        shape = self._task.viewed_shape(self._layout.shape) if self._layout else ()
        return self._spec.model_copy(update={"frame_shape": shape})

    def __call__(self, observation: Any) -> np.ndarray:
        """The frame that goes with the env's newest observation."""
        if self._renders and self._env:
            observation = self._env.render()
        elif self._key is not None:
            observation = observation[self._key]
        self._layout = self._layout or Layout.like(observation)
        return self._task.viewed(self._layout(observation))


def _source(
    space: gym.Space[Any], frames: str | None, stack: int, can_render: bool
) -> tuple[str | None, Layout | None]:
    """The key that holds the frames, if any, and their layout; no layout means `render()`."""
    entries = dict(space.spaces) if isinstance(space, gym.spaces.Dict) else {}
    if frames in entries:
        return frames, Layout.of(entries[frames], stack)
    if frames not in (None, RENDER):
        hint = records.suggestion(str(frames), [*entries, RENDER])
        raise SafetyPredictError(f"the observation has no key {frames!r}{hint}")
    if frames is None:
        candidates: dict[Any, gym.Space[Any]] = entries or {None: space}
        images = [key for key, own in candidates.items() if _looks_like_an_image(own, stack)]
        if len(images) > 1:
            raise SafetyPredictError(
                f"the observation has the images {images}; choose with frames="
            )
        if images:
            return images[0], Layout.of(candidates[images[0]], stack)
    if not can_render:
        raise SafetyPredictError(
            ("frames='render' needs" if frames else "the observation is not an image; that needs")
            + " an env made with render_mode='rgb_array', and in a vector env also "
            "gymnasium.wrappers.AddRenderObservation around each env"
        )
    return None, None


def _looks_like_an_image(space: gym.Space[Any], stack: int) -> bool:
    """A matrix of unbounded numbers is state. More axes than that mean an image, usable or not."""
    if not isinstance(space, gym.spaces.Box):
        return False
    axes = len(space.shape) - (stack > 1)
    return (
        axes > 2
        or (axes == 2 and space.low.min() == 0 and space.high.max() in (1, 255))
        or (axes == 2 and space.dtype == np.uint8)
    )
