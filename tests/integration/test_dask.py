"""A real scheduler and two worker processes, on this machine's loopback address."""

import os
import signal
import threading
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster

from gym_safety_predict import Rollouts, SafetyPredictor, collect, score_rollouts
from gym_safety_predict.reproduction.plan import ReproductionRecipe, Variant
from gym_safety_predict.reproduction.sweep import Sweep

DRIVERS = ["cartpole-dqn", "cartpole-driver-2"]


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **settings) as cluster, Client(cluster) as client:
        yield client


def test_a_killed_worker_loses_and_doubles_nothing(client, tmp_path):
    victim, finished_by_then = min(client.run(os.getpid).values()), []

    def kill_in_mid_run():
        while len(done := list(tmp_path.glob("cluster/episodes/[!.]*.zip"))) < 10:
            time.sleep(0.01)
        os.kill(victim, signal.SIGKILL)
        finished_by_then.append(len(done))

    threading.Thread(target=kill_in_mid_run, daemon=True).start()
    address = client.scheduler.address
    remote = collect(tmp_path / "cluster", "cartpole", DRIVERS, 60, workers=address, progress=False)
    local = collect(tmp_path / "local", "cartpole", DRIVERS, 60, progress=False)
    assert finished_by_then[0] < 50
    assert [episode.info for episode in remote] == [episode.info for episode in local]


def test_scores_are_the_same(client, tmp_path):
    predictor = SafetyPredictor.load("cartpole")
    dataset = collect(tmp_path / "data", "cartpole", DRIVERS, 20, progress=False)
    expected = np.concatenate(predictor.scorer.scored(dataset).scores)
    rollouts = Rollouts("cartpole", DRIVERS, 20)
    for scored in (
        predictor.scorer.scored(dataset, workers=client),
        score_rollouts(predictor, rollouts, workers=client, work_dir=tmp_path, progress=False),
    ):
        np.testing.assert_allclose(np.concatenate(scored.scores), expected, atol=1e-5)


def test_a_sweep_runs_on_the_same_episodes_and_resumes(client, tmp_path):
    size = {"horizons": [3], "tested": ["cartpole-driver-3"], "epochs": 1, "most_samples": 128}
    size |= {"train_episodes": 3, "calibration_episodes": 4, "test_episodes": 2, "score_every": 3}
    drivers = ["cartpole-driver-3", "cartpole-driver-4"]
    recipe = ReproductionRecipe(
        name="tiny", env="cartpole", seed=0, controllers=drivers, size={"tiny": size}
    )
    variants = (Variant("cnn", True), Variant("composite-latent", False, "robust"))

    def tables(name, workers):
        page = Sweep(recipe, recipe.size["tiny"], tmp_path / name, variants).run(workers, False)
        return [line for line in page.read_text().splitlines() if line.startswith("|")]

    remote = tables("cluster", client)
    results = {path: path.stat().st_mtime_ns for path in tmp_path.glob("cluster/results/*")}
    assert sum("robust" in line for line in remote) == 8
    assert tables("cluster", 1) == remote
    assert {path: path.stat().st_mtime_ns for path in results} == results
    assert [line.split("|")[1] for line in tables("local", 1)] == [
        line.split("|")[1] for line in remote
    ]
    episodes = [
        sorted(p.read_bytes() for p in tmp_path.glob(f"{n}/episodes-*/*/*.zip"))
        for n in ("cluster", "local")
    ]
    assert episodes[0] == episodes[1]
    assert list(tmp_path.glob("cluster/reports/*/forecast.png"))
