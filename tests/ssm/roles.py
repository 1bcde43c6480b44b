"""Puts one piece of a user's code in a transition, a sensor or a proposal."""

import functools

import pytest

import smc
from tests.builders import frame

ROLES = ["transition", "sensor", "proposal"]
Y = [0.3, -0.5, 1.0, 0.2, 1.4, 0.8]
REPEATING = {
    "guided": functools.partial(smc.particle_filter, method="guided"),
    "auxiliary": functools.partial(smc.particle_filter, method="auxiliary"),
    "rao_blackwell": functools.partial(smc.particle_filter, method="rao_blackwell"),
    "kalman": smc.kalman_filter,
    "extended": smc.extended_kalman_filter,
    "unscented": smc.unscented_kalman_filter,
    "forecast": lambda model, data: smc.forecast(model, smc.particle_filter(model, data[:3], rng=0), data[3:]),
}
LATE = frame(Y, late=[False] * 4 + [True] * 2)


class Shifted:
    """A random walk seen with noise, one of whose parts adds `shift(self, x, step)` to its mean."""

    def __init__(self, role, shift, initial=None, **attributes):
        def part(base, key, scale):
            def distribution(self, *arguments):
                x, step = arguments[-2:]
                kept = {name: x[name] for name in x} if base is smc.Transition else {}
                return kept | {key: smc.Normal(x.x + (shift(self, x, step) if self.is_chosen else 0.0), scale)}

            is_chosen = base is {"transition": smc.Transition, "sensor": smc.Observation}.get(role, smc.Proposal)
            component = type(role.title(), (base,), {"distribution": distribution, "columns": ["y"]})()
            vars(component).update(attributes if is_chosen else {}, is_chosen=is_chosen)
            return component

        start = {"x": smc.Normal(0, 1)} | (initial or {})
        self.model = smc.StateSpaceModel(start, part(smc.Transition, "x", 1.0), part(smc.Observation, "y", 1.0))
        self.options = {"method": "guided", "proposal": part(smc.Proposal, "x", 1.5)} if role == "proposal" else {}

    def filter(self, data, **options):
        return smc.particle_filter(self.model, data, rng=0, **self.options | options)

    def live(self, data, **options):
        return smc.ParticleFilter(self.model, rng=0, **self.options | options).update(data.rename_axis("time"))


def assert_same(found, expected):
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-9)
