"""Running a model that someone else trained, on its own window and preprocessing."""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from gym_safety_predict import files, records
from gym_safety_predict.data.labels import checked_horizons
from gym_safety_predict.data.spaces import EnvSpec
from gym_safety_predict.data.window import Window
from gym_safety_predict.errors import SafetyPredictError, require_extra
from gym_safety_predict.runtime import Graph
from gym_safety_predict.scoring import Scorer
from gym_safety_predict.storage import ForeignSpec, ModelSpec

Function = Callable[..., Any]
OPTIONS = ("horizons", "output", "safe_class", "window", "preprocess", "use_actions")
_PROBES = 6


class ForeignScorer(Scorer):
    """Keeps the window for a function or an ONNX graph that takes whole windows.

    Args:
        spec: The model, with `spec.foreign`.
        graph: The ONNX graph, or nothing for a function.
        function: Maps a batch of windows, and of their actions if it uses them, to outputs.
        preprocess: Maps one plain frame to what the model takes.
    """

    def __init__(
        self,
        spec: ModelSpec,
        graph: bytes,
        function: Function | None,
        preprocess: Function | None,
    ) -> None:
        super().__init__(spec, graph, b"")
        assert spec.foreign is not None
        self._foreign, self._function, self._preprocess = spec.foreign, function, preprocess
        example = self._preprocessed(np.zeros(spec.env.frame_shape, np.uint8))
        action = ("action", np.float32, (self.encoder_for(spec.env).size,))
        self._step = np.dtype([("frame", example.dtype, example.shape), action])

    def empty_memory(self, batch: int) -> np.ndarray:
        """Windows of zeros."""
        return np.zeros((batch, self.spec.window.length), self._step)

    def run(
        self,
        frames: np.ndarray,
        actions: np.ndarray,
        memory: np.ndarray,
        picked: np.ndarray | None = None,
        threads: int = 1,
    ) -> list[np.ndarray]:
        """Scores for (batch, time) steps or those `picked` in time, and the next memory."""
        length, (batch, time) = memory.shape[1], frames.shape[:2]
        steps = np.empty((batch, length + time), self._step)
        steps[:, :length], steps["action"][:, length:] = memory, actions
        for row, column in np.ndindex(batch, time):
            steps["frame"][row, length + column] = self._preprocessed(frames[row, column])
        ends = np.arange(time) if picked is None else picked
        windows = steps[:, ends[:, None] + np.arange(1, length + 1)].reshape(-1, length)
        scores = np.zeros((len(windows), 2, len(self.spec.horizons)), np.float32)
        scores[:] = self._probabilities(self._outputs(windows, threads))[:, None]
        return [scores.reshape(batch, len(ends), *scores.shape[1:]), steps[:, -length:]]

    def bind(self, threads: int) -> tuple[Callable[[], None], dict[str, np.ndarray]]:
        """A function that scores one step of one env in place, and its buffers."""
        return self._bind_run(threads)

    def arguments(self, windows: np.ndarray) -> list[np.ndarray]:
        """What the model is called with for these (n, window) steps."""
        given = windows if self._foreign.has_window_axis else windows[:, 0]
        return [given[key].copy() for key in ("frame", "action")[: 1 + self.spec.uses_actions]]

    def probe_windows(self) -> np.ndarray:
        """Made-up windows, the same on every machine, that hold nothing of anyone's data."""
        windows, shape = self.empty_memory(_PROBES), self.spec.env.frame_shape
        for number, place in enumerate(np.ndindex(windows.shape)):
            levels = (np.arange(48) + 48 * number) ** 3 * 7919 % 251
            blocks = levels.astype(np.uint8).reshape(4, 4, 3)[..., : (*shape, 1)[2]].copy()
            frame = cv2.resize(blocks, shape[1::-1], interpolation=cv2.INTER_NEAREST)
            windows["frame"][place] = self._preprocessed(frame)
            windows["action"][place][number % windows["action"].shape[2]] = 1
        return windows

    def probe(self) -> tuple[float | None, ...]:
        """The model's outputs on the made-up windows, by which it is recognised later."""
        outputs = self._outputs(self.probe_windows(), 1).ravel().tolist()
        return tuple(value if np.isfinite(value) else None for value in outputs)

    def matches(self, probe: Sequence[float | None]) -> bool:
        """Whether the model gives these outputs on the made-up windows."""
        own, other = np.array(self.probe(), float), np.array(probe, float)
        return own.shape == other.shape and np.allclose(own, other, 1e-3, 1e-5, equal_nan=True)

    def _preprocessed(self, frame: np.ndarray) -> np.ndarray:
        if self._preprocess is None:
            return frame
        return _numbers(_called("preprocess", self._preprocess, frame.copy()), "preprocess")

    def _outputs(self, windows: np.ndarray, threads: int) -> np.ndarray:
        arguments = self.arguments(windows)
        function = self._function or Graph(self.graph, threads).first_output
        outputs = _numbers(_called("the model", function, *arguments), "the model")
        if outputs.ndim == 0 and len(windows) == 1:  # As squeeze() leaves it.
            outputs = outputs[None]
        if outputs.shape[:1] != (len(windows),):
            raise SafetyPredictError(
                f"the model must answer for each of {len(windows)} windows, got {outputs.shape}"
            )
        return outputs.astype(np.float64)

    def _probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """(n, 1) or (n, horizon) chances of being safe, from whichever form the model gives."""
        foreign, shape = self._foreign, outputs.shape
        if np.isnan(outputs).any():
            raise SafetyPredictError("the model gave NaN")
        if foreign.output.startswith("class"):
            if len(shape) < 2 or shape[-1] != 2:
                raise SafetyPredictError(f"expected two classes on the last axis, got {shape}")
            safe, unsafe = outputs[..., foreign.safe_class], outputs[..., 1 - foreign.safe_class]
            outputs = safe - unsafe if foreign.output == "class-logits" else safe
        elif foreign.safe_class == 0:
            outputs = -outputs if foreign.output == "logit" else 1 - outputs
        if "logit" in foreign.output:
            outputs = np.exp(-np.logaddexp(0, -outputs))
        elif not 0 <= outputs.min() <= outputs.max() <= 1:
            raise SafetyPredictError(
                "the model's outputs are not all from 0 to 1; for logits, pass output='logit' or "
                "output='class-logits'"
            )
        if outputs.shape[1:] not in ((), (1,), (len(self.spec.horizons),)):
            raise SafetyPredictError(
                f"expected one output a window, or one for each horizon, got the shape {shape}; "
                "for two classes, pass output='class-probabilities' or output='class-logits'"
            )
        return outputs.reshape(len(outputs), -1)


def _called(name: str, function: Function, *arguments: np.ndarray) -> Any:
    try:
        return function(*arguments)
    except SafetyPredictError:
        raise
    except Exception as error:
        given = " and ".join(f"{each.dtype} {each.shape}" for each in arguments)
        raise SafetyPredictError(f"{name} raised {error!r} on {given}") from error


def _numbers(result: Any, source: str) -> np.ndarray:
    array = np.asarray(result.detach().cpu() if hasattr(result, "detach") else result)
    if array.dtype.kind not in "biuf":
        raise SafetyPredictError(f"{source} must return an array of numbers, got {result!r:.80}")
    return array


def adopt(
    env: EnvSpec,
    *,
    graph: bytes = b"",
    function: Function | None = None,
    horizons: int | Sequence[int],
    output: str = "probability",
    safe_class: int = 1,
    window: int | None = None,
    preprocess: Function | None = None,
    use_actions: bool = False,
) -> ForeignScorer:
    """Describe a function or a graph, and check that it answers the same way twice."""
    steps = checked_horizons(horizons)
    if list(steps) != sorted(steps):
        raise SafetyPredictError(
            f"give the horizons, and the outputs, in rising order; got {steps}"
        )
    options = {"output": output, "safe_class": safe_class, "has_window_axis": window is not None}
    foreign = records.validate(
        ForeignSpec, options | {"preprocessed": bool(preprocess)}, "the model"
    )
    spec = ModelSpec(
        name="onnx" if graph else "function",
        env=env,
        preprocessing=None,
        window=records.validate(Window, {"length": 1 if window is None else window}, "window"),
        horizons=steps,
        uses_actions=use_actions,
        foreign=foreign,
        graph_sha256=files.sha256(graph) if graph else None,
    )
    scorer = ForeignScorer(spec, graph, function, preprocess)
    probe = scorer.probe()
    if not scorer.matches(probe):
        raise SafetyPredictError("the model's outputs are random; is dropout still switched on?")
    spec = spec.model_copy(update={"foreign": foreign.model_copy(update={"probe": probe})})
    return ForeignScorer(spec, graph, function, preprocess)


def reopen(
    spec: ModelSpec,
    foreign: ForeignSpec,
    graph: bytes,
    function: Function | None,
    preprocess: Function | None,
) -> Scorer:
    """A saved model with the code that could not be saved, which must be the same as it was."""
    needs = {"function": not graph, "preprocess": foreign.preprocessed}
    for (name, needed), given in zip(needs.items(), (function, preprocess), strict=True):
        if needed != (given is not None):
            raise SafetyPredictError(
                f"this predictor was made with a {name}= that is code, and so is not saved; open "
                f"it with SafetyPredictor.load(folder, {name}=...)"
                if needed
                else f"this predictor takes no {name}="
            )
    scorer = ForeignScorer(spec, graph, function, preprocess)
    if not scorer.matches(foreign.probe):
        raise SafetyPredictError(
            "this function or preprocess gives other outputs than the one that was calibrated"
        )
    return scorer


def adopt_torch(env: EnvSpec, module: Any, **options: Any) -> ForeignScorer:
    """Export a copy of a torch module, and check that the graph answers as the module does."""
    require_extra("train", "from_torch", "torch", "onnx")
    from gym_safety_predict.export import exported_for_batches

    described = adopt(env, function=lambda frames, *_: np.zeros(len(frames)), **options)
    examples = described.arguments(described.probe_windows())
    graph, outputs = _called(
        "exporting the module", lambda *given: exported_for_batches(module, given), *examples
    )
    scorer = adopt(env, graph=graph, **options)
    if not scorer.matches(outputs.ravel().tolist()):
        raise SafetyPredictError(
            "the module answers differently once it is exported to ONNX; use from_function"
        )
    return scorer
