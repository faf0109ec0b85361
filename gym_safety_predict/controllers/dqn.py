"""A trained DQN as a folder: a JSON manifest and an ONNX graph."""

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from gym_safety_predict import files, records
from gym_safety_predict.data.frames import FrameStack, Preprocessing
from gym_safety_predict.data.spaces import checked_frame
from gym_safety_predict.runtime import Graph

MANIFEST, GRAPH = "controller.json", "model.onnx"


class DQNInterface(records.Record):
    """How a Q-network's inputs and outputs relate to the env's."""

    frame_shape: tuple[int, ...]
    preprocessing: Preprocessing
    stack: int = Field(gt=0, le=64)
    repeat: int = Field(gt=0)
    #: The env's action for each output of the network.
    actions: tuple[int, ...] | tuple[tuple[float, ...], ...]

    def action(self, index: int) -> Any:
        """A new object that the env's `step` accepts."""
        action = self.actions[index]
        return action if isinstance(action, int) else np.array(action, np.float32)


class DQNManifest(records.Record):
    """The content of `controller.json`."""

    format: Literal["gym-safety-predict controller"] = "gym-safety-predict controller"
    version: int = 1
    interface: DQNInterface
    graph_sha256: str
    training_steps: int
    #: The mean return on the tracks that checkpoints are compared on.
    selection_return: float


class DQNController:
    """Plays a DQN greedily on raw observations, with its own frame stack and action repeat."""

    def __init__(self, manifest: DQNManifest, graph: bytes) -> None:
        self.manifest, self._graph = manifest, Graph(graph)
        interface = manifest.interface
        self._stack = FrameStack(interface.preprocessing, interface.stack)
        self._steps = self._choice = 0

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Open a folder that `train-controller` wrote."""
        manifest = records.load(DQNManifest, folder / MANIFEST)
        return cls(manifest, files.read_verified(folder / GRAPH, manifest.graph_sha256))

    def save(self, folder: Path) -> None:
        """Write the controller's two files."""
        files.write_bytes(folder / GRAPH, self._graph.content)
        records.save(folder / MANIFEST, self.manifest)

    def reset(self) -> None:
        """Forget the last episode."""
        self._stack.clear()
        self._steps = 0

    def __call__(self, observation: Any) -> Any:
        """Choose the next action."""
        interface = self.manifest.interface
        if self._steps % interface.repeat == 0:
            frames = self._stack.push(checked_frame(observation, interface.frame_shape))
            self._choice = int(self._graph.run(frames=frames[None])[0].argmax())
        self._steps += 1
        return interface.action(self._choice)
