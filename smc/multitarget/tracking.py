"""Tracks many targets through a whole record of detections."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from smc.engine.cloud import new_key
from smc.errors import ConvergenceWarning, DataError, collected_warnings, warn
from smc.memory import require_memory
from smc.multitarget import reporting
from smc.multitarget.filtering import SceneFilter
from smc.multitarget.model import MultiTargetModel
from smc.multitarget.pmb import Outcome
from smc.multitarget.rates import have_settled
from smc.multitarget.scans import Scan, frames_of, scans_of
from smc.multitarget.scene import Rates, Scene
from smc.multitarget.smoothing import Filtered, smooth_tracks
from smc.multitarget.table import NUMBER, SERIAL
from smc.results.targets import TargetTracks
from smc.ssm.recording import recorded
from smc.typing import Seed

_MOST_PASSES = 30
_FEWEST_REVIEWED = 50  # detections
# The rates have settled when a pass changes each by less than this share of its standard error.
_SETTLED, _SETTLED_BY_PARTICLES = 0.05, 0.5


@recorded
def track_targets(
    scene: MultiTargetModel,
    detections: pd.DataFrame | Sequence[pd.DataFrame],
    *,
    smooth: bool = False,
    coasting: bool = True,
    method: str = "auto",
    n_particles: int | None = None,
    rng: Seed = None,
) -> TargetTracks:
    """Find the targets behind some unlabelled detections, by the Poisson multi-Bernoulli filter.

    Rates that the scene leaves out are first estimated from all the scans.

    Parameters
    ----------
    scene : MultiTargetModel
    detections : DataFrame, or a list with one for each sensor
        A row for each detection, indexed by time. The rows of one time are one scan. Give a scan that saw nothing one
        row of empty cells.
    smooth : bool
        Whether to use the whole record. A track then runs from its first detection to its last, with gaps filled.
    coasting : bool
        Whether to report a target at a scan that did not detect it.
    method : {"auto", "kalman", "extended", "unscented", "imm", "particle"}
        How each track's states are filtered. "auto" is the first of "kalman", "extended" and "imm" that suits the
        target, or else "particle" if a sensor has only a `log_likelihood`.
    n_particles : int, optional
        For "particle", how many each track has: 2,000 by default.
    rng : seed or numpy.random.Generator, optional
        Only "particle" draws random numbers.

    Returns
    -------
    TargetTracks

    Raises
    ------
    DataError
        If a scan cannot be read, or is so dense that over a million pairs of a track and a detection are plausible.

    References
    ----------
    Williams (2015), Marginal multi-Bernoulli filters: RFS derivation of MHT, JIPDA and association-based MeMBer.

    Examples
    --------
    >>> start = {"x": smc.Uniform(0, 100), "vx": smc.Normal(0, 2)}
    >>> motion, sensor = smc.models.ConstantVelocity(0.1, axes="x"), smc.models.Position(0.5, columns="x")
    >>> scene = smc.MultiTargetModel(smc.StateSpaceModel(start, motion, sensor), region={"x": (0, 100)})
    >>> detections = pd.DataFrame({"x": [10, 60, 11, 35, 58, 12, 56, 54, 13]}, index=[0, 0, 1, 1, 1, 2, 2, 3, 3])
    >>> smc.track_targets(scene, detections, smooth=True).assignments.track.tolist()
    [0, 1, 0, <NA>, 1, 0, 1, 1, 0]
    """
    for name, flag in ("smooth", smooth), ("coasting", coasting):
        if not isinstance(flag, bool | np.bool_):
            raise ValueError(f"{name} must be True or False; got {flag!r}.")
    run = SceneFilter(Scene(scene), method, n_particles, new_key(np.random.default_rng(rng)))
    frames = frames_of(detections)
    if not (scans := scans_of(run.scene, frames)):
        raise DataError("The detections have no rows. Give a scan that saw nothing one row of empty cells.")
    rates = run.scene.rates if run.scene.rates.are_known else _estimated_rates(run, scans)
    result = _tracked(run, scans, rates, smooth, coasting)
    _review(result, [name for name in result._assignments if name not in ("track", "probability")])
    return result


def _review(result: TargetTracks, columns: list[Any]) -> None:
    """Warn of detections that cannot be what the scene takes them for."""
    detections = result._assignments
    if len(detections) < _FEWEST_REVIEWED:
        return
    if detections[columns].reset_index().duplicated().mean() > 0.25:
        warn(
            "Many detections copy the time and the readings of another, and would count as further targets. Drop them."
        )
    if detections.index.nunique() > 0.8 * len(detections) and detections.track.notna().mean() < 0.2:
        warn(
            "Nearly every detection has a time of its own, so each was taken for a whole scan, and few belong to any "
            "track. If the sensor sweeps, give all of one sweep the same time."
        )


def _estimated_rates(run: SceneFilter, scans: list[Scan]) -> Rates:
    """Maximise the likelihood by EM. The first pass changes the rates as it goes, which gives a good start."""
    rates, share = None, _SETTLED_BY_PARTICLES if run.method.needs_generator else _SETTLED
    tried: list[Rates] = []
    for _ in range(_MOST_PASSES):
        progress = run.start()
        with collected_warnings(quiet=True) as notes:
            for scan in scans:
                progress, _ = run.advance(progress, scan, rates)
        for note in notes if rates is None else ():
            # The last pass gives the others.
            if note.category is UserWarning and note != progress.time_history.warning:
                warn(note)
        rates, errors = run.estimates(progress.belief)
        # A doubtful track that comes and goes can make the passes go round in a cycle, which ends them too.
        if any(have_settled(earlier, rates, errors, share) for earlier in tried):
            return rates
        tried.append(rates)
    warn(f"The rates were still changing after {_MOST_PASSES} passes. Give the model some of them.", ConvergenceWarning)
    assert rates is not None
    return rates


def _tracked(run: SceneFilter, scans: list[Scan], rates: Rates, smooth: bool, coasting: bool) -> TargetTracks:
    method, progress = run.method, run.start()
    progress = progress._replace(belief=progress.belief._replace(counts=None))
    ends_a_time = [scan.now != following.now for scan, following in itertools.pairwise(scans)] + [True]
    outcomes: list[Outcome] = []
    history: list[Filtered] = []
    reports, numbered = [], [np.zeros((0, 2))]
    for scan, is_last in zip(scans, ends_a_time, strict=True):
        n_numbered = progress.belief.n_numbered
        progress, outcome = run.advance(progress, scan, rates, keeps_links=smooth)
        belief = progress.belief
        outcomes.append(outcome)
        if belief.n_numbered > n_numbered:
            numbered.append(belief.table[belief.table[:, NUMBER] >= n_numbered][:, [SERIAL, NUMBER]])
        if smooth:
            size = 8 * len(belief.table) * 6 * (len(method.is_angle) + 1) ** 2 * (len(scans) - len(history))
            require_memory(size, f"Smoothing {len(belief.table):,} tracks", "Use fewer scans at a time.")
            history.append(Filtered(belief.table, belief.densities.gaussians(method.is_angle), outcome))
        elif is_last:
            reports.append(reporting.reported(method, belief, coasting))

    known = np.concatenate(numbered)
    serials, numbers = known[known[:, 0].argsort()].T
    candidates, gains = reporting.candidates_of(outcomes), np.ones(1)
    if smooth:
        smoothed = smooth_tracks(method, history, serials, numbers, coasting)
        reports = [own.report for own, is_last in zip(smoothed, ends_a_time, strict=True) if is_last]
        by_scan = np.split(candidates.serials, np.cumsum([len(scan.readings) for scan in scans])[:-1])
        gains = np.concatenate(
            [reporting.looked_up(own, *found[:2], 0.0) for own, found in zip(by_scan, smoothed, strict=True)]
        )
    times = times_of(scans)
    own_numbers = reporting.looked_up(candidates.serials, serials, numbers)
    return TargetTracks(
        method=f"Poisson multi-Bernoulli {'smoother' if smooth else 'filter'} with {method.name}",
        reliable=progress.reliable,
        _tracks=reporting.tracks_frame(method, times[ends_a_time], reports),
        _assignments=reporting.assignments_frame(method, scans, times, candidates, own_numbers, gains),
        _rates=rates.as_options(),
        _estimated=run.scene.rates.left_out(),
        _times=times[ends_a_time],
        _labels=tuple(method.layout.labels),
        _places=np.concatenate([outcome.places for outcome in outcomes]),
    )


def times_of(scans: Sequence[Scan]) -> pd.Index:
    """Return the time of each scan, as its frame has it. Times with zones are given that of the first."""
    first: Any = scans[0].frame.index
    if all(scan.frame is scans[0].frame for scan in scans):
        return first.take([scan.rows[0] for scan in scans])
    zone = getattr(first, "tz", None)
    return pd.Index([scan.time if zone is None else scan.time.tz_convert(zone) for scan in scans], name=first.name)
