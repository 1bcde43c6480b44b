"""A sonar gives compass bearings and no range. The range appears only once the ship that carries it has turned."""

import numpy as np
import pandas as pd
from figures import BLUE, GREY, ORANGE, panels, save

import smc

minutes = pd.RangeIndex(41, name="minute")
own = pd.DataFrame({"own_x": 150.0 * (15 - abs(minutes - 15)), "own_y": 80.0 * np.maximum(minutes - 15, 0)}, minutes)
motion = smc.models.ConstantVelocity(3.0)
sonar = smc.models.Bearing(1.0, at=["own_x", "own_y"], compass=True, degrees=True)
truth, data = smc.StateSpaceModel({"x": 500.0, "y": 5000.0, "vx": 60.0, "vy": -20.0}, motion, sonar).simulate(
    own, rng=0
)

start = {("x", "y", "vx", "vy"): smc.Normal([0, 6000, 0, 0], [1000, 1500, 60, 60])}
estimate = smc.particle_filter(smc.StateSpaceModel(start, motion, sonar), data, n_particles=200_000, rng=0)
for minute in (15, 40):
    mean, std = estimate.mean.y[minute], estimate.std.y[minute]
    print(f"Minute {minute}: {mean:.0f} ± {std:.0f} m north; the truth is {truth.y[minute]:.0f}")

figure, (chart, north) = panels(1, 2, (10, 4.5))
chart.plot(own.own_x, own.own_y, "o-", markevery=[0], color=GREY, label="own ship")
chart.plot(estimate.mean.x, estimate.mean.y, "o-", markevery=[0], color=BLUE, label="filtered")
chart.plot(truth.x, truth.y, "o--", markevery=[0], color=ORANGE, label="truth")
chart.set(title="Bearings only; dots mark the starts", xlabel="east (m)", ylabel="north (m)")
chart.set_aspect("equal", adjustable="datalim")
chart.locator_params(axis="x", nbins=5)
band = estimate.quantile(0.05).y, estimate.quantile(0.95).y
north.fill_between(minutes, *band, color=BLUE, alpha=0.2, linewidth=0)
north.plot(estimate.mean.y, color=BLUE, label="mean and 90% band")
north.plot(truth.y, "--", color=ORANGE, label="truth")
north.axvline(15, color=GREY, linestyle=":", label="own ship turns")
north.set(title="The turn reveals the range", xlabel="minute", ylabel="north (m)")
save(figure, "bearings_only")
