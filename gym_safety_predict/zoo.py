"""The pretrained predictors and controllers that ship with the package."""

import re

from gym_safety_predict import files, storage
from gym_safety_predict.controllers import Controller, dqn, drivers


def predictors() -> list[str]:
    """The names that `SafetyPredictor.load` and the wrappers accept."""
    return files.shipped_with(storage.MANIFEST)


def controllers() -> list[str]:
    """The names of the trained controllers."""
    return files.shipped_with(dqn.MANIFEST)


def load_controller(name: files.PathLike) -> Controller:
    """Load a controller, which has `reset()` and maps a raw observation to an action.

    Args:
        name: One of `controllers()`, a folder that `train-controller` wrote, or
            `carracing-driver-N` for any whole number N: a driver from the generated family.

    Example:
        >>> import gymnasium as gym
        >>> observation, _ = gym.make("CarRacing-v3").reset(seed=0)
        >>> load_controller("carracing-dqn")(observation).shape
        (3,)
    """
    if isinstance(name, str) and (driver := re.fullmatch(r"carracing-driver-(\d+)", name)):
        return drivers.make_driver(int(driver[1]), _shipped_controller)
    return dqn.DQNController.load(files.locate(name, dqn.MANIFEST, "controller"))


def _shipped_controller(name: str) -> Controller:
    return dqn.DQNController.load(files.shipped("zoo") / name)
