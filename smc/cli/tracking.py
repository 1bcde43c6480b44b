"""The `track` command: a scene of many targets, from a file of detections and a few options."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

import smc
from smc.cli.catalogue import CATALOGUE
from smc.cli.jobs import Job
from smc.cli.messages import say
from smc.cli.options import Shared
from smc.cli.work import headed, started, with_degrees
from smc.errors import ConvergenceWarning, DataError, ModelError, collected_warnings, suggest, warn
from smc.multitarget.scene import Rates
from smc.results.targets import TargetTracks
from smc.ssm.model import StateSpaceModel, specify

_SPEED = "speed"  # the standard deviation of a new target's velocity, on each axis
_MOST_ROUNDS = 10
_SETTLED = 0.05  # A round that changes no parameter by more than this share is the last.
_FEWEST_DETECTIONS = 5  # of a track that the parameters are fitted to
_MOST_FITTED = 10_000  # detections


def track(shared: Shared, ends: list[str] | None, **options: Any) -> None:
    if shared.model in CATALOGUE and CATALOGUE[shared.model].most_columns == 1:
        moving = [name for name, entry in CATALOGUE.items() if entry.most_columns > 1]
        raise ModelError(f"{shared.model} describes one series. For targets, use one of {moving}.")
    has_speed = shared.model in CATALOGUE and CATALOGUE[shared.model].moved != "position"
    names = [*Rates._fields, *[_SPEED] * has_speed]

    with started(shared, scene_names=names) as (job, output):
        if job.data.index.name in (None, "row") and shared.time is None:
            raise DataError(f"Say which column holds each detection's time or scan, with --time: {job.names}.")
        rates = {name: job.fixed.pop(name) for name in names if name in job.fixed}
        scenes = _Scenes(job, ends, rates, has_speed)
        parameters = scenes.estimated_parameters()
        scene, results = scenes.scene(parameters), {}
        job.fixed |= rates
        for name, detections in job.tracks.items():
            result = results[name] = smc.track_targets(scene, detections, rng=job.seed, **options)
            if name is not None:
                say(f"{job.by} {name}:")
            job.print_parameters(parameters | {key: rate for key, rate in result.rates.items() if key not in rates})
            say(result._headline().splitlines()[0])
        if "particles" in result.method:
            say(f"To repeat this run, give --seed {job.seed}.")
        output.report(headed("The targets", results), shared.file.name)
        tables = {name: with_degrees(job, one.tracks, one.tracks, place=1) for name, one in results.items()}
        output.table(job.joined(tables))


class _Scenes:
    """The scene, as a function of those parameters of its target that were not set."""

    def __init__(self, job: Job, ends: list[str] | None, settings: dict[str, float], has_speed: bool) -> None:
        self._job = job
        self._rates: dict[str, Any] = {name: rate for name, rate in settings.items() if name != _SPEED}
        self._speed = settings.get(_SPEED)
        self._has_speed = has_speed
        turns: dict[Any, float] = {}
        self._columns: Any
        if job.setting:
            self._columns = job.setting.columns
        else:
            own = specify(job.build()())
            self._columns = own.columns
            angles = filter(own.layout.is_direction, own.columns)
            turns = {name: 360.0 if name in own.degrees else math.tau for name in angles}
        self._region = _region(job.data[self._columns], ends, turns)
        say("Region: " + ", ".join(f"{name}={low:.6g}:{high:.6g}" for name, (low, high) in self._region.items()))

    def scene(self, parameters: dict[str, float]) -> smc.MultiTargetModel:
        own = {name: value for name, value in parameters.items() if name != _SPEED}
        target = self._job.build()(**own)
        if self._job.setting is not None:
            target = self._born_anywhere(target, parameters.get(_SPEED, self._speed), (own | self._job.fixed)["sigma"])
        return smc.MultiTargetModel(target, self._region, **self._rates)

    def estimated_parameters(self) -> dict[str, float]:
        """Track with some guesses, fit the parameters to those tracks, and repeat. A user's model is not fitted."""
        job = self._job
        if job.setting is None or not (job.guesses or (self._has_speed and self._speed is None)):
            return {}
        longest = max(job.tracks.values(), key=len)
        data = longest.loc[: longest.index[min(_MOST_FITTED, len(longest)) - 1]]
        setting = job.setting._replace(change=_usual_step(data[self._columns]))
        guesses = CATALOGUE[job.shared.model].guess(setting)
        guesses["sigma"] /= 3 if self._has_speed else 1
        parameters = {name: job.starts.get(name, guesses[name]) for name in job.guesses}
        if self._has_speed and self._speed is None:
            parameters[_SPEED] = setting.change / setting.gap
        for _ in range(_MOST_ROUNDS):
            with collected_warnings(quiet=True):
                tracked = smc.track_targets(self.scene(parameters), data, smooth=True)
                earlier, parameters = parameters, self._fitted(tracked, parameters)
            if all(math.isclose(parameters[name], value, rel_tol=_SETTLED) for name, value in earlier.items()):
                return parameters
        warn(f"{list(parameters)} were still changing. Give some of them by --set.", ConvergenceWarning)
        return parameters

    def _fitted(self, tracked: TargetTracks, parameters: dict[str, float]) -> dict[str, float]:
        job, detections = self._job, tracked.assignments.dropna()
        detections = detections[detections.groupby("track").track.transform("size").to_numpy() >= _FEWEST_DETECTIONS]
        if detections.empty:
            raise DataError(f"No track is long enough to estimate {list(parameters)} from. Give them by --set.")
        found = dict(parameters)
        if guesses := {name: value for name, value in parameters.items() if name != _SPEED}:
            # A scale that the tracks cannot tell from zero is held above that, so that later rounds can still find it.
            bounds = {name: (value / 3, value * 3) for name, value in guesses.items()}
            fit = smc.maximum_likelihood(job.build(), guesses, detections, by="track", bounds=bounds, n_starts=1)
            found |= fit.arguments
        if _SPEED in parameters:
            # The columns hold means and standard deviations, whose squares add up to the mean squares.
            firsts = tracked.tracks.groupby("track").first().filter(regex="^v")
            found[_SPEED] = math.sqrt(np.square(firsts).to_numpy().sum() / firsts.size * 2)
        return found

    def _born_anywhere(self, model: StateSpaceModel, speed: float | None, sigma: float) -> StateSpaceModel:
        setting: Any = self._job.setting
        motion: Any = model.transition
        initial: dict[Any, Any] = {}
        for name in specify(model).layout.labels:
            if name in motion.axes:
                initial[name] = smc.Uniform(*self._region[self._columns[motion.axes.index(name)]])
            else:  # A new target's acceleration is what ten scans would give it.
                initial[name] = smc.Normal(0, speed if name[0] == "v" else sigma * math.sqrt(10 * setting.gap))
        return StateSpaceModel(initial, motion, model.observation, time_unit=setting.time_unit)


def _region(readings: pd.DataFrame, ends: list[str] | None, turns: dict[Any, float]) -> dict[Any, tuple[float, float]]:
    """Return the ends that ``--region`` gives. Those of any other column are a little beyond its readings.

    `turns` has the length of a whole turn in each column of angles, which its region may not pass.
    """
    margins = (0.01 * (readings.max() - readings.min())).replace(0, 1)
    region = dict(zip(readings, zip(readings.min() - margins, readings.max() + margins, strict=True), strict=True))
    for name, turn in turns.items():
        if region[name][1] - region[name][0] > turn:
            start = round((sum(region[name]) - turn) / 2, 12) + 0.0  # so that a zero is printed as one
            region[name] = start, start + turn
    for given in ends or ():
        name, _, span = given.rpartition("=")
        try:
            low, high = map(float, span.split(":"))
        except ValueError:
            raise ValueError(f"--region takes COLUMN=LOW:HIGH, such as x=0:1000; got {given!r}.") from None
        if name not in region:
            raise ValueError(f"--region names {name!r}, which is not an observed column. {suggest(name, region)}")
        region[name] = low, high
    return region


def _usual_step(readings: pd.DataFrame) -> float:
    """Guess how far a target's detection moves in a scan. Most distances to the nearest in the last scan are more."""
    scans = [scan.to_numpy(float) for _, scan in readings.dropna().groupby(level=0)]
    distances = np.concatenate([[], *(KDTree(old).query(new)[0] for old, new in itertools.pairwise(scans))])
    if not distances.any():
        raise DataError("No detection moves from one scan to the next, so the parameters need values, by --set.")
    return float(np.quantile(distances[distances > 0], 0.25))
