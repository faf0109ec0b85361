"""Scoring episodes as they are played, for calibration and tests that need no frames."""

import contextlib
import functools
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gym_safety_predict import files
from gym_safety_predict.data import episode_files
from gym_safety_predict.data.episodes import Episode
from gym_safety_predict.data.spaces import ActionEncoder
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.scoring import ScoredEpisodes, Scorer, actions_before
from gym_safety_predict.training.collection import Rollouts
from gym_safety_predict.wrappers.dataset import Recording

_CHUNK_FRAMES = 64


class _ScoringRecording(Recording):
    """Stores an episode's scores in place of its frames."""

    def __init__(
        self,
        scorer: Scorer,
        encoder: ActionEncoder,
        env: gym.Env[Any, Any],
        path: Path,
        controller: str,
        seed: int,
    ) -> None:
        super().__init__(env, path, controller, seed)
        self._scorer, self._encoder = scorer, encoder
        self._frames: list[np.ndarray] = []

    def _keep(self, frame: np.ndarray) -> None:
        self._frames.append(self._scorer.spec.preprocessing(frame))

    def _extra_arrays(self, episode: Episode) -> dict[str, np.ndarray]:
        starts = range(0, len(self._frames), _CHUNK_FRAMES)
        chunks = (np.array(self._frames[start : start + _CHUNK_FRAMES]) for start in starts)
        actions = actions_before(episode.actions, self._encoder)
        return {"scores": self._scorer.score_episode(chunks, actions)}


def score_rollouts(
    predictor: SafetyPredictor | Scorer,
    rollouts: Rollouts,
    *,
    workers: int = 1,
    work_dir: files.PathLike | None = None,
    progress: bool = True,
) -> ScoredEpisodes:
    """Play episodes and keep only their scores and safety, for `calibrate` and `evaluate`.

    Args:
        predictor: Whose model scores.
        rollouts: Which episodes to play.
        workers: Processes to use. The result does not depend on it.
        work_dir: Where finished episodes are kept, so that a second call goes on from them.
        progress: Whether to show a progress bar.
    """
    scorer = predictor.scorer if isinstance(predictor, SafetyPredictor) else predictor
    encoder = scorer.encoder_for(rollouts.describe_env())
    digest = scorer.spec.graph_sha256
    with contextlib.nullcontext(work_dir) if work_dir else tempfile.TemporaryDirectory() as root:
        folder = Path(root).absolute() / f"scores-{digest[:8]}"
        paths = rollouts.run(
            folder, functools.partial(_ScoringRecording, scorer, encoder), workers, progress
        )
        episodes = [episode_files.read_episode(path) for path in paths]
        scores = [episode_files.read_extra_array(path, "scores") for path in paths]
    return ScoredEpisodes(episodes, scores, digest)
