"""Collect and score on a Dask cluster. Needs `[dask]`; any `Client` will do."""

from distributed import Client, LocalCluster

from gym_safety_predict import collect, evaluate

if __name__ == "__main__":
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **settings) as cluster, Client(cluster) as client:
        dataset = collect("dask-episodes", "cartpole", "cartpole-dqn-learner", 20, workers=client)
        evaluation = evaluate("cartpole", dataset, workers=client)
    print(evaluation.episodes, "episodes:", evaluation.quality()[0])
