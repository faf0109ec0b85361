import gymnasium as gym
import numpy as np
import pytest
import toy
from gymnasium.envs.box2d.car_racing import CarRacing
from matplotlib.path import Path

from gym_safety_predict import SafetyDataset, SafetyDatasetWrapper, SafetyLabelWrapper, zoo
from gym_safety_predict.tasks import task_of
from gym_safety_predict.tasks.reading import EnvReader
from gym_safety_predict.training.decision_steps import DecisionSteps

FAST = "gym_safety_predict/FastCarRacing-v0"


def test_v3_is_left_alone():
    assert type(gym.make("CarRacing-v3").unwrapped) is CarRacing
    assert gym.spec("CarRacing-v2").max_episode_steps == gym.spec(FAST).max_episode_steps == 1000


@pytest.mark.parametrize("domain_randomize", [False, True])
def test_the_fast_env_has_the_stock_physics_and_nearly_its_frames(domain_randomize):
    fast, stock = (gym.make(i, domain_randomize=domain_randomize) for i in (FAST, "CarRacing-v3"))
    for seed, steps in [(1, 250), (2, 60)]:
        actions = toy.play(gym.make(FAST), seed, zoo.load_controller("carracing-driver-8"), steps)[
            1
        ]
        gaps = [fast.reset(seed=seed)[0].astype(int) - stock.reset(seed=seed)[0]]
        for action in actions:
            (ours, *our_rest), (theirs, *their_rest) = fast.step(action), stock.step(action)
            assert our_rest == their_rest
            assert tuple(fast.unwrapped.car.hull.position) == tuple(
                stock.unwrapped.car.hull.position
            )
            gaps.append(ours.astype(int) - theirs)
        assert np.abs(gaps).mean() < 0.15
        assert (np.abs(gaps) <= 8).mean() > 0.999


def test_the_fast_env_renders_as_the_stock_one():
    envs = [gym.make(i, render_mode="rgb_array") for i in (FAST, "CarRacing-v3")]
    for env in envs:
        env.reset(seed=0)
    np.testing.assert_array_equal(*(env.render() for env in envs))


def test_safety_is_the_hull_centre_inside_a_road_or_kerb_polygon():
    env = SafetyLabelWrapper(gym.make(FAST), horizon=1)
    driver, answers, on_kerb_only = zoo.load_controller("carracing-dqn-reckless"), [], 0
    for seed in range(2):
        observation, _ = env.reset(seed=seed)
        shapes = [
            (Path(quad), isinstance(colour, tuple)) for quad, colour in env.unwrapped.road_poly
        ]
        for _ in range(600):
            observation, *_, info = env.step(driver(observation))
            centre = tuple(env.unwrapped.car.hull.position)
            under = [is_kerb for shape, is_kerb in shapes if shape.contains_point(centre)]
            assert info["safety_now"] == bool(under)
            answers.append(bool(under))
            on_kerb_only += under == [True]
    assert on_kerb_only
    assert 0.1 < np.mean(answers) < 0.95


@pytest.mark.parametrize("continuous", [True, False])
@pytest.mark.parametrize(
    ("env_id", "flags"), [("CarRacing-v2", [False, True]), ("CarRacing-v3", [True, False])]
)
def test_a_finished_lap_is_a_termination_in_the_data(tmp_path, env_id, flags, continuous):
    env = SafetyDatasetWrapper(gym.make(env_id, continuous=continuous), tmp_path)
    env.reset(seed=0)
    env.unwrapped.new_lap = True
    assert list(env.step(env.action_space.sample())[2:4]) == flags
    assert SafetyDataset(tmp_path).labels(20)[0].tolist() == [1, 1]


def test_v2_truncates_the_score():
    def score(env_id, reward):
        env = gym.make(env_id)
        env.reset(seed=0)
        env.unwrapped.reward = reward
        return env.step(np.zeros(3))[0][84:, :12]

    np.testing.assert_array_equal(score("CarRacing-v2", 41.9), score("CarRacing-v3", 41.0))
    assert (score("CarRacing-v2", 41.9) != score("CarRacing-v3", 41.9)).any()
    preprocess = task_of(gym.make(FAST)).preprocessing((96, 96, 3))
    assert not preprocess(np.full((96, 96, 3), 255, np.uint8))[42:, :6].any()


@pytest.mark.parametrize("action", range(5))
def test_a_discrete_action_does_what_its_encoding_does(action):
    discrete, continuous = gym.make(FAST, continuous=False), gym.make(FAST)
    encode = task_of(discrete).action_encoder(EnvReader.of(discrete).spec.actions)
    discrete.reset(seed=0)
    continuous.reset(seed=0)
    for each in [3] * 20 + [action] * 10:
        discrete.step(each)
        continuous.step(encode(each)[0])
    hulls = [env.unwrapped.car.hull for env in (discrete, continuous)]
    np.testing.assert_allclose(*([*hull.position, hull.angle] for hull in hulls), atol=1e-4)


def test_training_skips_frames_yet_sees_what_the_controller_sees():
    controller = zoo.load_controller("carracing-dqn")
    interface = controller.manifest.interface
    frames, actions, _ = toy.play(gym.make(FAST), 4, controller, 40)
    env = DecisionSteps(gym.make(FAST), interface)
    env.reset(seed=4)
    table = np.array(interface.actions, np.float32).tolist()
    for action in actions[::4]:
        stack = env.step(table.index(action.tolist()))[0]
    np.testing.assert_array_equal(stack, interface.preprocessing.batch(frames[32::4]))
    env.unwrapped.draw_frames = False
    np.testing.assert_array_equal(env.unwrapped.step(actions[0])[0], frames[-1])
