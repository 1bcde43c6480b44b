"""Turns a live particle filter's belief into estimates: of its latest row, and of the rows within its lag."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from smc import weights
from smc.engine.history import History
from smc.engine.row_results import quantiles_by_level
from smc.live.particle_belief import ParticleBelief
from smc.particle.fixed_lag import smooth_by_descendants
from smc.particle.marginal import VARIANCES, Marginal
from smc.particle.marginal_links import LinkedMarginal
from smc.particle.marginal_smoothing import draw_marginal_paths
from smc.particle.options import METHODS
from smc.particle.smoothed_summaries import Summaries
from smc.results.estimate import ParticleEstimate, SmoothedEstimate, check_level
from smc.results.mixture import mixture_quantile
from smc.ssm.layout import Layout

_LEVELS = np.array([0.05, 0.95])
_MOST_PATHS = 2000
_METROPOLIS_STEPS = 4


class Description(NamedTuple):
    """A method; a belief's `states`, of shape (states, n), and their `weights`; and the `fields` that date them."""

    layout: Layout
    method: str
    marginal: Marginal | None
    states: np.ndarray
    weights: np.ndarray
    fields: dict[str, Any]


def quantile(described: Description, belief: ParticleBelief, q: float) -> np.ndarray:
    """Return each state's quantile. That of a state which is integrated out is the mixture's own, and not a draw's."""
    layout, _, marginal, states, shares, _ = described
    pairs = zip(states, layout.angular(), strict=True)
    found = np.array(
        [weights.quantiles(column, shares, check_level(q), angular=is_angle) for column, is_angle in pairs]
    )
    if marginal is not None and belief.cloud is not None:
        table = belief.cloud.particles
        stds = np.sqrt(table[marginal.extended().columns[VARIANCES]])
        found[marginal.linear] = mixture_quantile(shares[None], table[marginal.linear].T[None], stds.T[None], q)[0]
    return found


def filtered(described: Description, belief: ParticleBelief) -> ParticleEstimate:
    layout, method, _, states, shares, _ = described
    frequencies = {}
    for label, column, dtype in zip(layout.labels, states, layout.column_dtypes(belief.dtypes), strict=True):
        if dtype.kind != "f":
            values, places = np.unique(column[shares > 0], return_inverse=True)
            frequencies[label] = values.astype(dtype), np.bincount(places, shares[shares > 0])[None]
    mean, std, mcse = belief.moments[:, None]
    return ParticleEstimate(
        f"{METHODS[method]} particle filter",
        **_common_fields(described, belief),
        _mean=mean,
        _std=std,
        _mcse=mcse,
        _ess=np.array([belief.ess]),
        _quantiles={float(level): quantile(described, belief, level)[None] for level in _LEVELS},
        _frequencies=frequencies,
    )


def with_room_for_links(belief: ParticleBelief, linked: LinkedMarginal) -> ParticleBelief:
    if belief.cloud is None:
        return belief
    n_states, table = len(linked.layout.labels), belief.cloud.particles
    room = np.zeros((len(linked.extended().labels) - len(table), table.shape[1]))
    return belief._replace(cloud=belief.cloud._replace(particles=np.vstack([table[:n_states], room, table[n_states:]])))


def smoothed(
    described: Description,
    latest: ParticleBelief,
    history: History,
    has_moved: np.ndarray,
    linked: LinkedMarginal | None,
    refiltered: ParticleBelief,
    rng: np.random.Generator,
) -> SmoothedEstimate:
    """Weigh each row's particles by their descendants, or draw paths back through a Rao-Blackwellised filter's links.

    `history` belongs to a second run over the rows, which ended in the belief `refiltered`.
    """
    layout, index = described.layout, described.fields["_index"]
    n_rows = len(index)
    history = History(*(np.ascontiguousarray(ring[-n_rows:]) for ring in history))
    n_paths = n_particles = history.weights.shape[1]
    if linked is not None:
        n_paths = min(n_particles, _MOST_PATHS)
    summaries = Summaries(layout, n_rows, lambda row: f"row {index[row]}", _LEVELS, n_paths, latest.dtypes)
    if linked is None:
        smooth_by_descendants(history, summaries)
    else:
        assert refiltered.cloud is not None
        last = np.asarray(rng.choice(n_particles, n_paths, p=history.weights[-1]))
        states = linked.realise(refiltered.cloud.particles[:, last], None, rng)
        paths = draw_marginal_paths(linked, has_moved[-n_rows:], history, last, states, _METROPOLIS_STEPS, rng)
        summaries.add(0, history.particles, history.weights, paths)
    summaries.warn_of_collapse(n_paths, "Use a shorter lag, or more particles.")
    return SmoothedEstimate(
        f"{METHODS[described.method]} fixed-lag particle smoother",
        **_common_fields(described, latest),
        _mean=summaries.table[..., 0],
        _std=summaries.table[..., 1],
        _mcse=np.full((n_rows, len(layout.labels)), np.nan),
        _ess=summaries.effective,
        _quantiles=quantiles_by_level(summaries.table, _LEVELS),
        _frequencies=summaries.tallies.frequencies(layout.labels, layout.column_dtypes(latest.dtypes)),
        _n_distinct=summaries.n_distinct,
    )


def _common_fields(described: Description, belief: ParticleBelief) -> dict[str, Any]:
    layout, _, marginal, states, shares, fields = described
    return fields | {
        "angles": layout.angle_labels(),
        "engine": "compiled" if belief.reason is None else "numpy",
        "engine_reason": belief.reason,
        "linear_states": () if marginal is None else tuple(layout.labels[k] for k in marginal.linear),
        "log_likelihood_se": belief.log_likelihood_se,
        "_labels": tuple(layout.labels),
        "_particles": layout.frame(states, belief.dtypes),
        "_weights": shares,
        "_has_failed": belief.cloud is not None and belief.cloud.has_failed,
    }
