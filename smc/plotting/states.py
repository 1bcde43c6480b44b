"""Figures of estimates: states in time, a track in the plane, the ESS, and the last particles."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from smc.angles import whole_turns
from smc.plotting import style
from smc.plotting.style import BLACK, COLOURS, GREY, MOST_NAMED, Y_LABEL_WIDTH, Target, text
from smc.results.estimate import Estimate, ParticleEstimate
from smc.results.finite import FiniteEstimate
from smc.results.mixture import MixtureEstimate

Named = Mapping[Any, Estimate]
_RADIUS_90 = math.sqrt(-2 * math.log(0.1))  # This circle holds 90% of a standard bivariate normal distribution.


def states(results: Named, names: list[Any], ax: Target, truth: pd.DataFrame | None) -> Any:
    """Draw each state against time, with its band, the readings that go with it, and any truth."""
    axes = style.panels(ax, len(names), height=2.2 if len(names) < 3 else 1.4)
    pairings = {label: _readings_of(estimate) for label, estimate in _with_own_data(results).items()}
    for panel, name in zip(axes, names, strict=True):
        guide = None  # the times and the means of the first estimate of an angle
        for (label, estimate), pen in zip(results.items(), style.pens(), strict=False):
            if name not in estimate._labels:
                continue
            t = style.times(estimate._index)
            mean = estimate._mean[:, estimate._labels.index(name)]
            low, high, band_words = _band(estimate, name)
            known = ~np.isnan(mean)
            own_guide = None
            if name in estimate.angles and known.any():  # Unwrap an angle, so that no line jumps at pi.
                unwrapped = np.unwrap(mean[known])
                own_guide = t[known], unwrapped + (_beside(guide, t[known][:1], unwrapped[:1]) - unwrapped[:1])
                guide = guide or own_guide
                turns = _beside(own_guide, t, mean) - mean
                mean, low, high = mean + turns, low + turns, high + turns
            for column in pairings.get(label, {}).get(name, ()):
                kind = "readings" if column == name else f"readings of {text(column)}"
                style.dots(panel, t, _beside(own_guide, t, estimate._evidence.readings[column]), kind)
            style.band(panel, t, low, high, pen["color"])
            words = f"{text(label)}, {band_words}" if len(results) <= MOST_NAMED else ""
            style.line(panel, t, mean, label=words, linewidth=1.4, marker="o" if len(t) == 1 else "", **pen)
        if truth is not None and name in truth:
            t = style.times(truth.index)
            style.line(panel, t, _beside(guide, t, truth[name].to_numpy(float)), color=BLACK, lw=0.8, label="truth")
        panel.set_ylabel(text(name, Y_LABEL_WIDTH))
    style.label_time(axes[-1], next(iter(results.values()))._index)
    return style.finish(axes)


def _beside(guide: tuple[np.ndarray, np.ndarray] | None, t: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Shift angles by whole turns, to lie nearest to a guide's values at the times `t`. A guide is (times, values)."""
    if guide is None:
        return angles
    return _near(guide[1][np.minimum(np.searchsorted(guide[0], t), len(guide[0]) - 1)], angles)


def _near(centre: Any, angles: Any) -> Any:
    return angles + whole_turns(centre - angles)


def _with_own_data(results: Named) -> Named:
    """Return the first result, and any others whose data differ from the first's."""
    (name, first), *others = results.items()
    return {name: first} | {label: one for label, one in others if one._evidence.difference(first._evidence)}


def _band(estimate: Estimate, name: Any) -> tuple[np.ndarray, np.ndarray, str]:
    """Return the lower and upper edges of a state's band, and its words for the legend."""
    if len(levels := estimate._levels()) > 1:
        low, high = (estimate.quantile(level)[name].to_numpy() for level in (min(levels), max(levels)))
        return low, high, f"{100 * (max(levels) - min(levels)):.3g}% band"
    mean, std = estimate.mean[name].to_numpy(), estimate.std[name].to_numpy()
    return mean - 1.645 * std, mean + 1.645 * std, "90% band if normal"


def _readings_of(estimate: Estimate) -> dict[Any, list[Any]]:
    """Return the columns of each state. A column goes with its namesake, or a continuous state that it lies around."""
    paired: dict[Any, list[Any]] = {}
    is_angle = np.isin(estimate._labels, estimate.angles)
    is_discrete = np.isin(estimate._labels, _discrete_states(estimate))
    for column, values in estimate._evidence.readings.items():
        seen = ~np.isnan(values) & ~np.isnan(estimate._mean).any(axis=1)
        if column in estimate._labels:
            paired.setdefault(column, []).append(column)
        elif seen.any():
            residuals = values[seen, None] - estimate._mean[seen]
            if np.abs(values[seen]).max() <= math.tau:
                residuals = np.where(is_angle, _near(0.0, residuals), residuals)
            mean_squares = np.where(is_discrete, np.inf, np.mean(residuals**2, axis=0))
            if mean_squares.min() < 1.05 * values[seen].var():
                paired.setdefault(estimate._labels[mean_squares.argmin()], []).append(column)
    return paired


def _discrete_states(estimate: Estimate) -> list[Any]:
    """Return the names of the states that are whole numbers."""
    if isinstance(estimate, FiniteEstimate | MixtureEstimate):
        return [label for label in estimate._labels if estimate._frequencies_of(label) is not None]
    return list(estimate._particles.select_dtypes(exclude="floating")) if isinstance(estimate, ParticleEstimate) else []


def track(results: Named, names: list[Any], ax: Target, truth: pd.DataFrame | None) -> Any:
    """Draw two states against each other, with their 90% regions."""
    (panel,) = axes = style.panels(ax, 1, height=3.8)
    x, y = names
    for estimate in _with_own_data(results).values():
        paired = _readings_of(estimate)
        if x in paired and y in paired:
            readings = estimate._evidence.readings
            style.dots(panel, readings[paired[x][0]], readings[paired[y][0]], "readings")
    for (label, estimate), pen in zip(results.items(), style.pens(), strict=False):
        places = [estimate._labels.index(name) for name in names]
        mean = estimate._mean[:, places]
        words = f"{text(label)}, 90% regions" + (" (if uncorrelated)" if estimate.cov is None else "")
        drawn = mean[style.rows_to_draw(*mean.T)]
        panel.plot(*drawn.T, label=words if len(results) <= MOST_NAMED else "", linewidth=1.4, **pen)
        panel.plot(*mean[-1], "o", color=pen["color"], markersize=5, label="last row")
        _regions(panel, estimate, places, pen["color"])
    if truth is not None and x in truth and y in truth:
        panel.plot(truth[x], truth[y], color=BLACK, linewidth=0.8, label="truth")
    wider, taller = _stretch(*panel.dataLim.size), _stretch(*panel.dataLim.size[::-1])
    for name, times, set_label in (x, wider, panel.set_xlabel), (y, taller, panel.set_ylabel):
        set_label(text(name) + (f" (stretched {times:,} times)" if times > 1 else ""))
    panel.locator_params(nbins=5)
    panel.set_aspect(taller / wider, adjustable="datalim")
    return style.finish(axes)


def _stretch(extent: float, other: float) -> int:
    """Return the factor by which to stretch an axis: 1, unless the track would be too thin to show its regions."""
    return int(float(f"{other / extent / 2:.1g}")) if 0 < 6 * extent < other < 1e9 * extent else 1


def _regions(axes: Any, estimate: Estimate, places: list[int], colour: str) -> None:
    """Draw ellipses at 15 rows and the least certain one, from the last back. Leave out any that would pile up."""
    from matplotlib.patches import Ellipse

    last_centre, last_radius = np.full(2, np.inf), 0.0
    widest = np.nan_to_num(estimate._std[:, places], posinf=0.0).prod(axis=1).argmax()
    for row in np.union1d(np.linspace(0, len(estimate._mean) - 1, 15).astype(int), [widest])[::-1]:
        centre = estimate._mean[row, places]
        full_cov = np.diag(estimate._std[row] ** 2) if estimate.cov is None else estimate.cov[row]
        cov = full_cov[np.ix_(places, places)]
        if np.isfinite(cov).all():
            variances, directions = np.linalg.eigh(cov)
            angle = math.degrees(math.atan2(*directions[::-1, 0]))
            radii = _RADIUS_90 * np.sqrt(np.abs(variances))
            if math.dist(centre, last_centre) + abs(radii.min() - last_radius) > 0.7 * last_radius:
                axes.add_patch(Ellipse(tuple(centre), *2 * radii, angle=angle, color=colour, alpha=0.18, lw=0))
                last_centre, last_radius = centre, radii.min()


def ess(results: Mapping[Any, ParticleEstimate], ax: Target) -> Any:
    axes = style.panels(ax, 1)
    for (label, estimate), pen in zip(results.items(), style.pens(), strict=False):
        words = text(label) if len(results) <= MOST_NAMED else ""
        style.line(axes[0], style.times(estimate._index), estimate._ess, label=words, linewidth=1, **pen)
    axes[0].set(ylabel="effective sample size", ylim=(0, None))
    style.label_time(axes[0], estimate._index)
    return style.finish(axes)


def particles(estimate: ParticleEstimate, names: list[Any], ax: Target) -> Any:
    """Draw the last particles. A scatter plot resamples up to 3000, so that its dots follow the distribution."""
    (panel,) = axes = style.panels(ax, 1, height=3.2)
    cloud = estimate._particles[names]
    weights = estimate._weights
    mean = estimate.mean[names].iloc[-1]
    cloud = cloud.assign(**{name: _near(mean[name], cloud[name]) for name in names if name in estimate.angles})
    discrete = [name for name in names if name in _discrete_states(estimate) and cloud[name].nunique() <= 40]
    pen = {"color": COLOURS[0], "label": f"particles at {text(estimate._index[-1])}"}
    height = "probability" if discrete == names else "density"
    if discrete == names:  # dots would hide each other, so each value shows its weight
        shares = pd.Series(weights).groupby([cloud[name].to_numpy(float) for name in names]).sum()
        values = shares.index.to_frame().to_numpy().T
        if len(names) == 1:
            panel.bar(*values, shares, **pen)
        else:
            panel.scatter(*values, 200 * shares / shares.max(), lw=0, **pen)
    elif len(names) == 1:
        panel.hist(cloud[names[0]], 40, weights=weights, density=True, **pen)
    else:
        n_dots = min(len(weights), 3000)
        ancestors = np.searchsorted(np.cumsum(weights), (np.arange(n_dots) + 0.5) / n_dots)
        chosen = cloud.iloc[np.minimum(ancestors, len(weights) - 1)]
        panel.scatter(chosen[names[0]], chosen[names[1]], 8, alpha=0.3, lw=0, rasterized=True, **pen)
    if len(names) > 1:
        panel.plot(*mean, "+", color=BLACK, markersize=12, label="mean")
    for axis, name in zip("xy", names, strict=False):
        panel.locator_params(axis, nbins=6, integer=name in discrete)
    panel.set(xlabel=text(names[0]), ylabel=text(names[1]) if len(names) > 1 else height)
    return style.finish(axes)


def differences(results: Named, reference: Estimate, names: list[Any], ax: Target) -> Any:
    """Draw each mean less the reference's, in its standard deviations, with two Monte Carlo errors around zero."""
    axes = style.panels(ax, len(names), height=2.2 if len(names) < 3 else 1.4)
    for panel, name in zip(axes, names, strict=True):
        t = style.times(reference._index)
        std = reference._std[:, reference._labels.index(name)]
        scale = np.where(std > 0, std, np.nan)
        panel.axhline(0, color=GREY, linewidth=0.6)
        for (label, estimate), pen in zip(results.items(), style.pens(), strict=False):
            gap = estimate._offset_from(reference)[name].to_numpy()
            errors = [result.mcse[name].to_numpy() for result in (estimate, reference) if hasattr(result, "mcse")]
            half_width = 2 * np.sqrt(np.sum(np.square(errors), axis=0)) / scale
            words = text(label) if len(results) <= MOST_NAMED else ""
            style.line(panel, t, gap / scale, label=words, linewidth=1, **pen)
            if np.any(half_width > 0):
                style.band(panel, t, -half_width, half_width, pen["color"], label="± 2 Monte Carlo errors")
            lost = np.isinf(half_width)
            if lost.any():  # A gap in the shading would read as no error.
                marks = {"color": pen["color"], "markersize": 4, "rasterized": len(t) > 1000}
                panel.plot(t[lost], (gap / scale)[lost], "x", label="error unknown", **marks)
        panel.set_ylabel(f"{text(name, Y_LABEL_WIDTH)}\n(std. dev.)")
    style.label_time(axes[-1], reference._index)
    return style.finish(axes)
