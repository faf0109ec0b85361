"""Export of torch modules to ONNX."""

import copy
import io
import warnings
from collections.abc import Sequence

import numpy as np
import torch


def to_onnx(
    module: torch.nn.Module,
    inputs: dict[str, torch.Tensor],
    outputs: list[str],
    dynamic_axes: dict[str, dict[int, str]] | None = None,
) -> bytes:
    """Trace a CPU copy of `module` on example `inputs`."""
    graph = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but needs no onnxscript and takes milliseconds.
        warnings.simplefilter("ignore")
        own = copy.deepcopy(module).cpu().eval()
        # The exporter's own tracer cannot follow a call into a scripted part.
        if any(isinstance(part, torch.jit.ScriptModule) for part in own.modules()):
            own = torch.jit.trace(own, tuple(inputs.values()), check_trace=False)
        torch.onnx.export(
            own,
            tuple(inputs.values()),
            graph,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=dynamic_axes,
            opset_version=17,
            dynamo=False,
        )
    return graph.getvalue()


def exported_for_batches(
    module: torch.nn.Module, examples: Sequence[np.ndarray]
) -> tuple[bytes, np.ndarray]:
    """A user's module as a graph that takes any batch size, and its outputs on `examples`."""
    own = copy.deepcopy(module).cpu().float().eval()
    names = ("frames", "actions")[: len(examples)]
    inputs = {name: torch.from_numpy(x).float() for name, x in zip(names, examples, strict=True)}
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        outputs = own(*inputs.values()).numpy()
        # Traced on another batch size than it is checked on, in case that became a constant.
        few = {name: tensor[:2] for name, tensor in inputs.items()}
        axes = {name: {0: "batch"} for name in (*names, "outputs")}
        return to_onnx(own, few, ["outputs"], axes), outputs
