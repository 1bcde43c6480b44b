"""A user's script, with a model of its own, run serially and then on a cluster. It prints which results are equal."""

import json
import os
import signal
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import joblib
import pandas as pd
from distributed import Client, LocalCluster

import smc

FOLDER, SCRIPT = Path(sys.argv[1]), os.getpid()


@dataclass
class Drift(smc.Transition):
    sigma: float

    def distribution(self, x, step):
        if os.getpid() != SCRIPT:
            (FOLDER / f"worker {os.getpid()}").touch()
            try:
                (FOLDER / "fuse").unlink()  # only one worker can
            except FileNotFoundError:
                pass
            else:
                os.kill(os.getpid(), signal.SIGKILL)
        return {"level": smc.Normal(x.level, self.sigma)}


def build(sigma):
    gauge = smc.LinearGaussianObservation(1, 15099, columns=["volume"])
    return smc.StateSpaceModel({"level": smc.Normal(1100, 200)}, Drift(sigma), gauge)


def calls():
    nile, prior, model = smc.datasets.load("nile")[:30], {"sigma": smc.LogNormal(4, 1)}, build(40.0)
    tracks = pd.concat([nile.assign(river=name) for name in "abc"]).sort_index()
    small = {"n_particles": 100, "rng": 0}
    return {
        "replicates": lambda n: smc.replicate(model, nile, n_runs=6, n_jobs=n, **small).to_frame(),
        "tracks": lambda n: smc.particle_filter(model, tracks, by="river", n_jobs=n, **small).to_frame(),
        "chains": lambda n: smc.pmmh(build, prior, nile, n_draws=100, n_warmup=100, n_jobs=n, **small).draws,
        "smc2": lambda n: smc.smc2(build, prior, nile, n_draws=200, n_jobs=n, **small).draws,
        "if2": lambda n: (
            smc.maximum_likelihood(
                build, {"sigma": 50.0}, nile, method="if2", n_starts=3, n_iterations=5, n_jobs=n, **small
            ).parameters
        ),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the runs are too short to converge
    serial, found = {name: call(1) for name, call in calls().items()}, {}
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None, "local_directory": FOLDER}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        for name, call in calls().items():
            client.wait_for_workers(2)  # with one, joblib would run the tasks here
            (FOLDER / "fuse").touch()
            found[name] = {"equal": call(-1).equals(serial[name]), "killed": not (FOLDER / "fuse").exists()}
    print(json.dumps(found))
