"""Jacobians that read the same on both engines: exact on symbols, and by differences on real arrays."""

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

# The step of a difference, in standard deviations. FINE stands for central differences that choose their own.
AFFINE, ROUGH, FINE = 1.0, 1 / 64, 0.0


def _reciprocal(value: Any) -> Any:
    """Zero at zero. A length has no slope there, and the speed times the velocity has slope zero."""
    return np.where(value == 0, 0.0, 1 / value)


# The slope of a ufunc in each of its arguments, from its result y and those arguments.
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
}
_EXTREMES = {np.maximum, np.minimum, np.fmax, np.fmin}
_STEPWISE = {np.floor, np.rint, np.trunc, np.sign, np.heaviside, np.floor_divide, np.less, np.less_equal, np.equal}
_FLAT = {*_STEPWISE, kinds.LOOKUP, kinds.SEARCH, kinds.DRAW}


def jacobian(
    function: Callable[[Any], Any], value: Any, shape: tuple[int, int], graph: Graph | None, step: float
) -> Any:
    """The slopes at zero, with shape (n, k, m), of a function from (n, m) to (n, k) whose `value` there is known.

    `graph` is the one being traced, if any. The function's own checks are not made, as it is probed at points
    that no particle takes.
    """
    n, m = shape
    with unchecked():
        if graph is None:
            lines = (lambda length, unit=unit: function(np.tile(length * unit, (n, 1))) for unit in np.eye(m))
            return np.stack(
                [(line(step) - value) / step if step else _fine_slope(line, value) for line in lines], axis=-1
            )
        variables, checks = [graph.node(VARIABLE, detail=k) for k in range(m)], dict(graph.checks)
        outputs = list(per_particle(graph, function(Symbol(graph, pack(variables, (1, m)), FLOAT, 0))).terms.flat)
        graph.checks = checks
    with sparse_algebra(graph):
        slopes = [row.get(variable, 0.0) for row in _differentiate(graph, outputs) for variable in variables]
        slopes = substitute(graph, slopes, dict.fromkeys(variables, 0.0))
    return Symbol(graph, pack(slopes, (1, len(outputs), m)), FLOAT, 0)


def _fine_slope(line: Callable[[float], Any], value: Any) -> Any:
    """Richardson's extrapolation of two central differences. Where those disagree, shorter steps are tried."""
    slope, doubt, step = np.array(np.nan), np.array(np.inf), ROUGH
    for _ in range(5):
        near, far = ((line(length) - line(-length)) / (2 * length) for length in (step, 2 * step))
        gap = np.nan_to_num(np.abs(near - far), nan=np.inf)
        better = gap < doubt
        slope = np.where(better, (4 * near - far) / 3, slope)
        settled = gap <= 1e-5 * np.abs(near) + 1e-14 * np.abs(value) / step
        doubt, step = np.where(settled, -1.0, np.minimum(gap, doubt)), step / 32
        if np.all(doubt < 0):
            break
    return slope


def substitute(graph: Graph, terms: Sequence[Term], replacements: Mapping[Node, Term]) -> list[Term]:
    """The terms with some nodes replaced. Whatever no longer depends on the particle becomes a value of the row."""
    new: dict[Any, Term] = dict(replacements)
    for node in ancestry(terms):
        if node not in new and any(arg in new for arg in node.args):
            args = [new.get(arg, arg) for arg in node.args]
            plain = node.op is WHERE or isinstance(node.op, np.ufunc)
            new[node] = graph.apply(node.op, *args) if plain else graph.node(node.op, *args, detail=node.detail)
    return [new.get(term, term) for term in terms]


def _differentiate(graph: Graph, outputs: Sequence[Term]) -> list[dict[Node, Term]]:
    """Forward mode. Each node keeps its slope in just those variables that reach it."""
    slopes: dict[Any, dict[Node, Term]] = {}
    for node in ancestry(outputs):
        parts = [slopes.get(arg, {}) for arg in node.args]
        if node.op is VARIABLE:
            slopes[node] = {node: 1.0}
        elif any(parts) and node.op not in _FLAT:
            slopes[node] = _chain(graph, node, parts)
    return [slopes.get(output, {}) for output in outputs]


def _chain(graph: Graph, node: Node, parts: list[dict[Node, Term]]) -> dict[Node, Term]:
    if node.op is WHERE or node.op in _EXTREMES:  # chosen, not multiplied: the other branch may be NaN
        first = node.args[0] if node.op is WHERE else graph.apply(np.equal, node, node.args[0])
        yes, no = parts[-2:]
        return {key: graph.apply(WHERE, first, yes.get(key, 0.0), no.get(key, 0.0)) for key in yes | no}
    total: dict[Node, Term] = {}
    for factor, part in zip(_own_slopes(graph, node), parts, strict=True):
        for key, slope in part.items():
            total[key] = graph.apply(np.add, total.get(key, 0.0), graph.apply(np.multiply, factor, slope))
    return {key: slope for key, slope in total.items() if identity(slope) != identity(0.0)}


def _own_slopes(graph: Graph, node: Node) -> Sequence[Term]:
    if node.op is np.multiply:
        return node.args[::-1]
    if linear := {np.add: (1.0, 1.0), np.subtract: (1.0, -1.0), np.negative: (-1.0,)}.get(node.op):
        return linear
    y, *args = (Symbol(graph, pack([term], ()), FLOAT, None) for term in (node, *node.args))
    slopes = _SLOPES[node.op](y, *args) if node.op in _SLOPES else _central_slopes(node.op, args)
    return [slope.terms.item() if isinstance(slope, Symbol) else float(slope) for slope in slopes]


def _central_slopes(ufunc: np.ufunc, args: list[Any]) -> list[Any]:
    """For a special function with no rule here. Its arguments have no units, so one rule for the step serves."""
    slopes = []
    for k, arg in enumerate(args):
        step = 6e-6 * np.maximum(np.abs(arg), 1e-3)
        above, below = (ufunc(*args[:k], arg + sign * step, *args[k + 1 :]) for sign in (1, -1))
        slopes.append((above - below) / (2 * step))
    return slopes
