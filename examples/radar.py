"""A vessel seen by a radar at uneven times, with lost cells, a blackout, and bearings that cross pi."""

import numpy as np

import smc


class Radar(smc.Observation):
    columns = ["range", "bearing"]

    def distribution(self, x, step):
        return {"range": smc.Normal(np.hypot(x.x, x.y), 20.0), "bearing": smc.Normal(np.arctan2(x.y, x.x), 0.01)}


motion = smc.LinearGaussianTransition(
    F=lambda step: np.kron(np.eye(2), [[1, step.dt], [0, 1]]),
    Q=lambda step: 0.1 * np.kron(np.eye(2), [[step.dt**3 / 3, step.dt**2 / 2], [step.dt**2 / 2, step.dt]]),
)
start = {("x", "vx", "y", "vy"): smc.Normal([-2500, 0, 900, 0], [50, 5, 50, 5])}
model = smc.StateSpaceModel(start, motion, Radar(), time_unit="1s", angles=["bearing"])
data, truth = smc.datasets.load("radar"), smc.datasets.load("radar_truth")
estimate = smc.particle_filter(model, data, n_particles=50_000, rng=0)

fixes = data.assign(x=data["range"] * np.cos(data.bearing), y=data["range"] * np.sin(data.bearing))
print(f"A radar track of {len(data)} rows, on the {estimate.engine} engine")
for name, track in {"raw fixes": fixes, "filter": estimate.mean.where(fixes.x.notna(), axis=0)}.items():
    print(
        f"  {name}: {np.sqrt(((track.x - truth.x) ** 2 + (track.y - truth.y) ** 2).mean()):.1f} m from the truth (RMS)"
    )
