"""From a file of unlabelled detections to plotted tracks. The rates of misses, births and clutter are estimated."""

from pathlib import Path

import smc

detections = smc.read_table(Path(__file__).parents[1] / "datasets/detections.csv", time="scan")
start = {("x", "y"): smc.Uniform([0, 0], 1000), ("vx", "vy"): smc.Normal([0, 0], 5)}
target = smc.StateSpaceModel(start, smc.models.ConstantVelocity(0.4), smc.models.Position(5.0))
scene = smc.MultiTargetModel(target, region={"x": (0, 1000), "y": (0, 1000)})

result = smc.track_targets(scene, detections, smooth=True)
print(result.summary(), result.rates, sep="\n")
Path("output").mkdir(exist_ok=True)
smc.plot(result).figure.savefig("output/many_targets.png")
