"""Hurricane Katrina, from latitude and longitude: smoothed up to 28 August, and forecast for a day. Needs pyproj."""

import numpy as np
import pandas as pd
from figures import BLUE, GREY, ORANGE, panels, save

import smc

storm = smc.datasets.load("storm")
plane = smc.models.LocalPlane.around(storm)
fixes = plane.to_metres(storm)
past, future = fixes[:"2005-08-28 12:00"], fixes.loc[pd.date_range("2005-08-28 18:00Z", periods=4, freq="6h")]

# Metres and hours: the velocity drifts by 2.5 km/h in an hour, and a fix is good to 5 km.
start = dict.fromkeys(["x", "y", "vx", "vy"], smc.Diffuse())
model = smc.StateSpaceModel(start, smc.models.ConstantVelocity(2500), smc.models.Position(5000), time_unit="1h")
track = smc.kalman_smoother(model, past)
ahead = smc.forecast(model, track, future.index).states
miss = np.hypot(ahead.mean.x - future.x, ahead.mean.y - future.y)
print((pd.DataFrame({"missed by (km)": miss, "deviation on each axis (km)": ahead.std.x}) / 1000).round())

figure, (chart,) = panels(1, 1, (7, 6.4))
chart.plot(storm.lon, storm.lat, ".", color=GREY, label="best track")
chart.plot("lon", "lat", data=plane.to_degrees(track.mean), color=BLUE, label="smoothed")
expected = plane.to_degrees(ahead.mean)
chart.plot(expected.lon, expected.lat, "o", color=ORANGE, label="forecast, with 90% regions")
chart.plot([expected.lon, future.lon], [expected.lat, future.lat], ":", color=GREY, label=["miss", None, None, None])
around = np.linspace(0, 2 * np.pi, 100)
for x, y, radius in zip(ahead.mean.x, ahead.mean.y, np.sqrt(-2 * np.log(0.1)) * ahead.std.x, strict=True):
    ring = plane.to_degrees(pd.DataFrame({"x": x + radius * np.cos(around), "y": y + radius * np.sin(around)}))
    chart.fill(ring.lon, ring.lat, color=ORANGE, alpha=0.12, linewidth=0)
chart.set(title="Hurricane Katrina, 2005", xlabel="longitude", ylabel="latitude")
chart.set_aspect(1 / np.cos(np.radians(plane.lat)))
save(figure, "storm")
