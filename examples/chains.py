"""Markov chains and MCMC: convergence, the cost of a random walk, and distant modes. Draws output/chains.png."""

import warnings

import numpy as np
from figures import BLUE, GREEN, GREY, ORANGE, agreement, panels, save

import smc
from smc import mcmc

figure, (powers, walk, modes, rates) = panels(2, 2, (10, 7.5))

# The Metropolis-Hastings kernel for any proposal satisfies detailed balance, and forgets its start geometrically.
target = np.array([0.1, 0.5, 0.15, 0.25])
proposal = np.array([[0.1, 0.6, 0.2, 0.1], [0.05, 0.15, 0.8, 0.0], [0.1, 0.1, 0.1, 0.7], [0.6, 0.2, 0.2, 0.0]])
flows = np.minimum(target[:, None] * proposal, target * proposal.T)
chain = smc.markov.MarkovChain((flows + np.diag(target - flows.sum(axis=1))) / target[:, None])
print(f"Detailed balance: {chain.is_reversible}; stationary law {chain.stationary}; mixing time {chain.mixing_time()}")
steps = np.arange(0, 81, 5)
powers.semilogy(steps, (1 - chain.spectral_gap) ** steps, color=GREY, label="second eigenvalue to the power t")
powers.semilogy(
    steps, [abs(chain.distribution(t) - target).sum() / 2 for t in steps], "o", color=BLUE, label="measured"
)
powers.set(title="A finite chain converges", xlabel="steps t", ylabel="distance from the stationary law")


def autocorrelation_time(ratio, thin=1, **options):
    with warnings.catch_warnings(action="ignore", category=smc.ConvergenceWarning):  # slowness is the point
        posterior = mcmc.metropolis(
            lambda a, b: -(a**2 + (b / ratio) ** 2) / 2, {"a": 0, "b": 0}, thin=thin, rng=0, **options
        )
    return thin * len(posterior.draws) / posterior.summary().ess_bulk["b"]


# A step fixed at the smallest length scale must diffuse along the largest. A learnt covariance need not.
ratios = np.array([2, 4, 6, 9])
fixed = [autocorrelation_time(ratio, thin=ratio**2 // 2, step_size=1.0, n_warmup=2000) for ratio in ratios]
walk.loglog(ratios, fixed[1] * (ratios / 4) ** 2, color=GREY, label="slope 2")
walk.loglog(ratios, fixed, "o", color=ORANGE, label="fixed step")
walk.loglog(ratios, [autocorrelation_time(ratio) for ratio in ratios], "s", color=BLUE, label="learnt in warm-up")
walk.set_xticks(ratios, ratios)
walk.set_xticks([], minor=True)
walk.set(title="Random-walk Metropolis", xlabel="ratio of length scales", ylabel="autocorrelation time (steps)")


def two_modes(x):
    return np.logaddexp(np.log(0.3) - (x + 10) ** 2 / 2, np.log(0.7) - (x - 10) ** 2 / 2)


samples = {
    "Metropolis": mcmc.metropolis(two_modes, {"x": -10.0}, rng=0).draws.x,
    "parallel tempering": mcmc.parallel_tempering(two_modes, {"x": -10.0}, rng=0).draws.x,
    "tempered SMC": smc.sampling.tempered_smc(two_modes, smc.Uniform(-50, 50), rng=0).resample(rng=0),
}
for (name, draws), colour, line in zip(samples.items(), (ORANGE, BLUE, GREEN), ("-", "-", "--"), strict=True):
    label = f"{name}: {np.mean(draws < 0):.2f} on the left"
    print(label)
    modes.hist(
        draws, np.linspace(-15, 15, 90), density=True, histtype="step", color=colour, linestyle=line, label=label
    )
modes.set(title="Two modes, of masses 0.3 and 0.7", xlabel="x", ylabel="density", ylim=(0, 0.56))

# Gibbs on failure rates that share a gamma prior, whose own rate is unknown, beside quadrature over that rate.
hours = np.array([90.0, 15, 60, 125, 5, 30, 1, 10])
failures = np.random.default_rng(0).poisson(hours * np.geomspace(0.05, 2, 8))
updates = {
    "theta": lambda beta: smc.Gamma(0.7 + failures, rate=beta + hours),
    "beta": lambda theta: smc.Gamma(1 + 0.7 * 8, rate=1 + theta.sum()),
}
summary = mcmc.gibbs(updates, {"theta": np.ones(8), "beta": 1.0}, rng=0).summary().iloc[:8]
beta = np.linspace(1e-3, 15, 3000)[:, None]
log_density = (0.7 * np.log(beta) - (0.7 + failures) * np.log(beta + hours)).sum(axis=1) - beta[:, 0]
exact = smc.weights.normalize(log_density).weights @ ((0.7 + failures) / (beta + hours))
agreement(rates, "Gibbs on a hierarchy", {"failure rates": (exact, summary["mean"], summary.mcse)})

save(figure, "chains")
