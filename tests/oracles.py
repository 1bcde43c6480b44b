"""Independent answers to compare with, and tolerances taken from standard errors."""

import ctypes
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smc
from smc.distributions.generator import TracingGenerator, symbolic_source
from smc.engine.cloud import new_key
from smc.engine.interpreter import interpret
from smc.engine.opcodes import STRIDE
from smc.engine.tape import lower
from smc.kernels.weights import BLOCK
from smc.particle.options import Options
from smc.particle.running import Filter
from smc.ssm.model import specify
from smc.ssm.schedule import Schedule
from smc.tracing.graph import STATE, Graph
from smc.tracing.symbol import Symbol, pack, per_particle

REFERENCE_DATA = Path(__file__).parents[2] / "shared" / "data"
RARE = 1e-4  # the p-value under which a statistical test fails


def reference_file(name):
    if not REFERENCE_DATA.is_dir():
        pytest.skip("the reference data are not distributed with the project; they belong in ../shared/data")
    return REFERENCE_DATA / name


def reference_frame(name, **options):
    return pd.read_csv(reference_file(f"{name}.csv"), **options)


def assert_mean(draws, expected, slack=0.0):
    """The mean of independent draws is within the interval that a correct method leaves once in 10,000 times."""
    draws = np.asarray(draws, dtype=float)
    limit = stats.t.isf(RARE / 2 / draws[0].size, len(draws) - 1) * stats.sem(draws) + slack
    assert np.all(np.abs(draws.mean(axis=0) - expected) <= limit), (draws.mean(axis=0), expected, limit)


def assert_filter_matches(model, data, engine, exact=None, n_particles=4000, n_runs=16, **options):
    """The particle filter's likelihood, means and deviations are the exact ones, within Monte Carlo error."""
    exact = exact or smc.kalman_filter(model, data)
    options |= {"n_particles": n_particles, "engine": engine, "quantiles": ()}
    runs = [smc.particle_filter(model, data, rng=seed, **options) for seed in range(n_runs)]
    assert_mean([np.exp(run.log_likelihood - exact.log_likelihood) for run in runs], 1.0, slack=1e-9)
    rounding = 1e-14 * np.abs(exact.mean.to_numpy())
    assert_mean([run.mean for run in runs], exact.mean.to_numpy(), slack=rounding)
    assert_mean([run.std for run in runs], exact.std.to_numpy(), slack=rounding)


def many_log_likelihoods(model, data, n_runs, **options):
    """Many filters, of four particles by default, on one back end, which spares tracing the model for each."""
    defaults = {"n_particles": 4, "method": "bootstrap", "resampling": "systematic", "ess_threshold": 0.8}
    options, rng = Options(**defaults | {"engine": "compiled", "n_threads": 1} | options), np.random.default_rng(0)
    run = Filter(Schedule.on_data(specify(model), data, "filter"), options).start(0, options.settings(None))
    totals = np.empty(n_runs)
    for k in range(n_runs):
        run.restart(new_key(rng))
        totals[k] = run.advance().log_likelihoods.sum()
    return totals


def on_tape(function, *arrays, n=None, key=0, row=0, sub_step=0):
    """``function(*arrays)`` by the interpreter, NaN and all. With `n`, the function also takes a size and an rng."""
    graph, columns, symbols = Graph(), [], []
    graph.begin(131)
    for array in arrays:
        terms = [graph.node(STATE, detail=len(columns) + k) for k in range(array[0].size)]
        symbols.append(Symbol(graph, pack(terms, (1, *array.shape[1:])), array.dtype, 0))
        columns.extend(array.reshape(len(array), -1).T)
    with np.errstate(all="ignore"):
        extras = [] if n is None else [131, TracingGenerator(symbolic_source(graph))]
        result = per_particle(graph, function(*symbols, *extras))
    outputs, n = list(result.terms.flat), n or len(arrays[0])
    tape = lower(graph, outputs, None, [], max(len(columns), len(outputs)))
    run = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 5, *[ctypes.c_int64] * 5)(interpret.compiled.address)
    registers, out = np.zeros((tape.n_registers, STRIDE)), np.empty((len(outputs), n))
    memory = tape.instructions.ctypes.data, tape.constants.ctypes.data, None, registers.ctypes.data, None
    for first in range(0, n, BLOCK):
        size = min(BLOCK, n - first)
        for register, column in zip(registers, columns, strict=False):
            register[:size] = column[first : first + size]
        run(*memory, key, row, sub_step, first, size)
        out[:, first : first + size] = registers[: len(outputs), :size]
    return out.T.reshape(n, *result.shape[1:]).astype(result.dtype)


def fit_p_value(draws, law):
    """A chi-squared test against a SciPy law, with cells out to one in 30,000 in each tail."""
    tails = np.array([3e-5, 3e-4, 3e-3, 0.015])
    edges = np.unique(law.ppf(np.concatenate([tails, np.linspace(0.05, 0.95, 19), 1 - tails])))
    expected = np.diff([0, *law.cdf(edges), 1]) * len(draws)
    counts = np.bincount(np.searchsorted(edges, draws), minlength=len(expected))
    possible = expected > 1e-9
    if counts[~possible].any():
        return 0.0
    return stats.chi2.sf(((counts - expected)[possible] ** 2 / expected[possible]).sum(), possible.sum() - 1)


def condition_jointly(m0, P0, Fs, Qs, H, R, y):
    """Filtered and smoothed moments and the log-likelihood, by conditioning the joint Gaussian in 80 digits."""
    with mpmath.workdps(80):
        exact = np.vectorize(mpmath.mpf, otypes=[object])
        m0, P0, Fs, Qs, H, R = map(exact, (m0, P0, Fs, Qs, H, R))
        T, k, d = *y.shape, len(m0)
        mean, cov = exact(np.zeros(T * d)), exact(np.zeros((T * d, T * d)))
        mean[:d], cov[:d, :d] = m0, P0
        for t in range(1, T):
            now, before = slice(t * d, t * d + d), slice(t * d - d, t * d)
            mean[now] = Fs[t] @ mean[before]
            cov[now, : t * d] = Fs[t] @ cov[before, : t * d]
            cov[: t * d, now] = cov[now, : t * d].T
            cov[now, now] = Fs[t] @ cov[before, before] @ Fs[t].T + Qs[t]
        lift = np.vstack([np.eye(T * d), np.kron(np.eye(T), H)])
        mean, cov = lift @ mean, lift @ cov @ lift.T
        cov[T * d :, T * d :] += np.kron(np.eye(T), R)

        def moments(t):
            span = slice(t * d, t * d + d)
            return mean[span].astype(float), cov[span, span].astype(float)

        log_likelihood, filtered = 0, []
        for t in range(T):
            for j in np.flatnonzero(~np.isnan(y[t])):
                at = T * d + t * k + j
                residual, variance = y[t, j] - mean[at], cov[at, at]
                log_likelihood -= (mpmath.log(2 * mpmath.pi * variance) + residual**2 / variance) / 2
                mean, cov = mean + cov[at] * (residual / variance), cov - np.outer(cov[at], cov[at] / variance)
            filtered.append(moments(t))
        return float(log_likelihood), filtered, [moments(t) for t in range(T)]


def assert_within_error(estimate, expected):
    """An estimate that reports its own standard error is within 4.5 of them."""
    assert np.all(np.abs(estimate.value - np.asarray(expected)) <= 4.5 * estimate.se + 1e-12), (estimate, expected)


def assert_moments(posterior, means, stds=None):
    """A posterior has converged, and has these means and deviations within its Monte Carlo error."""
    assert posterior.converged
    assert_within_error(posterior.expectation(lambda draws: draws), means)
    if stds is not None:
        assert_within_error(posterior.expectation(lambda draws: (draws - means) ** 2), np.square(stds))


def on_a_grid(grid, start, move, likelihoods):
    """The log-likelihood and the filtered and smoothed means of a scalar model, by quadrature.

    `start` is a density on the grid, ``move[i, j]`` that of going from point i to j, and `likelihoods` one a row.
    """
    width, filtered, total = grid[1] - grid[0], [], 0.0
    for likelihood in likelihoods:
        joint = (filtered[-1] @ move if filtered else start) * width * likelihood
        total += np.log(joint.sum())
        filtered.append(joint / joint.sum())
    smoothed, later = [], np.ones(len(grid))
    for weights, likelihood in zip(filtered[::-1], likelihoods[::-1], strict=True):
        smoothed.insert(0, weights * later / (weights @ later))
        later = move @ (later * likelihood)
    return total, np.array(filtered), np.array(smoothed)
