"""Tapes that expand a model around a point: each move to first order, and each sensor's log-density to second order.

A move is a function of the states x and of its standard normal draws u. It returns its value, then its derivatives F in
x and G in u. A sensor returns its log-density, then its gradient and its Hessian. Matrices are laid out by rows.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from smc.engine.backend import Backend
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.preparation import PreparedModel
from smc.errors import ModelError
from smc.gaussian.nonlinear import MoreDrawsError
from smc.ssm import operations
from smc.ssm.bound import Component
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import wrap_angles
from smc.ssm.gaussians import from_normals
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.parts import Part
from smc.ssm.reparameterisation import Reparameterisation
from smc.ssm.views import States, graph_in, only
from smc.tracing.derivatives import gradient_and_hessian, jacobian
from smc.tracing.graph import Node
from smc.tracing.symbol import is_zero, per_particle
from smc.tracing.ufuncs import FLOAT

_ADVICE = "Use smc.particle_smoother, or a particle method."
_DRAWS, _REST = "draws of the move", "room for the derivatives"


def expanded(prepared: PreparedModel) -> tuple[Backend, int]:
    """Return the compiled expansions of a model's parts, and how many draws each point holds."""
    schedule = prepared.schedule
    states = schedule.model.layout
    for name, dtype in prepared.trial.dtypes.items():
        if dtype != FLOAT:
            raise ModelError(f"The state {name!r} is a whole number, so a path has no slope in it. {_ADVICE}")
    d, n_draws = len(states.labels), 1
    while True:
        layout = states.extended({_DRAWS: (n_draws,), _REST: (d * (d + n_draws),)})
        parts = [
            dataclasses.replace(
                part,
                operation=functools.partial(_expand_move, part)
                if part.moves
                else functools.partial(_expand_sensor, states),
                layout=layout,
                derived=True,
            )
            for part in schedule.parts
        ]
        try:
            return prepared.backend(FeynmanKac(schedule.revise(parts, layout))), n_draws
        except MoreDrawsError as error:
            n_draws = error.n_draws


def _expand_move(part: Part, transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
    layout, n_particles = part.layout, len(x)
    d, states = len(layout.labels), only(transition.shapes, x)

    def draw(states: States, generator: Any) -> dict[str, Any]:
        if part.role == "reset":
            return part.operation(transition, states, inputs, generator)
        return evaluate(transition, states, inputs, generator).map(from_normals).draw(generator)

    move = Reparameterisation(draw, states, rng)
    if move.has_other_draws:
        raise ModelError(f"{transition.name} makes a draw that is not a smooth function of normal ones. {_ADVICE}")
    if move.size > x[_DRAWS].shape[1]:
        error = MoreDrawsError()
        error.n_draws = move.size
        raise error

    def nearby(offsets: Any) -> Any:
        return layout.join(move.probe(x[_DRAWS] + offsets[:, d:], _shifted(layout, states, offsets[:, :d])))

    value = layout.join(wrap_angles(layout.angles, move.finish(x[_DRAWS])))
    slopes = jacobian(nearby, value, (n_particles, d + x[_DRAWS].shape[1]), move.graph, 0.0)
    return {
        "value": value,
        "F": slopes[:, :, :d].reshape(n_particles, -1),
        "G": slopes[:, :, d:].reshape(n_particles, -1),
    }


def _expand_sensor(layout: Layout, sensor: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
    states, graph = only(layout.shapes, x), graph_in(x)
    assert graph is not None

    def log_density(states: States) -> Any:
        return per_particle(graph, operations.weigh(sensor, states, inputs, rng)[operations.DENSITY])

    value = log_density(states)
    gradient, hessian = gradient_and_hessian(
        lambda offsets: log_density(_shifted(layout, states, offsets)), len(layout.labels), graph
    )
    term = value.terms.item()
    if is_zero(hessian) and isinstance(term, Node) and term.per_particle:
        raise ModelError(
            f"The log-density of {sensor.name} has no curvature, as uniform and Laplace noise have none, so no "
            f"Gaussian can stand for it. Use StudentT noise for outliers. {_ADVICE}"
        )
    return {"value": value, "gradient": gradient, "Hessian": hessian.reshape(len(x), -1)}


def _shifted(layout: Layout, states: States, offsets: Any) -> States:
    return States(
        layout.split(layout.join(states) + offsets, dict.fromkeys(layout.shapes, np.dtype(float))), len(states)
    )
