"""A lost robot finds itself from its odometry and, on another clock, the height of the ground on a map."""

import numpy as np
import pandas as pd
from figures import BLUE, GREY, ORANGE, panels, save
from scipy.ndimage import gaussian_filter

import smc

rng = np.random.default_rng(0)
heights = 40 * gaussian_filter(rng.normal(size=(100, 100)), 5)  # in metres, on cells of 1 m, indexed by x and y


class Altimeter(smc.Observation):
    columns = ["height"]

    def distribution(self, x, step):
        east, north = (np.clip(np.floor(position), 0, 99) for position in (x.x, x.y))
        return {"height": smc.Normal(smc.lookup(heights, east, north), 0.4)}


wheels = smc.models.Odometry(position_noise=0.1, heading_noise=0.02)
odometry = pd.DataFrame({"distance": 1.0, "turn": 0.033}, pd.RangeIndex(150, name="second"))
drive = smc.StateSpaceModel({"x": 50.0, "y": 20.0, "heading": 0.0}, wheels, Altimeter())
truth, readings = drive.simulate(odometry, rng=rng)
altimeter = readings[["height"]].iloc[::2].rename(lambda second: second + 0.25)

start = {"x": smc.Uniform(0, 100), "y": smc.Uniform(0, 100), "heading": smc.Normal(0, 0.3)}
model = smc.StateSpaceModel(start, wheels, Altimeter())
estimate = smc.particle_filter(model, [odometry, altimeter], n_particles=50_000, rng=0)
track, spread = estimate.mean.loc[truth.index], np.hypot(estimate.std.x, estimate.std.y).loc[truth.index]
error = np.hypot(track.x - truth.x, track.y - truth.y)
print(f"On the {estimate.engine} engine: {error.iloc[0]:.1f} m off at the start, {error.iloc[-1]:.1f} m at the end")

figure, (chart, errors) = panels(1, 2, (10, 4.5))
chart.imshow(heights.T, origin="lower", extent=(0, 100, 0, 100), cmap="Greys", alpha=0.4)
chart.plot(
    track.x[spread < 5], track.y[spread < 5], color=BLUE, linewidth=2, label="filtered, once the spread is under 5 m"
)
chart.plot(truth.x, truth.y, "o--", markevery=[0], color=ORANGE, label="truth")
chart.set(title="The map, darker where higher", xlabel="east (m)", ylabel="north (m)")
errors.semilogy(error, color=BLUE, label="distance from the truth")
errors.semilogy(spread, color=GREY, label="spread of the particles")
errors.set(title="Finding itself", xlabel="second", ylabel="metres")
errors.yaxis.set_major_formatter("{x:g}")
save(figure, "robot")
