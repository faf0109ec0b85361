"""Lossless export to Minari, and import from it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gym_safety_predict import files, records
from gym_safety_predict.data.dataset import SafetyDataset, open_for_recording
from gym_safety_predict.data.episode_files import SUFFIX
from gym_safety_predict.data.episodes import EpisodeInfo
from gym_safety_predict.data.spaces import EnvSpec
from gym_safety_predict.errors import SafetyPredictError, require_extra
from gym_safety_predict.tasks.layers import Layers
from gym_safety_predict.tasks.reading import EnvReader
from gym_safety_predict.user_code import safety_digest
from gym_safety_predict.wrappers.batched import row_of
from gym_safety_predict.wrappers.recording import Origin, Recording, checked_controller_name
from gym_safety_predict.wrappers.safety import Safety, TrueSafety

require_extra("minari", "gym_safety_predict.minari", "minari", "h5py")

import minari  # noqa: E402
from minari.data_collector import EpisodeBuffer  # noqa: E402

#: Under this key, Minari's metadata keeps what it has no field for.
_OURS = "gym_safety_predict"


def export_dataset(
    dataset: SafetyDataset | files.PathLike, dataset_id: str
) -> minari.MinariDataset:
    """Copy a dataset into Minari's store, with the true safety as `infos["safety_now"]`."""
    episodes = SafetyDataset.of(dataset)
    if not re.search(r"-v\d+$", dataset_id):
        raise SafetyPredictError(f"a Minari id ends in a version, as in {dataset_id + '-v0'!r}")

    def buffers() -> Iterator[EpisodeBuffer]:
        for index, episode in enumerate(episodes):
            last = np.arange(episode.info.steps) == episode.info.steps - 1
            arrays: dict[str, Any] = {
                "observations": episodes.frames(index),
                "actions": episode.actions,
                "rewards": episode.rewards,
                "terminations": last & episode.info.terminated,
                "truncations": last & (not episode.info.terminated),
            }
            infos = {"safety_now": episode.safe.astype(np.float64)}
            yield EpisodeBuffer(seed=episode.info.seed, infos=infos, **arrays)

    try:
        exported = minari.create_dataset_from_buffers(
            dataset_id,
            buffers(),
            observation_space=gym.spaces.Box(0, 255, episodes.env.frame_shape, np.uint8),
            action_space=episodes.env.actions.space(),
            description=f"Episodes of {episodes.env}, with their true safety.",
            jpeg_encoding=False,  # Minari's default changes most pixels.
        )
    except ValueError as error:
        raise SafetyPredictError(f"cannot export to {dataset_id!r}: {error}") from error
    exported.storage.update_episode_metadata({_OURS: e.info.model_dump_json()} for e in episodes)
    exported.storage.update_metadata({_OURS: episodes.env.model_dump_json()})
    return exported


def import_dataset(
    dataset: minari.MinariDataset | str,
    directory: files.PathLike,
    *,
    safety: Safety = None,
    controller: str | None = None,
    frames: str | None = None,
) -> SafetyDataset:
    """Copy a Minari dataset's episodes into a folder. A second call adds none of them again.

    Args:
        dataset: A Minari dataset, or the id of a local one.
        directory: The dataset's folder.
        safety: The name of a cost in `infos`, or `safety(None, obs, info)`. The default is
            `infos["safety_now"]`, from `export_dataset` or a `SafetyLabelWrapper`.
        controller: The name of the controller that drove, if the episodes have none.
        frames: The key of the frames in a Dict observation.
    """
    try:
        source = minari.load_dataset(dataset) if isinstance(dataset, str) else dataset
    except FileNotFoundError:
        raise SafetyPredictError(f"Minari has no local dataset {dataset!r}") from None
    reader = EnvReader(Layers(), source.observation_space, source.action_space, frames)
    own_spec = source.storage.metadata.get(_OURS)
    env = records.validate(EnvSpec, json.loads(own_spec), source.id) if own_spec else reader.spec
    is_safe = TrueSafety(None, safety or _reported_safety)
    limit = source.env_spec.max_episode_steps if source.env_spec else None
    if safety is not None and env.task:
        env = env.model_copy(update={"custom_safety": True})
    folder = open_for_recording(
        Path(directory).absolute(), env, safety_digest(safety or _reported_safety)
    )
    name, metadata = (
        checked_controller_name(controller),
        source.storage.get_episode_metadata(source.episode_indices),
    )
    for episode, record in zip(source.iterate_episodes(), list(metadata), strict=True):
        own = (
            records.validate(EpisodeInfo, json.loads(record[_OURS]), source.id)
            if _OURS in record
            else None
        )
        origin = Origin(name, record.get("seed"), None, limit)
        if own:
            origin = Origin(own.controller or name, own.seed, None, own.time_limit)
        infos = episode.infos or {}
        if safety is None and "safety_now" not in infos:
            raise SafetyPredictError(f"{source.id} has no infos['safety_now']; pass safety=")
        path = folder / f"minari-{episode.id:06d}-{files.digest_of(source.id, record)}{SUFFIX}"
        if path.exists():
            continue
        recording = Recording(path, origin)
        try:
            for step in range(len(episode) + 1):
                observation, info = (
                    row_of(episode.observations, step),
                    _info_at(infos, step, len(episode)),
                )
                cause = (
                    (episode.actions[step - 1], float(episode.rewards[step - 1])) if step else ()
                )
                recording.add(
                    reader(observation), is_safe(None, observation, info, step == 0), *cause
                )
            ended = bool(episode.terminations[-1] or info.get("safety_goal_reached"))
            recording.finish(ended, own.fingerprint if own and safety is None else None)
        finally:
            recording.discard()
    return SafetyDataset(directory)


def _info_at(infos: dict[str, Any], step: int, steps: int) -> dict[str, Any]:
    """An observation's info. Entries that have one value a step have none for the reset."""
    arrays = {key: values for key, values in infos.items() if not isinstance(values, dict)}
    return {
        key: values[step - steps - 1]
        for key, values in arrays.items()
        if len(values) + step > steps
    }


def _reported_safety(env: Any, observation: Any, info: dict[str, Any]) -> Any:
    return bool(info["safety_now"])
