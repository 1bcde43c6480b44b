"""A live tracker is killed in mid-feed, resumes from its checkpoint, and ends exactly where an unbroken run does."""

import subprocess
import sys
import tempfile
from pathlib import Path

import smc

start = {("x", "y", "vx", "vy"): smc.Normal([-2500, 900, 0, 0], [50, 50, 5, 5])}
model = smc.StateSpaceModel(start, smc.models.ConstantVelocity(0.3), smc.models.RangeBearing(20, 0.01), time_unit="1s")
feed, options = smc.datasets.load("radar"), {"n_particles": 5000, "rng": 0}


def follow(path):
    """Starts or resumes, and yields the filter after each row. The row at the checkpoint's time is a replay."""
    live = smc.ParticleFilter.load(path, model) if path.exists() else smc.ParticleFilter(model, **options)
    for time, row in feed[live.time :].iterrows():
        live.update(row, time=time, id=time).save(path)
        yield live


if len(sys.argv) > 1:  # the process that will be killed
    for live in follow(Path(sys.argv[1])):
        print(live.n_rows, flush=True)
        if live.n_rows == 100:
            sys.stdin.read()  # the feed stalls, so that the kill cannot come too late
else:
    with tempfile.TemporaryDirectory() as folder:
        path, pipe = Path(folder, "tracker.npz"), subprocess.PIPE
        with subprocess.Popen([sys.executable, __file__, path], stdin=pipe, stdout=pipe) as tracker:
            for _ in range(60):
                tracker.stdout.readline()
            tracker.kill()
        print(f"Killed after {smc.ParticleFilter.load(path, model).n_rows} of {len(feed)} rows")
        *_, resumed = follow(path)
    unbroken = smc.particle_filter(model, feed, **options)
    same = resumed.log_likelihood == unbroken.log_likelihood and resumed.particles.equals(unbroken.particles)
    print(f"Log-likelihood: resumed {resumed.log_likelihood}, unbroken {unbroken.log_likelihood}")
    print(f"Equal, bit for bit: {same}")
