"""Small models, and short ways to write them, that many tests share."""

import numpy as np
import pandas as pd

import smc

CV = np.array([[1.0, 1.0], [0.0, 1.0]])


def transition(distribution=None, **attributes):
    """A Transition from a function of (x, step), or from sample=function of (x, step, rng)."""
    return _component(smc.Transition, distribution=distribution, **attributes)


def sensor(distribution=None, columns=("y",), **attributes):
    return _component(smc.Observation, distribution=distribution, columns=list(columns), **attributes)


def _component(base, **members):
    members = {name: staticmethod(v) if callable(v) else v for name, v in members.items() if v is not None}
    return type(f"My{base.__name__}", (base,), members)()


def walk(Q=1.0, R=1.0, start=None, F=1.0, **options):
    """x ~ N(0, 1), x' = F x + N(0, Q), y = x + N(0, R)."""
    initial = {"x": smc.Normal(0, 1) if start is None else start}
    gauge = smc.LinearGaussianObservation(1, R, columns=["y"])
    return smc.StateSpaceModel(initial, smc.LinearGaussianTransition(F, Q), gauge, **options)


def custom(move=None, observe=None, initial=None, **options):
    """The same walk by hand, with any part replaced by a component or a function."""
    move = move or (lambda x, step: {"x": smc.Normal(x.x, 1.0)})
    observe = observe or (lambda x, step: {"y": smc.Normal(x.x, 1.0)})
    return smc.StateSpaceModel(
        initial or {"x": smc.Normal(0, 1)},
        transition(move) if callable(move) else move,
        sensor(observe) if callable(observe) else observe,
        **options,
    )


def constant_velocity(Q, P0, R=1.0):
    return smc.StateSpaceModel(
        {("p", "v"): smc.MultivariateNormal([0, 0], P0)},
        smc.LinearGaussianTransition(CV, Q),
        smc.LinearGaussianObservation([1, 0], R, columns=["y"]),
    )


def frame(y, times=None, **columns):
    return pd.DataFrame({"y": y, **columns}, index=times)


class Listed(smc.Distribution):
    """A "law" whose draws are the given values in turn, to put particles exactly where a test wants them."""

    def __init__(self, *values):
        self.values = np.array(values)

    def _sample(self, rng, shape):
        return np.resize(self.values, shape)

    _logpdf = _mean = _std = None


def everything(max_dt=0.4):
    """Sub-steps, an accumulator, a covariate, a vector state, two sensors, missing cells, equal and uneven times.

    Returns a linear-Gaussian model and its data. With no `max_dt`, the transition has a density.
    """

    def move(x, step):
        drift = x.z + step.dt * (np.roll(x.z, 1, axis=1) * [0.2, -0.3] + step["u"])
        total = x.total + x.z[:, 0] * step.dt
        noisy = smc.Normal(drift, np.sqrt(step.dt) * (0.3 + step.t / 20))
        return {"z": noisy, "total": total if max_dt else smc.Normal(total, 0.5)}

    def pair(x, step):
        return {("a", "b"): smc.MultivariateNormal(x.z, [[step["var"], 0.4], [0.4, 1]])}

    model = smc.StateSpaceModel(
        {"z": smc.Normal([0, 1], 1), "total": 0},
        transition(move, max_dt=max_dt, accumulators=["total"]),
        [sensor(pair, ["a", "b"]), sensor(lambda x, step: {"y": smc.Normal(x.total, 2.0)})],
        t0=-0.5,
    )
    covariates = frame(0, [0, 1, 1, 2.5, 2.6, 4], u=[1, -1, np.nan, 0, 2, 0.5], var=[1, 2, 1, 3, 1, 1])
    _, data = model.simulate(covariates, rng=0)
    data.iloc[1, data.columns.get_indexer(["a"])] = np.nan
    data.iloc[3, data.columns.get_indexer(["a", "b", "y", "var"])] = np.nan
    data.iloc[4, data.columns.get_indexer(["b", "y"])] = np.nan
    return model, data


def radar(q=0.5, range_sd=20.0, bearing_sd=0.02, start=(2000, 5, 1000, 3)):
    """Constant velocity in the plane, seen from the origin."""

    def echo(x, step):
        return {
            "range": smc.Normal(np.hypot(x.x, x.y), range_sd),
            "bearing": smc.Normal(np.arctan2(x.y, x.x), bearing_sd),
        }

    return smc.StateSpaceModel(
        {("x", "vx", "y", "vy"): smc.Normal(start, [10, 1, 10, 1])},
        smc.LinearGaussianTransition(np.kron(np.eye(2), CV), q * np.kron(np.eye(2), [[1 / 3, 1 / 2], [1 / 2, 1]])),
        sensor(echo, ["range", "bearing"]),
        angles=["bearing"],
    )


def opaque(values):
    """The same values, by a route that cannot be traced."""
    return np.asarray(values) + 0.0
