"""The env as a DQN sees it: numbered actions, held for several steps, and stacked grey frames."""

from typing import Any

import gymnasium as gym
import numpy as np

from gym_safety_predict.controllers.dqn import DQNInterface
from gym_safety_predict.data.frames import FrameStack
from gym_safety_predict.tasks import task_of


class DecisionSteps(gym.Wrapper[np.ndarray, int, Any, Any]):
    """One step is one decision of a `DQNController` with this interface.

    Args:
        env: An env with image observations.
        interface: The frame stack, the action table and the repeat.
        patience: Ends an episode after this many decisions in a row without a positive reward.
        reward_scale: Multiplies the reward.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        interface: DQNInterface,
        patience: int | None = None,
        reward_scale: float = 1.0,
    ) -> None:
        super().__init__(env)
        size = (interface.stack, interface.preprocessing.height, interface.preprocessing.width)
        self.observation_space = gym.spaces.Box(0, 255, size, np.uint8)
        self.action_space = gym.spaces.Discrete(len(interface.actions))  # type: ignore[assignment]
        self.repeat = interface.repeat
        self._interface, self._patience, self._reward_scale = interface, patience, reward_scale
        self._stack = FrameStack(interface.preprocessing, interface.stack)
        self._task = task_of(env)
        self._can_skip_drawing = hasattr(env.unwrapped, "draw_frames")
        self._rewardless = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode with a stack of its first frame."""
        frame, info = self.env.reset(seed=seed, options=options)
        self._stack.clear()
        self._rewardless = 0
        return self._stack.push(frame), info

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Hold the action, and draw only the frame that the next decision will see."""
        total, env_action = 0.0, self._interface.action(int(action))
        for remaining in reversed(range(self.repeat)):
            self._draw(remaining == 0)
            frame, reward, terminated, truncated, info = self.env.step(env_action)
            total += float(reward)
            if terminated or truncated:
                break
        self._draw(True)
        if terminated and self._task.goal_reached(self.env):
            # No frame shows that the goal is near, so its value must not be learnt as zero.
            terminated, truncated = False, True
        self._rewardless = 0 if total > 0 else self._rewardless + 1
        terminated = terminated or self._rewardless == self._patience
        return self._stack.push(frame), total * self._reward_scale, terminated, truncated, info

    def _draw(self, wanted: bool) -> None:
        if self._can_skip_drawing:
            self.env.unwrapped.draw_frames = wanted  # type: ignore[attr-defined]
