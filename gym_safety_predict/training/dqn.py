"""Training an image-based Stable-Baselines3 DQN from a recipe."""

import contextlib
import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import LinearSchedule
from tqdm.auto import tqdm

from gym_safety_predict import files, records
from gym_safety_predict.controllers.dqn import DQNController, DQNInterface, DQNManifest
from gym_safety_predict.data.observations import Layout
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.export import to_onnx
from gym_safety_predict.tasks import make_env, task_of
from gym_safety_predict.training.checkpoints import (
    restore_checkpoint,
    save_checkpoint,
)
from gym_safety_predict.training.decision_steps import DecisionSteps
from gym_safety_predict.training.recipes import ControllerRecipe

#: Checkpoints are compared on seeds from here up, far from those that users and our tests try.
FIRST_SELECTION_SEED = 900_000_000


class SmallCNN(BaseFeaturesExtractor):
    """Two convolutions: enough to drive, and under a megabyte."""

    def __init__(
        self, observation_space: gym.spaces.Box, background: float, differences: bool
    ) -> None:
        super().__init__(observation_space, features_dim=128)
        self._background, self._differences = background, differences
        self.layers = torch.nn.Sequential(
            torch.nn.Conv2d(observation_space.shape[0], 16, 6, stride=3),
            torch.nn.ReLU(),
            torch.nn.Conv2d(16, 32, 3, stride=2),
            torch.nn.ReLU(),
            torch.nn.Flatten(),
        )
        width = self.layers(torch.zeros(1, *observation_space.shape)).shape[1]
        self.layers.extend([torch.nn.Linear(width, self.features_dim), torch.nn.ReLU()])
        self.layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        """Map frames in [0, 1] to features."""
        frames = (observations - self._background) * 4
        if self._differences:
            frames = torch.cat([(frames[:, 1:] - frames[:, :-1]) * 4, frames[:, -1:]], dim=1)
        return self.layers(frames)


def train_controller(recipe: ControllerRecipe, folder: Path, progress: bool = True) -> Path:
    """Train, or go on from the last checkpoint, and return the best controller's folder."""
    envs = [make_env(recipe.env, **recipe.env_kwargs) for _ in range(2)]
    interface = _interface(recipe, envs[0])
    records.claim_folder(folder, recipe.model_dump(), [recipe.name, *recipe.snapshots])
    env = DecisionSteps(envs[0], interface, recipe.patience, recipe.reward_scale)
    with _one_thread(), env, DecisionSteps(envs[1], interface) as selection_env:
        model = _build(recipe, env)
        checkpoints = _Checkpoints(recipe, interface, folder, model, selection_env)
        done = model.num_timesteps
        with tqdm(desc=recipe.name, total=recipe.steps, initial=done, disable=not progress) as bar:
            checkpoints.bar = bar
            if done < recipe.steps:
                # A resumed run must not meet the tracks of the first one again.
                model.set_random_seed(recipe.seed + done)
                model.learn(recipe.steps - done, checkpoints, reset_num_timesteps=False)
    checkpoints.export(recipe.name, checkpoints.best, **checkpoints.best_record)
    return folder / recipe.name


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _interface(recipe: ControllerRecipe, env: gym.Env[Any, Any]) -> DQNInterface:
    space, actions = env.action_space, recipe.actions
    if actions is None:
        if not isinstance(space, gym.spaces.Discrete):
            raise SafetyPredictError(f"a DQN needs a list of `actions` to choose from in {space}")
        actions = tuple(range(space.start, space.start + space.n))
    layout = Layout.of(env.observation_space)
    if layout.scale or layout.given[:2] != layout.shape[:2]:
        raise SafetyPredictError(f"a DQN needs plain uint8 frames, got {env.observation_space}")
    shape = layout.given
    interface = DQNInterface(
        frame_shape=shape,
        preprocessing=task_of(env).preprocessing(shape),
        stack=recipe.stack,
        repeat=recipe.repeat,
        actions=actions,
    )
    for index, action in enumerate(actions):
        if not space.contains(interface.action(index)):
            raise SafetyPredictError(f"the recipe's action {action} is not in {space}")
    return interface


def _build(recipe: ControllerRecipe, env: DecisionSteps) -> DQN:
    bytes_a_step = 2 * int(np.prod(env.observation_space.shape or ()))  # A stack and the next one.
    return DQN(
        "CnnPolicy",
        env,
        learning_rate=LinearSchedule(recipe.learning_rate, recipe.learning_rate / 20, 1.0),
        buffer_size=max(1, min(recipe.steps, int(recipe.replay_megabytes * 1e6 / bytes_a_step))),
        learning_starts=recipe.learning_starts,
        batch_size=recipe.batch_size,
        gamma=recipe.gamma,
        n_steps=recipe.n_steps,
        train_freq=recipe.train_every,
        target_update_interval=recipe.target_update_every,
        exploration_fraction=min(1.0, recipe.exploration_steps / recipe.steps),
        exploration_final_eps=recipe.final_exploration,
        policy_kwargs={
            "features_extractor_class": SmallCNN,
            "features_extractor_kwargs": recipe.model_dump(include={"background", "differences"}),
            "net_arch": [128],
            "optimizer_kwargs": {"fused": True},
        },
        seed=recipe.seed,
    )


class _Checkpoints(BaseCallback):
    """Restores the last checkpoint, then scores and stores one at each interval."""

    bar: "tqdm[Any]"

    def __init__(
        self,
        recipe: ControllerRecipe,
        interface: DQNInterface,
        folder: Path,
        dqn: DQN,
        selection_env: DecisionSteps,
    ) -> None:
        super().__init__()
        self._recipe, self._interface, self._folder = recipe, interface, folder
        self._dqn, self._selection_env = dqn, selection_env
        self.best = copy.deepcopy(dqn.q_net)
        self._modules = {"policy": dqn.policy, "best": self.best}
        self._path = folder / "checkpoint.safetensors"
        saved = restore_checkpoint(self._path, self._modules, dqn.policy.optimizer)
        dqn.num_timesteps = self._last_saved = saved.get("steps", 0)
        self.best_record: dict[str, Any] = saved.get("best", {})

    def _on_step(self) -> bool:
        steps, recipe = self.num_timesteps, self._recipe
        self.bar.update()
        # The replay memory is not stored, so a resumed run refills it before learning.
        self._dqn.gradient_steps = int(self.n_calls > recipe.learning_starts)
        if steps <= recipe.steps and (
            steps % recipe.checkpoint_every == 0 or steps == recipe.steps
        ):
            record = {"training_steps": steps, "selection_return": self._mean_return()}
            if record["selection_return"] >= self.best_record.get("selection_return", -np.inf):
                self.best.load_state_dict(self._dqn.q_net.state_dict())
                self.best_record = record
            for name, due in recipe.snapshots.items():
                if self._last_saved < due <= steps:
                    self.export(name, self._dqn.q_net, **record)
            progress = {"steps": steps, "best": self.best_record}
            save_checkpoint(self._path, self._modules, self._dqn.policy.optimizer, progress)
            self._last_saved = steps
            self.bar.set_postfix(
                now=record["selection_return"], best=self.best_record["selection_return"]
            )
        return True

    def _mean_return(self) -> float:
        total = 0.0
        for episode in range(self._recipe.selection_episodes):
            frames, _ = self._selection_env.reset(seed=FIRST_SELECTION_SEED + episode)
            terminated = truncated = False
            while not (terminated or truncated):
                action = int(self._dqn.predict(frames, deterministic=True)[0])
                frames, reward, terminated, truncated, _ = self._selection_env.step(action)
                total += reward
        return total / self._recipe.selection_episodes

    def export(self, name: str, network: torch.nn.Module, **record: Any) -> None:
        """Write `network` as a controller that runs without torch."""
        shape = self._selection_env.observation_space.shape or ()
        graph = to_onnx(network, {"frames": torch.zeros(1, *shape, dtype=torch.uint8)}, ["values"])
        manifest = DQNManifest(
            interface=self._interface, graph_sha256=files.sha256(graph), **record
        )
        DQNController(manifest, graph).save(self._folder / name)
