"""ONNX graphs that can be copied and pickled, and that use one thread unless asked for more."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import onnxruntime

from gym_safety_predict.errors import SafetyPredictError


class Graph:
    """An ONNX graph, with the named dimensions in `fixed_sizes` folded into constants."""

    def __init__(
        self, content: bytes, threads: int = 1, fixed_sizes: tuple[tuple[str, int], ...] = ()
    ) -> None:
        self.content = content
        self._arguments = (content, threads, fixed_sizes)
        self._session = _open(*self._arguments)

    def run(self, **inputs: np.ndarray) -> list[np.ndarray]:
        """Return every output."""
        outputs: list[np.ndarray] = self._session.run(None, inputs)
        return outputs

    def input_shape(self, name: str) -> list[int]:
        """The shape of an input whose dimensions are all fixed."""
        return next(list(node.shape) for node in self._session.get_inputs() if node.name == name)

    def bind(self) -> tuple[Callable[[], None], dict[str, np.ndarray]]:
        """A function that runs the graph in place, and a buffer for each input and output."""
        binding, buffers = self._session.io_binding(), {}
        for nodes, bind in (
            (self._session.get_inputs(), binding.bind_ortvalue_input),
            (self._session.get_outputs(), binding.bind_ortvalue_output),
        ):
            for node in nodes:
                dtype = np.uint8 if node.type == "tensor(uint8)" else np.float32
                buffers[node.name] = np.zeros(node.shape, dtype)
                bind(node.name, onnxruntime.OrtValue.ortvalue_from_numpy(buffers[node.name]))
        return partial(self._session.run_with_iobinding, binding), buffers

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, self._arguments


@lru_cache(maxsize=16)  # Sessions hold no state, so copies of an env can share one.
def _open(content: bytes, threads: int, fixed_sizes: tuple[tuple[str, int], ...]) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    for name, size in fixed_sizes:
        options.add_free_dimension_override_by_name(name, size)
    try:
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise SafetyPredictError(f"cannot run the ONNX graph: {error}") from None
