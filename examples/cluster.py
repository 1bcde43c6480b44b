"""Spreads four chains over a Dask cluster. It needs the extra `cluster`."""

import joblib
from distributed import Client, LocalCluster

import smc


def level(drift, noise):
    start = {"level": smc.Normal(1100, 200)}
    return smc.models.structural([smc.models.LocalLevel(drift)], noise, column="volume", initial=start)


if __name__ == "__main__":
    prior = {"drift": smc.HalfNormal(100), "noise": smc.HalfNormal(300)}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None)  # or a scheduler's address
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        print(smc.pmmh(level, prior, smc.datasets.load("nile"), n_jobs=-1, rng=0))
