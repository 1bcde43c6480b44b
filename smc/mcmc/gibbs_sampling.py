"""Gibbs sampling: each parameter, or block of them, is updated in turn given all the others."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Unpack

import numpy as np

from smc.distributions.frozen import as_distribution
from smc.errors import ModelError, check_choice, suggest
from smc.mcmc.hastings import draw_like
from smc.mcmc.hull import Hull
from smc.mcmc.parameters import LogDensity, Named, Space, Values
from smc.mcmc.random_walk import RandomWalk
from smc.mcmc.runner import Chain, Options, Start, run_chains, space_of
from smc.mcmc.slicing import Slice
from smc.results.posterior import Posterior

Update = Callable[[Values, np.random.Generator], Values]  # returns the new values of one block


@dataclass(frozen=True)
class MetropolisStep:
    """Update a block by one adaptive random-walk step.

    `log_density` is a function of named parameters, which need hold only the terms that involve the block.
    """

    log_density: Callable[..., float]
    _: KW_ONLY
    step_size: float | None = None


@dataclass(frozen=True)
class SliceStep:
    """Update each component of a block by slice sampling. See `MetropolisStep` for `log_density`."""

    log_density: Callable[..., float]
    _: KW_ONLY
    width: float = 1.0


@dataclass(frozen=True)
class AdaptiveRejectionStep:
    """Draw each component of a block exactly, from a `log_density` that is concave in it on `domain`."""

    log_density: Callable[..., float]
    _: KW_ONLY
    domain: tuple[float, float] = (-math.inf, math.inf)


def gibbs(
    updates: Mapping[Any, Any], start: Start, *, scan: str = "systematic", **options: Unpack[Options]
) -> Posterior:
    """Draw parameters by Gibbs sampling from their full conditional distributions.

    Parameters
    ----------
    updates : mapping
        From a name, or a tuple of names, to a `MetropolisStep`, `SliceStep` or `AdaptiveRejectionStep`; or to a
        function that takes any parameters by name and returns the block's distribution given them. If the function
        also takes `rng`, it may return a draw instead.
    start, **options
        As for `metropolis`.
    scan : {"systematic", "random"}
        Whether an iteration takes the blocks in order, or makes as many independent uniform choices among them.

    Examples
    --------
    >>> updates = {"a": lambda b: smc.Normal(0.6 * b, 0.8), "b": lambda a: smc.Normal(0.6 * a, 0.8)}
    >>> draws = smc.mcmc.gibbs(updates, {"a": 0.0, "b": 0.0}, n_draws=2000, rng=0).draws
    >>> print(draws.a.corr(draws.b).round(1))
    0.6
    """
    check_choice("scan", scan, ("systematic", "random"))
    space = space_of(start)
    blocks = {key if isinstance(key, tuple) else (key,): rule for key, rule in updates.items()}
    updated = [name for names in blocks for name in names]
    for name in updated:
        if name not in space.shapes:
            raise ModelError(f"updates names {name!r}, which is not in start. {suggest(name, space.shapes)}")
    if missing := [name for name in space.shapes if name not in updated]:
        raise ModelError(f"updates has nothing for {missing}. Give each parameter an update, or take it out of start.")

    def make_chain(values: Values, n_warmup: int, rng: np.random.Generator) -> Chain:
        steps = {names: _make_update(rule, names, space, values, n_warmup) for names, rule in blocks.items()}
        return Gibbs(steps, space, values, random_scan=scan == "random")

    drawn_exactly = [name for names, rule in blocks.items() if callable(rule) for name in names]
    return run_chains("Gibbs", make_chain, space, start, may_be_constant=drawn_exactly, **options)


class Gibbs(Chain):
    """A chain of block updates, each of which leaves the joint distribution invariant."""

    def __init__(
        self, updates: Mapping[tuple[str, ...], Update], space: Space, start: Values, random_scan: bool
    ) -> None:
        self.updates = updates
        self.space = space
        self.values = dict(start)
        self.random_scan = random_scan

    def step(self, rng: np.random.Generator) -> None:
        updates = list(self.updates.values())
        if self.random_scan:
            updates = [updates[index] for index in rng.integers(len(updates), size=len(updates))]
        for update in updates:
            self.values.update(update(self.values, rng))

    def position(self) -> np.ndarray:
        return self.space.flatten(self.values)

    def statistics(self) -> dict[str, float]:
        walks = {names: update.walk for names, update in self.updates.items() if isinstance(update, _MetropolisUpdate)}
        return {f"acceptance_rate[{', '.join(names)}]": walk.acceptance_rate for names, walk in walks.items()}


def _make_update(rule: Any, names: tuple[str, ...], space: Space, start: Values, n_warmup: int) -> Update:
    """Turn the user's rule for one block, a function or a step object, into an `Update`."""
    subject = f"The update of {', '.join(names)}"
    block = Space({name: start[name] for name in names})
    if not isinstance(rule, MetropolisStep | SliceStep | AdaptiveRejectionStep):
        return functools.partial(_draw_conditional, Named(rule, [*space.shapes, "rng"], subject), block)
    density = LogDensity(rule.log_density, space.shapes, subject).require(names)
    x = block.flatten(start)
    density.at_start(start | block.unflatten(x))
    if isinstance(rule, MetropolisStep):
        return _MetropolisUpdate(density, block, RandomWalk(x, n_warmup, rule.step_size))
    samplers = [Slice(n_warmup, rule.width) if isinstance(rule, SliceStep) else ExactDraw(rule.domain) for _ in x]
    return functools.partial(_update_components, density, block, samplers)


def _draw_conditional(conditional: Named, block: Space, values: Values, rng: np.random.Generator) -> Values:
    """Draw a block from the user's function, which returns either its conditional distribution or a draw."""
    names = list(block.shapes)
    result = conditional(values | {"rng": rng})
    if (distribution := as_distribution(result)) is not None:
        shape = block.shapes[names[0]] if len(names) == 1 else (len(block.labels),)
        result = draw_like(distribution, shape, rng)
    elif "rng" not in conditional.names:
        raise ModelError(f"{conditional.subject} must return a distribution, or take rng and draw from it.")
    if isinstance(result, Mapping):
        return block.complete(result)
    if len(names) == 1:
        return block.complete({names[0]: result})
    if isinstance(result, np.ndarray) and result.shape == (len(block.labels),):
        return block.complete(block.unflatten(result))
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise ModelError(f"{conditional.subject} must give a value for each name, got {result!r:.80}.")
    return block.complete(dict(zip(names, result, strict=True)))


@dataclass
class _MetropolisUpdate:
    density: LogDensity
    block: Space
    walk: RandomWalk

    def __call__(self, values: Values, rng: np.random.Generator) -> Values:
        def log_density(x: np.ndarray) -> float:
            return self.density(values | self.block.unflatten(x))

        x = self.block.flatten(values)
        # The other blocks have moved since the last call, so the density at x must be evaluated again.
        x, _ = self.walk.step(log_density, x, log_density(x), rng)
        return self.block.unflatten(x)


class ExactDraw:
    """Adaptive rejection sampling of one draw at a time. Past moves affect only its cost, never its distribution."""

    def __init__(self, domain: tuple[float, float]) -> None:
        self.domain = domain
        self.scale = 1.0

    def step(self, log_density: Callable[[float], float], x: float, rng: np.random.Generator) -> float:
        def log_densities(points: np.ndarray) -> np.ndarray:
            return np.array([log_density(point) for point in points.tolist()])

        hull = Hull(log_densities, self.domain, guess=x, scale=self.scale)
        new = float(hull.draw(1, rng)[0])
        self.scale = 0.8 * self.scale + 0.3 * abs(new - x)
        return new


def _update_components(
    density: LogDensity, block: Space, samplers: list[Slice | ExactDraw], values: Values, rng: np.random.Generator
) -> Values:
    x = block.flatten(values)

    def log_density(index: int, component: float) -> float:
        x[index] = component
        return density(values | block.unflatten(x))

    for index, sampler in enumerate(samplers):
        x[index] = sampler.step(functools.partial(log_density, index), x.item(index), rng)
    return block.unflatten(x)
