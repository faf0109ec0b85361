"""Scoring observations as they arrive, from one env or from many."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gym_safety_predict.data.signatures import SIGN_EVERY, Signer
from gym_safety_predict.data.spaces import ActionEncoder, EnvSpec, checked_frame
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.scoring import Scorer, checked_not_nan


def finite_actions(encoder: ActionEncoder, actions: Any, count: int) -> np.ndarray:
    """Encode `count` actions into a new array, which nobody else can overwrite."""
    encoded = encoder(actions)
    if len(encoded) != count or not math.isfinite(sum(encoded.ravel().tolist())):
        raise SafetyPredictError(f"expected one finite action for an env, got {actions!r}")
    return encoded


class LiveScorer:
    """Scores one env's frames, in buffers that are allocated once."""

    def __init__(self, scorer: Scorer, env: EnvSpec, threads: int = 1) -> None:
        self._arguments = (scorer, env, threads)
        self._encoder, self._frame_shape = scorer.encoder_for(env), scorer.spec.env.frame_shape
        self._preprocess = scorer.spec.preprocessing
        self._run, buffers = scorer.bind(threads)
        self._frame, self._action = buffers["frames"][0, 0], buffers["actions"][0]
        self._memory, self._next_memory = buffers["memory"], buffers["next_memory"]
        self._scores, self._sign = buffers["scores"][0, 0], scorer.signer()

    def take_action(self, action: Any) -> None:
        """Note the action, before the env or anyone else can overwrite it."""
        self._action[:] = finite_actions(self._encoder, action, 1)

    def score(self, frame: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Scores (label, horizon) for the frame at this step, and its signature if one is due."""
        if step == 0:
            self._next_memory[:] = self._action[:] = 0
        if frame.shape != self._frame_shape:
            checked_frame(frame, self._frame_shape)
        if self._preprocess:
            self._preprocess(frame, self._frame)
        else:
            self._frame[:] = frame
        self._memory[:] = self._next_memory
        self._run()
        signature = None if step % SIGN_EVERY else self._sign(self._frame, step)
        return checked_not_nan(self._scores).astype(np.float64), signature

    def __reduce__(self) -> tuple[Any, ...]:
        return LiveScorer, self._arguments, (self._next_memory.copy(), self._sign)

    def __setstate__(self, state: tuple[np.ndarray, Signer]) -> None:
        self._next_memory[:], self._sign = state


class BatchScorer:
    """Scores the frames of many envs in one model call."""

    def __init__(self, scorer: Scorer, env: EnvSpec, count: int, threads: int = 1) -> None:
        self.encoder = scorer.encoder_for(env)
        self._scorer, self._threads = scorer, threads
        self._memory, self._steps = scorer.empty_memory(count), np.zeros(count, int)
        self._signers = [scorer.signer() for _ in range(count)]

    def score(
        self, envs: np.ndarray, frames: Sequence[np.ndarray], actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, list[np.ndarray | None]]:
        """Each frame's scores, its step in its episode, and its signature if one is due.

        The first frames follow from the encoded `actions`, and the rest start episodes. So an env
        that has just been reset may appear twice in `envs`.
        """
        moved = len(actions)
        memory, steps = self._memory[envs], self._steps[envs] + 1
        memory[moved:], steps[moved:] = 0, 0
        taken = np.zeros((len(envs), 1, self.encoder.size), np.float32)
        taken[:moved, 0] = actions
        prepared = self._scorer.prepared(frames)[:, None]
        scores, memory, *_ = self._scorer.run(prepared, taken, memory, threads=self._threads)
        for part in (slice(moved), slice(moved, None)):
            self._memory[envs[part]], self._steps[envs[part]] = memory[part], steps[part]
        signatures = [
            None if step % SIGN_EVERY else self._signers[env](prepared[row, 0], step)
            for row, (env, step) in enumerate(zip(envs.tolist(), steps.tolist(), strict=True))
        ]
        return checked_not_nan(scores[:, 0]).astype(np.float64), steps, signatures
