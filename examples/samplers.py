"""Rejection and importance sampling: where they shine, and how they fail. Draws output/samplers.png."""

import warnings

import numpy as np
from figures import BLUE, GREY, ORANGE, panels, save

import smc
from smc import sampling

figure, (cost, envelope, bias, tails) = panels(2, 2, (10, 7.5))

# Rejection from a Gaussian only 1% wider than the target still fails in many dimensions.
dimensions, rates = np.array([1, 100, 300, 600, 1000]), []
for D in dimensions:
    options = {"log_bound": D * np.log(1.01 * np.sqrt(2 * np.pi)), "n_samples": 20, "rng": 0}
    sample = sampling.rejection(lambda x: -0.5 * (x * x).sum(axis=1), smc.Normal(np.zeros(D), 1.01), **options)
    rates.append(sample.acceptance_rate)
print(f"Rejection at D = 1,000 accepts one in {1 / rates[-1]:,.0f}; in theory, one in {1.01**1000:,.0f}")
cost.semilogy(dimensions, 1.01**-dimensions, color=GREY, label="$1.01^{-D}$")
cost.semilogy(dimensions, rates, "o", color=BLUE, label="measured")
cost.set(title="Rejection decays with dimension", xlabel="dimension D", ylabel="acceptance rate")

# In one dimension, a log-concave target builds its own envelope.
sample, grid = sampling.adaptive_rejection(lambda x: 2 * np.log(x) - x, domain=(0, np.inf), rng=0), np.linspace(0, 12)
envelope.hist(sample.samples, grid, density=True, color=BLUE, alpha=0.5, label="draws")
envelope.plot(grid, grid**2 * np.exp(-grid) / 2, color=ORANGE, label="Gamma(3) density")
envelope.set(title=f"Adaptive rejection keeps {sample.acceptance_rate:.1%}", xlabel="x", ylabel="density")

# A proposal proportional to p f gives the mean of f with no error at all.
value, se = sampling.importance(smc.Gamma(3, rate=2).logpdf, smc.Gamma(4, rate=2), normalized=True, rng=0).expectation()
print(f"The mean of Gamma(3, rate 2) from the ideal proposal: {value:.12f} ± {se:.0e}")

# Self-normalising costs a bias of order 1 / n. The term subtracted has mean zero, and removes most of the noise.
sizes, rng, biases = np.array([2, 5, 15, 50]), np.random.default_rng(0), []
for n in sizes:
    runs = [
        sampling.importance(lambda x: np.log(x + 0.5), smc.Uniform(0, 1), n_samples=n, rng=rng) for _ in range(1500)
    ]
    biases.append(
        7 / 12 - np.mean([r.expectation().value - np.mean((r.samples + 0.5) * (r.samples - 7 / 12)) for r in runs])
    )
bias.loglog(sizes, 11 / 144 / sizes, color=GREY, label="theory, 0.076 / n")
bias.loglog(sizes, biases, "o", color=BLUE, label="measured")
bias.set_xticks(sizes, sizes)
bias.set_xticks([], minor=True)
bias.set(title="Self-normalised bias", xlabel="draws n", ylabel="size of the bias")

# A proposal narrower than the target gives heavy-tailed weights, which Pareto k detects.
widths, shapes, warned = np.array([0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]), [], []
for width in widths:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        shapes.append(
            sampling.importance(smc.Normal(0, 1).logpdf, smc.Normal(0, width), n_samples=10**5, rng=0).pareto_k
        )
    warned.append(bool(caught))
tails.axhline(0.7, color=GREY, linestyle="--")
tails.plot(widths[warned], np.compress(warned, shapes), "X", color=ORANGE, markersize=8, label="warned")
tails.plot(widths[np.invert(warned)], np.compress(np.invert(warned), shapes), "o", color=BLUE, label="no warning")
tails.set(title="Narrow proposals", xlabel="width of the proposal, for a target of width 1", ylabel="Pareto k")

save(figure, "samplers")
