"""The defensive filter's weights must undo its wide draws and its resampling by bands."""

import numpy as np
import pytest
from scipy import stats

import smc
from smc.particle import defensive
from smc.particle.options import Options
from smc.particle.running import Filter
from smc.ssm.model import specify
from smc.ssm.schedule import Schedule
from tests.builders import custom
from tests.oracles import on_a_grid

GRID = np.linspace(-25, 25, 2501)
Y = np.array([0.5, np.nan, 2.5, 1.0])
MOVES = {
    "normal": (smc.Normal, stats.norm),
    "student": (lambda loc, scale: smc.StudentT(4, loc, scale), stats.t(4)),
    "laplace": (smc.Laplace, stats.laplace),
}


def likelihood_ratios(kind, method, engine, n_runs=600):
    distribution, standard = MOVES[kind]
    model = custom(lambda x, step: {"x": distribution(x.x, 0.5)}, lambda x, step: {"y": smc.StudentT(5, x.x, 1.0)})
    likelihoods = np.nan_to_num(stats.t.pdf(Y[:, None], 5, GRID), nan=1.0)
    exact, _, _ = on_a_grid(GRID, stats.norm.pdf(GRID), standard.pdf((GRID - GRID[:, None]) / 0.5) / 0.5, likelihoods)
    plain = Filter(Schedule.on_data(specify(model), Y, "filter"), Options(12, method, engine=engine))
    bold, rng, totals = plain.made_defensive(), np.random.default_rng(0), []
    for key in range(n_runs):
        run = bold.start(key, bold.options.settings(np.zeros(0)))
        defensive.advance_defensively(run, rng)
        totals.append(run.results.log_likelihoods.sum())
    return np.exp(np.array(totals) - exact)


@pytest.mark.thorough
@pytest.mark.parametrize("engine", ["compiled", "numpy"])
@pytest.mark.parametrize(
    ("kind", "method"),
    [*((kind, "bootstrap") for kind in MOVES), ("student", "rao_blackwell"), ("normal", "auxiliary")],
)
def test_the_likelihood_is_unbiased_with_few_particles(kind, method, engine):
    ratios = likelihood_ratios(kind, method, engine, 600 if engine == "compiled" else 200)
    assert ratios.mean() == pytest.approx(1, abs=4 * stats.sem(ratios)) and stats.sem(ratios) < 0.1


def test_a_wrong_weight_would_be_seen(monkeypatch):
    monkeypatch.setitem(defensive._WIDENINGS, "normal", lambda draw, is_wide: (draw() * (1 + 9 * is_wide), 0 * is_wide))
    ratios = likelihood_ratios("normal", "bootstrap", "compiled")
    assert abs(ratios.mean() - 1) > 4 * stats.sem(ratios)
