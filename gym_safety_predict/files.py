"""Writes that are whole or absent, and reads that are bounded and verified."""

import hashlib
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gym_safety_predict.errors import SafetyPredictError

PathLike = str | os.PathLike[str]
LARGEST_FILE = 1 << 30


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


def sha256(content: bytes) -> str:
    """The digest by which a manifest names a file's content."""
    return hashlib.sha256(content).hexdigest()


def digest_of(*values: object) -> str:
    """A short name for whatever follows from these values."""
    return sha256(repr(values).encode())[:8]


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
