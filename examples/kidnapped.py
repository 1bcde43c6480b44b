"""A robot is carried off in mid-run. Its gate rejects every sighting, so it starts again, and finds itself."""

import numpy as np
import pandas as pd
from figures import BLUE, GREY, ORANGE, panels, save

import smc

KIDNAPPED = 30.0
LANDMARKS = {"door": (0, 0), "pillar": (30, 2), "window": (28, 24), "stairs": (3, 22)}
wheels = smc.models.Unicycle(position_noise=0.05, heading_noise=0.02)
camera = smc.models.LandmarkRangeBearing(LANDMARKS, range_noise=0.3, bearing_noise=0.03)


def robot(x, y, heading):
    start = {"x": x, "y": y, "heading": heading}
    return smc.StateSpaceModel(start, wheels, camera, covariates={"speed": "hold", "turn_rate": "hold"})


rng, times = np.random.default_rng(0), pd.Index(np.arange(600) / 10, name="second")
plan = pd.DataFrame({"speed": 0.6, "turn_rate": 0.08, "landmark": rng.choice(list(LANDMARKS), 600)}, times)
legs = robot(8.0, 4.0, 0.0).simulate(plan[:300], rng=rng), robot(20.0, 5.0, 0.0).simulate(plan[300:], rng=rng)
truth, feed = map(pd.concat, zip(*legs, strict=True))
feed.loc[rng.random(600) < 0.02, "range"] += 8  # echoes, which the gate should drop

model = robot(smc.Normal(8, 0.3), smc.Normal(4, 0.3), smc.Normal(0, 0.05))
live = smc.KalmanFilter(model, "extended", gate=0.999)
means, rejected, resets, n_in_a_row = [], [], [], 0
for time, row in feed.iterrows():
    n_before = live.n_rejected
    n_in_a_row = n_in_a_row + 1 if live.update(row).n_rejected > n_before else 0
    if n_in_a_row:
        rejected.append(time)
    if n_in_a_row == 4:  # At five, the filter would warn that it is lost.
        # It could be anywhere, which no Gaussian can say. Particles find it from the last four sightings.
        anywhere = robot(smc.Uniform(0, 30), smc.Uniform(0, 24), smc.Uniform(-np.pi, np.pi))
        found = smc.particle_filter(anywhere, feed[:time].iloc[-4:], n_particles=1_000_000, rng=0)
        live.reset({name: smc.Normal(found.mean[name].iloc[-1], 3 * found.std[name].iloc[-1]) for name in truth})
        resets.append(time)
    means.append(live.mean)
track = pd.DataFrame(means, times)
error = np.hypot(track.x - truth.x, track.y - truth.y)
print(f"{live.n_rejected} readings rejected; reset at {resets} s; {error.iloc[-1]:.2f} m off at the end")

figure, (chart, errors) = panels(1, 2, (10, 4.2))
for leg, label in zip(legs, ["truth", None], strict=True):
    chart.plot(leg[0].x, leg[0].y, color=ORANGE, linewidth=4, alpha=0.5, label=label)
chart.plot(track.x, track.y, ".", color=BLUE, markersize=2, label="filtered")
chart.plot(*zip(*LANDMARKS.values(), strict=True), "s", color=GREY, label="landmarks")
chart.set(title="Carried off after 30 seconds", xlabel="east (m)", ylabel="north (m)", aspect="equal")
errors.semilogy(error, color=BLUE, label="distance from the truth")
errors.semilogy(error[rejected], "x", color=ORANGE, label="reading rejected")
errors.set(title="Lost, and found again", xlabel="second", ylabel="metres", ylim=(0.003, 100))
errors.yaxis.set_major_formatter("{x:g}")
save(figure, "kidnapped")
