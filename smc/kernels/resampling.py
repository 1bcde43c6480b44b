"""The five resampling schemes, each O(N). They never draw a particle of zero weight.

Weights sum to one, up to rounding. Ancestors come out in ascending order.
"""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.kernels.compiler import Pointer, entry, floats, inlined, integers, routine
from smc.kernels.elementary import larger
from smc.kernels.intrinsics import at

SCHEMES = ("systematic", "stratified", "multinomial", "residual", "ssp")
SYSTEMATIC, STRATIFIED, MULTINOMIAL, RESIDUAL, SSP = range(5)
Points = tuple[Pointer, int, int]  # (u, stride, n), for the n points k + u[k * stride]


def uniforms_needed(scheme: int, n_weights: int, n: int) -> int:
    """Return how many uniform draws a scheme may use to draw `n` ancestors."""
    return 1 if scheme == SYSTEMATIC else max(n_weights, n) + 1


@routine
def _last_positive(weights: Pointer, m: int) -> int:
    last = m - 1
    while last > 0 and weights[last] == 0.0:
        last -= 1
    return last


@inlined
def _points_before(position: float, points: Points) -> int:
    uniforms, stride, n = points
    stratum = min(int(position), n)
    return min(stratum + (uniforms[stratum * stride] < position - stratum), n)


@routine
def stratify(
    weights: Pointer, first: int, m: int, scale: float, span: tuple[float, float], points: Points, ancestors: Pointer
) -> None:
    """Write the ancestors that fall among the `m` particles from `first` on, in systematic or stratified resampling.

    The points lie between 0 and n, and the particles' weights, times `scale` and n, fill a `span` of that range. Each
    particle marks where its offspring end, and a running maximum fills in the rest. Only the span's own points are
    written, so threads may take a span each.
    """
    uniforms, stride, n = points
    position = span[0]
    start, stop = _points_before(position, points), _points_before(span[1], points)
    if start == stop:
        return
    scale = scale * n
    lead, last = 0, _last_positive(weights, m)
    while lead < last and weights[lead] == 0.0:
        lead += 1
    own, n_own = at(ancestors, start), stop - start
    for k in range(n_own):
        own[k] = first + lead
    if stride:
        for i in range(lead, last):
            position += weights[i] * scale
            end = _points_before(position, points)
            if end < stop:
                ancestors[end] = first + i + 1
    else:
        # Truncating the shifted position counts the points before it. 1 - u must not round up to 1.
        position += 1.0 - max(uniforms[0], 2.0**-30) - start
        for i in range(lead, last):
            position += weights[i] * scale
            end = int(position)
            if end < n_own:
                own[end] = first + i + 1
    ancestor = 0.0  # A maximum of integers would become a branch, and be mispredicted.
    for k in range(n_own):
        ancestor = larger(ancestor, float(own[k]))
        own[k] = int(ancestor)


@routine
def one_per_stratum(weights: Pointer, m: int, uniforms: Pointer, stride: int, ancestors: Pointer, n: int) -> None:
    """Draw `n` ancestors among `m` particles: by systematic resampling if `stride` is 0, and stratified if it is 1."""
    stratify(weights, np.int64(0), m, 1.0, (0.0, float(n)), (uniforms, stride, n), ancestors)


@inlined
def _whole_copies(expected: float) -> float:
    """Round an expected count down, with enough slack that 49 times a weight of 1/49 is one copy."""
    return np.floor(expected * (1.0 + 1e-12))


@routine
def _add_multinomial(weights: Pointer, m: int, uniforms: Pointer, n: int, copies: Pointer) -> None:
    """Add `n` multinomial draws to `copies`. Partial sums of exponentials are sorted uniforms, so one merge will do."""
    spacing = total = 0.0
    for k in range(n + 1):
        spacing -= math.log1p(-max(uniforms[k], 2.0**-54))
        uniforms[k] = spacing
    for i in range(m):
        total += weights[i]
    i, reached = 0, weights[0]
    last = _last_positive(weights, m)
    for k in range(n):
        while i < last and reached <= uniforms[k] * (total / spacing):
            i += 1
            reached += weights[i]
        copies[i] += 1.0


@routine
def _add_pivotal(fractions: Pointer, m: int, uniforms: Pointer, n: int, copies: Pointer) -> None:
    """Add `n` copies by Srinivasan's sampling process (Gerber, Chopin and Whiteley, 2019).

    Pairs of particles trade their fractions until one of the two is 0 or 1.
    """
    holder, held = 0, 0.0
    for i in range(m):
        joint = held + fractions[i]
        if fractions[i] == 0.0:
            continue
        if joint < 1.0:
            holder = holder if uniforms[i] * joint < held else i
            held = joint
        elif n > 0:
            holder_wins = uniforms[i] * (2.0 - joint) < 1.0 - fractions[i]
            copies[holder if holder_wins else i] += 1.0
            holder = i if holder_wins else holder
            held = joint - 1.0
            n -= 1
    copies[holder] += n


@routine
def draw_ancestors(
    scheme: int, weights: Pointer, m: int, uniforms: Pointer, ancestors: Pointer, n: int, work: Pointer
) -> None:
    """Draw `n` ancestors among `m` particles. This overwrites `uniforms`, and 2 m floats of `work`."""
    if scheme <= STRATIFIED:
        one_per_stratum(weights, m, uniforms, scheme - SYSTEMATIC, ancestors, n)
        return
    copies, fractions = work, at(work, m)
    left = n
    for i in range(m):
        copies[i] = 0.0 if scheme == MULTINOMIAL else _whole_copies(weights[i] * n)
        fractions[i] = max(weights[i] * n - copies[i], 0.0)
        left -= int(copies[i])
    if scheme == SSP:
        _add_pivotal(fractions, m, uniforms, left, copies)
    else:
        _add_multinomial(fractions, m, uniforms, left, copies)
    i = 0
    for k in range(n):
        while copies[i] < 1.0:
            i += 1
        copies[i] -= 1.0
        ancestors[k] = i


@entry(types.int64, floats(), floats(), integers(), floats())
def resample(scheme: int, weights: np.ndarray, uniforms: np.ndarray, ancestors: np.ndarray, work: np.ndarray) -> None:
    """Call `draw_ancestors` from Python."""
    draw_ancestors(scheme, at(weights, 0), len(weights), at(uniforms, 0), at(ancestors, 0), len(ancestors), at(work, 0))
