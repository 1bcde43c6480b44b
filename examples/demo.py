"""Runs the Nile and radar examples, and writes both into output/report.html."""

from pathlib import Path

import nile
import radar

import smc

sections = {
    "The Nile, filters": nile.filters,
    "The Nile, parameters": nile.parameters,
    "A radar track": radar.estimate,
    "The radar model's predictions": smc.check(radar.model, radar.data, truth=radar.truth, rng=0),
}
Path("output").mkdir(exist_ok=True)
path = smc.report(sections, "output/report.html", title="Particles against exact answers", truth=radar.truth)
print(f"\nSaved {path}")
