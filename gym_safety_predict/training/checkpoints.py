"""Checkpoints without pickle: one safetensors file, replaced atomically."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
    files.write_bytes(path, safetensors.torch.save(tensors, {"progress": json.dumps(progress)}))


def restore_checkpoint(
    path: Path, modules: Mapping[str, torch.nn.Module], optimizer: torch.optim.Optimizer
) -> dict[str, Any]:
    """Load what `save_checkpoint` stored, and return its progress; empty if there is no file."""
    if not path.exists():
        return {}
    groups: dict[str, dict[str, torch.Tensor]] = {}
    try:
        with safetensors.safe_open(path, "pt") as file:
            progress: dict[str, Any] = json.loads(file.metadata()["progress"])
            for key in file.keys():  # noqa: SIM118
                owner, name = key.split("/", 1)
                groups.setdefault(owner, {})[name] = file.get_tensor(key).clone()
    except safetensors.SafetensorError as error:
        raise SafetyPredictError(f"{path} is damaged ({error}); delete it to start again") from None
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


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    """Use `count` threads, or torch's default for None, and put the old setting back."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
