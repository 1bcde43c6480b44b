"""Takes scans through the filter: schedules each, finds its worker and its rates, and gives the warnings.

A batch run and a live tracker both go this way, so they give the same numbers.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from smc.errors import DataError, DegeneracyWarning, check_choice, check_count, warn
from smc.live.feed import Scheduled
from smc.live.machinery import Machinery
from smc.live.messages import Message, time_of
from smc.live.time_history import TimeHistory
from smc.multitarget.densities import Method
from smc.multitarget.gaussian_targets import NAMES, GaussianTargets
from smc.multitarget.particle_targets import ParticleTargets
from smc.multitarget.pmb import Belief, Outcome, first_belief, update
from smc.multitarget.scan_work import ScanWork
from smc.multitarget.scans import Scan
from smc.multitarget.scene import Rates, Scene
from smc.multitarget.table import EXISTENCE
from smc.multitarget.views import Views
from smc.schedule.cursor import Cursor
from smc.schedule.rules import EVERY_ROW, FIRST_SENSOR

METHODS = ("auto", *NAMES, "particle")
_N_PARTICLES = 2000


class Progress(NamedTuple):
    """All that passes from one scan to the next. It is immutable. `n_scans` counts those of all the sensors."""

    belief: Belief
    cursor: Cursor = Cursor()
    n_scans: int = 0
    time_history: TimeHistory = TimeHistory()
    reliable: bool = True


class SceneFilter(Machinery):
    """A scene and a method, made ready for scans. Particles draw all their random numbers from `key`."""

    def __init__(self, scene: Scene, method: str, n_particles: int | None, key: int) -> None:
        check_choice("method", method, METHODS)
        model = scene.model
        if method == "auto" and not all(sensor.has_distribution for sensor in model.sensors):
            method = "particle"
        if n_particles is not None and method != "particle":
            raise ValueError(f"n_particles is for method='particle', not {method!r}.")
        settings = {"region": scene.region, **scene.rates._asdict()}
        super().__init__(model, "filter" if method == "particle" else "linear", scene.functions, **settings)
        self.scene = scene
        self.key = key
        self.options: dict[str, Any] = {"method": method, "n_particles": None}
        self.method: Method
        if method == "particle":
            count = _N_PARTICLES if n_particles is None else check_count("n_particles", n_particles)
            self.options["n_particles"] = count
            self.method = ParticleTargets(scene, count)
        else:
            self.method = GaussianTargets(scene, method, self.feed.trial())
        rules = self.feed.rules
        self._reads_covariates = bool(rules.dependencies.covariates or rules.covariates or scene.functions)
        self._views = Views()
        for sensor in model.sensors:
            if not sensor.has_distribution:
                warn(
                    f"{sensor.name} has only log_likelihood, so a target that leaves its region is not ended, and is "
                    "reported until it has been missed for long enough. Give it a distribution method to end such."
                )

    def start(self) -> Progress:
        return Progress(first_belief(self.method, keeps_counts=not self.scene.rates.are_known))

    def estimates(self, belief: Belief) -> tuple[Rates, Rates]:
        """Return the rates, with those that are left out as the scans so far give them; and their standard errors."""
        assert belief.counts is not None
        return belief.counts.estimates(belief.table[:, EXISTENCE], self.scene.rates)

    def advance(
        self, progress: Progress, scan: Scan, rates: Rates | None = None, keeps_links: bool = False
    ) -> tuple[Progress, Outcome]:
        """Take a scan. Without `rates`, any that the model leaves out are estimated from the scans so far."""
        belief, cursor, n_scans, time_history, reliable = progress
        self._require_later(cursor, scan)
        scheduled, worker = self._prepare(cursor, scan)
        if scheduled.events.time_error is not None:
            raise scheduled.events.time_error
        gap = scheduled.events.gaps.item(EVERY_ROW, 0)
        n = len(scan.readings)
        rows = np.arange(n) if len(worker.sensor_calls) > 1 else np.zeros(n, np.int64)
        rng = np.random.default_rng([self.key, n_scans]) if self.method.needs_generator else None
        work = ScanWork(self.method, worker, scan, rows, gap, rates or self.scene.rates, rng)
        if not (cursor.latest and cursor.counts[FIRST_SENSOR + scan.sensor]):
            belief = belief._replace(undetected=self._views.with_enough_draws(work, belief.undetected))
        new_in_view = self._views.of(work, belief.undetected.n_draws, may_move=self._reads_covariates)
        if belief.counts is not None:
            belief = belief._replace(counts=belief.counts.with_scan(scan.sensor, n, gap, new_in_view.mean()))
            work = work._replace(rates=rates or self.estimates(belief)[0])
        belief, outcome = update(work, belief, keeps_links, new_in_view)

        if outcome.doubt and reliable:
            warn(f"At {scan.time}, {outcome.doubt}.", DegeneracyWarning)
        if gap and (judged := time_history.judge(worker.schedule, scan.time)) is not time_history:
            if judged.warning:
                warn(judged.warning)
            time_history = judged
        return Progress(belief, scheduled.after, n_scans + 1, time_history, reliable and not outcome.doubt), outcome

    def _require_later(self, cursor: Cursor, scan: Scan) -> None:
        tick, kind = scan.now
        if not cursor.latest or kind != cursor.kind or tick > cursor.latest[EVERY_ROW]:
            return
        if tick < cursor.latest[EVERY_ROW]:
            latest = time_of(cursor.latest[EVERY_ROW], kind)
            raise DataError(f"Time goes backwards at {scan.time}: it is late, as the scan of {latest} has been taken.")
        if cursor.counts[FIRST_SENSOR + scan.sensor] and tick == cursor.latest[FIRST_SENSOR + scan.sensor]:
            name = self.model.sensors[scan.sensor].name
            raise DataError(f"{name} has had its scan of {scan.time}. Pass all of a time's detections in one frame.")

    def _prepare(self, cursor: Cursor, scan: Scan) -> tuple[Scheduled, Any]:
        """Schedule a scan, and find its worker. Unless the model reads a covariate, one row stands for it all."""
        sensor = self.model.sensors[scan.sensor]
        is_detailed = self._reads_covariates or not sensor.has_distribution
        others = [name for name in self.model.columns if name not in sensor.columns] if is_detailed else None
        records = scan.records(sensor.columns, self.scene.coverages[scan.sensor].units, others)
        if is_detailed and not len(scan.readings) and sensor.has_distribution:
            # The made-up readings are never weighed. They make the sensor say which tracks are in its region.
            records = [{**records[0], **dict.fromkeys(sensor.columns, 0.0)}]
        scheduled = self.feed.read(cursor, Message(records, scan.time, scan.now))
        try:
            return scheduled, self.feed.worker(scheduled, "scan", self.method.make_worker)
        except DataError as error:
            if not len(scan.readings):
                error.add_note("Even an empty scan needs its sensor's covariates, to say which targets were in view.")
            if is_detailed:
                raise
        self._reads_covariates = True  # It does so only in some rows, which a trial did not show.
        return self._prepare(cursor, scan)
