"""Scoring episodes as they are played, for calibration and tests that need no frames."""

import contextlib
import functools
import tempfile
from pathlib import Path

import numpy as np

from gym_safety_predict import files, parallel
from gym_safety_predict.data import episode_files
from gym_safety_predict.data.episodes import Episode
from gym_safety_predict.data.spaces import ActionEncoder
from gym_safety_predict.predictor import SafetyPredictor
from gym_safety_predict.scoring import CHUNK_FRAMES, ScoredEpisodes, Scorer, actions_before
from gym_safety_predict.training.collection import Rollouts
from gym_safety_predict.wrappers.recording import Origin, Recording

_ARRAYS = ("scores", "signatures")


class _ScoringRecording(Recording):
    """Stores an episode's scores in place of its frames."""

    def __init__(
        self,
        scorer: Scorer,
        encoder: ActionEncoder,
        path: Path,
        origin: Origin,
    ) -> None:
        super().__init__(path, origin)
        self._scorer, self._encoder = scorer, encoder
        self._frames: list[np.ndarray] = []

    def _keep(self, frame: np.ndarray) -> None:
        self._frames.append(self._scorer.prepared([frame]))

    def _extra_arrays(self, episode: Episode) -> dict[str, np.ndarray]:
        starts = range(0, len(self._frames), CHUNK_FRAMES)
        chunks = (np.concatenate(self._frames[start : start + CHUNK_FRAMES]) for start in starts)
        actions = actions_before(episode.actions, self._encoder)
        arrays = self._scorer.score_episode(chunks, actions, episode.info.fingerprint)
        return dict(zip(_ARRAYS, arrays, strict=True))


def score_rollouts(
    predictor: SafetyPredictor | Scorer,
    rollouts: Rollouts,
    *,
    workers: parallel.Workers = 1,
    work_dir: files.PathLike | None = None,
    progress: bool = True,
) -> ScoredEpisodes:
    """Play episodes and keep only their scores and safety, for `calibrate` and `evaluate`.

    Args:
        predictor: Whose model scores.
        rollouts: Which episodes to play.
        workers: As for `collect`.
        work_dir: Where finished episodes are kept, so that a second call goes on from them.
            On a cluster it must be a folder that the workers share.
        progress: Whether to show a progress bar.
    """
    scorer = predictor.scorer if isinstance(predictor, SafetyPredictor) else predictor
    env, digest = rollouts.describe_env(), scorer.spec.digest
    encoder = scorer.encoder_for(env)
    with contextlib.nullcontext(work_dir) if work_dir else tempfile.TemporaryDirectory() as root:
        folder = Path(root).absolute() / f"scores-{digest[:8]}-{rollouts.identity()[:8]}"
        paths = rollouts.run(
            folder, functools.partial(_ScoringRecording, scorer, encoder), workers, progress
        )
        episodes = [episode_files.read_episode(path) for path in paths]
        scores, signatures = (
            [episode_files.read_extra_array(path, name) for path in paths] for name in _ARRAYS
        )
    return ScoredEpisodes(episodes, scores, signatures, digest, env)
