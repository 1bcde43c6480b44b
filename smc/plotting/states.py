"""Figures of estimates: states in time, a track in the plane, the ESS, and the last particles."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from smc.plotting import style
from smc.plotting.style import BLACK, COLOURS, GREY, text
from smc.results.estimate import Estimate, ParticleEstimate

Named = Mapping[Any, Estimate]
_REACH = math.sqrt(-2 * math.log(0.1))  # of an ellipse that holds 90% of a normal law


def states(results: Named, names: list[Any], ax: Any, truth: pd.DataFrame | None) -> Any:
    axes, first = style.panels(ax, len(names), height=2.2 if len(names) < 3 else 1.4), next(iter(results.values()))
    paired = _readings_of(first)
    for one, name in zip(axes, names, strict=True):
        for column in paired.get(name, ()):
            style.dots(one, style.times(first._evidence.index), first._evidence.readings[column], "readings")
        for (label, estimate), pen in zip(results.items(), style.pens(), strict=False):
            if name in estimate._labels:
                t, (low, high, words) = style.times(estimate._index), _band(estimate, name)
                mean = estimate._mean[:, estimate._labels.index(name)]
                if name in estimate.angles:  # so that the line does not jump at pi
                    turns = np.unwrap(np.nan_to_num(mean)) - np.nan_to_num(mean)
                    mean, low, high = mean + turns, low + turns, high + turns
                style.band(one, t, low, high, pen["color"])
                marker = "o" if len(t) == 1 else ""
                style.line(one, t, mean, label=f"{text(label)}, {words}", linewidth=1.4, marker=marker, **pen)
        if truth is not None and name in truth:
            style.line(one, style.times(truth.index), truth[name].to_numpy(float), color=BLACK, lw=0.8, label="truth")
        one.set_ylabel(text(name))
    style.label_time(axes[-1], first._index)
    return style.finish(axes)


def _band(estimate: Estimate, name: Any) -> tuple[np.ndarray, np.ndarray, str]:
    if len(levels := estimate._levels()) > 1:
        low, high = (estimate.quantile(level)[name].to_numpy() for level in (min(levels), max(levels)))
        return low, high, f"{100 * (max(levels) - min(levels)):.3g}% band"
    mean, std = estimate.mean[name].to_numpy(), estimate.std[name].to_numpy()
    return mean - 1.645 * std, mean + 1.645 * std, "90% band if normal"


def _readings_of(estimate: Estimate) -> dict[Any, list[Any]]:
    """A column goes with the state of its own name, or else with one that it scatters around."""
    paired: dict[Any, list[Any]] = {}
    for column, values in estimate._evidence.readings.items():
        seen = ~np.isnan(values) & ~np.isnan(estimate._mean).any(axis=1)
        if column in estimate._labels:
            paired.setdefault(column, []).append(column)
        elif seen.any():
            misses = np.mean((values[seen, None] - estimate._mean[seen]) ** 2, axis=0)
            if misses.min() < 1.05 * values[seen].var():
                paired.setdefault(estimate._labels[misses.argmin()], []).append(column)
    return paired


def track(results: Named, names: list[Any], ax: Any, truth: pd.DataFrame | None) -> Any:
    from matplotlib.patches import Ellipse

    (one,), first, (x, y) = style.panels(ax, 1, height=3.8), next(iter(results.values())), names
    for estimate in results.values():
        paired = _readings_of(estimate)
        if x in paired and y in paired and (estimate is first or estimate._evidence.difference(first._evidence)):
            readings = estimate._evidence.readings
            style.dots(one, readings[paired[x][0]], readings[paired[y][0]], "readings")
    for (label, estimate), pen in zip(results.items(), style.pens(), strict=False):
        places = [estimate._labels.index(name) for name in names]
        mean = estimate._mean[:, places]
        words = f"{text(label)}, 90% regions" + " (uncorrelated)" * (estimate.cov is None)
        one.plot(*mean[style.telling(*mean.T)].T, label=words if len(results) <= 8 else None, linewidth=1.4, **pen)
        for row in np.unique(np.linspace(0, len(mean) - 1, 15).astype(int)):
            cov = np.diag(estimate._std[row] ** 2) if estimate.cov is None else estimate.cov[row]
            if np.isfinite(cov := cov[np.ix_(places, places)]).all():
                variances, directions = np.linalg.eigh(cov)
                angle, sizes = math.atan2(*directions[::-1, 0]), 2 * _REACH * np.sqrt(np.abs(variances))
                one.add_patch(
                    Ellipse(mean[row], *sizes, angle=math.degrees(angle), color=pen["color"], alpha=0.2, lw=0)
                )
    if truth is not None and x in truth and y in truth:
        one.plot(truth[x], truth[y], color=BLACK, linewidth=0.8, label="truth")
    one.set(xlabel=text(x), ylabel=text(y))
    one.locator_params(nbins=5)
    one.set_aspect("equal", adjustable="datalim")
    return style.finish(np.array([one]))


def ess(results: Mapping[Any, ParticleEstimate], ax: Any) -> Any:
    axes = style.panels(ax, 1)
    for (label, estimate), pen in zip(results.items(), style.pens(), strict=False):
        style.line(axes[0], style.times(estimate._index), estimate._ess, label=text(label), linewidth=1, **pen)
    axes[0].set(ylabel="effective sample size", ylim=(0, None))
    style.label_time(axes[0], estimate._index)
    return style.finish(axes)


def particles(estimate: ParticleEstimate, names: list[Any], ax: Any) -> Any:
    """Up to 3000 of them, chosen by their weights, so that the density of the dots is that of the law."""
    axes, cloud, weights = style.panels(ax, 1, height=3.2), estimate._particles, estimate._weights
    label = f"particles at {text(estimate._index[-1])}"
    if len(names) == 1:
        axes[0].hist(cloud[names[0]], 40, weights=weights, density=True, color=COLOURS[0], label=label)
    else:
        n = min(len(weights), 3000)
        chosen = cloud.iloc[np.minimum(np.searchsorted(np.cumsum(weights), (np.arange(n) + 0.5) / n), len(weights) - 1)]
        axes[0].scatter(
            chosen[names[0]], chosen[names[1]], 8, COLOURS[0], alpha=0.3, lw=0, label=label, rasterized=True
        )
        axes[0].plot(*estimate.mean[names].iloc[-1], "+", color=BLACK, markersize=12, label="mean")
    axes[0].set(xlabel=text(names[0]), ylabel=text(names[1]) if len(names) > 1 else "density")
    return style.finish(axes)


def differences(results: Named, reference: Estimate, names: list[Any], ax: Any) -> Any:
    """Each mean less the reference's, in the reference's deviations, with two Monte Carlo errors around zero."""
    axes = style.panels(ax, len(names), height=2.2 if len(names) < 3 else 1.4)
    for one, name in zip(axes, names, strict=True):
        k, t = reference._labels.index(name), style.times(reference._index)
        scale = np.where(reference._std[:, k] > 0, reference._std[:, k], np.nan)
        one.axhline(0, color=GREY, linewidth=0.6)
        for (label, estimate), pen in zip(results.items(), style.pens(), strict=False):
            gap = estimate.offset_from(reference)[name].to_numpy()
            errors = [result.mcse[name].to_numpy() for result in (estimate, reference) if hasattr(result, "mcse")]
            reach = 2 * np.sqrt(np.sum(np.square(errors), axis=0)) / scale
            style.band(one, t, -reach, reach, pen["color"])
            style.line(one, t, gap / scale, label=text(label), linewidth=1, **pen)
        one.set_ylabel(f"{text(name)}\n(deviations)")
    style.label_time(axes[-1], reference._index)
    return style.finish(axes)
