import numpy as np
import pytest
import toy

from gym_safety_predict import Rollouts, collect, score_rollouts
from gym_safety_predict import SafetyPredictError as Error


def collect_toy(folder, episodes, controller=None, **kwargs):
    controllers = {"wanderer": controller or toy.Wanderer()}
    return collect(folder, toy.ENV_ID, controllers, episodes, safety="cost", **kwargs)


def fingerprints(episodes):
    return [episode.info.fingerprint for episode in episodes]


def test_workers_do_not_change_the_episodes(tmp_path):
    names = ["carracing-dqn-novice", "carracing-driver-{7..8}"]
    one, two = (
        collect(tmp_path / str(workers), "carracing", names, 4, workers=workers)
        for workers in (1, 2)
    )
    assert one.controllers == ["carracing-dqn-novice", "carracing-driver-7", "carracing-driver-8"]
    assert fingerprints(one) == fingerprints(two)
    np.testing.assert_array_equal(one.frames(3), two.frames(3))


def test_an_interrupted_run_resumes_with_nothing_lost_or_doubled(tmp_path):
    class Interrupted(toy.Wanderer):
        calls = 0

        def __call__(self, observation):
            self.calls += 1
            if self.calls == 150:
                raise KeyboardInterrupt
            return super().__call__(observation)

    driver = Interrupted()
    with pytest.raises(KeyboardInterrupt):
        collect_toy(tmp_path / "resumed", 6, driver)
    kept = {path: path.stat().st_mtime_ns for path in (tmp_path / "resumed/episodes").iterdir()}
    assert len(kept) == 2
    resumed = collect_toy(tmp_path / "resumed", 6, driver)
    assert fingerprints(resumed) == fingerprints(collect_toy(tmp_path / "whole", 6))
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


def test_other_settings_add_other_episodes(tmp_path):
    collect_toy(tmp_path, 3)
    collect_toy(tmp_path, 3, seed=1)
    assert len(set(fingerprints(collect_toy(tmp_path, 3, env_kwargs={"noise": 0.01})))) == 9


def test_scored_rollouts_equal_a_scored_dataset(tmp_path, predictor):
    rollouts = Rollouts(toy.ENV_ID, {"wanderer": toy.Wanderer()}, 5, seed=3, safety="cost")
    played = score_rollouts(predictor, rollouts)
    stored = predictor.scorer.scored(collect_toy(tmp_path, 5, seed=3))
    assert fingerprints(played) == fingerprints(stored)
    np.testing.assert_allclose(np.vstack(played.scores), np.vstack(stored.scores), atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("Nowhere-v0", "carracing-dqn", 1), "cannot make the env"),
        (("carracing", "carracing-dq", 1), "did you mean 'carracing-dqn'"),
        (("carracing", [], 1), "at least one controller"),
        (("carracing", "carracing-dqn", 0), "1 to 1000000 episodes"),
    ],
)
def test_bad_arguments_leave_nothing(tmp_path, arguments, message):
    with pytest.raises(Error, match=message):
        collect(tmp_path / "data", *arguments)
    assert not (tmp_path / "data").exists()


def within(limit):
    return lambda env, observation, info: abs(env.unwrapped.x) < limit


@pytest.mark.parametrize(("lean", "limit"), [(1.0, 0.4), (0.0, 0.1)])
def test_episodes_of_code_that_has_changed_are_neither_reused_nor_mixed(tmp_path, lean, limit):
    def run(lean, limit):
        return collect(tmp_path, toy.ENV_ID, {"mine": toy.Wanderer(lean)}, 5, safety=within(limit))

    assert fingerprints(run(0.0, 0.4)) == fingerprints(run(0.0, 0.4))
    with pytest.raises(Error, match=r"now give another episode|another safety"):
        run(lean, limit)


def test_a_failed_start_does_not_block_the_folder(tmp_path):
    with pytest.raises(Error, match="expected a uint8 frame"):
        collect(tmp_path, "cartpole", "carracing-driver-1", 1)
    assert len(collect_toy(tmp_path, 2)[:1]) == 1


def test_nan_actions_are_refused(tmp_path):
    with pytest.raises(Error, match="finite action"):
        collect(tmp_path, toy.ENV_ID, {"broken": lambda frame: float("nan")}, 1, safety="cost")
