"""A seeded generator of small linear-Gaussian problems that mix every feature of a model and of its data.

A problem is drawn in plain units, where `oracle` is accurate, and is shown to the library in others.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

import smc
from tests.conformance.oracle import Oracle, Source

START = pd.Timestamp("2024-03-31", tz="Europe/Paris")  # the clocks change that night
FIRST_HEADING = 3.1  # so that the heading crosses the cut at pi


@dataclass(frozen=True)
class Features:
    """Each field's default is its plainest value."""

    size: int = 1  # of the vector state z
    uneven: bool = False
    equal_times: bool = False
    missing: bool = False
    t0: bool = False
    dated: bool = False
    max_dt: float | None = None
    divisible: bool = True
    simulator: bool = False
    singular: bool = False
    total: str | None = None  # a state without noise: "integral", or "accumulator"
    angle: str | None = None  # a heading, which a compass reads in "radians" or in "degrees"
    rule: str | None = None  # of the control u
    own_controls: bool = False  # whether a held or linear u has a frame of its own, as it must to reach back to t0
    meter_reads_control: bool = False
    several_frames: bool = False
    late_branches: bool = False
    unit: float = 1.0
    origin: float = 0.0

    @classmethod
    def draw(cls, rng):
        choices = {
            "size": [1, 2, 3],
            "max_dt": [None, 0.75],
            "divisible": [True, True, False],
            "singular": [False, False, True],
            "total": [None, "integral", "accumulator", "accumulator"],
            "angle": [None, "radians", "degrees"],
            "rule": [None, "hold", "linear"],
            "unit": [1.0, 1e-9, 1e9],
            "origin": [0.0, 5e6],
        }
        options = {field.name: choices.get(field.name, [False, True]) for field in dataclasses.fields(cls)}
        return cls(**{name: values[rng.integers(len(values))] for name, values in options.items()})


class Motion(smc.Transition):
    def __init__(self, problem):
        features = problem.features
        self.A, self.push, self.root, self.kick_time = problem.A, problem.push, problem.root, problem.kick_time
        self.unit, self.centre = features.unit, features.unit * features.origin
        self.max_dt = features.max_dt
        self.accumulators = ["total"] * (features.total == "accumulator")
        if not features.divisible:
            self.divisible = False

    def means(self, x, step):
        rate = (x.z - self.centre) @ self.A.T + self.unit * step["u"] * self.push
        if self.kick_time is not None and step.t > self.kick_time:
            rate = rate + self.unit
        means = {"z": x.z + step.dt * rate}
        if "total" in x:
            means["total"] = x.total + step.dt * (x.z[:, 0] - self.centre)
        if "heading" in x:
            means["heading"] = x.heading + 0.03 * step.dt
        return means


class Diffusion(Motion):
    def distribution(self, x, step):
        laws = self.means(x, step)
        laws["z"] = smc.MultivariateNormal(laws["z"], step.dt * self.unit**2 * self.root @ self.root.T)
        if "heading" in laws:
            laws["heading"] = smc.Normal(laws["heading"], 0.04 * np.sqrt(step.dt))
        return laws


class Simulator(Motion):
    def sample(self, x, step, rng):
        states = self.means(x, step)
        states["z"] = states["z"] + self.unit * np.sqrt(step.dt) * rng.standard_normal(x.z.shape) @ self.root.T
        if "heading" in states:
            states["heading"] = rng.normal(states["heading"], 0.04 * np.sqrt(step.dt))
        return states


class Flipping(smc.Transition):
    """It reads what a problem's own transition does, so that the rows are scheduled alike."""

    def __init__(self, motion):
        self.motion, self.max_dt = motion, motion.max_dt

    def distribution(self, x, step):
        chance = special.expit(step["u"] * step.dt + 0.1 * step.t + x.z[:, 0] / self.motion.unit)
        return {"z": x.z * (1 - 2 * x.flip[:, None]), "flip": smc.Bernoulli(chance)}


class WithCoin(Diffusion):
    def distribution(self, x, step):
        return super().distribution(x, step) | {"coin": smc.Bernoulli(0.2 + 0.5 * x.coin)}


class Wider(smc.Proposal):
    columns = ["a"]

    def __init__(self, motion):
        self.motion = motion

    def distribution(self, y, x, step):
        motion = self.motion
        cov = 1.5 * step.dt * motion.unit**2 * motion.root @ motion.root.T
        return {"z": smc.MultivariateNormal(motion.means(x, step)["z"] + 0.01 * step.dt * y.a, cov)}


class Gauge(smc.Observation):
    columns = ["a", "b"]

    def __init__(self, problem):
        self.H, self.R, self.branches = problem.H, problem.R, problem.features.late_branches
        self.unit, self.centre = problem.features.unit, problem.features.unit * problem.features.origin

    def distribution(self, x, step):
        mean = (x.z - self.centre) @ self.H.T + 0.1 * self.unit * step.t
        if self.branches and step["fault"]:
            mean = -mean
        return {("a", "b"): smc.MultivariateNormal(mean, step["variance"] * self.unit**2 * self.R)}


@dataclass
class Meter(smc.Observation):
    unit: float
    reads_control: bool
    columns = ["m"]

    def distribution(self, x, step):
        offset = self.unit * (0.2 * step.dt + (0.3 * step["u"] if self.reads_control else 0.0))
        return {"m": smc.Normal(offset + (0.5 * x.total if "total" in x else 0.0), 2 * self.unit)}


@dataclass
class Compass(smc.Observation):
    degrees: list
    columns = ["bearing"]

    def distribution(self, x, step):
        return {"bearing": smc.Normal(x.heading, 0.1)}


class Problem:
    """`model` and `data` are for the library, and `oracle` has the exact answers."""

    def __init__(self, seed, features=None):
        rng = np.random.default_rng(seed)
        self.seed = seed
        self.features = features = features or Features.draw(rng)
        d = features.size
        self.A, self.push = 0.15 * rng.normal(size=(d, d)), 0.5 * rng.normal(size=d)
        self.root = 0.2 * rng.normal(size=(d, d)) + 0.5 * np.eye(d)
        self.root[:, -1] *= not features.singular
        noise = np.tril(rng.uniform(-0.5, 0.5, (2, 2))) + 1.5 * np.eye(2)
        self.H, self.R = rng.uniform(-1, 1, (2, d)), noise @ noise.T
        self.sources, self.table = self._draw_sources(rng), None
        self.controls = self._draw_controls(rng) if features.rule and (features.own_controls or features.t0) else None
        self.start_time = 0.0 if features.t0 else min(source.times[0] for source in self.sources)
        self.first_heading = FIRST_HEADING
        self.kick_time = self.sources[0].times[-2] - self.start_time + 0.01 if features.late_branches else None
        self.oracle = Oracle(self, rng)
        self.model = self._model()
        self.frames = [self._frame(source) for source in self.sources]
        frames = self.frames if self.table is None else [*self.frames, self._frame(self.table)]
        self.data = frames if len(frames) > 1 else frames[0]

    def __repr__(self):
        return f"Problem({self.seed}, {self.features})"

    def _draw_sources(self, rng):
        """The readings are left as zeros, or as NaN where they are missing, for the oracle to draw."""
        features = self.features
        gaps = rng.choice([1.0, 0.25, 1.75] if features.uneven else [1.0], 4)
        gaps[rng.integers(1, 3)] *= not features.equal_times
        times = 0.5 + np.cumsum([0, *gaps])
        main = {"u": rng.normal(size=5), "variance": rng.uniform(1, 2, 5), "fault": np.arange(5) == 3}
        sources = [Source(times, main)]
        homes = dict.fromkeys(["a", "b", "m", "bearing"][: 4 if features.angle else 3], sources[0])
        if features.several_frames:
            between = times[0] + (times[-1] - times[0]) * np.array([0.125, 0.625])
            sources.append(Source(np.sort([*between, times[1], times[-1]]), {}))
            homes["m"] = sources[1]
        for name, source in homes.items():
            empty = rng.random(len(source.times)) < 0.35 * features.missing
            source.columns[name] = np.where(empty, np.nan, 0.0)
        return sources

    def _draw_controls(self, rng):
        """Move u to a frame of commands, or to a look-up table."""
        del self.sources[0].columns["u"]
        end, is_held = self.sources[0].times[-1], self.features.rule == "hold"
        times = [0.0, 0.828125, end - 0.296875] if is_held else [-1.0, 0.828125, 1.6875, end + 2]
        controls = Source(np.sort(times), {"u": rng.normal(size=len(times))})
        if is_held:
            self.sources.append(controls)
        else:
            self.table = controls
        return controls

    def _model(self):
        features = self.features
        initial = {"z": smc.Normal(np.full(features.size, features.unit * features.origin), features.unit)}
        sensors = [Gauge(self), Meter(features.unit, features.meter_reads_control)]
        if features.total:
            initial["total"] = 0.5 * features.unit
        if features.angle:
            initial["heading"] = smc.Normal(FIRST_HEADING, 0.05)
            sensors.append(Compass(["bearing"] * (features.angle == "degrees")))
        return smc.StateSpaceModel(
            initial,
            (Simulator if features.simulator else Diffusion)(self),
            sensors,
            time_unit="1h" if features.dated else None,
            t0=None if not features.t0 else START if features.dated else 100,
            angles=["heading", "bearing"] * bool(features.angle),
            covariates=features.rule and {"u": features.rule},
        )

    def finite_model(self):
        """The same sensors and clocks, for states that only change sign. It has no total and no heading."""
        given, features = self.model, self.features
        start = {"z": np.full(features.size, features.unit), "flip": smc.Bernoulli(0.5)}
        options = {"time_unit": given.time_unit, "t0": given.t0, "covariates": given.covariates}
        return smc.StateSpaceModel(start, Flipping(given.transition), given.observation, **options)

    def model_with_a_coin(self):
        given = self.model
        options = {name: getattr(given, name) for name in ("time_unit", "t0", "covariates", "angles")}
        start = {"coin": smc.Bernoulli(0.5), **given.initial}
        return smc.StateSpaceModel(start, WithCoin(self), given.observation, **options)

    def _frame(self, source):
        index = START + pd.to_timedelta(source.times, unit="h") if self.features.dated else source.times + 100
        frame = pd.DataFrame(source.columns, index).rename_axis("time")
        for name in {"a", "b", "m"}.intersection(frame):
            frame[name] *= self.features.unit
        if "bearing" in frame:
            frame["bearing"] %= 2 * np.pi
            frame["bearing"] *= 180 / np.pi if self.features.angle == "degrees" else 1
        return frame

    def in_plain_units(self, mean, std):
        """A table of the means beside the standard deviations, with the heading unwrapped."""
        features = self.features
        scales = np.array([1.0 if name == "heading" else features.unit for name in mean])
        centres = np.array([features.origin * name.startswith("z") for name in mean])
        means = mean.to_numpy() / scales - centres
        if features.angle:
            means[:, -1] %= 2 * np.pi
        return np.hstack([means, std.to_numpy() / scales])

    def log_units(self):
        """What makes the library's log-likelihood that of the readings in plain units and in radians."""
        counts = pd.concat(self.frames).count()
        in_degrees = counts["bearing"] if self.features.angle == "degrees" else 0
        return counts[["a", "b", "m"]].sum() * np.log(self.features.unit) + in_degrees * np.log(180 / np.pi)
