"""A vessel seen by a radar and an occasional GPS fix: two clocks, uneven times, a blackout, lost cells and outliers."""

import numpy as np
import pandas as pd
from figures import BLUE, GREEN, GREY, ORANGE, panels, save

import smc

radar, gps = smc.datasets.load("vessel_radar"), smc.datasets.load("vessel_gps")
start = {("x", "y", "vx", "vy"): smc.Normal([-1500, 2000, 0, 0], [50, 50, 5, 5])}
sensors = [smc.models.RangeBearing(15, 1.0, compass=True, degrees=True, df=4), smc.models.Position("accuracy")]
model = smc.StateSpaceModel(start, smc.models.ConstantVelocity(0.15), sensors, time_unit="1s")
track = smc.particle_smoother(model, [radar, gps], n_particles=100_000, n_steps=30, rng=0)
future = pd.DataFrame({"accuracy": 10}, track.mean.index[-1] + pd.to_timedelta([30, 60, 90], "s"))  # GPS reads it
ahead = smc.forecast(model, track, future, rng=0).states

figure, (chart,) = panels(1, 1, (7, 7), subplot_kw={"aspect": 1, "xlabel": "east (m)", "ylabel": "north (m)"})
chart.plot(*(radar["range"] * f(np.radians(radar.bearing)) for f in (np.sin, np.cos)), ".", c=GREY, label="radar")
chart.plot(track.mean.x, track.mean.y, color=BLUE, label="smoothed")
chart.plot(gps.x, gps.y, "s", color=GREEN, label="GPS")
chart.errorbar(ahead.mean.x, ahead.mean.y, ahead.std.y, ahead.std.x, "o", color=ORANGE, label="forecast ± 1 deviation")
save(figure, "vessel")
