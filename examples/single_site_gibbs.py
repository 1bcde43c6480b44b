"""Why particles suit sequential data: single-site Gibbs and the particle smoother, at equal time, on a slow walk.

Gibbs redraws each state given its two neighbours, which hold it almost still when the states move little. The
smoother draws whole paths. Kalman gives the exact answer.
"""

import time

import numpy as np
from figures import BLUE, GREY, ORANGE, panels, save

import smc

N_ROWS, STEP, NOISE = 400, 0.01, 1.0
gauge = smc.LinearGaussianObservation(1, NOISE**2, columns=["y"])
model = smc.StateSpaceModel({"x": smc.Normal(0, 1)}, smc.LinearGaussianTransition(1, STEP**2), gauge)
_, data = model.simulate(N_ROWS, rng=0)
exact = smc.kalman_smoother(model, data)


def gibbs(seconds, rng):
    """Even rows are independent given the odd ones, so each half of a sweep is one NumPy call."""
    y, padded, draws = data.y.to_numpy(), np.zeros(N_ROWS + 2), []
    precision = np.full(N_ROWS, 2 / STEP**2 + 1 / NOISE**2)
    precision[[0, -1]] += np.array([1, 0]) - 1 / STEP**2
    stop = time.perf_counter() + seconds
    while time.perf_counter() < stop:
        for half in (slice(0, None, 2), slice(1, None, 2)):
            pull = (padded[:-2][half] + padded[2:][half]) / STEP**2 + y[half] / NOISE**2
            padded[1:-1][half] = rng.normal(pull / precision[half], precision[half] ** -0.5)
        draws.append(padded[1:-1].copy())
    return np.array(draws[len(draws) // 2 :])


smc.particle_smoother(model, data[:2], rng=0)  # loads the kernels
began = time.perf_counter()
smoothed = smc.particle_smoother(model, data, n_particles=20_000, rng=0)
seconds = time.perf_counter() - began
draws = gibbs(seconds, np.random.default_rng(0))

figure, sides = panels(1, 2, (10, 3.8), sharey=True)
answers = {
    f"Single-site Gibbs, {2 * len(draws):,} sweeps": (draws.mean(axis=0), *np.quantile(draws, [0.05, 0.95], axis=0)),
    "Particle smoother": (smoothed.mean.x, smoothed.quantile(0.05).x, smoothed.quantile(0.95).x),
}
for axes, colour, (name, (mean, low, high)) in zip(sides, (ORANGE, BLUE), answers.items(), strict=True):
    axes.fill_between(data.index, low, high, color=colour, alpha=0.25, linewidth=0)
    axes.plot(data.index, mean, color=colour, label="mean and 90% band")
    axes.plot(exact.mean.x, color=GREY, label="exact")
    for level in (0.05, 0.95):
        axes.plot(exact.quantile(level).x, color=GREY, linestyle=":")
    axes.set(title=f"{name}, in {seconds:.1f} s", xlabel="row")
    print(f"{name}: the mean is off by {np.sqrt(np.mean(((mean - exact.mean.x) / exact.std.x) ** 2)):.2f} deviations")
sides[0].set_ylabel("state")
save(figure, "single_site_gibbs")
