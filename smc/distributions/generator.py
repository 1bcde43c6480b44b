"""The stand-in for `numpy.random.Generator` during a trace. Its methods reduce to the six primitive draws."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from smc.angles import wrap
from smc.distributions.discrete import Categorical
from smc.distributions.multivariate import MultivariateNormal
from smc.tracing.checks import NOT_NEGATIVE, POSITIVE, PROBABILITY, require, require_whole
from smc.tracing.graph import Graph, Rule, UntraceableError
from smc.tracing.symbol import Symbol, as_array, elementwise, lift, per_particle
from smc.tracing.tables import lookup
from smc.tracing.ufuncs import FLOAT, INT
from smc.typing import Array

Size = int | tuple[int, ...] | None
Source = Callable[..., Array]  # (name of a primitive draw, shape, dtype, *parameters) -> draws

# The tape can make these draws. Each name maps to the same draw from a real generator.
PRIMITIVE_DRAWS: dict[str, Callable[..., np.ndarray]] = {
    "uniform": lambda rng, n: rng.random(n),
    "normal": lambda rng, n: rng.standard_normal(n),
    "gamma": lambda rng, n, shape: rng.standard_gamma(shape, n),
    "poisson": lambda rng, n, mean: rng.poisson(mean, n),
    "binomial": lambda rng, n, trials, p: rng.binomial(np.asarray(trials).astype(np.int64), p, n),
    "von_mises": lambda rng, n, kappa: rng.vonmises(0.0, kappa, n),
}
_COUNTABLE = Rule(0.0, 2.0**52, "from 0 to 2**52")


def symbolic_source(graph: Graph) -> Source:
    """Return a source whose draws become nodes of a graph."""

    def source(primitive: str, shape: tuple[int, ...], dtype: np.dtype, *parameters: Array) -> Symbol:
        if shape[:1] != (graph.n_particles,):
            raise UntraceableError(f"a draw of shape {shape}, which is not one for each particle (pass size=len(x))")
        frame = Symbol(graph, np.full((1, *shape[1:]), 0.0, dtype=object), FLOAT, 0)
        operands = (lift(graph, parameter) for parameter in parameters)
        return per_particle(graph, elementwise(lambda g, _, *terms: g.draw(primitive, *terms), dtype, frame, *operands))

    return source


def _checked(value: Array, rule: Rule, subject: str) -> Array:
    array = as_array(value)
    require(array, rule, subject)
    return array


def _shape(size: Size, *parameters: Array) -> tuple[int, ...]:
    return np.broadcast_shapes(*(as_array(p).shape for p in parameters)) if size is None else np.broadcast_shapes(size)


class TracingGenerator:
    """A generator with the common methods of `numpy.random.Generator`, and the same parameters and distributions."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UntraceableError(f"rng.{name}")

    def random(self, size: Size = None) -> Array:
        return self._source("uniform", _shape(size), FLOAT)

    def standard_normal(self, size: Size = None) -> Array:
        return self._source("normal", _shape(size), FLOAT)

    def standard_gamma(self, shape: Array, size: Size = None) -> Array:
        return self._source("gamma", _shape(size, shape), FLOAT, _checked(shape, NOT_NEGATIVE, "a gamma shape"))

    def poisson(self, lam: Array = 1.0, size: Size = None) -> Array:
        return self._source("poisson", _shape(size, lam), INT, _checked(lam, _COUNTABLE, "a Poisson mean"))

    def binomial(self, n: Array, p: Array, size: Size = None) -> Array:
        n, p = _checked(n, _COUNTABLE, "a binomial n"), _checked(p, PROBABILITY, "a binomial p")
        if n.ndim:  # NumPy truncates a single float, but refuses an array of them.
            require_whole(n, "a binomial n")
        return self._source("binomial", _shape(size, n, p), INT, n.astype(INT), p)

    def vonmises(self, mu: Array, kappa: Array, size: Size = None) -> Array:
        kappa = _checked(kappa, NOT_NEGATIVE, "kappa of rng.vonmises")
        return wrap(mu + self._source("von_mises", _shape(size, mu, kappa), FLOAT, kappa))

    def uniform(self, low: Array = 0.0, high: Array = 1.0, size: Size = None) -> Array:
        width = _checked(as_array(high) - as_array(low), NOT_NEGATIVE, "high - low of rng.uniform")
        return low + width * self.random(_shape(size, width))

    def normal(self, loc: Array = 0.0, scale: Array = 1.0, size: Size = None) -> Array:
        return loc + self._scaled(scale, self.standard_normal(_shape(size, loc, scale)))

    def lognormal(self, mean: Array = 0.0, sigma: Array = 1.0, size: Size = None) -> Array:
        return np.exp(self.normal(mean, sigma, size))

    def laplace(self, loc: Array = 0.0, scale: Array = 1.0, size: Size = None) -> Array:
        """Draw a normal with an exponential variance, so that the Rao-Blackwellised filter can integrate it out."""
        shape = _shape(size, loc, scale)
        return loc + self._scaled(scale, np.sqrt(2 * self.standard_exponential(shape)) * self.standard_normal(shape))

    def logistic(self, loc: Array = 0.0, scale: Array = 1.0, size: Size = None) -> Array:
        return loc + self._scaled(scale, special.logit(self.random(_shape(size, loc, scale))))

    def standard_exponential(self, size: Size = None) -> Array:
        return -np.log(self.random(size))

    def exponential(self, scale: Array = 1.0, size: Size = None) -> Array:
        return self._scaled(scale, self.standard_exponential(_shape(size, scale)))

    def standard_cauchy(self, size: Size = None) -> Array:
        return np.tan(math.pi * (self.random(size) - 0.5))

    def gamma(self, shape: Array, scale: Array = 1.0, size: Size = None) -> Array:
        return self._scaled(scale, self.standard_gamma(shape, _shape(size, shape, scale)))

    def chisquare(self, df: Array, size: Size = None) -> Array:
        return 2 * self.standard_gamma(_checked(df, POSITIVE, "df") / 2, size)

    def standard_t(self, df: Array, size: Size = None) -> Array:
        return self.standard_normal(_shape(size, df)) / np.sqrt(self.chisquare(df, size) / df)

    def beta(self, a: Array, b: Array, size: Size = None) -> Array:
        shape = _shape(size, a, b)
        return special.expit(self._log_gamma(a, shape) - self._log_gamma(b, shape))

    def negative_binomial(self, n: Array, p: Array, size: Size = None) -> Array:
        p = _checked(p, PROBABILITY, "p of rng.negative_binomial")
        return self.poisson(self.gamma(_checked(n, POSITIVE, "n of rng.negative_binomial"), (1 - p) / p, size))

    def multivariate_normal(self, mean: Array, cov: Array, size: Size = None) -> Array:
        return MultivariateNormal(mean, cov).sample(size, self)

    def integers(self, low: Array, high: Array = None, size: Size = None, *, endpoint: bool = False) -> Array:
        if high is None:
            low, high = 0, low
        low, high = as_array(low).astype(INT), as_array(high).astype(INT)
        count = _checked(high - low + endpoint, Rule(1, 2**32, "from 1 to 2**32"), "the range of rng.integers")
        return low + np.floor(count * self.random(_shape(size, count))).astype(INT)

    def choice(self, a: Array, size: Size = None, *, p: Array = None) -> Array:
        options = np.arange(a) if np.ndim(a) == 0 else np.asarray(a)
        indices = self.integers(len(options), size=size) if p is None else Categorical(p).sample(size, self)
        return lookup(options, indices)

    def multinomial(self, n: Array, pvals: Array, size: Size = None) -> Array:
        probabilities = _checked(pvals, PROBABILITY, "pvals of rng.multinomial")
        shape = _shape(size, n, probabilities[..., 0])
        counts = []
        n_left = as_array(n)
        unspent = 1.0
        for k in range(probabilities.shape[-1] - 1):  # As in NumPy, the last category takes whatever is left.
            probability = probabilities[..., k]
            counts.append(self.binomial(n_left, np.where(probability < unspent, probability / unspent, 1.0), shape))
            n_left = n_left - counts[-1]
            unspent = unspent - probability
        require(unspent, Rule(-1e-12, 1.0, "at least 0"), "what pvals of rng.multinomial leave for the last category")
        return np.stack([*counts, n_left], axis=-1)

    def _scaled(self, scale: Array, draws: Array) -> Array:
        return _checked(scale, NOT_NEGATIVE, "the scale of a draw") * draws

    def _log_gamma(self, a: Array, shape: tuple[int, ...]) -> Array:
        """Draw the logarithm of a gamma variable, since the variable itself underflows for a small shape."""
        a = _checked(a, POSITIVE, "a shape of rng.beta")
        return np.log(self.standard_gamma(a + 1, shape)) - self.standard_exponential(shape) / a
