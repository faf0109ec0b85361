"""The errors and warnings that a user's input can cause."""

import importlib.util


class SafetyPredictError(Exception):
    """Base of every error that a user's input can cause."""


class TooLittleDataError(SafetyPredictError):
    """There are too few episodes to say anything true."""


class SafetyPredictWarning(UserWarning):
    """The result holds, but is weaker than the user may expect."""


def require_training(purpose: str) -> None:
    """Refuse at the start, and not after hours of work, if the train extra is not whole."""
    modules = ("torch", "netcal", "onnx", "safetensors", "filelock", "matplotlib", "jinja2")
    require_extra("train", purpose, *modules)


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raise an error that names the install command if one of `modules` is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise SafetyPredictError(
                f"{purpose} needs {module}, which comes with the {extra!r} extra. "
                f"In a clone of gym-safety-predict, run: pip install '.[{extra}]'"
            )
