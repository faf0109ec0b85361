"""A Ctrl-C or a full disk in the middle of a step damages nothing."""

import contextlib
import resource
import signal

import gymnasium as gym
import numpy as np
import pytest
import toy

from gym_safety_predict import SafetyDataset, SafetyDatasetWrapper, SafetyPredictor
from gym_safety_predict.data.episode_files import EpisodeWriter


@contextlib.contextmanager
def no_room_past(size):
    """Writes past this size fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def assert_whole(folder, episodes):
    dataset = SafetyDataset(folder)
    assert [len(dataset.frames(i)) for i in range(episodes)] == [len(e.safe) for e in dataset]
    assert not list(folder.rglob("*.partial"))


def test_ctrl_c_between_a_frame_and_its_step(tmp_path, monkeypatch):
    add_frame = EpisodeWriter.add_frame

    def interrupted(writer, frame):
        add_frame(writer, frame)
        raise KeyboardInterrupt

    with SafetyDatasetWrapper(gym.make(toy.ENV_ID), tmp_path, safety="cost") as env:
        toy.play(env, 0)
        toy.play(env, 1, steps=5)
        monkeypatch.setattr(EpisodeWriter, "add_frame", interrupted)
        with pytest.raises(KeyboardInterrupt):
            env.step(1)
    assert_whole(tmp_path, 1)


@pytest.mark.parametrize("room", [0, 3000, 20_000])
def test_recording_goes_on_once_there_is_room_again(tmp_path, room):
    noisy = gym.make(toy.ENV_ID, shape=(64, 64, 3))
    noisy = gym.wrappers.TransformObservation(
        noisy,
        lambda frame: np.random.default_rng(int(frame.sum())).integers(
            256, size=frame.shape, dtype=np.uint8
        ),
        None,
    )
    with SafetyDatasetWrapper(noisy, tmp_path, safety="cost") as env:
        toy.play(env, 2)
        with no_room_past(room), pytest.raises(OSError, match="too large"):
            toy.play(env, 2)
        toy.play(env, 3)
    assert_whole(tmp_path, 2)


def test_a_save_with_no_room_leaves_the_earlier_predictor(predictor, tmp_path):
    predictor.save(tmp_path)
    other = SafetyPredictor.load("cartpole")
    with no_room_past(100_000), pytest.raises(OSError, match=tmp_path.name):
        other.save(tmp_path, overwrite=True)
    assert SafetyPredictor.load(tmp_path).manifest == predictor.manifest
    assert len(list(tmp_path.iterdir())) == 3
