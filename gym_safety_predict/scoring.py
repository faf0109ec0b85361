"""Running a trained model, on whole episodes or a step at a time, without torch."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.data.episodes import Episode, distinct
from gym_safety_predict.data.spaces import ActionEncoder, EnvSpec, checked_frame
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.runtime import Graph
from gym_safety_predict.storage import ModelSpec
from gym_safety_predict.tasks import task_named


@dataclass(frozen=True, eq=False)
class ScoredEpisodes(Sequence[Episode]):
    """Episodes with a model's scores, (observation, label, horizon) for each, and no frames."""

    episodes: Sequence[Episode]
    scores: Sequence[np.ndarray]
    graph_sha256: str

    def __len__(self) -> int:
        return len(self.episodes)

    def __getitem__(self, index: int) -> Episode:  # type: ignore[override]
        return self.episodes[index]

    def select(self, indices: Iterable[int]) -> "ScoredEpisodes":
        """Some of the episodes."""
        chosen = list(indices)
        episodes, scores = [self.episodes[i] for i in chosen], [self.scores[i] for i in chosen]
        return ScoredEpisodes(episodes, scores, self.graph_sha256)

    def distinct(self) -> "ScoredEpisodes":
        """Without replays, which would pass for independent evidence."""
        return self.select(distinct(self.episodes))


def actions_before(actions: Any, encoder: ActionEncoder) -> np.ndarray:
    """For each observation, the encoded action that led to it; zeros for the first."""
    return np.concatenate([np.zeros((1, encoder.size), np.float32), encoder(actions)])


class Scorer:
    """A model's graph, which maps new frames and actions, with a memory, to scores.

    The memory holds the rest of the window as features, so each frame is encoded once. It is all
    zeros at an episode's start.
    """

    def __init__(self, spec: ModelSpec, graph: bytes, weights: bytes) -> None:
        self.spec, self.graph, self.weights = spec, graph, weights

    def encoder_for(self, env: EnvSpec) -> ActionEncoder:
        """The encoder of this env's actions. An env that does not fit the model is refused."""
        own, task = self.spec.env, task_named(self.spec.env.task)
        supported = task.equivalent_actions(own.actions)
        if env.frame_shape != own.frame_shape:
            raise SafetyPredictError(
                f"the predictor takes frames of shape {own.frame_shape}, got {env.frame_shape}"
            )
        if env.actions not in supported:
            raise SafetyPredictError(
                f"the predictor takes actions in {' or '.join(map(str, supported))}, "
                f"got {env.actions}"
            )
        if env.frame_skip != own.frame_skip:
            raise SafetyPredictError(
                f"the predictor counts horizons at a frame skip of {own.frame_skip}, and this env "
                f"has a frame skip of {env.frame_skip}; apply the skip on the same side of the "
                "wrapper as when the data was recorded"
            )
        return task.action_encoder(env.actions)

    def score_episode(self, frame_chunks: Iterable[np.ndarray], actions: np.ndarray) -> np.ndarray:
        """Scores for preprocessed frames, in consecutive chunks, and their `actions_before`."""
        graph = Graph(self.graph, fixed_sizes=(("batch", 1),))
        memory, scores, start = np.zeros(graph.input_shape("memory"), np.float32), [], 0
        for frames in frame_chunks:
            recent = actions[None, start : start + len(frames)]
            chunk, memory = graph.run(frames=frames[None], actions=recent, memory=memory)
            scores.append(chunk[0])
            start += len(frames)
        return _finite(np.concatenate(scores))

    def scored(
        self, dataset: SafetyDataset | ScoredEpisodes, progress: bool = False
    ) -> ScoredEpisodes:
        """Score a dataset's episodes. Episodes that this model has scored already pass through."""
        if isinstance(dataset, ScoredEpisodes):
            if dataset.graph_sha256 != self.spec.graph_sha256:
                raise SafetyPredictError("these episodes were scored by another predictor's model")
            return dataset
        encoder = self.encoder_for(dataset.env)
        scores = [
            self.score_episode(
                dataset.frame_chunks(index, self.spec.preprocessing),
                actions_before(dataset[index].actions, encoder),
            )
            for index in tqdm(range(len(dataset)), "scoring", disable=not progress)
        ]
        return ScoredEpisodes(list(dataset), scores, self.spec.graph_sha256)

    def refuse_trained_on(self, episodes: Sequence[Episode]) -> None:
        """Refuse the model's own training episodes, on which its scores are too good."""
        trained = set(self.spec.training_episodes)
        if seen := sum(episode.info.fingerprint in trained for episode in episodes):
            raise SafetyPredictError(
                f"the model was trained on {seen} of these {len(episodes)} episodes, which would "
                "make its chances look better than they are; record new episodes with other seeds"
            )


def _finite(scores: np.ndarray) -> np.ndarray:
    if math.isnan(scores.sum()):
        raise SafetyPredictError("the model's scores are NaN; was a recent action NaN or infinite?")
    return scores


class LiveScorer:
    """Scores one env's observations as they arrive, in buffers that are allocated once."""

    def __init__(self, scorer: Scorer, env: EnvSpec, threads: int = 1) -> None:
        self._arguments = (scorer, env, threads)
        self._encoder, self._frame_shape = scorer.encoder_for(env), env.frame_shape
        self._preprocess = scorer.spec.preprocessing
        graph = Graph(scorer.graph, threads, (("batch", 1), ("time", 1)))
        self._run, buffers = graph.bind()
        self._frame, self._action = buffers["frames"][0, 0], buffers["actions"][0]
        self._memory, self._next_memory = buffers["memory"], buffers["next_memory"]
        self._scores = buffers["scores"][0, 0]

    def start(self, observation: Any) -> np.ndarray:
        """Scores (label, horizon) for an episode's first observation, valid until the next call."""
        self._next_memory[:] = self._action[:] = 0
        return self.score(observation)

    def take_action(self, action: Any) -> None:
        """Note the action, before the env or anyone else can overwrite it."""
        encoded = self._encoder(action)
        if len(encoded) != 1 or not math.isfinite(sum(encoded.tolist()[0])):
            raise SafetyPredictError(f"expected one finite action, got {action!r}")
        self._action[:] = encoded

    def score(self, observation: Any) -> np.ndarray:
        """Scores for the observation that the last action led to."""
        self._preprocess(checked_frame(observation, self._frame_shape), self._frame)
        self._memory[:] = self._next_memory
        self._run()
        return self._scores

    def __reduce__(self) -> tuple[Any, ...]:
        return LiveScorer, self._arguments, (self._next_memory.copy(),)

    def __setstate__(self, state: tuple[np.ndarray]) -> None:
        self._next_memory[:] = state[0]
