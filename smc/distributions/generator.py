"""The stand-in for `numpy.random.Generator` during a trace. Its methods reduce to the tape's six laws."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from smc.angles import wrap
from smc.distributions.discrete import Categorical
from smc.distributions.multivariate import MultivariateNormal
from smc.distributions.symmetric import laplace_icdf
from smc.tracing.checks import NOT_NEGATIVE, POSITIVE, PROBABILITY, require, require_whole
from smc.tracing.graph import Graph, Rule, UntraceableError
from smc.tracing.symbol import Symbol, as_array, elementwise, lift, per_particle
from smc.tracing.tables import lookup
from smc.tracing.ufuncs import FLOAT, INT

Source = Callable[..., Any]  # (law, shape, dtype, *parameters) -> draws

# Each law of the tape, and the method of a real generator that draws it.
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
    """Draws that become nodes of a graph."""

    def source(law: str, shape: tuple[int, ...], dtype: np.dtype, *parameters: Any) -> Symbol:
        if shape[:1] != (graph.n_particles,):
            raise UntraceableError(f"a draw of shape {shape}, which is not one for each particle (pass size=len(x))")
        frame = Symbol(graph, np.full((1, *shape[1:]), 0.0, dtype=object), FLOAT, 0)
        operands = (lift(graph, parameter) for parameter in parameters)
        return per_particle(graph, elementwise(lambda g, _, *terms: g.draw(law, *terms), dtype, frame, *operands))

    return source


def _checked(value: Any, rule: Rule, subject: str) -> Any:
    array = as_array(value)
    require(array, rule, subject)
    return array


def _shape(size: Any, *parameters: Any) -> tuple[int, ...]:
    return np.broadcast_shapes(*(as_array(p).shape for p in parameters)) if size is None else np.broadcast_shapes(size)


class TracingGenerator:
    """Has the common methods of `numpy.random.Generator`, with the same parameters and laws."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UntraceableError(f"rng.{name}")

    def random(self, size: Any = None) -> Any:
        return self._source("uniform", _shape(size), FLOAT)

    def standard_normal(self, size: Any = None) -> Any:
        return self._source("normal", _shape(size), FLOAT)

    def standard_gamma(self, shape: Any, size: Any = None) -> Any:
        return self._source("gamma", _shape(size, shape), FLOAT, _checked(shape, NOT_NEGATIVE, "a gamma shape"))

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        return self._source("poisson", _shape(size, lam), INT, _checked(lam, _COUNTABLE, "a Poisson mean"))

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        n, p = _checked(n, _COUNTABLE, "a binomial n"), _checked(p, PROBABILITY, "a binomial p")
        if n.ndim:  # NumPy truncates a single float
            require_whole(n, "a binomial n")
        return self._source("binomial", _shape(size, n, p), INT, n.astype(INT), p)

    def vonmises(self, mu: Any, kappa: Any, size: Any = None) -> Any:
        kappa = _checked(kappa, NOT_NEGATIVE, "kappa of rng.vonmises")
        return wrap(mu + self._source("von_mises", _shape(size, mu, kappa), FLOAT, kappa))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        width = _checked(as_array(high) - as_array(low), NOT_NEGATIVE, "high - low of rng.uniform")
        return low + width * self.random(_shape(size, width))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + self._scaled(scale, self.standard_normal(_shape(size, loc, scale)))

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return np.exp(self.normal(mean, sigma, size))

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + self._scaled(scale, laplace_icdf(self.random(_shape(size, loc, scale))))

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + self._scaled(scale, special.logit(self.random(_shape(size, loc, scale))))

    def standard_exponential(self, size: Any = None) -> Any:
        return -np.log(self.random(size))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._scaled(scale, self.standard_exponential(_shape(size, scale)))

    def standard_cauchy(self, size: Any = None) -> Any:
        return np.tan(math.pi * (self.random(size) - 0.5))

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return self._scaled(scale, self.standard_gamma(shape, _shape(size, shape, scale)))

    def chisquare(self, df: Any, size: Any = None) -> Any:
        return 2 * self.standard_gamma(_checked(df, POSITIVE, "df") / 2, size)

    def standard_t(self, df: Any, size: Any = None) -> Any:
        return self.standard_normal(_shape(size, df)) / np.sqrt(self.chisquare(df, size) / df)

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        shape = _shape(size, a, b)
        return special.expit(self._log_gamma(a, shape) - self._log_gamma(b, shape))

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        p = _checked(p, PROBABILITY, "p of rng.negative_binomial")
        return self.poisson(self.gamma(_checked(n, POSITIVE, "n of rng.negative_binomial"), (1 - p) / p, size))

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None) -> Any:
        return MultivariateNormal(mean, cov).sample(size, self)

    def integers(self, low: Any, high: Any = None, size: Any = None, *, endpoint: bool = False) -> Any:
        low, high = (0, low) if high is None else (low, high)
        low, high = as_array(low).astype(INT), as_array(high).astype(INT)
        count = _checked(high - low + endpoint, Rule(1, 2**32, "from 1 to 2**32"), "the range of rng.integers")
        return low + np.floor(count * self.random(_shape(size, count))).astype(INT)

    def choice(self, a: Any, size: Any = None, *, p: Any = None) -> Any:
        options = np.arange(a) if np.ndim(a) == 0 else np.asarray(a)
        return lookup(
            options, self.integers(len(options), size=size) if p is None else Categorical(p).sample(size, self)
        )

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        shares = _checked(pvals, PROBABILITY, "pvals of rng.multinomial")
        shape = _shape(size, n, shares[..., 0])
        counts, left, unspent = [], as_array(n), 1.0
        for k in range(shares.shape[-1] - 1):  # as in NumPy, the last category takes whatever is left
            share = shares[..., k]
            counts.append(self.binomial(left, np.where(share < unspent, share / unspent, 1.0), shape))
            left, unspent = left - counts[-1], unspent - share
        require(unspent, Rule(-1e-12, 1.0, "at least 0"), "what pvals of rng.multinomial leave for the last category")
        return np.stack([*counts, left], axis=-1)

    def _scaled(self, scale: Any, draws: Any) -> Any:
        return _checked(scale, NOT_NEGATIVE, "the scale of a draw") * draws

    def _log_gamma(self, a: Any, shape: tuple[int, ...]) -> Any:
        """The logarithm of a gamma draw, which itself underflows for a small shape."""
        a = _checked(a, POSITIVE, "a shape of rng.beta")
        return np.log(self.standard_gamma(a + 1, shape)) - self.standard_exponential(shape) / a
