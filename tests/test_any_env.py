"""Frames in every layout, and actions in every space."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import toy
from gymnasium import spaces, wrappers

from gym_safety_predict import SafetyDataset, SafetyDatasetWrapper, SafetyPredictionWrapper, fit
from gym_safety_predict import SafetyPredictError as Error
from gym_safety_predict.data.spaces import ActionSpace


def changed(env, change, low=0, high=255):
    example = change(env.observation_space.sample())
    return wrappers.TransformObservation(
        env, change, spaces.Box(low, high, example.shape, example.dtype)
    )


def channels_first(env):
    return changed(env, lambda frame: frame.transpose(2, 0, 1))


def in_a_dict(env, *keys):
    space = spaces.Dict(
        {"state": spaces.Box(-9, 9, (3, 3))} | dict.fromkeys(keys, env.observation_space)
    )
    state = {"state": np.zeros((3, 3), np.float32)}
    return wrappers.TransformObservation(
        env, lambda frame: state | dict.fromkeys(keys, frame), space
    )


class Rendered(gym.ObservationWrapper):
    render_mode = "rgb_array"
    observation_space = spaces.Box(-9, 9, (1,))

    def observation(self, observation):
        return np.zeros(1, np.float32)

    def render(self):
        return self.unwrapped.frame()


class Tinted(gym.ObservationWrapper):
    """So that a mix-up of channels shows."""

    def observation(self, observation):
        return observation // np.array([1, 2, 3], np.uint8)


LAYOUTS = {
    "channels first": (channels_first, None),
    "floats to 1": (lambda env: changed(env, lambda x: (x / 255).astype(np.float32), high=1), None),
    "floats to 255": (lambda env: changed(env, lambda x: x.astype(np.float64)), None),
    "stacked": (lambda env: wrappers.FrameStackObservation(env, 3), None),
    "stacked channels first": (
        lambda e: wrappers.FrameStackObservation(channels_first(e), 4),
        None,
    ),
    "the only image": (lambda env: in_a_dict(env, "camera"), None),
    "a chosen image": (lambda env: in_a_dict(env, "front", "rear"), "rear"),
}


@pytest.mark.filterwarnings("ignore:The prediction is not trusted")  # The tint is unfamiliar.
@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_as_plain_frames(predictor, tmp_path, name):
    wrap, key = LAYOUTS[name]
    frames, _, expected = toy.play(
        SafetyPredictionWrapper(Tinted(toy.Drift()), predictor), 3, steps=20
    )
    env = SafetyDatasetWrapper(wrap(Tinted(toy.Drift())), tmp_path, safety="cost", frames=key)
    with SafetyPredictionWrapper(env, predictor, frames=key) as env:
        assert toy.play(env, 3, steps=20)[2] == expected
    np.testing.assert_array_equal(SafetyDataset(tmp_path).frames(0), frames)


def test_rendered_frames(predictor, tmp_path):
    frames, _, expected = toy.play(SafetyPredictionWrapper(toy.Drift(), predictor), 3, steps=20)
    env = SafetyDatasetWrapper(Rendered(toy.Drift()), tmp_path, safety="cost")
    with SafetyPredictionWrapper(env, predictor) as env:
        assert toy.play(env, 3, steps=20)[2] == expected
    np.testing.assert_array_equal(SafetyDataset(tmp_path).frames(0), frames)
    with pytest.raises(Error, match=r"frame \(14, 30, 3\), got uint8 \(8, 8, 3\)"):
        SafetyPredictionWrapper(Rendered(toy.Drift(shape=(8, 8, 3))), predictor).reset()


def test_grey_frames_are_one_layout(tmp_path):
    grey = [toy.Drift(shape=(14, 30)), toy.Drift(shape=(14, 30, 1))]
    grey += [channels_first(toy.Drift(shape=(14, 30, 1)))]
    grey += [wrappers.FrameStackObservation(toy.Drift(shape=(14, 30)), 3)]
    for env in grey:
        with SafetyDatasetWrapper(env, tmp_path, safety="cost") as recorder:
            toy.play(recorder, 0, steps=9)
    dataset = SafetyDataset(tmp_path)
    assert len(dataset) == 4
    assert len({episode.info.fingerprint for episode in dataset}) == 1


@pytest.mark.parametrize(
    ("wrap", "options", "message"),
    [
        (wrappers.GrayscaleObservation, {}, "turned grey"),
        (wrappers.NormalizeObservation, {}, "before its observations are normalised"),
        (wrappers.FlattenObservation, {}, "not an image"),
        (wrappers.Autoreset, {}, "on the outside"),
        (lambda env: changed(env, lambda x: np.dstack([x, x])), {}, "before they are stacked"),
        (lambda env: in_a_dict(env, "front", "rear"), {}, "choose with frames="),
        (lambda env: in_a_dict(env, "front"), {"frames": "fornt"}, "did you mean 'front'"),
        (lambda env: env, {"frames": "render"}, "render_mode='rgb_array'"),
    ],
)
def test_what_cannot_give_the_same_is_refused(predictor, wrap, options, message):
    with pytest.raises(Error, match=message):
        SafetyPredictionWrapper(wrap(toy.Drift()), predictor, **options)


@pytest.mark.parametrize("factor", [np.nan, 1.0])
def test_floats_outside_their_space_are_refused(predictor, factor):
    env = SafetyPredictionWrapper(changed(toy.Drift(), lambda x: x * factor, high=1), predictor)
    with pytest.raises(Error, match="values from 0 to 1"):
        env.reset()


@pytest.mark.parametrize(
    ("space", "action", "encoded"),
    [
        (spaces.Discrete(3, start=-1), 1, [0, 0, 1]),
        (spaces.MultiDiscrete([2, 3], start=[0, 5]), [1, 6], [0, 1, 0, 1, 0]),
        (spaces.MultiBinary(3), [1, 0, 1], [1, 0, 1]),
        (spaces.Box(-1, 1, (2, 1)), [[0.5], [7]], [0.5, 1]),
    ],
)
def test_every_action_space(tmp_path, space, action, encoded):
    assert ActionSpace.of(space).space() == space
    assert ActionSpace.of(space).encoder()(action).tolist() == [encoded]
    env = wrappers.TimeLimit(wrappers.TransformAction(toy.Drift(), lambda _: 1, space), 20)
    with SafetyDatasetWrapper(env, tmp_path, safety="cost") as recorder:
        for seed in range(10):
            recorder.reset(seed=seed)
            while not any(recorder.step(space.sample())[2:4]):
                pass
    predictor = fit(tmp_path, horizons=2, epochs=1, calibrators=["isotonic"], progress=False)
    env = SafetyPredictionWrapper(env, predictor)
    env.reset(seed=0)
    assert 0 < env.step(np.array(action))[4]["safety_chance"] < 1


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_renders_its_own_env(predictor, duplicate):
    env = SafetyPredictionWrapper(Rendered(toy.Drift()), predictor)
    env.reset(seed=0)
    twin = duplicate(env)
    assert [twin.step(2)[4] for _ in range(9)] == [env.step(2)[4] for _ in range(9)]
