"""The graph that a trace builds. A node is one number for each particle, or one for each row."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import numpy as np

MAX_NODES = 200_000

# The operations that are not ufuncs, with what each keeps in `Node.detail`.
STATE = "state"  # its column
INPUT = "input"  # its key in `Graph.inputs`
DRAW = "draw"  # (the name of the distribution, the draw's ordinal in the trace)
VARIABLE = "variable"  # its place among the arguments of a function that is being differentiated
WHERE = "where"
LOOKUP = "lookup"  # its place in `Graph.tables`
SEARCH = "search"  # its place in `Graph.tables`
CALL = "call"  # (function, shape): a NumPy function of row-level values, which returns a vector for each row
PRODUCT = "product"  # its key in `Graph.matrices`: that matrix times the vector of the arguments
ITEM = "item"  # its place in the vector that a CALL or a PRODUCT returns

# An input whose key begins with this is a static parameter. The key ends with its place among the parameters; or, if
# each series has its own, with that of the first series and the distance from one series' to the next.
PARAMETER = "parameter"

_refusals: ContextVar[list[UntraceableError]] = ContextVar("refusals")


class UntraceableError(Exception):
    """The code does something that a graph cannot express.

    `needs` holds the keys of the inputs whose real values would let the trace go on.
    """

    def __init__(self, operation: str, needs: Iterable[Hashable] = ()) -> None:
        super().__init__(operation)
        self.needs = set(needs)
        _refusals.get([]).append(self)


@contextlib.contextmanager
def reraising_untraceable() -> Iterator[None]:
    """Raise any `UntraceableError` again that the user's ``except`` swallowed, taking a path that real arrays don't."""
    raised: list[UntraceableError] = []
    token = _refusals.set(raised)
    try:
        yield
    finally:
        _refusals.reset(token)
    if raised:
        raise raised[0]


class Node:
    """One operation. It is `per_particle` if its value differs from particle to particle."""

    __slots__ = ("args", "detail", "index", "op", "per_particle")

    def __init__(self, op: Any, args: tuple[Term, ...], detail: Any, per_particle: bool, index: int) -> None:
        self.op = op
        self.args = args
        self.detail = detail
        self.per_particle = per_particle
        self.index = index


Term: TypeAlias = Node | float


class Rule(NamedTuple):
    """A closed range that a value must lie in, and its description for error messages."""

    low: float
    high: float
    words: str


class Check(NamedTuple):
    """A rule that a node must obey, and what the node is called in a message."""

    node: Node
    rule: Rule
    subject: str


class StepMatrices(NamedTuple):
    """A stack of distinct matrices, with each step's index into it. `groups` is None if all steps use the first."""

    values: np.ndarray
    groups: np.ndarray | None

    def at(self, steps: slice) -> np.ndarray:
        """Return a stack with the matrix of each of some steps, or with one for all of them."""
        return self.values if self.groups is None or len(self.values) == 1 else self.values[self.groups[steps]]


class Graph:
    """Nodes in the order of their creation. Asking for the same operation twice gives the same node.

    If it `keeps_matrices`, a product with a large matrix is one node. No tape can run such a graph.
    """

    def __init__(self, keeps_matrices: bool = False) -> None:
        self.keeps_matrices = keeps_matrices
        self.matrices: dict[Hashable, StepMatrices] = {}
        self._nodes: dict[Hashable, Node] = {}
        self.inputs: dict[Any, np.ndarray] = {}
        self.tables: list[np.ndarray] = []
        self.sparse = False  # see `sparse_algebra`
        self.begin(0)

    def begin(self, n_particles: int) -> None:
        """Start a trace. A trace that repeats an earlier one gets the same nodes."""
        self.n_particles = n_particles
        self.draws: list[Node] = []
        self.checks: dict[Check, None] = {}

    def node(self, op: Any, *args: Term, detail: Any = None) -> Node:
        """Return the node for an operation on some arguments, creating it if it is new."""
        key = (op, detail, *map(identity, args))
        found = self._nodes.get(key)
        if found is None:
            if len(self._nodes) >= MAX_NODES:
                raise UntraceableError(f"more than {MAX_NODES:,} scalar operations")
            per_particle = (
                op is STATE or op is DRAW or op is VARIABLE or op is PRODUCT or any(map(is_per_particle, args))
            )
            found = self._nodes[key] = Node(op, args, detail, per_particle, len(self._nodes))
        return found

    def apply(self, op: Any, *args: Term) -> Term:
        """Apply a ufunc or `WHERE` to terms. Constants are folded.

        Only identities that hold exactly are used, except that zeros also vanish under `sparse_algebra`.
        """
        if op is WHERE:
            if isinstance(args[0], float):
                return args[1] if args[0] != 0 else args[2]
            if identity(args[1]) == identity(args[2]):
                return args[1]
        elif Node not in map(type, args):
            return float(op(*args))
        elif op is np.multiply and args[0] == 1.0:
            return args[1]
        elif (op is np.multiply or op is np.divide) and args[1] == 1.0:
            return args[0]
        elif self.sparse and 0.0 in args:
            if op is np.multiply or (op is np.divide and args[0] == 0.0):
                return 0.0
            if op is np.add or (op is np.subtract and args[1] == 0.0):
                return args[0] if args[1] == 0.0 else args[1]
        return self.node(op, *args)

    def input(self, key: Hashable, values: np.ndarray) -> Node:
        """Return the node for a value that is known for each row before the run."""
        self.inputs[key] = values
        return self.node(INPUT, detail=key)

    def draw(self, distribution: str, *parameters: Term) -> Node:
        self.draws.append(self.node(DRAW, *parameters, detail=(distribution, len(self.draws))))
        return self.draws[-1]

    def table(self, values: np.ndarray) -> int:
        """Return the index of a flat array of floats among the graph's constant tables, adding it if it is new."""
        for place, known in enumerate(self.tables):
            if np.array_equal(known.view(np.int64), values.view(np.int64)):
                return place
        self.tables.append(values)
        return len(self.tables) - 1


@contextlib.contextmanager
def sparse_algebra(graph: Graph | None) -> Iterator[None]:
    """Let constant zeros vanish from sums and products. It is not for users' code, where 0 * inf must stay NaN."""
    if graph is None:
        yield
        return
    before = graph.sparse
    graph.sparse = True
    try:
        yield
    finally:
        graph.sparse = before


def identity(term: Term) -> Hashable:
    """Return a key for a term that tells 0.0 from -0.0, and under which NaN equals itself."""
    return term if isinstance(term, Node) else term.hex()


def is_per_particle(term: Term) -> bool:
    return isinstance(term, Node) and term.per_particle


def is_parameter(node: Node) -> bool:
    return node.op is INPUT and node.detail[0] == PARAMETER


def is_shared_parameter(node: Node) -> bool:
    """Return whether a node is a parameter that is the same in all rows."""
    return is_parameter(node) and not isinstance(node.detail[1], tuple)


def ancestry(terms: Iterable[Term]) -> list[Node]:
    """Return the nodes that the terms depend on, themselves included, in topological order."""
    found: set[Node] = set()
    waiting = list(terms)
    while waiting:
        term = waiting.pop()
        if isinstance(term, Node) and term not in found:
            found.add(term)
            waiting.extend(term.args)
    return sorted(found, key=lambda node: node.index)
