"""The unscented Kalman filter and smoother: each map is the model's statistical linearisation over sigma points.

Along each column of the factor, and along each draw, there is a point on either side of the mean. Half the difference
of their outputs gives the slope. Their curvature moves the mean, and adds the variance that the slopes leave out.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from smc.each_series import per_track
from smc.engine.calling import call_on_points
from smc.gaussian.nonlinear import (
    EVALUATIONS,
    NOISE,
    Approximation,
    Evaluations,
    approximate,
    centre_points,
    note_scales,
    side_by_side,
)
from smc.gaussian.passes import COLUMN, MOVE, NOISES, OUTPUTS, PASS_ARGUMENTS, Records, Rows, forward_pass
from smc.gaussian.step import new_column
from smc.gaussian.workspace import N_COLUMNS, N_KEPT, N_STATES, Workspace
from smc.kernels.compiler import entry, inlined, routine
from smc.kernels.elementary import wrap
from smc.kernels.references import reference
from smc.results.estimate import GaussianEstimate
from smc.ssm.model import StateSpaceModel
from smc.ssm.parts import Part
from smc.ssm.recording import recorded
from smc.ssm.reparameterisation import Reparameterisation
from smc.ssm.views import States
from smc.typing import Data, Seed

_NOISE_SPREAD = math.sqrt(3.0)  # It matches the fourth moment of a normal.
# Each direction has two sigma points, and a near point that tells how far an angle has turned. The mean comes last.
_OFFSETS = (1.0, -1.0, 2.0**-10)
_ROUNDING = 2e-15


@per_track
@recorded
def unscented_kalman_filter(
    model: StateSpaceModel, data: Data, *, engine: str = "auto", by: Hashable = None, n_jobs: int = 1
) -> GaussianEstimate:
    """Filter as `extended_kalman_filter` does, with the moments taken over sigma points instead of by Jacobians.

    For d states, the 2d + 1 points lie ``sqrt(max(d, 3))`` standard deviations out, so that no weight is negative.
    """
    return approximate(UNSCENTED, model, data, engine, keeps="filtered").estimate("Unscented Kalman filter")


@per_track
@recorded
def unscented_kalman_smoother(
    model: StateSpaceModel,
    data: Data,
    *,
    n_paths: int | None = None,
    engine: str = "auto",
    rng: Seed = None,
    by: Hashable = None,
    n_jobs: int = 1,
) -> GaussianEstimate:
    """Smooth as `kalman_smoother` does, on the linearisation that `unscented_kalman_filter` makes."""
    run = approximate(UNSCENTED, model, data, engine, keeps="links")
    run.smooth(n_paths, rng)
    return run.estimate("Unscented Kalman smoother")


def _values(part: Part, draws: Reparameterisation, points: States) -> dict[str, Any]:
    """Return the outputs at each point, with its noise."""
    return {"values": side_by_side(draws, draws.finish(points[NOISE]))}


def _n_new_columns(n_states: int, n_draws: int) -> int:
    """A call adds the curvature along each state, one term for the mean, and a slope and a curvature for each draw."""
    return n_states + 1 + 2 * n_draws


@inlined
def _state_spread(n_states: int) -> float:
    """Return how many standard deviations out the sigma points lie. Julier's kappa is 3 - d, but never negative."""
    return math.sqrt(max(n_states, 3))


@inlined
def unscented_transform(evaluations: Evaluations, calls: np.ndarray, call: int, g: Workspace) -> bool:
    """Call the model at the sigma points, and write the outputs' mean and factor."""
    d = g.sizes[N_STATES]
    n_outputs, column = calls[call, OUTPUTS], calls[call, COLUMN]
    n_draws = evaluations.n_draws[call]
    n_points = 3 * (d + n_draws) + 1
    centre_points(evaluations, g, n_points)
    for side in range(3):
        for j in range(d):
            for i in range(d):
                evaluations.points[i, 3 * j + side] += _state_spread(d) * (_OFFSETS[side] * g.factor[i, j])
        for j in range(n_draws):
            evaluations.points[2 * d + j, 3 * (d + j) + side] = _OFFSETS[side] * _NOISE_SPREAD
    if not call_on_points(evaluations.caller, call, evaluations.points, n_points, evaluations.outputs[:n_outputs]):
        return False

    first_new = g.sizes[N_COLUMNS]
    for _ in range(calls[call, NOISES]):
        new_column(g)
    for output in range(n_outputs):
        is_angle = (
            evaluations.is_angle_state[output] if column == MOVE else evaluations.is_angle_column[column + output]
        )
        row = g.sizes[N_KEPT] + output
        g.mean[row] = _moments(evaluations.outputs[output], d, n_draws, is_angle != 0, g.factor[row], first_new)
    note_scales(evaluations, g, n_outputs, column)
    return True


@routine
def _moments(values: np.ndarray, d: int, n_draws: int, is_angle: bool, row: np.ndarray, first_new: int) -> float:
    """Return an output's mean, given its values at the points. Write its row of the factor."""
    centre, weight = values[3 * (d + n_draws)], 0.5 / _state_spread(d) ** 2
    state_shift = noise_shift = 0.0
    for j in range(d, first_new):
        row[j] = 0.0
    for j in range(d + n_draws):
        above, below = values[3 * j] - centre, values[3 * j + 1] - centre
        if is_angle:
            above, below = _unwrapped(above, below, values[3 * j + 2] - centre)
        curvature = above + below
        if abs(curvature) < _ROUNDING * (abs(values[3 * j]) + abs(values[3 * j + 1]) + 2 * abs(centre)):
            curvature = 0.0
        if j < d:
            row[j] = (above - below) / (2 * _state_spread(d))
            row[first_new + j] = curvature / 2
            state_shift += weight * curvature
        else:
            row[first_new + 1 + j] = (above - below) / (2 * _NOISE_SPREAD)
            row[first_new + 1 + j + n_draws] = curvature * math.sqrt(2.0) / 6
            noise_shift += curvature / 6
    for j in range(d):
        row[first_new + j] = math.sqrt(2 * weight) * (row[first_new + j] - state_shift)
    row[first_new + d] = -math.sqrt(max(1.0 - 2 * d * weight, 0.0)) * state_shift
    return centre + state_shift + noise_shift


@inlined
def _unwrapped(above: float, below: float, near: float) -> tuple[float, float]:
    """Return how far an angle has turned at two sigma points. It may be over half a turn, if the near point agrees."""
    expected = wrap(near) / _OFFSETS[2]
    if (
        abs(wrap(above - expected)) + abs(wrap(below + expected)) > 0.2
    ):  # The turn is not steady, so take the short way.
        expected = 0.0
    above -= math.tau * np.rint((above - expected) / math.tau)
    below -= math.tau * np.rint((below + expected) / math.tau)
    return above, below


_filter_rows = forward_pass(unscented_transform, is_linear=False)


@entry(EVALUATIONS, *PASS_ARGUMENTS)
def _unscented_pass(
    evaluations: Evaluations, rows: Rows, g: Workspace, records: Records, first_row: int, stop_row: int
) -> int:
    return _filter_rows(evaluations, rows, reference(g), reference(records), first_row, stop_row)


UNSCENTED = Approximation(
    _unscented_pass, _values, _n_new_columns, "at sigma points, a few standard deviations from the mean"
)
