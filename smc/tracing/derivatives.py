"""Jacobians, by automatic differentiation on symbols and by finite differences on real arrays; and Hessians."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from smc.tracing import graph as kinds
from smc.tracing.checks import unchecked
from smc.tracing.graph import VARIABLE, WHERE, Graph, Node, Term, ancestry, identity, sparse_algebra
from smc.tracing.symbol import Symbol, pack, per_particle
from smc.tracing.ufuncs import FLOAT
from smc.typing import Array

# The step of a forward difference, in standard deviations. ADAPTIVE_STEP asks for central differences instead.
UNIT_STEP, COARSE_STEP, ADAPTIVE_STEP = 1.0, 1 / 64, 0.0


def _reciprocal(value: Array) -> Array:
    """Return 1 / value, or zero at zero. A norm has no derivative there, but that of speed times velocity is zero."""
    return np.where(value == 0, 0.0, 1 / value)


# The partial derivatives of each ufunc, as functions of its result y and its arguments.
_SLOPES: dict[Any, Callable[..., tuple[Any, ...]]] = {
    np.divide: lambda y, a, b: (1 / b, -y / b),
    np.absolute: lambda y, a: (1.0 * (a > 0) - (a < 0),),
    np.sqrt: lambda y, a: (0.5 * _reciprocal(y),),
    np.cbrt: lambda y, a: (_reciprocal(3 * y * y),),
    np.power: lambda y, a, b: (b * a ** (b - 1), np.where(y == 0, 0.0, y * np.log(a))),
    np.hypot: lambda y, a, b: (a * _reciprocal(y), b * _reciprocal(y)),
    np.exp: lambda y, a: (y,),
    np.exp2: lambda y, a: (y * math.log(2),),
    np.expm1: lambda y, a: (y + 1,),
    np.log: lambda y, a: (1 / a,),
    np.log2: lambda y, a: (1 / math.log(2) / a,),
    np.log10: lambda y, a: (1 / math.log(10) / a,),
    np.log1p: lambda y, a: (1 / (1 + a),),
    np.logaddexp: lambda y, a, b: (np.exp(a - y), np.exp(b - y)),
    np.sin: lambda y, a: (np.cos(a),),
    np.cos: lambda y, a: (-np.sin(a),),
    np.tan: lambda y, a: (1 + y * y,),
    np.arcsin: lambda y, a: (1 / np.sqrt(1 - a * a),),
    np.arccos: lambda y, a: (-1 / np.sqrt(1 - a * a),),
    np.arctan: lambda y, a: (1 / (1 + a * a),),
    np.arctan2: lambda y, a, b: (b * _reciprocal(a * a + b * b), -a * _reciprocal(a * a + b * b)),
    np.sinh: lambda y, a: (np.cosh(a),),
    np.cosh: lambda y, a: (np.sinh(a),),
    np.tanh: lambda y, a: (1 - y * y,),
    np.arcsinh: lambda y, a: (1 / np.sqrt(a * a + 1),),
    np.arccosh: lambda y, a: (1 / np.sqrt(a * a - 1),),
    np.arctanh: lambda y, a: (1 / (1 - a * a),),
    np.remainder: lambda y, a, b: (1.0, (y - a) / b),
    np.fmod: lambda y, a, b: (1.0, (y - a) / b),
    np.copysign: lambda y, a, b: (np.where(y == a, 1.0, -1.0), 0.0),
    special.erf: lambda y, a: (2 / math.sqrt(math.pi) * np.exp(-a * a),),
    special.erfc: lambda y, a: (-2 / math.sqrt(math.pi) * np.exp(-a * a),),
    special.ndtr: lambda y, a: (np.exp(-a * a / 2) / math.sqrt(math.tau),),
    special.logit: lambda y, a: (1 / (a * (1 - a)),),
    special.gammaln: lambda y, a: (special.psi(a),),
    special.log_ndtr: lambda y, a: (np.exp(-a * a / 2 - y) / math.sqrt(math.tau),),
    special.ndtri: lambda y, a: (np.exp(y * y / 2) * math.sqrt(math.tau),),
    special.i0e: lambda y, a: (special.i1e(a) - np.sign(a) * y,),
}
# These have a rule for their last argument alone.
_LAST_SLOPES: dict[Any, Callable[..., Any]] = {
    special.gammainc: lambda a, x: np.exp((a - 1) * np.log(x) - x - special.gammaln(a)),
    special.gammaincc: lambda a, x: -np.exp((a - 1) * np.log(x) - x - special.gammaln(a)),
    special.stdtr: lambda df, t: (
        np.exp(special.gammaln((df + 1) / 2) - special.gammaln(df / 2) - (df + 1) / 2 * np.log1p(t * t / df))
        / np.sqrt(math.pi * df)
    ),
}
_ARITHMETIC = np.multiply, np.add, np.subtract, np.negative
EXTREMES = {np.maximum, np.minimum, np.fmax, np.fmin}
_STEPWISE = {np.floor, np.rint, np.trunc, np.sign, np.heaviside, np.floor_divide, np.less, np.less_equal, np.equal}
PIECEWISE_CONSTANT = {*_STEPWISE, kinds.LOOKUP, kinds.SEARCH, kinds.DRAW}


def jacobian(
    function: Callable[[Array], Array], value: Array, shape: tuple[int, int], graph: Graph | None, step: float
) -> Array:
    """Return the Jacobian at zero, of shape (n, k, m), of a function from arrays of `shape` (n, m) to (n, k).

    `value` is the function's value at zero, and `graph` is the one being traced, if any. The function's range checks
    are suspended, as it is evaluated at points where there is no particle.
    """
    n_particles, n_variables = shape
    if graph is None:
        units = np.eye(n_variables)
        lines = (lambda length, unit=unit: function(np.tile(length * unit, (n_particles, 1))) for unit in units)
        with unchecked():
            columns = [(line(step) - value) / step if step else _richardson_slope(line, value) for line in lines]
        return np.stack(columns, axis=-1)
    variables, outputs = _on_variables(function, n_variables, graph)
    with sparse_algebra(graph):
        slopes = [slope for row in slopes_of(graph, outputs, variables) for slope in row]
        slopes = substitute(graph, slopes, dict.fromkeys(variables, 0.0))
    return Symbol(graph, pack(slopes, (1, len(outputs), n_variables)), FLOAT, 0)


def slopes_of(graph: Graph, outputs: Sequence[Term], variables: Sequence[Node]) -> list[list[Term]]:
    """Return the derivative of each output in each of some variables, which are nodes that have no arguments."""
    with sparse_algebra(graph):
        rows = _differentiate(graph, outputs, set(variables))
    return [[row.get(variable, 0.0) for variable in variables] for row in rows]


def gradient_and_hessian(graph: Graph, output: Term, variables: Sequence[Node]) -> tuple[list[Term], list[Term]]:
    """Return the first and second derivatives of a term. The Hessian is laid out by rows, and is exactly symmetric."""
    (gradient,) = slopes_of(graph, [output], variables)
    rows, places = slopes_of(graph, gradient, variables), range(len(variables))
    return gradient, [rows[max(i, j)][min(i, j)] for i in places for j in places]


def _on_variables(function: Callable[[Array], Array], n_variables: int, graph: Graph) -> tuple[list[Node], list[Term]]:
    """Return some variables, and the terms that a function gives for them. It leaves no range check in the graph."""
    variables = [graph.node(VARIABLE, detail=k) for k in range(n_variables)]
    checks = dict(graph.checks)
    with unchecked():
        result = function(Symbol(graph, pack(variables, (1, n_variables)), FLOAT, 0))
    graph.checks = checks
    return variables, list(per_particle(graph, result).terms.flat)


def _richardson_slope(line: Callable[[float], np.ndarray], value: np.ndarray) -> np.ndarray:
    """Return Richardson's extrapolation of two central differences. Where they disagree, try shorter steps."""
    slope = np.array(np.nan)
    least_gap = np.array(np.inf)  # It is negative where the slope has converged.
    step = COARSE_STEP
    for _ in range(5):
        near, far = ((line(length) - line(-length)) / (2 * length) for length in (step, 2 * step))
        gap = np.nan_to_num(np.abs(near - far), nan=np.inf)
        better = gap < least_gap
        slope = np.where(better, (4 * near - far) / 3, slope)
        converged = gap <= 1e-5 * np.abs(near) + 1e-14 * np.abs(value) / step
        least_gap = np.where(converged, -1.0, np.minimum(gap, least_gap))
        step /= 32
        if np.all(least_gap < 0):
            break
    return slope


def substitute(graph: Graph, terms: Sequence[Term], replacements: Mapping[Node, Term]) -> list[Term]:
    """Return the terms with some nodes replaced. A node that thereby loses its per-particle arguments is per-row."""
    new: dict[Any, Term] = dict(replacements)
    for node in ancestry(terms):
        if node not in new and any(arg in new for arg in node.args):
            new[node] = rebuilt(graph, node, new)
    return [new.get(term, term) for term in terms]


def rebuilt(graph: Graph, node: Node, replacements: Mapping[Any, Term]) -> Term:
    """Return a node's operation on its arguments, of which some may be replaced."""
    args = [replacements.get(arg, arg) for arg in node.args]
    is_plain = node.op is WHERE or isinstance(node.op, np.ufunc)
    return graph.apply(node.op, *args) if is_plain else graph.node(node.op, *args, detail=node.detail)


def _differentiate(graph: Graph, outputs: Sequence[Term], variables: set[Node]) -> list[dict[Node, Term]]:
    """Return each output's derivatives in the variables that it depends on, by forward-mode differentiation."""
    slopes: dict[Any, dict[Node, Term]] = {}
    for node in ancestry(outputs):
        parts = [slopes.get(arg, {}) for arg in node.args]
        if node in variables:
            slopes[node] = {node: 1.0}
        elif any(parts) and node.op not in PIECEWISE_CONSTANT:
            slopes[node] = _chain_rule(graph, node, parts)
    return [slopes.get(output, {}) for output in outputs]


def _chain_rule(graph: Graph, node: Node, parts: list[dict[Node, Term]]) -> dict[Node, Term]:
    if node.op is WHERE or node.op in EXTREMES:  # Select, as the other branch may be NaN and spoil a product.
        first = node.args[0] if node.op is WHERE else graph.apply(np.equal, node, node.args[0])
        yes, no = parts[-2:]
        return {key: graph.apply(WHERE, first, yes.get(key, 0.0), no.get(key, 0.0)) for key in yes | no}
    total: dict[Node, Term] = {}
    for factor, part in zip(partial_derivatives(graph, node), parts, strict=True):
        for key, slope in part.items():
            total[key] = graph.apply(np.add, total.get(key, 0.0), graph.apply(np.multiply, factor, slope))
    return {key: slope for key, slope in total.items() if identity(slope) != identity(0.0)}


def has_rule(op: Any, is_varying: Sequence[bool]) -> bool:
    """Return whether an operation has exact derivatives in those of its arguments that vary."""
    return op in _ARITHMETIC or op in _SLOPES or (op in _LAST_SLOPES and not any(is_varying[:-1]))


def partial_derivatives(graph: Graph, node: Node) -> Sequence[Term]:
    """Return those of a node in each of its arguments. Where there is no rule, they are central differences."""
    if node.op is np.multiply:
        return node.args[::-1]
    if linear := {np.add: (1.0, 1.0), np.subtract: (1.0, -1.0), np.negative: (-1.0,)}.get(node.op):
        return linear
    y, *args = (Symbol(graph, pack([term], ()), FLOAT, None) for term in (node, *node.args))
    slopes = _SLOPES[node.op](y, *args) if node.op in _SLOPES else _central_differences(node.op, args)
    if node.op in _LAST_SLOPES:
        slopes = *slopes[:-1], _LAST_SLOPES[node.op](*args)
    return [slope.terms.item() if isinstance(slope, Symbol) else float(slope) for slope in slopes]


def _central_differences(ufunc: np.ufunc, args: list[Any]) -> list[Any]:
    """Differentiate a special function with no entry in `_SLOPES`. Its arguments have no units, so one step serves."""
    slopes = []
    for k, arg in enumerate(args):
        step = 6e-6 * np.maximum(np.abs(arg), 1e-3)
        above, below = (ufunc(*args[:k], arg + sign * step, *args[k + 1 :]) for sign in (1, -1))
        slopes.append((above - below) / (2 * step))
    return slopes
