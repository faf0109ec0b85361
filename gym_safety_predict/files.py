"""Writes that are whole or absent, and validated reads."""

import difflib
import hashlib
import json
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from gym_safety_predict.errors import SafetyPredictError

PathLike = str | os.PathLike[str]
LARGEST_FILE, LARGEST_MANIFEST = 1 << 30, 64 << 20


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


def read_versioned(kind: type[RecordT], path: Path) -> RecordT:
    """Read what `write_versioned` wrote, in the `format` and `version` that `kind` declares."""
    content = read(inside_its_folder(path), LARGEST_MANIFEST)
    try:
        values = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise SafetyPredictError(f"cannot read {path}: {error}") from None
    name, version = (kind.model_fields[key].default for key in ("format", "version"))
    if not isinstance(values, dict) or values.get("format") != name:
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


def write_versioned(path: Path, record: Record) -> None:
    """Replace `path` atomically with a manifest, and a checksum that shows any changed value."""
    content = record.model_dump_json().encode()
    if len(content) > LARGEST_MANIFEST - 100:
        raise SafetyPredictError(f"{path} would pass the limit of {LARGEST_MANIFEST >> 20} MB")
    write_bytes(path, content[:-1] + f',"checksum":"{_checksum(content)}"}}\n'.encode())


def _checksum(content: bytes) -> str:
    """Of the values, so that another layout or other line ends change nothing."""
    values = json.loads(content, parse_int=float)
    values.pop("checksum", None)
    return sha256(json.dumps(values, sort_keys=True).encode())[:16]


def scratch_beside(path: Path) -> Path:
    """A hidden, unique name on the same file system, from which a rename is atomic."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.partial")


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the name `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_beside(path)
    try:
        with scratch.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:  # A full disk does not say which file it stopped.
        error.filename = error.filename or str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Replace `path` atomically."""
    with atomic_write(path) as file:
        file.write(content)


def read_record(kind: type[RecordT], path: Path) -> RecordT:
    """Read a stage's result, which `write_record` wrote."""
    try:
        return kind.model_validate_json(read(path))
    except ValidationError:
        raise SafetyPredictError(f"{path} is damaged; delete it to make it again") from None


def write_record(path: Path, record: Record) -> None:
    """Replace `path` atomically with the record's JSON."""
    write_bytes(path, record.model_dump_json().encode() + b"\n")


def claim_folder(folder: Path, settings: dict[str, Any]) -> None:
    """Tie a working folder to the settings that fill it, so that other settings never resume it."""
    path = folder / "settings.json"
    wanted = json.loads(json.dumps(settings))
    if not path.exists():
        write_bytes(path, json.dumps(wanted, indent=1).encode())
        return
    try:
        found = dict(json.loads(read(path, LARGEST_MANIFEST)))
    except (ValueError, TypeError) as error:
        raise SafetyPredictError(f"cannot read {path}: {error}") from None
    changed = sorted(key for key in wanted | found if wanted.get(key) != found.get(key))
    if changed:
        raise SafetyPredictError(
            f"{folder} holds a run that differs in {', '.join(changed)}; "
            "choose another folder, or delete this one to start again"
        )


def shipped(name: str) -> Path:
    """The `zoo` or `training` folder: inside the package when installed, else beside it."""
    package = Path(__file__).parent
    installed = package / {"zoo": "_zoo", "training": "_recipes"}[name]
    return installed if installed.is_dir() else package.parent / name


def sha256(content: bytes) -> str:
    """The digest by which a manifest names a file's content."""
    return hashlib.sha256(content).hexdigest()


def inside_its_folder(path: Path) -> Path:
    """Refuse a link that leads elsewhere, so that a stranger's folder exposes nothing of yours."""
    if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(path.parent.resolve()):
        raise SafetyPredictError(f"{path} is a link out of its folder; copy the real one there")
    return path


def read(path: Path, largest: int = LARGEST_FILE) -> bytes:
    """The content of a regular file of at most `largest` bytes."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise SafetyPredictError(f"{path} is not a regular file")
        if status.st_size > largest:
            raise SafetyPredictError(f"{path} is larger than the limit of {largest >> 20} MB")
        return path.read_bytes()
    except OSError as error:
        raise SafetyPredictError(f"cannot read {path}: {error.strerror}") from None


def read_verified(path: Path, digest: str) -> bytes:
    """Read a file that must be the one its manifest describes."""
    content = read(inside_its_folder(path))
    if sha256(content) != digest:
        raise SafetyPredictError(f"{path} is damaged, or is not the file that its manifest names")
    return content


def shipped_with(manifest: str) -> list[str]:
    """The names of the zoo's folders that hold this kind of manifest."""
    return sorted(path.parent.name for path in shipped("zoo").glob(f"*/{manifest}"))


def locate(name_or_folder: PathLike, manifest: str, kind: str) -> Path:
    """The folder of a zoo name or of a path. A string that could be either is refused."""
    if not isinstance(name_or_folder, str | os.PathLike):
        raise SafetyPredictError(f"expected a {kind}'s name or folder, got {name_or_folder!r}")
    folder, names = Path(name_or_folder), shipped_with(manifest)
    is_local = (folder / manifest).is_file()
    if isinstance(name_or_folder, str) and name_or_folder in names:
        if is_local and not folder.samefile(shipped("zoo") / folder):
            raise SafetyPredictError(
                f"{name_or_folder!r} is both a zoo {kind} and a folder here; write "
                f"'./{name_or_folder}' for the folder, or rename it to use the zoo's"
            )
        return shipped("zoo") / folder
    if not is_local:
        raise SafetyPredictError(
            f"{folder} is neither a folder with a {manifest} nor a zoo {kind}"
            + suggestion(folder.name, names)
        )
    return folder
