"""ONNX graphs that can be copied and pickled, and that use one thread unless asked for more."""

import os
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import onnxruntime

from gym_safety_predict.errors import SafetyPredictError

_EXTERNAL_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


class Graph:
    """An ONNX graph, with the named dimensions in `fixed_sizes` folded into constants."""

    def __init__(
        self, content: bytes, threads: int = 1, fixed_sizes: tuple[tuple[str, int], ...] = ()
    ) -> None:
        self.content = content
        self._arguments = (content, threads, fixed_sizes)
        # A forked process has none of its parent's threads, so it must not share a session's pool.
        self._session, self.input_names = _open(*self._arguments, os.getpid() if threads > 1 else 0)

    def run(self, **inputs: np.ndarray) -> list[np.ndarray]:
        """Return every output."""
        outputs: list[np.ndarray] = self._session.run(None, inputs)
        return outputs

    def first_output(self, *inputs: np.ndarray) -> np.ndarray:
        """Run anyone's graph on a batch, in its own number type and batch size."""
        nodes = self._session.get_inputs()
        if len(nodes) != len(inputs):
            raise SafetyPredictError(
                f"the ONNX graph takes the inputs {self.input_names}; expected frames, and with "
                "use_actions=True then actions"
            )
        if nodes[0].shape[:1] == [1] and len(inputs[0]) > 1:
            rows = zip(*(each[:, None] for each in inputs), strict=True)
            return np.concatenate([np.atleast_1d(self.first_output(*row)) for row in rows])
        typed = {
            n.name: x.astype(_dtype(n), copy=False) for n, x in zip(nodes, inputs, strict=True)
        }
        return self.run(**typed)[0]

    def input_shape(self, name: str) -> list[int]:
        """The shape of an input."""
        return next(list(node.shape) for node in self._session.get_inputs() if node.name == name)

    def bind(self) -> tuple[Callable[[], None], dict[str, np.ndarray]]:
        """A function that runs the graph in place, and a buffer for each input and output."""
        binding, buffers = self._session.io_binding(), {}
        for nodes, bind in (
            (self._session.get_inputs(), binding.bind_ortvalue_input),
            (self._session.get_outputs(), binding.bind_ortvalue_output),
        ):
            for node in nodes:
                buffers[node.name] = np.zeros(node.shape, _dtype(node))
                bind(node.name, onnxruntime.OrtValue.ortvalue_from_numpy(buffers[node.name]))
        return partial(self._session.run_with_iobinding, binding), buffers

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, self._arguments


def _dtype(node: Any) -> str:
    name = node.type.removeprefix("tensor(").removesuffix(")")
    return "float32" if name == "float" else name


@lru_cache(maxsize=16)  # Sessions hold no state, so copies of an env can share one.
def _open(
    content: bytes, threads: int, fixed_sizes: tuple[tuple[str, int], ...], process: int
) -> tuple[Any, list[str]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # A graph can name other files as its weights. Under this folder there are none.
    options.add_session_config_entry(_EXTERNAL_WEIGHTS_FOLDER, os.devnull)
    for name, size in fixed_sizes:
        options.add_free_dimension_override_by_name(name, size)
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise SafetyPredictError(
            f"cannot run the ONNX graph: {' '.join(str(error).split())}"
        ) from None
    return session, [node.name for node in session.get_inputs()]
