import copy
import json
import multiprocessing
import pickle

import gymnasium as gym
import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from gym_safety_predict import SafetyDataset, SafetyDatasetWrapper
from gym_safety_predict import SafetyPredictError as Error
from gym_safety_predict.stats.splits import deal


def recorder(folder, env=None, **kwargs):
    return SafetyDatasetWrapper(env or gym.make(toy.ENV_ID), folder, safety="cost", **kwargs)


@pytest.mark.parametrize("shape", [(14, 30, 3), (9, 21), (5, 7, 1), (300, 400, 3)])
def test_storage_is_lossless(tmp_path, shape):
    random, plain = np.random.default_rng(0), gym.make(toy.ENV_ID, shape=shape)
    noisy = gym.wrappers.TransformObservation(
        plain, lambda frame: frame ^ random.integers(0, 256, shape, np.uint8), None
    )
    frames, actions, infos = toy.play(env := recorder(tmp_path / "é x", noisy), 3, steps=9)
    env.close()
    dataset = SafetyDataset(tmp_path / "é x")
    np.testing.assert_array_equal(dataset.frames(0), frames.squeeze())
    np.testing.assert_array_equal(dataset[0].actions, actions)
    assert dataset[0].safe.tolist() == [not info.get("cost") for info in infos]


def test_only_whole_episodes_are_visible_and_none_is_lost(tmp_path):
    env = recorder(tmp_path)
    toy.play(env, 0)
    toy.play(env, 1, steps=5)
    assert len(SafetyDataset(tmp_path)) == 1
    env.reset()
    env.reset()
    env.close()
    dataset = SafetyDataset(tmp_path)
    assert [(e.info.seed, e.info.time_limit) for e in dataset] == [(0, 60), (1, 60)]
    assert (dataset[1].info.steps, dataset[1].info.terminated) == (5, False)
    assert len(list((tmp_path / "episodes").iterdir())) == 2


def test_reused_buffers_are_copied(tmp_path):
    buffer, action = np.zeros((14, 30, 3), np.uint8), np.zeros((), int)

    def in_place(frame):
        buffer[:] = frame
        return buffer

    with recorder(tmp_path, gym.wrappers.TransformObservation(toy.Drift(), in_place, None)) as env:
        frames = [env.reset(seed=0)[0].copy()]
        for action[...] in (0, 2, 1):
            frames.append(env.step(action)[0].copy())
    np.testing.assert_array_equal(SafetyDataset(tmp_path).frames(0), frames)
    assert SafetyDataset(tmp_path)[0].actions.tolist() == [0, 2, 1]


def test_a_function_of_a_step_cost_works_although_reset_has_none(tmp_path):
    env = SafetyDatasetWrapper(
        gym.make(toy.ENV_ID), tmp_path, safety=lambda env, obs, info: info["cost"] == 0
    )
    infos = toy.play(env, 1)[2]
    assert SafetyDataset(tmp_path)[0].safe.tolist() == [not info.get("cost") for info in infos]


def test_copies_of_a_recorder_share_a_folder(tmp_path):
    env = recorder(tmp_path)
    toy.play(env, 0, steps=3)
    for seed, each in enumerate([copy.deepcopy(env), pickle.loads(pickle.dumps(env))], 1):
        toy.play(each, seed)
    env.close()
    assert sorted(episode.info.seed for episode in SafetyDataset(tmp_path)) == [0, 1, 2]


def test_filter_and_split(tmp_path):
    toy.record(tmp_path, range(6), "a")
    dataset = toy.record(tmp_path, [*range(6, 10), 6, 6], "b")
    assert (dataset.controllers, len(dataset), len(dataset.filter("b"))) == (["a", "b"], 12, 6)
    parts = [[episode.info.seed for episode in part] for part in dataset.split([0.7, 0.3])]
    assert [len(part) for part in parts] == [7, 3]
    assert sorted(parts[0] + parts[1]) == list(range(10))
    with pytest.raises(Error, match="no controller 'c'"):
        dataset.filter("c")


@given(st.lists(st.floats(0.01, 1), min_size=1, max_size=5), st.integers(5, 200))
def test_dealing_is_a_partition(shares, count):
    parts = deal(count, shares, 0)
    assert all(len(part) for part in parts)
    assert sorted(np.concatenate(parts)) == list(range(count))


def test_another_env_is_refused(tmp_path):
    toy.record(tmp_path, [0])
    with pytest.raises(Error, match="another folder"):
        toy.record(tmp_path, [0], shape=(8, 8))
    with pytest.raises(Error, match="not an image"):
        recorder(tmp_path, gym.make("CartPole-v1"))


def test_damage_is_named(tmp_path):
    toy.record(tmp_path, [0])
    (path,) = (tmp_path / "episodes").iterdir()
    content = bytearray(path.read_bytes())
    content[300] ^= 1
    path.write_bytes(content)
    with pytest.raises(Error, match=f"{path.name} is damaged"):
        SafetyDataset(tmp_path).frames(0)
    path.write_bytes(content[:100])
    with pytest.raises(Error, match=f"{path.name} is damaged"):
        SafetyDataset(tmp_path)


def test_other_folders_and_newer_formats_are_refused(tmp_path):
    with pytest.raises(Error, match="not a dataset"):
        SafetyDataset(tmp_path)
    toy.record(tmp_path, [0])
    manifest = tmp_path / "dataset.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 2}))
    with pytest.raises(Error, match="format version 2"):
        SafetyDataset(tmp_path)


def test_a_fork_leaves_the_episode_under_way_to_its_parent(tmp_path):
    with SafetyDatasetWrapper(gym.make(toy.ENV_ID), tmp_path, safety="cost") as env:
        frames = [env.reset(seed=0)[0], env.step(1)[0]]
        child = multiprocessing.get_context("fork").Process(target=toy.play, args=(env, 1))
        child.start()
        child.join()
        frames.append(env.step(1)[0])
    dataset = SafetyDataset(tmp_path)
    assert [episode.info.seed for episode in dataset] == [0, 1]
    np.testing.assert_array_equal(dataset.frames(0), frames)


def test_two_recorders_of_different_envs_do_not_share_a_folder(tmp_path):
    first, second = (
        SafetyDatasetWrapper(toy.Drift(shape=shape), tmp_path / "one", safety="cost")
        for shape in ((14, 30, 3), (30, 14, 3))
    )
    toy.play(first, 0, steps=3)
    with pytest.raises(Error, match="another folder"):
        second.reset()
    first.close()
    toy.record(tmp_path / "other", [0], shape=(30, 14, 3))
    next(tmp_path.glob("other/episodes/*")).rename(tmp_path / "one/episodes/copied.zip")
    with pytest.raises(Error, match=r"copied\.zip is not one of"):
        SafetyDataset(tmp_path / "one")
