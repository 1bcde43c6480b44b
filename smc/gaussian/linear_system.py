"""The matrices of a linear-Gaussian model at each step of a timeline."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import lapack

from smc.distributions.generator import TracingGenerator, symbolic_source
from smc.engine.rows import RowTape
from smc.errors import InvalidValueError, ModelError
from smc.gaussian.affine_form import ADVICE, AffineForm, Coefficients, NotLinearGaussianError
from smc.gaussian.batch import AffineMaps
from smc.gaussian.blas import one_thread
from smc.gaussian.passes import (
    EXACT_WIDTH,
    MATRIX,
    MOVE,
    NOISES,
    OFFSET,
    OUTPUTS,
    PASS_ARGUMENTS,
    REPEATS,
    Records,
    Rows,
    forward_pass,
)
from smc.gaussian.recursion import angular_columns
from smc.gaussian.state import State
from smc.gaussian.step import apply_affine
from smc.gaussian.workspace import Workspace
from smc.kernels.compiler import entry, floats, inlined
from smc.kernels.intrinsics import at
from smc.kernels.lanes import LANES
from smc.kernels.references import reference
from smc.ssm.dry_run import dry_run
from smc.ssm.error_context import describe, located
from smc.ssm.operations import NoDistributionError
from smc.ssm.schedule import Schedule
from smc.ssm.specification import Specification
from smc.ssm.tracer import trace_parts
from smc.ssm.traces import RowValues, Trace
from smc.tracing.checks import FINITE
from smc.tracing.derivatives import substitute
from smc.tracing.graph import (
    CALL,
    INPUT,
    PARAMETER,
    Check,
    Graph,
    Node,
    UntraceableError,
    ancestry,
    is_parameter,
    is_shared_parameter,
)
from smc.tracing.matrices import FEWEST_ENTRIES
from smc.tracing.symbol import per_particle

_FEWEST_TRIANGULAR = 32  # A smaller triangle has too few tiles of zeros to be worth making.
_LARGEST_CONDITION = 1e3
# Working out so many entries of matrices, or factoring so many, takes about as long as building a model again.
_MOST_COMPUTED = 500_000
_MOST_FACTORED = 4_000


@inlined
def affine_outputs(pool: np.ndarray, calls: np.ndarray, call: int, g: Workspace) -> bool:
    apply_affine(
        g, at(pool, calls[call, OFFSET]), at(pool, calls[call, MATRIX]), calls[call, OUTPUTS], calls[call, NOISES]
    )
    return True


_filter_rows = forward_pass(affine_outputs, is_linear=True)


@entry(floats(), *PASS_ARGUMENTS)
def _kalman_pass(pool: np.ndarray, rows: Rows, g: Workspace, records: Records, first_row: int, stop_row: int) -> int:
    return _filter_rows(pool, rows, reference(g), reference(records), first_row, stop_row)


class LinearSystem:
    """The exact `Linearisation`. Its `model` is a pool of numbers that holds all the offsets and the matrices.

    Raises `NotLinearGaussianError` if the model is not linear-Gaussian. Unless it `keeps_matrices`, each coefficient is
    a term of a graph, however large its matrix is.

    Attributes
    ----------
    maps : list of StepMaps
    owners : array
        For each call, its place among the `maps`.
    """

    kernel = _kalman_pass
    reason: str | None = None

    def __init__(self, schedule: Schedule, keeps_matrices: bool = True) -> None:
        self.schedule = schedule
        parts = [dataclasses.replace(part, keeps_matrices=keeps_matrices) for part in schedule.parts]
        with one_thread(len(schedule.layout.labels)):
            with _explaining():
                traces = trace_parts(parts, dry_run(schedule), math.inf)
            self.maps = [StepMaps(trace, schedule.model) for trace in traces]
            starts = np.cumsum([0, *(maps.size for maps in self.maps)])
            self.model = np.zeros(starts[-1] + LANES)
            calls = [maps.place(self.model, start) for maps, start in zip(self.maps, starts, strict=False)]
        self._varying_maps = [maps for maps in self.maps if maps.may_vary]
        order, self.first_call = schedule.sequence([trace.part for trace in traces])
        self.calls = np.concatenate([np.zeros((0, EXACT_WIDTH), np.int64), *calls]).take(order, axis=0)
        self.owners = np.repeat(np.arange(len(calls)), [len(own) for own in calls])[order]

    def failure(self, row: int) -> None:
        """No call can fail, since all the matrices are checked beforehand."""

    def take_rows(self) -> bool:
        """Take in the new rows of a reusable timeline. Returns whether the traces still hold for them."""
        if not all(maps.trace.reread() for maps in self.maps):
            return False
        self._take_inputs()
        return True

    def time_reloader(self) -> Callable[[], None] | None:
        return self._take_inputs if all(maps.trace.reads_only_time for maps in self.maps) else None

    def _take_inputs(self) -> None:
        for maps in self._varying_maps:
            maps.row_tape.take_inputs()
            maps.refill()

    def take_parameters(self) -> None:
        for maps in self._varying_maps:
            maps.refill()

    def observation_maps(self) -> AffineMaps:
        """Return each row's map to all the observed columns. It is zero for a sensor that is not called in that row."""
        columns, d, n_rows = self.schedule.model.columns, len(self.schedule.layout.labels), len(self.schedule.timeline)
        sensors = [maps for maps in self.maps if not maps.trace.part.moves]
        widths: dict[int, int] = {}  # A sensor may have several traces, which share its noise's columns.
        for maps in sensors:
            widths[maps.column] = max(widths.get(maps.column, 0), maps.form.n_noises)
        first_noises = dict(zip(widths, np.cumsum([0, *widths.values()]), strict=False))
        shape = n_rows, len(columns)
        result = AffineMaps(np.zeros(shape), np.zeros((*shape, d)), np.zeros((*shape, sum(widths.values()))))
        for maps in sensors:
            rows, own = maps.trace.part.steps.rows, slice(maps.column, maps.column + maps.form.n_outputs)
            noises = slice(first_noises[maps.column], first_noises[maps.column] + maps.form.n_noises)
            result.offsets[rows, own] = maps.offsets[:, 0]
            result.matrices[rows, own] = maps.matrices[:, :d].swapaxes(1, 2)
            result.noise_factors[rows, own, noises] = maps.matrices[:, d:].swapaxes(1, 2)
        return result


def linear_start(model: Specification) -> State:
    """Return the state before the first row. Raises `NotLinearGaussianError` if `initial` is not Gaussian."""
    graph, layout = Graph(keeps_matrices=True), model.layout
    d = len(layout.labels)
    graph.begin(131 if d < 131 else d + 1)  # The count of particles must be unlike any dimension.
    with _explaining():
        states = model.draw_initial(graph.n_particles, TracingGenerator(symbolic_source(graph)))
    outputs = [term for value in states.values() for term in per_particle(graph, value).terms.flat]
    form = AffineForm(graph, outputs, 0, [f"initial distribution of {label!r}" for label in layout.labels])
    mean, transposed = np.zeros((1, 1, d)), np.zeros((1, d, d))
    with one_thread(d):
        form.multiply_out(form.offset, np.zeros((1, 0)), mean)
        form.multiply_out(form.matrix, np.zeros((1, 0)), transposed[:, : form.n_noises])
    diffuse = [column for name in model.diffuse for column in layout.columns[name]]
    transposed[:, :, diffuse] = 0.0
    return State.of(mean[0, 0], transposed[0].T, diffuse)


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except UntraceableError as error:
        message = f"The model cannot be shown to be linear-Gaussian: cannot trace {error}. {ADVICE}"
        raise NotLinearGaussianError(message) from error
    except NoDistributionError as error:
        raise NotLinearGaussianError(str(error)) from None


def _with_constant_inputs(trace: Trace) -> Trace:
    """Return a trace with a number in place of each input that never changes, as the gap between even rows."""
    graph = trace.graph
    constants = {
        graph.node(INPUT, detail=key): float(values[0])
        for key, values in graph.inputs.items()
        if key[0] != PARAMETER and (values == values[0]).all()
    }
    with np.errstate(all="ignore"):
        terms = substitute(graph, [*trace.outputs, *(check.node for check in trace.checks)], constants)
    pairs = zip(trace.checks, terms[len(trace.outputs) :], strict=True)
    # A check that has become a number holds for all parameters, since the model has passed it at some.
    checks = [check._replace(node=term) for check, term in pairs if isinstance(term, Node)]
    return dataclasses.replace(trace, outputs=terms[: len(trace.outputs)], checks=checks)


def _is_quicker_to_rebuild(coefficients: list[Node], n_steps: int) -> bool:
    """Return whether the parameters enter so large a matrix that one trace for all their values would not pay.

    Such a trace works out each entry at each step, and factors a covariance at each step too.
    """
    parametric: set[Node] = set()
    for node in ancestry(coefficients):
        if is_parameter(node) or not parametric.isdisjoint(node.args):
            parametric.add(node)
    n_entries = len(parametric.intersection(coefficients))
    n_factored = max((len(node.args) for node in parametric if node.op is CALL), default=0)
    if n_factored > FEWEST_ENTRIES and n_factored * n_steps > _MOST_FACTORED:
        return True
    # With fewer entries, a step of the filter costs more than they do. With fewer steps, they cost no less.
    return n_entries > 1000 and n_entries * max(n_steps, 100) > _MOST_COMPUTED


def _triangularise(factor: np.ndarray) -> None:
    """Replace a square factor of the noise by its Cholesky factor, whose zeros the step skips, if that is safe."""
    with np.errstate(all="ignore"):
        stds = np.linalg.norm(factor, axis=1, keepdims=True)
        scaled = factor / stds
        root, has_failed = lapack.dpotrf(scaled @ scaled.T, lower=True)
    if not has_failed and lapack.dtrcon(root, norm="I", uplo="L")[0] * _LARGEST_CONDITION > 1:
        factor[...] = root * stds


class StepMaps:
    """The affine map of one trace, at each of its steps.

    Attributes
    ----------
    offsets, matrices : array of shape (steps, columns, outputs)
        Views of the pool. Each has only one step if that serves for all. A matrix ends with the factor of the noise.
    column : int
        The first column of the readings that it predicts, or MOVE.
    row_trace : Trace
        The trace at the steps for which its coefficients are worked out. That is the first alone, if all are alike.
    start : int
        Where its numbers begin in the pool.
    """

    def __init__(self, trace: Trace, model: Specification) -> None:
        part, layout = trace.part, model.layout
        has_parameters = len(part.steps.timeline.parameters) > 0
        trace = _with_constant_inputs(trace) if has_parameters else trace
        outputs = layout.labels if part.moves else list(part.component.columns)
        self.trace = trace
        self.column = MOVE if part.moves else model.columns.index(outputs[0])
        self._labels = layout.labels
        self._names = [f"{'state' if part.moves else 'column'} {name!r}" for name in outputs]
        self._angle_states = np.flatnonzero(layout.angular())
        self._is_angle = layout.angular() if part.moves else angular_columns(layout, outputs)
        owner = describe(part.definitions)
        self.form = form = AffineForm(
            trace.graph, trace.outputs, len(layout.labels), [f"{name} in {owner}" for name in self._names]
        )
        if has_parameters and part.keeps_matrices and _is_quicker_to_rebuild(form.terms, len(part.steps)):
            raise ModelError(f"A large matrix in {owner} depends on them, and is quicker to build than to trace.")

        checks = [
            Check(term, FINITE, f"each coefficient of {name}")
            for term, name in zip(form.terms, form.subjects, strict=True)
        ]
        self.row_trace = dataclasses.replace(trace, checks=[*trace.checks, *checks])
        if has_parameters and not form.products:
            nodes = ancestry(check.node for check in self.row_trace.checks if not check.node.per_particle)
            if all(is_shared_parameter(node) for node in nodes if node.op is INPUT):
                first = dataclasses.replace(part, steps=part.steps.take(np.zeros(1, np.int64)))
                self.row_trace = dataclasses.replace(self.row_trace, part=first)
        self._row_values = RowValues(self.row_trace, form.terms)
        self._values = self._row_values()
        self._shapes = [
            (self._n_distinct(block), len(block.fixed), form.n_outputs) for block in (form.offset, form.matrix)
        ]
        self.may_vary = bool(self._row_values.terms or form.products)
        self.size = sum(map(math.prod, self._shapes))

    def place(self, pool: np.ndarray, start: int) -> np.ndarray:
        """Write the maps into a pool, and return the call of each step."""
        form, n_steps = self.form, len(self.trace.part.steps)
        self.start = start
        self._pool = pool[start : start + self.size]
        n_offsets = math.prod(self._shapes[0])
        self.offsets = self._pool[:n_offsets].reshape(self._shapes[0])
        self.matrices = self._pool[n_offsets:].reshape(self._shapes[1])
        self._multiply_out(form.offset, self.offsets)
        self._multiply_out(form.matrix, self.matrices)
        if form.has_constant_matrix and form.n_noises == form.n_outputs >= _FEWEST_TRIANGULAR:
            _triangularise(self.matrices[0, -form.n_noises :].T)
        self._check_angles()
        calls = np.empty((n_steps, EXACT_WIDTH), np.int64)
        calls[:] = start, start + n_offsets, form.n_outputs, form.n_noises, self.column, 1
        calls[:, REPEATS] = self.trace.part.steps.repeats
        for item, stack in (OFFSET, self.offsets), (MATRIX, self.matrices):
            if len(stack) > 1:
                calls[:, item] += stack[0].size * np.arange(n_steps)
        return calls

    @functools.cached_property
    def row_tape(self) -> RowTape:
        return RowTape(self._row_values, self._values)

    def refill(self) -> None:
        """Work out the maps again, after the trace's inputs or the parameters have changed."""
        self.row_tape()
        form = self.form
        if form.products:
            with one_thread(len(self._labels)):
                self._multiply_out(form.offset, self.offsets)
                if not form.has_constant_matrix:
                    self._multiply_out(form.matrix, self.matrices)
        else:
            targets, sources = self.varying_places
            self._pool[targets] = self._values.ravel()[sources]
        if self._angle_states.size and not form.has_constant_matrix:
            self._check_angles()

    @functools.cached_property
    def varying_places(self) -> tuple[np.ndarray, np.ndarray]:
        """Return where the coefficients that are not constants lie in the pool, and among the values."""
        targets, sources = [], []
        for block, stack, start in (
            (self.form.offset, self.offsets, 0),
            (self.form.matrix, self.matrices, self.offsets.size),
        ):
            steps = np.arange(len(stack))[:, None]
            targets.append(start + steps * block.fixed.size + block.places)
            sources.append(steps * len(self.form.terms) + block.terms)
        return np.concatenate(targets, axis=None), np.concatenate(sources, axis=None)

    def _n_distinct(self, block: Coefficients) -> int:
        """Return 1 if a block is the same at every step, whatever may be loaded later; or else the number of steps."""
        form, steps = self.form, self.trace.part.steps
        terms = np.append(block.terms, form.of_products.terms)
        stacks = [self.trace.graph.matrices[node.detail] for node in form.products]
        if steps.timeline.reusable or len(steps.timeline.parameters):
            inputs = (node for node in ancestry(form.terms[place] for place in terms) if node.op is INPUT)
            is_constant = all(map(is_shared_parameter, inputs)) and all(stack.groups is None for stack in stacks)
        else:
            values = self._values[:, terms]
            is_constant = bool((values == values[:1]).all()) and all(len(stack.values) == 1 for stack in stacks)
        return 1 if is_constant else len(steps)

    def _multiply_out(self, block: Coefficients, stack: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            self.form.multiply_out(block, self._values, stack)
        if not np.isfinite(stack).all():
            part = self.trace.part
            step, _, output = np.argwhere(~np.isfinite(stack))[0]
            message = f"The distribution of {self._names[output]} has a coefficient that is NaN or infinite."
            raise InvalidValueError(located(part.definitions, part.steps.label(step), message))

    def _check_angles(self) -> None:
        """An angle that wraps must move each other angle by whole turns, and nothing else at all."""
        coefficients = self.matrices[:, self._angle_states]
        jumps = np.where(self._is_angle, coefficients % 1, coefficients) != 0
        if jumps.any():
            _, angle, output = np.argwhere(jumps)[0]
            raise NotLinearGaussianError(
                f"The {self._names[output]} is not linear-Gaussian: it jumps when the angle "
                f"{self._labels[self._angle_states[angle]]!r} wraps. An angle may only be added to other angles, which "
                f"must be listed in `angles` too. {ADVICE}"
            )
