"""What an env is made of: its wrappers, outermost first, and then the env itself."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import gymnasium as gym

# Classes go by name: a worker process tells no more, and Stable-Baselines3 may not be installed.
_SKIPS = {
    "MaxAndSkipObservation": "_skip",
    "MaxAndSkipEnv": "_skip",
    "FrameSkip": "_skip",
    "AtariPreprocessing": "frame_skip",
    "RepeatAction": "num_repeats",
    "ActionRepeatWrapper": "amount",
    "DecisionSteps": "repeat",
}
_STACKS = {"FrameStackObservation": "stack_size", "FrameStack": "num_stack"}
#: Attributes that give a subclass away.
_SIGNS = {
    "_skip": ("MaxAndSkipObservation", "MaxAndSkipEnv", "FrameSkip"),
    "num_repeats": ("RepeatAction",),
    "label_prefix": ("SafetyLabelWrapper",),
    "theta_threshold_radians": ("CartPoleEnv",),
    "lap_complete_percent": ("CarRacing",),
}


def wrappers_of(env: gym.Env[Any, Any]) -> list[Any]:
    """The wrappers from the outermost in, and then the env itself."""
    return [env, *wrappers_of(env.env)] if isinstance(env, gym.Wrapper) else [env]


@dataclass(frozen=True)
class Layer:
    """The names of a class and of its bases, and a way to read its attributes."""

    names: tuple[str, ...]
    attribute: Callable[[str], Any]
    env_id: str | None = None

    @classmethod
    def of(cls, thing: Any) -> Self:
        """A wrapper or an env in this process."""
        names = tuple(kind.__name__ for kind in type(thing).__mro__)
        spec = None if isinstance(thing, gym.Wrapper) else thing.spec
        return cls(names, functools.partial(getattr, thing), spec.id if spec else None)

    def factor(self, attributes: dict[str, str]) -> int:
        """The attribute that `attributes` names for this class, or 1."""
        name = next((attributes[name] for name in self.names if name in attributes), None)
        return int(self.attribute(name)) if name else 1


class Layers(tuple[Layer, ...]):
    """The layers of one env."""

    @classmethod
    def of(cls, env: gym.Env[Any, Any]) -> Self:
        """An env in this process."""
        return cls(map(Layer.of, wrappers_of(env)))

    @classmethod
    def remote(cls, call: Callable[..., Any]) -> Self:
        """An env in a worker, whose methods can be called by name. Nothing large is sent over."""
        text, attribute = call("__str__"), functools.partial(call, "get_wrapper_attr")
        # As in <TimeLimit<CarRacing<CarRacing-v3>>>, which shows no base classes.
        *wrappers, env = re.findall(r"<(\w+)(?=[<, ])", text) or ["Env"]
        signed = [names for sign, names in _SIGNS.items() if call("has_wrapper_attr", sign)]
        hidden = [names[0] for names in signed if not {*wrappers, env}.intersection(names)]
        bases = [name for name in hidden if name in ("CartPoleEnv", "CarRacing")]
        layers = [Layer((name,), attribute) for name in (*wrappers, *hidden) if name not in bases]
        env_id = re.search(r"<\w+<([^<>]+)>>", text)
        return cls([*layers, Layer((env, *bases), attribute, env_id[1] if env_id else None)])

    def find(self, names: Iterable[str]) -> Layer | None:
        """The outermost layer of one of these classes."""
        wanted = set(names)
        return next((layer for layer in self if wanted.intersection(layer.names)), None)

    @property
    def frame_skip(self) -> int:
        """Simulator steps in one step."""
        return math.prod(layer.factor(_SKIPS) for layer in self)

    @property
    def frame_stack(self) -> int:
        """Frames in one observation."""
        above = itertools.takewhile(lambda layer: "AddRenderObservation" not in layer.names, self)
        return math.prod(layer.factor(_STACKS) for layer in above)

    @property
    def time_limit(self) -> int | None:
        """The most steps that an episode can have, counted in the outermost layer's steps."""
        limits, skip = [], 1
        for layer in self:
            if "TimeLimit" in layer.names:
                limits.append(-(-layer.attribute("_max_episode_steps") // skip))
            skip *= layer.factor(_SKIPS)
        return min(limits, default=None)
