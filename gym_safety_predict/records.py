"""Validated values, and storing them so that any damage shows."""

import difflib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.files import inside_its_folder, read, sha256, write_bytes

LARGEST_RECORD = 64 << 20


class Record(BaseModel):
    """An immutable value that is validated on the way in and stored as JSON or TOML."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}{suggestion(key, list(cls.model_fields))}")
        return values


RecordT = TypeVar("RecordT", bound=Record)


def suggestion(word: str, choices: list[str]) -> str:
    """The end of a message about an unknown word: its likely spelling, or else every choice."""
    close = difflib.get_close_matches(word, choices, n=1)
    return f"; did you mean {close[0]!r}?" if close else f"; choose from {', '.join(choices)}"


def validate(kind: type[RecordT], values: Any, source: object) -> RecordT:
    """Build a record, or raise a one-line error that names `source` and the first fault."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(str(part) for part in fault["loc"])
        reason = fault["msg"].removeprefix("Value error, ")
        raise SafetyPredictError(f"{source}: {place + ': ' if place else ''}{reason}") from None


def refuse_unknown(options: Any, known: list[str]) -> None:
    """Refuse a keyword that is not among those known, with its likely spelling."""
    for name in options:
        if name not in known:
            raise SafetyPredictError(f"unknown option {name!r}{suggestion(name, known)}")


def save(path: Path, record: Record) -> None:
    """Replace `path` atomically with the record's JSON, and a checksum of its values."""
    content = record.model_dump_json().encode()
    if len(content) > LARGEST_RECORD - 100:
        raise SafetyPredictError(f"{path} would pass the limit of {LARGEST_RECORD >> 20} MB")
    write_bytes(path, content[:-1] + f',"checksum":"{_checksum(content)}"}}\n'.encode())


def load(kind: type[RecordT], path: Path) -> RecordT:
    """Read what `save` wrote, in the `format` and `version` that `kind` declares, if it does."""
    content = read(inside_its_folder(path), LARGEST_RECORD)
    values = _parsed(content, path)
    if "format" in kind.model_fields:
        name, version = (kind.model_fields[key].default for key in ("format", "version"))
        if values.get("format") != name:
            raise SafetyPredictError(f"{path} is not a {name} file")
        if values.get("version") != version:
            raise SafetyPredictError(
                f"{path} has format version {values.get('version')!r:.40}, and this release reads "
                f"version {version}; upgrade gym-safety-predict"
            )
    checksum = values.pop("checksum", None)
    record = validate(kind, values, path)
    if checksum != _checksum(content):
        raise SafetyPredictError(f"{path} is damaged or was edited: its checksum does not match")
    return record


def cached(kind: type[RecordT], path: Path, make: Callable[[], RecordT]) -> RecordT:
    """The record in `path`, which is made first if it is not there."""
    if not path.exists():
        save(path, make())
    try:
        return load(kind, path)
    except SafetyPredictError as error:
        raise SafetyPredictError(f"{error}; delete it to make it again") from None


def _parsed(content: bytes, path: Path) -> dict[str, Any]:
    try:
        values = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise SafetyPredictError(f"cannot read {path}: {error}") from None
    if not isinstance(values, dict):
        raise SafetyPredictError(f"cannot read {path}: it holds no JSON object")
    return values


def _checksum(content: bytes) -> str:
    """Of the values, so that another layout or other line ends change nothing."""
    values = json.loads(content, parse_int=float)
    values.pop("checksum", None)
    return sha256(json.dumps(values, sort_keys=True).encode())[:16]


def claim_folder(folder: Path, settings: dict[str, Any], outputs: list[str]) -> None:
    """Tie a working folder to the settings that fill it, so that other settings never resume it."""
    path = folder / "settings.json"
    wanted = json.loads(json.dumps(settings))
    if not path.exists():
        if taken := [folder / name for name in outputs if (folder / name).exists()]:
            raise SafetyPredictError(f"{taken[0]} is already there; choose another folder")
        write_bytes(path, json.dumps(wanted, indent=1).encode())
        return
    found = _parsed(read(path, LARGEST_RECORD), path)
    changed = sorted(key for key in wanted | found if wanted.get(key) != found.get(key))
    if changed:
        raise SafetyPredictError(
            f"{folder} holds a run that differs in {', '.join(changed)}; "
            "choose another folder, or delete this one to start again"
        )
