"""Makes sure that a graph says what the code does, by calling the code on real arrays at a few trial steps."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from smc.distributions.generator import PRIMITIVE_DRAWS, TracingGenerator
from smc.errors import InvalidValueError
from smc.schedule.steps import COVARIATE, DT, PEER, READING, Key
from smc.ssm.assumptions import is_cut_by_guess
from smc.ssm.dry_run import DryRun, cast
from smc.ssm.traces import Tabulated, Trace
from smc.ssm.trial_steps import trial_steps
from smc.tracing.checks import obeys
from smc.tracing.evaluate import evaluate
from smc.tracing.graph import INPUT, PARAMETER, STATE, Node, UntraceableError, ancestry
from smc.tracing.ufuncs import EXACT_INTEGER


class Verifier:
    """The checks of one trace.

    `reads` is what the code read from `step` itself, and not through a tabulated function. If it `compares`, the
    graph's values are compared with the code's.
    """

    def __init__(self, trace: Trace, trial: DryRun, reads: set[Key], compares: bool) -> None:
        self._trace = trace
        self._trial = trial
        self._may_be_cut = DT not in reads and bool(is_cut_by_guess(trace.part.steps).any())
        self._symbolic = [key for key in trace.graph.inputs if type(key[0]) is not Tabulated and key[0] != PARAMETER]
        self._compares = compares
        self._products = [
            check.node for check in trace.checks if check.rule is EXACT_INTEGER and not check.node.per_particle
        ]
        # The largest size at which each covariate has been compared.
        self._sizes = {key: 0.0 for key in self._symbolic if key[0] == COVARIATE and compares}

    def check(self) -> None:
        """Raise `UntraceableError` if the graph differs from the code, or the error of a call that is refused."""
        self._check_integer_products()
        self._check_placeholders()
        self._check_cut_moves()
        if self._compares:
            # A control that starts at zero would hide its own misuse, so each value is taken where it is largest.
            keys = [key for key in self._symbolic if not _is_reading(key)] or sorted(self._symbolic, key=repr)[-1:]
            for member in sorted({self._largest(key)[0] for key in keys}) or [0]:
                self._compare(member)
            self._sizes = {key: self._largest(key)[1] for key in self._sizes}

    @property
    def needs_rechecks(self) -> bool:
        return self._may_be_cut or bool(self._sizes)

    def recheck(self) -> bool:
        """Return whether the graph holds for a live filter's new rows. It is compared whenever a covariate doubles."""
        self._check_cut_moves()
        floats = self._trace.part.component.behaviour.floats
        n_floats = len(floats)
        try:
            self._check_integer_products()
            for key, size in self._sizes.items():
                if abs(self._trace.graph.inputs[key].item(-1)) > 2 * size:
                    self._compare(len(self._trace.part.steps) - 1)
                    self._sizes[key] = self._largest(key)[1]
        except UntraceableError:
            return False
        return len(floats) == n_floats

    def _check_integer_products(self) -> None:
        """Ask for the real values of integer columns whose products are too large for a graph, which holds floats."""
        for node in self._products:
            if not obeys(evaluate(self._trace.graph, [node], slice(None))[0], EXACT_INTEGER).all():
                columns = [leaf.detail for leaf in ancestry([node]) if leaf.op is INPUT]
                raise UntraceableError("a product of integers beyond 2**53", columns)

    def _largest(self, key: Key) -> tuple[int, float]:
        """Return the step at which an input is largest in magnitude, and that magnitude."""
        sizes = np.fmax(np.abs(self._trace.graph.inputs[key].astype(float, copy=False)), 0)
        return int(sizes.argmax()), float(sizes.max())

    def _check_placeholders(self) -> None:
        """Make real calls for each pattern of missing cells in which a covariate is missing too."""
        part = self._trace.part
        steps = self._trace.part.steps
        keys = [key for key in steps.read if key[0] == COVARIATE] if steps.partial else []
        missing = np.array([steps.column(key)[1] for key in keys])
        if not missing.any():
            return
        seen = steps.timeline.seen(part.component.columns)[:, steps.rows]
        patterns = np.unique(np.vstack([seen, missing]), axis=1, return_inverse=True)[1].ravel()
        for pattern in np.unique(patterns[missing.any(axis=0)]):
            for member in trial_steps(part, patterns == pattern):
                self._trial.call(part, member)

    def _check_cut_moves(self) -> None:
        """Make real calls for the pieces of cut moves in which nothing has read ``step.dt``."""
        if not self._may_be_cut:
            return
        part = self._trace.part
        doubtful = is_cut_by_guess(part.steps)
        for table in self._trace.tables.values():
            doubtful &= np.array([DT not in reads for reads in table.reads])[table.groups]
        if doubtful.any():
            for member in trial_steps(part, doubtful):
                self._trial.call(part, member)

    def _compare(self, member: int) -> None:
        """Run the graph and the code at one step, on the same particles and the same draws."""
        trace = self._trace
        graph = self._trace.graph
        layout = self._trace.part.layout
        n_particles = graph.n_particles
        rng = np.random.default_rng(0)
        states = cast(self._trial.states, self._trial.dtypes)
        table = np.empty((len(layout.labels), n_particles))
        layout.pack(states, table)

        def leaf(node: Node, *parameters: Any) -> np.ndarray:
            if node.op is STATE:
                return table[node.detail]
            with contextlib.suppress(ValueError):  # the code will refuse these parameters too
                return PRIMITIVE_DRAWS[node.detail[0]](rng, n_particles, *parameters).astype(float)
            return np.zeros(n_particles)

        values = evaluate(graph, [*trace.results, *graph.draws], slice(member, member + 1), leaf)
        replay = functools.partial(_replay, iter(values[len(trace.results) :]))
        with contextlib.suppress(InvalidValueError):  # it is left for the run, as in a dry run
            result = trace.part.run(member, states, TracingGenerator(replay))
            columns = [column for value in result.values() for column in np.reshape(value, (n_particles, -1)).T]
            if not all(map(_close, columns, values)):
                raise UntraceableError("it gives other values on symbols than on real arrays")


def _is_reading(key: Key) -> bool:
    return _is_reading(key[1][1]) if key[0] == PEER else key[0] == READING


def _replay(draws: Iterator[np.ndarray], family: str, shape: tuple[int, ...], dtype: np.dtype, *_: Any) -> np.ndarray:
    columns = [next(draws, None) for _ in np.ndindex(shape[1:])]
    if any(column is None for column in columns):
        raise UntraceableError("it makes other draws on symbols than on real arrays")
    return np.stack(columns, axis=-1).reshape(shape).astype(dtype)  # type: ignore[arg-type]


def _close(real: np.ndarray, traced: Any) -> bool:
    """Return whether real and traced values are equal but for rounding, judged against their spread and size."""
    if (real == traced).all():
        return True
    finite = real[np.isfinite(real)].astype(float)
    slack = 1e-6 * np.ptp(finite) + 1e-9 * np.abs(finite).max() if len(finite) else 0.0
    return bool(np.all(np.isclose(real, traced, rtol=0, atol=slack, equal_nan=True)))
