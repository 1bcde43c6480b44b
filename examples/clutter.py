"""One target among false returns: each scan holds about ten of them, and misses the target one time in five."""

import numpy as np
import pandas as pd
from figures import BLUE, GREY, ORANGE, panels, save

import smc

motion, sensor = smc.models.ConstantVelocity(0.5), smc.models.Position(5.0)
start = {("x", "y", "vx", "vy"): smc.Normal([100, 150, 10, 3], [10, 10, 2, 2])}

# Clutter cannot be simulated, so simulate the plain sensor, drop the misses, and add the false returns.
rng = np.random.default_rng(0)
truth, seen = smc.StateSpaceModel(start, motion, sensor).simulate(60, rng=rng)
seen[rng.random(len(seen)) > 0.8] = np.nan  # an empty row, so that even a scan with no returns is there
times = truth.index.repeat(rng.poisson(10, len(truth)))
false = pd.DataFrame(rng.uniform(0, [1000, 600], (len(times), 2)), times, ["x", "y"])
scans = pd.concat([seen, false]).sort_index(kind="stable")

cluttered = smc.models.Clutter(sensor, detection=0.8, rate=10, volume=1000 * 600)
estimate = smc.particle_filter(smc.StateSpaceModel(start, motion, cluttered), scans, n_particles=5000, rng=0)
track = estimate.mean.groupby(level=0).last()  # the result has a row for each return
error = np.sqrt((np.hypot(track.x - truth.x, track.y - truth.y) ** 2).mean())
print(f"{scans.x.count()} returns, {seen.x.count()} of them true: {error:.1f} m from the truth (RMS)")

figure, (chart,) = panels(1, 1, (9, 6))
chart.plot(scans.x, scans.y, ".", color=GREY, markersize=3, label="returns of all scans")
chart.plot(track.x, track.y, color=BLUE, linewidth=2, label="filtered")
chart.plot(truth.x, truth.y, "--", color=ORANGE, label="truth")
chart.set(title="A target in clutter", xlabel="east (m)", ylabel="north (m)", aspect=1, ylim=(0, 720))
save(figure, "clutter")
