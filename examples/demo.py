"""Runs the Nile and radar examples, and draws both in output/demo.png."""

import nile
import radar
from figures import BLUE, GREY, ORANGE, panels, save

figure, (left, right) = panels(1, 2, (11, 4.4), width_ratios=[3, 2])

band = nile.estimate.quantile(0.05).level, nile.estimate.quantile(0.95).level
left.plot(nile.data.volume, ".", color=GREY, label="readings")
left.fill_between(nile.data.index, *band, color=BLUE, alpha=0.2, linewidth=0, label="particles, 90% band")
left.plot(nile.estimate.mean.level, color=BLUE, linewidth=2.5, label="particles, mean")
left.plot(nile.exact.mean.level, "--", color=ORANGE, label="Kalman, mean")
left.set(title="The Nile at Aswan", xlabel="year", ylabel="yearly flow (10⁸ m³)")

right.plot(radar.fixes.x, radar.fixes.y, ".", color=GREY, markersize=4, label="raw fixes")
right.plot(radar.estimate.mean.x, radar.estimate.mean.y, color=BLUE, linewidth=2, label="particles, mean")
right.plot(radar.truth.x, radar.truth.y, "--", color=ORANGE, label="truth")
right.set(title="A simulated radar track", xlabel="east of the radar (m)", ylabel="north of the radar (m)")
right.set_aspect("equal", adjustable="datalim")

save(figure, "demo")
