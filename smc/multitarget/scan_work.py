"""What one scan does to any set of densities, be they tracks or targets that have not been detected."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from smc.errors import DataError
from smc.gaussian.batch import Gaussians
from smc.multitarget import association
from smc.multitarget.association import Pairs
from smc.multitarget.densities import Densities, Gates, Method
from smc.multitarget.scans import Scan
from smc.multitarget.scene import Coverage, Rates

MOST_PAIRS = 1_000_000
_MOST_COMPONENTS = 10_000_000  # pairs times modes, or times particles


class ScanWork(NamedTuple):
    """A scan that comes `gap` after the one before.

    `worker` has the scan's rows, and `rows` says which of those belongs to each detection.
    """

    method: Method
    worker: Any
    scan: Scan
    rows: np.ndarray
    gap: float
    rates: Rates
    rng: Any

    @property
    def coverage(self) -> Coverage:
        return self.method.scene.coverages[self.scan.sensor]

    def moved(self, densities: Densities, keeps_links: bool = False) -> tuple[Densities, Gaussians | None]:
        """Return the densities at the scan; and if asked, the joint moments of the states then and before."""
        method = self.method
        if not (len(self.worker.moves) and len(densities.weights)):
            return densities, None
        if not keeps_links:
            return method.move(self.worker, densities, self.rng), None
        weights, means, factors = densities
        d = means.shape[2]
        twice = np.concatenate([factors, factors], axis=3)
        doubled = Densities(weights, np.concatenate([means, means], axis=2), np.concatenate([twice, 0 * twice], axis=2))
        joint = method.move(self.worker, doubled, self.rng)
        own_factors = joint.factors[:, :, : factors.shape[2], :d].copy()
        moved = Densities(joint.weights, joint.means[..., :d].copy(), own_factors)
        return moved, joint.gaussians(np.tile(method.is_angle, 2))

    def gates(self, densities: Densities) -> Gates | None:
        """Return None if there is no track; or at an empty scan of a sensor that has only `log_likelihood`."""
        if not (len(densities.weights) and len(self.worker.sensor_calls)):
            return None
        return self.method.gates(self.worker, densities, self.scan, self.rows, self.rng)

    def pairs(self, gates: Gates | None) -> Pairs:
        scan = self.scan
        if gates is None or not len(scan.readings):
            return Pairs(np.zeros(0, np.int64), np.zeros(0, np.int64))
        most = min(MOST_PAIRS, _MOST_COMPONENTS // self.method.n_components)
        if (
            pairs := association.gate(gates.centres, gates.reaches, scan.readings, self.coverage.is_angle, most)
        ) is None:
            raise DataError(
                f"At {scan.time}, the gates of {len(gates.centres):,} tracks hold {len(scan.readings):,} detections in "
                f"over {most:,} pairs, which is the limit. Targets cannot be told apart in so dense a scene. Check the "
                "units of the noise and of the time."
            )
        return pairs

    def detection(self, densities: Densities) -> Any:
        """Return the probability of detecting each component."""
        detection = self.rates.detection[self.scan.sensor]
        return self.detection_at(self.method.points(densities)).mean(axis=2) if callable(detection) else detection

    def detection_at(self, points: np.ndarray) -> Any:
        """Return the probability of detecting a target at each of some states, which fill the last axis."""
        method, scan, detection = self.method, self.scan, self.rates.detection[self.scan.sensor]
        if not callable(detection):
            return detection
        if not points.size:
            return np.zeros(points.shape[:-1])
        states = method.layout.split(points.reshape(-1, points.shape[-1]), method.dtypes)
        found, read = method.scene.detection_of(scan.sensor, states, self.worker.schedule.timeline)
        for name in read:
            if name in scan.frame and scan.frame[name].iloc[scan.rows].nunique(dropna=False) > 1:
                raise DataError(
                    f"`detection` reads {name!r}, which must be the same throughout the scan of {scan.time}."
                )
        return found.reshape(points.shape[:-1])
