"""The pretrained predictors and controllers that ship with the package."""

import re
from collections.abc import Callable

from gym_safety_predict import files, shipped, storage
from gym_safety_predict.controllers import Controller, car_drivers, dqn, pole_drivers

_FAMILIES: dict[str, Callable[..., Controller]] = {
    "carracing": car_drivers.make_driver,
    "cartpole": pole_drivers.make_driver,
}
#: Rule-based controllers that put safety first, to serve as fallbacks.
CAREFUL: dict[str, Callable[[], Controller]] = {
    "carracing-careful": car_drivers.careful_driver,
    "cartpole-careful": pole_drivers.careful_driver,
}


def predictors() -> list[str]:
    """The names that `SafetyPredictor.load` and the wrappers accept."""
    return shipped.names_with(storage.MANIFEST)


def controllers() -> list[str]:
    """The names of the trained controllers."""
    return shipped.names_with(dqn.MANIFEST)


def load_controller(name: files.PathLike) -> Controller:
    """Load a controller, which has `reset()` and maps a raw observation to an action.

    Args:
        name: One of `controllers()`, a folder that `train-controller` wrote, the fallback
            `carracing-careful` or `cartpole-careful`, or a generated driver: `carracing-driver-N`
            or `cartpole-driver-N` for any whole number N.

    Example:
        >>> import gymnasium as gym
        >>> observation, _ = gym.make("CarRacing-v3").reset(seed=0)
        >>> load_controller("carracing-dqn")(observation).shape
        (3,)
    """
    if isinstance(name, str) and name in CAREFUL:
        return CAREFUL[name]()
    if isinstance(name, str) and (
        driver := re.fullmatch(r"(carracing|cartpole)-driver-(\d+)", name)
    ):
        return _FAMILIES[driver[1]](int(driver[2]), _shipped_controller)
    return dqn.DQNController.load(shipped.locate(name, dqn.MANIFEST, "controller"))


def _shipped_controller(name: str) -> Controller:
    return dqn.DQNController.load(shipped.root("zoo") / name)
