"""One episode as one zip file, which gets its name only once it is whole."""

import io
import os
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import zstandard

from gym_safety_predict import files
from gym_safety_predict.data.episodes import Episode, EpisodeInfo
from gym_safety_predict.data.spaces import LARGEST_ACTION
from gym_safety_predict.errors import SafetyPredictError

SUFFIX = ".zip"
_INFO, _FRAMES, _ARRAYS = "episode.json", "frames.zst", ("safe", "actions", "rewards")
_CHUNK_BYTES, _HEADER_BYTES = 1 << 20, 1 << 16
_inherited: list[ExitStack] = []


class EpisodeWriter:
    """Streams an episode's frames to disk, so that memory does not grow with them.

    The file stays with the process that opened it: in a forked one, the writer does nothing.
    """

    def __init__(self, path: Path) -> None:
        self._open_files, self._process = ExitStack(), os.getpid()
        #: Leaves no file behind. It also runs if the writer is forgotten.
        self.discard = weakref.finalize(self, _abandon, self._open_files, self._process)
        file = self._open_files.enter_context(files.atomic_write(path))
        self._archive = self._open_files.enter_context(zipfile.ZipFile(file, "w"))
        member = self._archive.open(zipfile.ZipInfo(_FRAMES), "w", force_zip64=True)
        compressor = zstandard.ZstdCompressor(level=1).stream_writer(member)
        self._frames = self._open_files.enter_context(compressor)

    def add_frame(self, frame: np.ndarray) -> None:
        """Append a C-contiguous uint8 frame."""
        if os.getpid() == self._process:
            self._frames.write(frame.data)

    def finish(self, episode: Episode, **extra_arrays: np.ndarray) -> None:
        """Add the rest of the episode, and give the file its name."""
        if os.getpid() != self._process:
            return
        with self._open_files:
            self._frames.close()  # type: ignore[no-untyped-call]
            self._archive.writestr(zipfile.ZipInfo(_INFO), episode.info.model_dump_json())
            arrays = {name: getattr(episode, name) for name in _ARRAYS} | extra_arrays
            for name, array in arrays.items():
                content = io.BytesIO()
                np.save(content, array, allow_pickle=False)
                member = zipfile.ZipInfo(f"{name}.npy")
                self._archive.writestr(member, content.getvalue(), zipfile.ZIP_DEFLATED, 1)


def _abandon(open_files: ExitStack, process: int) -> None:
    if os.getpid() == process:
        with suppress(
            OSError, ValueError, zstandard.ZstdError
        ):  # On a full disk, closing fails too.
            open_files.__exit__(GeneratorExit, GeneratorExit(), None)
    else:  # Closing them would flush into the parent's file, and delete it.
        _inherited.append(open_files)


@contextmanager
def _reading(path: Path) -> Iterator[zipfile.ZipFile]:
    if not files.inside_its_folder(path).is_file():
        raise SafetyPredictError(f"the episode {path} is missing, or is not a regular file")
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except Exception as error:  # What zipfile, NumPy and zstandard raise has no closer base class.
        reason = str(error).splitlines()[0] if str(error) else type(error).__name__
        if isinstance(error, PermissionError):
            raise SafetyPredictError(f"cannot read {path}: {reason}") from None
        raise SafetyPredictError(
            f"the episode {path} is damaged: {reason}; delete it to go on"
        ) from None


def _member(archive: zipfile.ZipFile, name: str, largest: int) -> bytes:
    if archive.getinfo(name).file_size > largest:
        raise ValueError(f"{name} is larger than the limit of {largest} bytes")
    with archive.open(name) as member:
        return member.read(largest + 1)  # In bounded pieces, in case the size is a lie.


def _array(archive: zipfile.ZipFile, name: str, largest: int = files.LARGEST_FILE) -> np.ndarray:
    content = io.BytesIO(_member(archive, f"{name}.npy", largest))
    return np.lib.format.read_array(content, allow_pickle=False)


def read_episode(path: Path) -> Episode:
    """Read everything but the frames."""
    with _reading(path) as archive:
        info = EpisodeInfo.model_validate_json(_member(archive, _INFO, _HEADER_BYTES))
        column = 8 * (info.steps + 1)
        sizes = (column, min(column * LARGEST_ACTION, files.LARGEST_FILE), column)
        pairs = zip(_ARRAYS, sizes, strict=True)
        return Episode(info, *(_array(archive, name, size + _HEADER_BYTES) for name, size in pairs))


def read_extra_array(path: Path, name: str) -> np.ndarray:
    """Read an array that was passed to `EpisodeWriter.finish`."""
    with _reading(path) as archive:
        return _array(archive, name)


def read_frames(path: Path, count: int, frame_shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Yield an episode's `count` frames in chunks small enough to stay in the CPU's cache."""
    chunk_length = max(1, _CHUNK_BYTES // int(np.prod(frame_shape)))
    with _reading(path) as archive, archive.open(_FRAMES) as member:
        stream = zstandard.ZstdDecompressor().stream_reader(member)
        for start in range(0, count, chunk_length):
            chunk = np.empty((min(chunk_length, count - start), *frame_shape), np.uint8)
            if stream.readinto(chunk.data.cast("B")) != chunk.nbytes:
                raise ValueError(f"it has fewer than {count} frames of shape {frame_shape}")
            yield chunk
        if stream.read(1):  # Reading to the end also makes zipfile check the CRC.
            raise ValueError(f"it has more than {count} frames of shape {frame_shape}")
