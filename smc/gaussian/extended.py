"""The extended Kalman filter and smoother: each map is the model's first-order expansion around the mean."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from smc.angles import wrap
from smc.each_series import per_track
from smc.engine.calling import call_on_points
from smc.gaussian.nonlinear import (
    DIRECTION,
    EVALUATIONS,
    NOISE,
    Approximation,
    Evaluations,
    approximate,
    centre_points,
    note_scales,
    side_by_side,
)
from smc.gaussian.passes import COLUMN, OUTPUTS, PASS_ARGUMENTS, Records, Rows, forward_pass
from smc.gaussian.recursion import angular_columns
from smc.gaussian.step import new_column
from smc.gaussian.workspace import N_COLUMNS, N_KEPT, N_STATES, Workspace
from smc.kernels.compiler import entry, inlined
from smc.kernels.references import reference
from smc.results.estimate import GaussianEstimate
from smc.ssm.model import StateSpaceModel
from smc.ssm.parts import Part
from smc.ssm.recording import recorded
from smc.ssm.reparameterisation import Reparameterisation
from smc.ssm.views import States
from smc.tracing.checks import FINITE, require
from smc.tracing.derivatives import ADAPTIVE_STEP, jacobian
from smc.tracing.ufuncs import FLOAT
from smc.typing import Data, Seed


@per_track
@recorded
def extended_kalman_filter(
    model: StateSpaceModel, data: Data, *, engine: str = "auto", by: Hashable = None, n_jobs: int = 1
) -> GaussianEstimate:
    """Approximate the filter by a Gaussian, with the model linearised at each step around the current mean.

    Jacobians are exact if the model can be traced, and are taken by finite differences if not. A continuous
    distribution, or a sensor's distribution of counts, is replaced by the Gaussian with its mean and variance.
    On a linear-Gaussian model the answer is that of `kalman_filter`. On any other, its error is not known: check it
    against `particle_filter`.

    Parameters
    ----------
    model : StateSpaceModel
        With states that are real numbers, and sensors that define `distribution`. A simulator may draw only normals.
    data : DataFrame, Series or array
    engine : {"auto", "compiled", "numpy"}
    by : column or index level, optional
        Tells apart the tracks in one long frame. The result is then a `Tracks`, and `model` may be a function that
        builds each track's model from its rows.
    n_jobs : int
        How many workers share out those tracks; -1 is one for each core.

    Returns
    -------
    GaussianEstimate

    References
    ----------
    Särkkä and Svensson (2023), Bayesian Filtering and Smoothing, chapters 7, 8, 13 and 14.

    Examples
    --------
    >>> class Ruler(smc.Observation):
    ...     columns = ["distance"]
    ...
    ...     def distribution(self, x, step):
    ...         return {"distance": smc.Normal(np.hypot(x.east, 30.0), 0.1)}
    >>> model = smc.StateSpaceModel({"east": smc.Normal(41, 2)}, smc.LinearGaussianTransition(1, 0.01), Ruler())
    >>> smc.extended_kalman_filter(model, [50.0, 50.0]).mean.east.round(1).tolist()
    [40.0, 40.0]
    """
    return approximate(EXTENDED, model, data, engine, keeps="filtered").estimate("Extended Kalman filter")


@per_track
@recorded
def extended_kalman_smoother(
    model: StateSpaceModel,
    data: Data,
    *,
    n_paths: int | None = None,
    engine: str = "auto",
    rng: Seed = None,
    by: Hashable = None,
    n_jobs: int = 1,
) -> GaussianEstimate:
    """Smooth as `kalman_smoother` does, on the linearisation that `extended_kalman_filter` makes."""
    run = approximate(EXTENDED, model, data, engine, keeps="links")
    run.smooth(n_paths, rng)
    return run.estimate("Extended Kalman smoother")


def _values_and_slopes(part: Part, draws: Reparameterisation, points: States) -> dict[str, Any]:
    """Return the outputs at each point with no noise, and their derivatives in its direction of states and noise."""
    layout, n = part.layout, len(points)
    values = side_by_side(draws, draws.centre)
    is_angle = layout.angular() if part.moves else angular_columns(layout, part.component.columns)
    is_angle = np.pad(is_angle, (0, values.shape[1] - len(is_angle)))

    def along(length: Any) -> Any:
        shifts = layout.split(length * points[DIRECTION], dict.fromkeys(layout.shapes, FLOAT))
        moved = States({name: points[name] + shifts[name] for name in layout.shapes}, n)
        outputs = side_by_side(draws, draws.probe(length * points[NOISE], moved))
        return np.where(is_angle, values + wrap(outputs - values), outputs)

    slopes = jacobian(along, values, (n, 1), draws.graph, ADAPTIVE_STEP)[:, :, 0]
    require(slopes, FINITE, "each slope at the mean (the unscented filter needs none)")
    return {"values": values, "slopes": slopes}


@inlined
def first_order_outputs(evaluations: Evaluations, calls: np.ndarray, call: int, g: Workspace) -> bool:
    """Write f(m) as the outputs' mean, and [F L | G] as their factor, where F and G are the Jacobians of f(x, u).

    Point j points along column j of the factor L, or else along one draw.
    """
    d, n_outputs, n_draws = g.sizes[N_STATES], calls[call, OUTPUTS], evaluations.n_draws[call]
    centre_points(evaluations, g, d + n_draws)
    for j in range(d):
        for i in range(d):
            evaluations.points[d + i, j] = g.factor[i, j]
    for j in range(n_draws):
        evaluations.points[2 * d + j, d + j] = 1.0
    if not call_on_points(
        evaluations.caller, call, evaluations.points, d + n_draws, evaluations.outputs[: 2 * n_outputs]
    ):
        return False

    first_noise = g.sizes[N_COLUMNS]
    for _ in range(n_draws):
        new_column(g)
    for output in range(n_outputs):
        row, slopes = g.sizes[N_KEPT] + output, evaluations.outputs[n_outputs + output]
        g.mean[row] = evaluations.outputs[output, 0]
        for j in range(first_noise):
            g.factor[row, j] = slopes[j] if j < d else 0.0
        for j in range(n_draws):
            g.factor[row, first_noise + j] = slopes[d + j]
    note_scales(evaluations, g, n_outputs, calls[call, COLUMN])
    return True


_filter_rows = forward_pass(first_order_outputs, is_linear=False)


@entry(EVALUATIONS, *PASS_ARGUMENTS)
def _extended_pass(
    evaluations: Evaluations, rows: Rows, g: Workspace, records: Records, first_row: int, stop_row: int
) -> int:
    return _filter_rows(evaluations, rows, reference(g), reference(records), first_row, stop_row)


EXTENDED = Approximation(_extended_pass, _values_and_slopes, lambda n_states, n_draws: n_draws, "at the mean")
