"""Properties that hold for any episode, window and scores."""

import gymnasium as gym
import numpy as np
import pytest
import torch
import toy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gym_safety_predict import SafetyDataset, SafetyDatasetWrapper, calibrate
from gym_safety_predict.data.labels import label_table
from gym_safety_predict.data.window import Window
from gym_safety_predict.live import LiveScorer
from gym_safety_predict.models.bootstrap import bootstrapped
from gym_safety_predict.models.default import DefaultNetwork
from gym_safety_predict.models.network import Batch
from gym_safety_predict.tasks import Task
from gym_safety_predict.training.lessons import built
from gym_safety_predict.training.model_training import as_scorer
from gym_safety_predict.training.recipes import Training
from gym_safety_predict.training.tape import Tape


class Scripted(gym.Env):
    def __init__(self, frames, costs, rewards, terminates):
        self.observation_space = gym.spaces.Box(0, 255, frames.shape[1:], np.uint8)
        self.action_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.steps = list(zip(frames[1:], rewards, costs, strict=True))
        self.first, self.terminates = frames[0], terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = list(self.steps)
        return self.first, {}

    def step(self, action):
        frame, reward, cost = self.left.pop(0)
        ends = not self.left
        return frame, reward, ends and self.terminates, ends and not self.terminates, {"cost": cost}


@given(
    st.data(),
    st.integers(1, 12),
    st.sampled_from([(4, 5), (7, 4, 3)]),
    st.booleans(),
    st.text(max_size=8),
)
def test_what_is_recorded_comes_back(tmp_path_factory, data, steps, shape, terminates, name):
    frames = data.draw(arrays(np.uint8, (steps + 1, *shape)))
    actions = data.draw(arrays(float, (steps, 2), elements=st.floats(-1e30, 1e30)))
    costs, rewards = data.draw(arrays(bool, steps)), data.draw(arrays(float, steps))
    folder, env = tmp_path_factory.mktemp("any"), Scripted(frames, costs, rewards, terminates)
    with SafetyDatasetWrapper(env, folder, safety="cost", controller=name) as recorder:
        recorder.reset(seed=steps)
        for action in actions:
            recorder.step(action)
    dataset = SafetyDataset(folder)
    (episode,) = dataset
    info = episode.info
    assert (info.controller, info.seed, info.terminated) == (name, steps, terminates)
    stored = (dataset.frames(0), episode.actions, episode.rewards, episode.safe[1:])
    for ours, theirs in zip(stored, (frames, actions, rewards, ~costs), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@given(st.lists(st.booleans(), min_size=30, max_size=60), st.sets(st.integers(1, 20), min_size=1))
def test_bootstrapping_from_perfect_scores_keeps_the_labels(safe, horizons):
    # Even horizons, and a hop of 2, leave nothing to interpolate between close ones.
    horizons = sorted(2 * k for k in horizons)
    labels = torch.tensor(
        label_table(toy.episode(safe, terminated=True), horizons)[None, :8]
    ).float()
    now = torch.tensor([safe[:8]]).float()
    batch = Batch(*[now] * 4, labels, now, torch.arange(8)[None], (1 - now).cumsum(1))
    torch.testing.assert_close(bootstrapped(labels, batch, horizons, 1), labels)


@pytest.fixture(scope="module")
def few(dataset):
    return dataset.select([i for i, each in enumerate(dataset) if each.info.steps > 40][:2])


@settings(max_examples=12)
@given(
    st.integers(2, 5), st.integers(1, 3), st.sampled_from([0, 1, 7, 25, 200]), st.integers(1, 40)
)
def test_training_offline_and_live_see_one_window_and_nothing_else(
    few, count, stride, history, chunk
):
    window = Window(length=count * stride, stride=stride, history=history)
    preprocessing = Task().preprocessing(few.env.frame_shape)
    with Tape(few, preprocessing, window, [3]) as tape, torch.no_grad():
        network = built(DefaultNetwork, tape.inputs(True), 0)
        # From inside the first episode, through the padding, to the end of the second.
        batch = tape.batch(np.array([20]), tape.length // stride)
        trained = network.scores(network.batch_outputs(batch)).numpy()
    scorer = as_scorer(network, Training(horizons=[3]), [few], preprocessing)
    steps, offline = batch.steps[0].long().numpy(), scorer.scored(few).scores
    second = (np.cumsum(steps < 0) > 0) & (steps >= 0)
    np.testing.assert_allclose(trained[second], offline[1][steps[second], :, 0], atol=1e-5)
    frames, actions, live = few.frames(1), few[1].actions, LiveScorer(scorer, few.env)
    for step, frame in enumerate(frames):
        live.take_action(actions[step - 1])
        np.testing.assert_allclose(live.score(frame, step)[0], offline[1][step], atol=1e-5)
    small, encoded = scorer.prepared(frames), np.eye(3, dtype=np.float32)[[0, *actions]]
    small[: -window.length], encoded[: -max(window.length, history + 1)] = 9, 0.5
    encoded[0] = 0
    chunks = np.split(small, range(chunk, len(small), chunk))
    np.testing.assert_allclose(
        scorer.score_episode(chunks, encoded)[0][-1], offline[1][-1], atol=1e-5
    )


@settings(max_examples=30)
@given(st.data(), st.integers(4, 40), st.sampled_from([0.01, 0.05, 0.3]), st.integers(1, 12))
def test_any_scores_get_an_ordered_interval_that_is_wide_on_so_little(data, count, alpha, bins):
    scores = data.draw(arrays(float, 3 * count, elements=st.floats(0, 1)))
    labels, episodes = data.draw(arrays(bool, 3 * count)), np.arange(3 * count) // 3
    found = calibrate(scores, labels, episodes, alpha=alpha, bins=bins, calibrators=["platt"])
    chance, lower, upper = found.predict(np.append(scores, np.linspace(0, 1, 11)))
    assert ((lower >= 0) & (lower <= chance) & (chance <= upper) & (upper <= 1)).all()
    assert ((chance > 0) & (chance < 1)).all()
    assert (upper - lower)[: len(scores)].mean() > 1 / count
