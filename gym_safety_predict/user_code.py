"""Telling whether a user's own code has changed since it made a stored result."""

import functools
import inspect
import sys
from typing import Any

from gym_safety_predict import files

_PLAIN = (int, float, str, bytes, type(None))
_NOT_THE_USERS = ("gym_safety_predict.", "gymnasium.")


def source_of(code: Any) -> str:
    """The text of the module that defines a function or an object; empty if it is built in."""
    definition = code if inspect.isroutine(code) or inspect.isclass(code) else type(code)
    if str(definition.__module__).startswith(_NOT_THE_USERS):
        return ""
    try:
        return definition.__qualname__ + inspect.getsource(sys.modules[definition.__module__])
    except (OSError, TypeError, KeyError):  # Typed at a prompt, or compiled.
        return definition.__qualname__


def safety_digest(safety: Any) -> str | None:
    """Differs between cost keys, and between functions with other names or numbers in them.

    Unlike the text, it stays the same when a comment or the code around the function changes.
    """
    return None if safety is None else files.digest_of(_ingredients(safety))


def _ingredients(thing: Any) -> object:
    if isinstance(thing, _PLAIN):
        return thing
    if isinstance(thing, functools.partial):
        return _ingredients(thing.func), _plain([*thing.args, *thing.keywords.values()])
    if not inspect.isfunction(thing):
        return type(thing).__qualname__
    seen, code = inspect.getclosurevars(thing), thing.__code__
    constants = {name: value for name, value in seen.globals.items() if name.isupper()}
    written = [value for value in code.co_consts if value not in (None, thing.__doc__)]
    values = (*written, *(thing.__defaults__ or ()), *seen.nonlocals.values(), *constants.values())
    return code.co_names, _plain(values)


def _plain(values: Any) -> list[object]:
    return [value for value in values if isinstance(value, _PLAIN)]
