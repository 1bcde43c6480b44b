"""Draws track.png from the demo's radar run. Run it as: python docs/images/track.py"""

import runpy
from pathlib import Path

from matplotlib.figure import Figure

import smc

HERE = Path(__file__).parent
radar = runpy.run_path(str(HERE.parents[1] / "examples/radar.py"))
figure = Figure((9, 4), layout="constrained")
axes = figure.subplot_mosaic([["track", "x"], ["track", "vx"]], width_ratios=[1, 1.4])
axes["x"].sharex(axes["vx"])
axes["x"].xaxis.set_visible(False)
smc.plot({"filter": radar["estimate"]}, axes["track"], kind="track", truth=radar["truth"])
smc.plot({"filter": radar["estimate"]}, [axes["x"], axes["vx"]], names=["x", "vx"], truth=radar["truth"])
figure.savefig(HERE / "track.png", dpi=90, metadata={"Software": None}, pil_kwargs={"optimize": True})
