"""A Bayesian network, a field and a Boltzmann machine beside enumeration, and Monte Carlo EM beside exact EM."""

import itertools

import numpy as np
import pandas as pd
from figures import BLUE, GREY, agreement, panels, save
from scipy.special import softmax

import smc

figure, (garden, ising, boltzmann, mixture) = panels(2, 2, (10, 7.5))
rng = np.random.default_rng(0)


def every_state(n):
    return np.array(list(itertools.product([0, 1], repeat=n)))


# The grass is wet. Was it cloudy, was the sprinkler on, and did it rain?
nodes = {
    "cloudy": lambda: smc.Bernoulli(0.5),
    "sprinkler": lambda cloudy: smc.Bernoulli(smc.lookup([0.5, 0.1], cloudy)),
    "rain": lambda cloudy: smc.Bernoulli(smc.lookup([0.2, 0.8], cloudy)),
    "wet": lambda sprinkler, rain: smc.Bernoulli(smc.lookup([[0.01, 0.9], [0.9, 0.99]], sprinkler, rain)),
}
network, causes = smc.sampling.BayesianNetwork(nodes), ["cloudy", "sprinkler", "rain"]
c, s, r = every_state(3).T
exact = softmax(
    nodes["sprinkler"](c).logpdf(s) + nodes["rain"](c).logpdf(r) + nodes["wet"](s, r).logpdf(1)
) @ every_state(3)
results = {
    "logic sampling": network.logic_sampling({"wet": 1}, rng=rng),
    "likelihood weighting": network.likelihood_weighting({"wet": 1}, rng=rng),
    "Gibbs": network.gibbs({"wet": 1}, n_draws=1500, n_warmup=50, rng=rng),
}
agreement(
    garden, "Bayesian network", {name: (exact, *x.expectation(lambda d: d[causes])) for name, x in results.items()}
)

# A ring of eight spins that like to agree. The gradient of log Z is the probability of each table entry.
pairs = [(k, (k + 1) % 8) for k in range(8)]
tables = {(f"s{i}", f"s{j}"): 0.8 * np.eye(2) + rng.normal(0, 0.3, (2, 2)) for i, j in pairs}
field, spins = smc.mcmc.MarkovRandomField(tables), every_state(8)
p = softmax(sum(table[spins[:, i], spins[:, j]] for (i, j), table in zip(pairs, tables.values(), strict=True)))
exact = np.ravel([np.bincount(2 * spins[:, i] + spins[:, j], p) for i, j in pairs])
value, se = np.array(list(field.log_partition_gradient(field.sample(rng=rng)).values())).swapaxes(0, 1).reshape(2, -1)
agreement(ising, "Markov random field", {"gradient of log Z": (exact, value, se)})

W, a, b = rng.normal(size=(5, 4)), rng.normal(size=5), rng.normal(size=4)
machine, (v, h) = smc.mcmc.RestrictedBoltzmannMachine(W, a, b), np.hsplit(every_state(9), [5])
p = softmax(((v @ W) * h).sum(axis=1) + v @ a + h @ b)
value, se = machine.log_partition_gradient(machine.sample(rng=rng))["weights"]
agreement(
    boltzmann, "Boltzmann machine", {"gradient by the weights": (np.ravel((v.T * p) @ h), value.ravel(), se.ravel())}
)

# The means of two unit normals, mixed equally. The labels are latent.
y = np.concatenate([rng.normal(-1, 1, 40), rng.normal(1.5, 1, 40)])


def chances(means):
    return softmax(-((y[:, None] - means) ** 2) / 2, axis=1)[:, 1]


def maximize(labels):
    share = labels.mean(axis=0)
    return {"means": np.array([np.average(y, weights=1 - share), np.average(y, weights=share)])}


fit = smc.sampling.monte_carlo_em(
    lambda labels, means: -((y - means[labels]) ** 2).sum(axis=1) / 2,
    lambda n, rng, means: (rng.random((n, len(y))) < chances(means)).astype(int),
    {"means": [0.0, 0.2]},
    maximize=maximize,
    n_samples=20,
    rng=rng,
)
path = [np.array([0.0, 0.2])]
for _ in fit.history.index:
    path.append(maximize(chances(path[-1])[None])["means"])
print(f"EM: exact {path[-1].round(3)}, Monte Carlo {fit.parameters.to_numpy().round(3)}")
mixture.plot(pd.DataFrame(path[1:]), color=GREY, label=["exact EM", None])
mixture.plot(fit.history[["means[0]", "means[1]"]], "o", color=BLUE, label=["Monte Carlo EM", None])
title = f"EM, with the sample growing from 20 to {fit.history.n_samples.iloc[-1]:,}"
mixture.set(title=title, xlabel="iteration", ylabel="the two means")

save(figure, "graphical_models")
