"""Running a trained model on whole episodes, without torch."""

import functools
import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from gym_safety_predict import files, parallel
from gym_safety_predict.data.dataset import SafetyDataset
from gym_safety_predict.data.episodes import Episode, distinct, unique_seeds
from gym_safety_predict.data.labels import label_tables
from gym_safety_predict.data.signatures import SIGN_EVERY, Signer
from gym_safety_predict.data.spaces import ActionEncoder, EnvSpec
from gym_safety_predict.errors import SafetyPredictError
from gym_safety_predict.runtime import Graph
from gym_safety_predict.stats.outcomes import UNKNOWN
from gym_safety_predict.storage import ModelSpec
from gym_safety_predict.tasks import task_named

CHUNK_FRAMES = 64
_EPISODES_A_JOB = 8


@dataclass(frozen=True, eq=False)
class ScoredEpisodes(Sequence[Episode]):
    """Episodes with a model's scores, (observation, label, horizon) for each, and no frames.

    A costly model leaves NaN at the steps that it passes over.
    """

    episodes: Sequence[Episode]
    scores: Sequence[np.ndarray]
    #: For each episode, those of its signed frames.
    signatures: Sequence[np.ndarray]
    model_digest: str
    env: EnvSpec

    def __len__(self) -> int:
        return len(self.episodes)

    def __getitem__(self, index: int) -> Episode:  # type: ignore[override]
        return self.episodes[index]

    def select(self, indices: Iterable[int]) -> "ScoredEpisodes":
        """Some of the episodes."""
        chosen = list(indices)
        return replace(
            self,
            episodes=[self.episodes[i] for i in chosen],
            scores=[self.scores[i] for i in chosen],
            signatures=[self.signatures[i] for i in chosen],
        )

    def distinct(self) -> "ScoredEpisodes":
        """Without replays, which would pass for independent evidence."""
        return self.select(distinct(self.episodes))

    def label_tables(self, horizons: Sequence[int], censored: bool = True) -> list[np.ndarray]:
        """The scored steps' labels. Unless `censored`, those past an early cut are unknown."""
        tables = list(label_tables(self.episodes, horizons, censored))
        for table, scores in zip(tables, self.scores, strict=True):
            table[np.isnan(scores[:, 0, 0])] = UNKNOWN
        return tables


#: A dataset, its folder, or the result of `score_rollouts`.
GivenEpisodes = SafetyDataset | ScoredEpisodes | files.PathLike


def opened(episodes: GivenEpisodes) -> SafetyDataset | ScoredEpisodes:
    """The episodes themselves, or those in a folder."""
    return episodes if isinstance(episodes, ScoredEpisodes) else SafetyDataset.of(episodes)


def checked_not_nan(scores: np.ndarray) -> np.ndarray:
    """Refuse scores that would make every chance NaN, and keep the alarm down."""
    if math.isnan(sum(scores.ravel().tolist()) if scores.size < 64 else scores.sum()):
        raise SafetyPredictError("the model's scores are NaN; was an action NaN or infinite?")
    return scores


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

    def check_graph(self, source: object) -> None:
        """Refuse a graph that does not score what the spec describes."""
        actions = np.zeros((1, 1, self.encoder_for(self.spec.env).size), np.float32)
        frames = np.zeros((1, 1, *self.spec.input_shape), np.uint8)
        try:
            shape = self.run(frames, actions, self.empty_memory(1))[0].shape
            if shape != (1, 1, 2, len(self.spec.horizons)):
                raise ValueError(f"it gives scores of shape {shape}")
        except Exception as error:  # ONNX Runtime's errors share no base class.
            reason = " ".join(str(error).split())
            raise SafetyPredictError(f"{source} does not fit its manifest: {reason}") from None

    def empty_memory(self, batch: int) -> np.ndarray:
        """The memory of `batch` episodes that have not begun."""
        return np.zeros((batch, *self._graph(batch, 1).input_shape("memory")[1:]), np.float32)

    def run(
        self,
        frames: np.ndarray,
        actions: np.ndarray,
        memory: np.ndarray,
        picked: np.ndarray | None = None,
        threads: int = 1,
    ) -> list[np.ndarray]:
        """Scores for (batch, time) steps or the `picked` times, the next memory, and forecasts."""
        graph = self._graph(len(frames), threads)
        every = np.arange(frames.shape[1])
        inputs = {"frames": frames, "actions": actions, "memory": memory}
        inputs |= {"picked": every if picked is None else picked}
        inputs |= {"horizons": np.array(self.spec.horizons, np.int64)}
        outputs = graph.run(**{name: inputs[name] for name in graph.input_names})
        if picked is not None and "picked" not in graph.input_names:
            outputs[0] = outputs[0][:, picked]
        return outputs

    def _graph(self, batch: int, threads: int) -> Graph:
        return Graph(self.graph, threads, (("batch" if batch == 1 else "time", 1),))

    def bind(self, threads: int) -> tuple[Callable[[], None], dict[str, np.ndarray]]:
        """A function that scores one step of one env in place, and its buffers."""
        graph = Graph(self.graph, threads, (("batch", 1), ("time", 1)))
        return self._bind_run(threads) if "picked" in graph.input_names else graph.bind()

    def _bind_run(self, threads: int) -> tuple[Callable[[], None], dict[str, np.ndarray]]:
        buffers: dict[str, np.ndarray] = {
            "frames": np.zeros((1, 1, *self.spec.input_shape), np.uint8),
            "actions": np.zeros((1, 1, self.encoder_for(self.spec.env).size), np.float32),
            "memory": self.empty_memory(1),
        }
        inputs = list(buffers.values())
        scores = buffers["scores"] = np.zeros((1, 1, 2, len(self.spec.horizons)), np.float32)
        memory = buffers["next_memory"] = self.empty_memory(1)

        def run() -> None:
            scores[:], memory[:], *_ = self.run(inputs[0], inputs[1], inputs[2], threads=threads)

        return run, buffers

    def encoder_for(self, env: EnvSpec) -> ActionEncoder:
        """The encoder of this env's actions. An env that does not fit the model is refused."""
        own, task = self.spec.env, task_named(self.spec.env.task)
        supported = task.equivalent_actions(own.actions)
        if env.frame_shape and task.viewed_shape(env.frame_shape) != own.frame_shape:
            raise SafetyPredictError(
                f"the predictor takes frames of shape {own.frame_shape}, got {env.frame_shape}; "
                "wrap the env before frames are resized or turned grey"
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

    def prepared(self, frames: Iterable[np.ndarray]) -> np.ndarray:
        """Plain frames as the model takes them."""
        task, preprocessing = task_named(self.spec.env.task), self.spec.preprocessing
        viewed = [task.viewed(frame) for frame in frames]
        return preprocessing.batch(viewed) if preprocessing else np.array(viewed)

    def signer(self) -> Signer:
        """A new signer of one env's `prepared` frames."""
        if self.spec.preprocessing:
            return Signer(None)
        return Signer(task_named(self.spec.env.task).preprocessing(self.spec.env.frame_shape))

    def score_episode(
        self, frame_chunks: Iterable[np.ndarray], actions: np.ndarray, sampled: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Scores and signatures for `prepared` frames, in chunks, and their `actions_before`.

        Given an episode's fingerprint as `sampled`, only one step in `spec.score_every` is scored.
        """
        every = self.spec.score_every if sampled else 1
        until_scored = (zlib.crc32((sampled or "").encode()) - np.arange(len(actions))) % every
        scores = np.full((len(actions), 2, len(self.spec.horizons)), np.nan, np.float32)
        memory, start, sign, signatures = self.empty_memory(1), 0, self.signer(), []
        reach = max(self.spec.window.length, self.spec.window.history + 1)
        for frames in frame_chunks:
            signed = range(-start % SIGN_EVERY, len(frames), SIGN_EVERY)
            signatures += [sign(frames[place], start + place) for place in signed]
            # Frames in no scored step's window can be left out.
            kept = np.flatnonzero(until_scored[start:][: len(frames)] < reach)
            steps, start = start + kept, start + len(frames)
            if not len(kept):
                continue
            picked = np.flatnonzero(until_scored[steps] == 0)
            asked = picked if len(picked) else np.zeros(1, int)  # Graphs fail on empty batches.
            chunk, memory, *_ = self.run(frames[None, kept], actions[None, steps], memory, asked)
            scores[steps[picked]] = checked_not_nan(chunk)[0, : len(picked)]
        return scores, np.array(signatures)

    def scored(
        self,
        dataset: SafetyDataset | ScoredEpisodes,
        progress: bool = False,
        workers: parallel.Workers = 1,
    ) -> ScoredEpisodes:
        """Score a dataset's episodes. Episodes that this model has scored already pass through."""
        if isinstance(dataset, ScoredEpisodes):
            if dataset.model_digest != self.spec.digest:
                raise SafetyPredictError("these episodes were scored by another predictor's model")
            return dataset
        self.encoder_for(dataset.env)
        parts = (dataset[i : i + _EPISODES_A_JOB] for i in range(0, len(dataset), _EPISODES_A_JOB))
        done = parallel.run_all([functools.partial(self._score_all, p) for p in parts], workers)
        each = itertools.chain.from_iterable(done)
        pairs = list(tqdm(each, "scoring", len(dataset), disable=not progress))
        scores, signatures = ([pair[part] for pair in pairs] for part in (0, 1))
        return ScoredEpisodes(list(dataset), scores, signatures, self.spec.digest, dataset.env)

    def _score_all(self, dataset: SafetyDataset) -> list[tuple[np.ndarray, np.ndarray]]:
        encoder = self.encoder_for(dataset.env)
        return [
            self.score_episode(
                map(self.prepared, dataset.frame_chunks(index)),
                actions_before(episode.actions, encoder),
                episode.info.fingerprint,
            )
            for index, episode in enumerate(dataset)
        ]

    def trained_on(self, episodes: Sequence[Episode]) -> list[bool]:
        """Which of the episodes the model learnt from."""
        fingerprints, given = set(self.spec.training_episodes), unique_seeds(episodes)
        starts = {
            (controller, seed)
            for controller, seeds in self.spec.training_seeds.items()
            for seed in set(seeds).intersection(given.get(controller, ()))
        }
        infos = (episode.info for episode in episodes)
        return [i.fingerprint in fingerprints or (i.controller, i.seed) in starts for i in infos]

    def refuse_trained_on(self, episodes: Sequence[Episode]) -> None:
        """Refuse the model's own training episodes, on which its scores are too good."""
        if seen := sum(self.trained_on(episodes)):
            raise SafetyPredictError(
                f"the model was trained on {seen} of these {len(episodes)} episodes, which would "
                "make its chances look better than they are; record new episodes with other seeds"
            )
