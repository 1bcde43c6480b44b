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
