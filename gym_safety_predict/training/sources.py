"""Controllers and safety functions, from the names that recipes and commands give them."""

import inspect
import pkgutil
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gym_safety_predict import files, user_code, zoo
from gym_safety_predict.controllers import Controller, sb3
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.wrappers.safety import Safety

Controllers = files.PathLike | Sequence[files.PathLike] | Mapping[str, Controller]


def named_controllers(controllers: Controllers) -> dict[str, Controller]:
    """Load the controllers that names stand for."""
    if isinstance(controllers, Mapping):
        named = dict(controllers)
    else:
        given = (
            [controllers]
            if isinstance(controllers, str) or not isinstance(controllers, Sequence)
            else controllers
        )
        sources = [name for source in given for name in _expanded(source)]
        loaded = [_controller_from(source) for source in sources]
        names = [Path(source).name.rpartition(":")[2] for source in sources]
        named = dict(zip(names, loaded, strict=True))
        if len(named) < len(names):
            raise SafetyPredictError(f"controllers need different names, got {names}")
    if not named or not all(isinstance(n, str) and callable(c) for n, c in named.items()):
        raise SafetyPredictError("expected at least one controller, each a callable with a name")
    return named


def _expanded(source: files.PathLike) -> list[files.PathLike]:
    """`driver-{3..5}` is three names."""
    span = isinstance(source, str) and re.fullmatch(r"(.*)\{(\d{1,6})\.\.(\d{1,6})\}", source)
    if span and int(span[2]) > int(span[3]):
        raise SafetyPredictError(f"expected the lower number first in {source!r}")
    return [f"{span[1]}{n}" for n in range(int(span[2]), int(span[3]) + 1)] if span else [source]


def _controller_from(source: files.PathLike) -> Controller:
    if isinstance(source, str) and source.startswith(sb3.PREFIX):
        return sb3.SB3Controller.named(source)
    if not _is_import(source):
        return zoo.load_controller(source)
    found = _imported(str(source))
    try:
        controller: Any = found() if inspect.isclass(found) else found
    except TypeError as error:
        raise SafetyPredictError(f"cannot make {source} without arguments: {error}") from error
    return controller


def safety_from(safety: Safety) -> Safety:
    """The function that a "module:name" stands for; anything else as it is."""
    return _imported(str(safety)) if _is_import(safety) else safety


def _is_import(source: Any) -> bool:
    return isinstance(source, str) and bool(re.fullmatch(r"[\w.]{2,}:[\w.]+", source))


def _imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the user's module.
        raise SafetyPredictError(f"cannot import {name!r}: {error!r}") from error


def own_code(code: Any) -> str:
    """What a user's controller, safety or env is made of; empty for what is built in."""
    if code is None or isinstance(code, str):
        return code or ""
    return code.digest if isinstance(code, sb3.SB3Controller) else user_code.source_of(code)
