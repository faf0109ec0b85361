"""Checkpoints without pickle: one safetensors file, replaced atomically."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from gym_safety_predict import files
from gym_safety_predict.errors import SafetyPredictError


def weights_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """A copy of a module's weights in the plain layout that safetensors stores."""
    return {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in module.state_dict().items()
    }


def save_tensors(path: Path, tensors: dict[str, torch.Tensor], notes: dict[str, Any]) -> None:
    """Store tensors with JSON-ready notes, and a digest of both."""
    text = json.dumps(notes)
    metadata = {"notes": text, "digest": _digest(tensors, text)}
    files.write_bytes(path, safetensors.torch.save(tensors, metadata))


def load_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """Read what `save_tensors` stored."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError:
        metadata, tensors = {}, {}
    if metadata.get("digest") != _digest(tensors, metadata.get("notes", "")):
        raise SafetyPredictError(f"{path} is damaged; delete it to make it again")
    return tensors, json.loads(metadata["notes"])


def _digest(tensors: dict[str, torch.Tensor], notes: str) -> str:
    return files.sha256(safetensors.torch.save(tensors) + notes.encode())


def save_checkpoint(
    path: Path,
    modules: Mapping[str, torch.nn.Module],
    optimizer: torch.optim.Optimizer,
    progress: dict[str, Any],
) -> None:
    """Store weights, the optimiser's moments and a JSON-ready record of progress."""
    tensors = {
        f"{owner}/{name}": tensor
        for owner, module in modules.items()
        for name, tensor in weights_of(module).items()
    }
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": tensor.contiguous() for name, tensor in moments.items()}
    save_tensors(path, tensors, progress)


def restore_checkpoint(
    path: Path, modules: Mapping[str, torch.nn.Module], optimizer: torch.optim.Optimizer
) -> dict[str, Any]:
    """Load what `save_checkpoint` stored, and return its progress; empty if there is no file."""
    if not path.exists():
        return {}
    groups: dict[str, dict[str, torch.Tensor]] = {}
    tensors, progress = load_tensors(path)
    for key, tensor in tensors.items():
        owner, name = key.split("/", 1)
        groups.setdefault(owner, {})[name] = tensor
    for owner, module in modules.items():
        module.load_state_dict(groups.pop(owner))
    moments = {int(index): group for index, group in groups.items()}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
    # Fused optimisers expect each moment in the memory layout of its parameter.
    for parameter, state in optimizer.state.items():
        for name, moment in state.items():
            if moment.shape == parameter.shape:
                state[name] = torch.empty_like(parameter).copy_(moment)
    return progress
