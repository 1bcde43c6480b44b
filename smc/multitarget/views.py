"""Which draws of a new target a sensor has in its region. The draws record where the sensors have looked."""

from __future__ import annotations

import numpy as np

from smc.errors import warn
from smc.multitarget.scan_work import ScanWork
from smc.multitarget.sensing import chance_inside
from smc.multitarget.undetected import Undetected

_ENOUGH_IN_VIEW = 32
_FEWEST_IN_VIEW = 4
_MOST_DRAWS = 2**18


class Views:
    """It remembers a sensor that sees every draw, unless covariates may move that."""

    def __init__(self) -> None:
        self._seeing_all: set[tuple[int, int]] = set()  # a sensor, and a count of draws

    def of(self, work: ScanWork, count: int, may_move: bool) -> np.ndarray:
        """Return a one for each of so many draws that is in a scan's region."""
        method, sensor = work.method, work.scan.sensor
        if (sensor, count) in self._seeing_all or not method.scene.model.sensors[sensor].has_distribution:
            return np.ones(count)
        in_view = chance_inside(work.coverage, method.readings_at(work.worker, method.draws(count))).round()
        if in_view.all() and not may_move:
            self._seeing_all.add((sensor, count))
        return in_view

    def with_enough_draws(self, work: ScanWork, undetected: Undetected) -> Undetected:
        """Raise the number of draws until the scan's region holds enough of them."""
        count = undetected.n_draws
        while (n_in_view := self.of(work, count, may_move=True).sum()) < _ENOUGH_IN_VIEW and count < _MOST_DRAWS:
            count *= 4
        if n_in_view < _FEWEST_IN_VIEW:
            warn(
                f"At {work.scan.time}, only {n_in_view:.0f} of {count:,} new targets would be in the sensor's region. "
                "If that is its usual share, where it has looked cannot be followed. Narrow the target's `initial`."
            )
        return undetected if count == undetected.n_draws else undetected.with_draws(count)
