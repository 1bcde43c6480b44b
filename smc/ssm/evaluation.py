"""The only code that calls a user's methods. Every call is checked here, whichever algorithm or engine makes it."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from smc.errors import DataError, ModelError
from smc.schedule.steps import WHOLE_ROW, Key, Steps
from smc.ssm import assumptions, statefulness
from smc.ssm.bound import Component
from smc.ssm.draws import CheckedGenerator, require_no_shared_draw
from smc.ssm.factors import Conditional
from smc.ssm.generators import Rng
from smc.ssm.inputs import Inputs, Read
from smc.ssm.integers import keeping_fractions
from smc.ssm.layout import names_in
from smc.ssm.linear_gaussian import is_only_matrices
from smc.ssm.outer_state import undoing_writes
from smc.ssm.views import Readings, Returns, States, Step
from smc.tracing.graph import reraising_untraceable
from smc.tracing.symbol import as_array
from smc.tracing.ufuncs import BOOL
from smc.typing import Array

_MOST_ANGLES = 3


def evaluate(component: Component, x: States, inputs: Inputs, rng: Rng = None) -> Conditional:
    """Call a component on some particles, real or symbolic, and return the distribution that it describes.

    `x` may hold further columns, which the component does not see. Only a simulator needs `rng`.

    Raises `ModelError` if the call reads what the schedule assumed that it would not, shares a draw among the
    particles, or keeps state that the algorithm cannot follow.
    """
    is_first = inputs.member is not None and component not in inputs.checked
    if is_first:
        inputs.checked.add(component)
    if component.resolve is not None:
        component = replace(component, definition=component.resolve(inputs))
    if component.method == "sample" and isinstance(rng, np.random.Generator):
        rng = CheckedGenerator(rng, len(x))
    arrays = x._arrays
    names = component.layout.shapes
    if len(arrays) > len(names):
        arrays = {name: arrays[name] for name in names}

    watch: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    why_stateless = statefulness.why_stateless(component, inputs.is_repeated) if is_first else None
    if why_stateless is not None and not is_only_matrices(component.definition):
        outcome = functools.partial(_outcome, arrays, inputs)
        watch = statefulness.forbidding_state(component, why_stateless, inputs.is_repeated, outcome)
    reads: set[Key] = set()
    try:
        with watch:
            conditional = keeping_fractions(component, arrays, lambda x: _call(component, x, inputs, rng, reads))
    except Exception as error:
        assumptions.explain_failure(error, inputs, reads)
        raise
    finally:
        inputs.reads |= reads

    def call_again(given: dict[str, Array], other_inputs: Inputs, other_rng: Rng) -> Conditional:
        copied = component.for_extra_call()
        with undoing_writes([component.outer_state]):
            return keeping_fractions(copied, given, lambda x: _call(copied, x, other_inputs, other_rng, set()))

    if isinstance(rng, CheckedGenerator) and rng.irregular:
        require_no_shared_draw(component, rng, arrays, lambda given, generator: call_again(given, inputs, generator))
    if inputs.steps is not None:
        if component.kind != "proposal":
            component.layout.circular.update(conditional.circular_names())
        assumptions.check_reads(inputs.steps, reads)
        assumptions.check_joint_readings(inputs.steps, component, conditional)
        if is_first:
            assumptions.check_placeholders(inputs, reads, arrays, call_again)
            assumptions.check_cut_move(component, inputs, reads, arrays, call_again)
    return conditional


def _call(component: Component, arrays: dict[str, Array], inputs: Inputs, rng: Rng, reads: set[Key]) -> Conditional:
    """Call a component's defining method, and add what it reads to `reads`."""

    def read(key: Key) -> Any:
        if key[0] == WHOLE_ROW:
            component.behaviour.whole_row_motion = key[1]
            return None
        reads.add(key)
        return inputs.read(key)

    n_particles = len(next(iter(arrays.values())))
    x = States(arrays, n_particles, reads, component.layout.angles)
    step = Step(read, inputs.tabulate and functools.partial(_tabulated, component, inputs, read))
    definition = component.definition
    shapes = component.shapes
    angles = component.layout.angles

    if component.kind == "sensor":
        if not component.has_distribution:
            weigh = _weigh_returns if component.is_grouped else _weigh_row
            log_likelihood = weigh(component, x, step, inputs)
            return Conditional([], shapes, n_particles, angles, "column", own_log_likelihood=log_likelihood)
        return _reading_distribution(component, definition.distribution(x, step), n_particles, inputs)
    if component.kind == "proposal":
        mapping = definition.distribution(Readings(inputs.read, component.columns), x, step)
        if hasattr(mapping, "keys"):  # A proposal may leave states out.
            proposed = {name: shapes[name] for name in shapes if any(name in names_in(key) for key in mapping)}
            shapes = proposed or shapes
    elif component.has_distribution:
        mapping = definition.distribution(x, step)
    else:
        mapping = definition.sample(x, step, rng)
    conditional = Conditional.of(mapping, shapes, n_particles, angles)
    conditional.booleans = [name for name, array in arrays.items() if array.dtype == BOOL]
    return conditional


def _outcome(arrays: dict[str, Array], inputs: Inputs, component: Component) -> list[Any]:
    """Return arrays that are equal for two components only if they give the same result for this call."""
    rng = np.random.default_rng(0)
    conditional = keeping_fractions(component, arrays, lambda given: _call(component, given, inputs, rng, set()))
    return [conditional.own_log_likelihood, *(factor.draw(conditional.n, rng) for factor in conditional.factors)]


def _reading_distribution(sensor: Component, mapping: Any, n_particles: int, inputs: Inputs) -> Conditional:
    conditional = Conditional.of(mapping, sensor.shapes, n_particles, sensor.layout.angles, "column")
    conditional.readings = Readings(inputs.read, sensor.columns)
    conditional.is_partial = inputs.is_partial
    return conditional


def _weigh_row(sensor: Component, x: States, step: Step, inputs: Inputs) -> Array:
    """Call `log_likelihood`. It hides its residuals, so each angle is tried a turn either way, and the best is kept."""
    angles = [column for column in sensor.columns if column in sensor.layout.angles]
    if len(angles) > _MOST_ANGLES:
        raise ModelError(
            f"log_likelihood can take {_MOST_ANGLES} angles at most. Split the sensor, or define distribution."
        )
    choices = list(itertools.product((-1, 0, 1), repeat=len(angles)))
    callees = [*(sensor.for_extra_call() for _ in choices[1:]), sensor]
    densities = []
    for callee, turns in zip(callees, choices, strict=True):
        y = Readings(inputs.read, sensor.columns, dict(zip(angles, turns, strict=True)))
        with contextlib.nullcontext() if turns == choices[-1] else undoing_writes([sensor.outer_state]):
            densities.append(_checked_log_likelihood(callee.definition.log_likelihood(y, x, step), len(x)))
    return functools.reduce(np.maximum, densities)


def _weigh_returns(sensor: Component, x: States, step: Step, inputs: Inputs) -> Array:
    """Call a grouped sensor's `log_likelihood`. Each of its returns is in the row of one of the step's peers."""
    peers = [inputs.peer(place) for place in range(inputs.n_peers)]

    def logpdf(mapping: Any) -> Any:
        each = [_reading_distribution(sensor, mapping, len(x), peer).log_likelihood() for peer in peers]
        return np.stack(each, axis=1) if each else np.zeros((len(x), 0))

    returns = [Readings(peer.read, sensor.columns) for peer in peers]
    y = Returns(returns, sensor.columns, sensor.layout.angles, logpdf)
    return _checked_log_likelihood(sensor.definition.log_likelihood(y, x, step), len(x))


def _checked_log_likelihood(value: Any, n_particles: int) -> Any:
    if value is None:
        raise ModelError("log_likelihood must return one number for each particle; got None. Does it lack a return?")
    density = as_array(value)
    if density.shape != (n_particles,) or density.dtype.kind not in "iuf":
        raise ModelError(
            f"log_likelihood must return one number for each particle, shape {(n_particles,)}; "
            f"got {density.dtype} of shape {density.shape}."
        )
    return density


def _tabulated(component: Component, inputs: Inputs, read: Read, function: Callable[[Step], Any]) -> Any:
    """Answer ``step.evaluate`` in a trace. A function that holds traced parameters has no table, so it is traced."""
    assert inputs.tabulate is not None
    if component.resolve is None:
        return inputs.tabulate(function, inputs.place)
    try:
        with reraising_untraceable():
            return inputs.tabulate(function, inputs.place)
    except (DataError, ModelError):
        raise
    except Exception:  # symbols may fail in any way, and a plain bug fails again below
        return as_array(function(Step(read))).astype(float)


class Table(NamedTuple):
    """A function's result for each group of steps, the keys that it read for each, and each step's group."""

    values: np.ndarray
    reads: list[set[Key]]
    groups: np.ndarray


def tabulate(function: Callable[[Step], Any], steps: Steps, error_context: Callable[[Callable[[], str]], Any]) -> Table:
    """Call a function of the step once for each distinct combination of the values that it reads.

    `error_context` takes a function that names the row, and returns the context in which to make the calls.
    """
    known: set[Key] = set()
    reads: list[set[Key]] = []
    member = 0

    def read(key: Key) -> Any:
        reads[-1].add(key)
        return steps.values(key, member)

    with error_context(lambda: steps.label(member)):
        while True:
            firsts, groups = steps.groups(known)
            results, reads = [], []
            for member in firsts:  # noqa: B007 (`read` uses it)
                reads.append(set())
                results.append(function(Step(read)))
                assumptions.check_reads(steps, reads[-1])
                if len(steps) > 1 and not reads[-1] <= known:
                    known |= reads[-1]
                    break
            else:
                return Table(np.array(results, dtype=float), reads, groups)
