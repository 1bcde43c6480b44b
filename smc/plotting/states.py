"""Figures of estimates: states in time, a track in the plane, the ESS, and the last particles."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from smc.angles import whole_turns
from smc.plotting import style
from smc.plotting.style import BLACK, COLOURS, GREY, MOST_NAMED, SIDE, text
from smc.results.estimate import Estimate, ParticleEstimate

Named = Mapping[Any, Estimate]
_REACH = math.sqrt(-2 * math.log(0.1))  # of an ellipse that holds 90% of a normal law


def states(results: Named, names: list[Any], ax: Any, truth: pd.DataFrame | None) -> Any:
    axes = style.panels(ax, len(names), height=2.2 if len(names) < 3 else 1.4)
    pairings = {label: _readings_of(estimate) for label, estimate in _with_own_data(results).items()}
    for one, name in zip(axes, names, strict=True):
        guide = None  # the times and the means of the first estimate of an angle
        for (label, estimate), pen in zip(results.items(), style.pens(), strict=False):
            if name not in estimate._labels:
                continue
            t, (low, high, words) = style.times(estimate._index), _band(estimate, name)
            mean, own = estimate._mean[:, estimate._labels.index(name)], None
            if name in estimate.angles and (known := ~np.isnan(mean)).any():  # so that no line jumps at pi
                whole = np.unwrap(mean[known])
                own = t[known], whole + (_beside(guide, t[known][:1], whole[:1]) - whole[:1])
                turns, guide = _beside(own, t, mean) - mean, guide or own
                mean, low, high = mean + turns, low + turns, high + turns
            for column in pairings.get(label, {}).get(name, ()):
                kind = "readings" if column == name else f"readings of {text(column)}"
                style.dots(one, t, _beside(own, t, estimate._evidence.readings[column]), kind)
            style.band(one, t, low, high, pen["color"])
            words = f"{text(label)}, {words}" * (len(results) <= MOST_NAMED)
            style.line(one, t, mean, label=words, linewidth=1.4, marker="o" if len(t) == 1 else "", **pen)
        if truth is not None and name in truth:
            t = style.times(truth.index)
            style.line(one, t, _beside(guide, t, truth[name].to_numpy(float)), color=BLACK, lw=0.8, label="truth")
        one.set_ylabel(text(name, SIDE))
    style.label_time(axes[-1], next(iter(results.values()))._index)
    return style.finish(axes)


def _beside(guide: tuple[np.ndarray, np.ndarray] | None, t: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Angles moved by whole turns, to lie nearest to a guide's values at their times."""
    if guide is None:
        return angles
    return _near(guide[1][np.minimum(np.searchsorted(guide[0], t), len(guide[0]) - 1)], angles)


def _near(centre: Any, angles: Any) -> Any:
    return angles + whole_turns(centre - angles)


def _with_own_data(results: Named) -> Named:
    """The first, and those whose readings are not the same as its own."""
    (name, first), *others = results.items()
    return {name: first} | {label: one for label, one in others if one._evidence.difference(first._evidence)}


def _band(estimate: Estimate, name: Any) -> tuple[np.ndarray, np.ndarray, str]:
    if len(levels := estimate._levels()) > 1:
        low, high = (estimate.quantile(level)[name].to_numpy() for level in (min(levels), max(levels)))
        return low, high, f"{100 * (max(levels) - min(levels)):.3g}% band"
    mean, std = estimate.mean[name].to_numpy(), estimate.std[name].to_numpy()
    return mean - 1.645 * std, mean + 1.645 * std, "90% band if normal"


def _readings_of(estimate: Estimate) -> dict[Any, list[Any]]:
    """A column goes with the state of its own name, or else with a continuous one that it scatters around."""
    paired: dict[Any, list[Any]] = {}
    angular, whole = (np.isin(estimate._labels, names) for names in (estimate.angles, _whole(estimate)))
    for column, values in estimate._evidence.readings.items():
        seen = ~np.isnan(values) & ~np.isnan(estimate._mean).any(axis=1)
        if column in estimate._labels:
            paired.setdefault(column, []).append(column)
        elif seen.any():
            gaps = values[seen, None] - estimate._mean[seen]
            if np.abs(values[seen]).max() <= math.tau:
                gaps = np.where(angular, _near(0.0, gaps), gaps)
            misses = np.where(whole, np.inf, np.mean(gaps**2, axis=0))
            if misses.min() < 1.05 * values[seen].var():
                paired.setdefault(estimate._labels[misses.argmin()], []).append(column)
    return paired


def _whole(estimate: Estimate) -> list[Any]:
    """The states that are whole numbers."""
    return list(estimate._particles.select_dtypes(exclude="floating")) if isinstance(estimate, ParticleEstimate) else []


def track(results: Named, names: list[Any], ax: Any, truth: pd.DataFrame | None) -> Any:
    (one,), (x, y) = style.panels(ax, 1, height=3.8), names
    for estimate in _with_own_data(results).values():
        if x in (paired := _readings_of(estimate)) and y in paired:
            readings = estimate._evidence.readings
            style.dots(one, readings[paired[x][0]], readings[paired[y][0]], "readings")
    for (label, estimate), pen in zip(results.items(), style.pens(), strict=False):
        places = [estimate._labels.index(name) for name in names]
        mean = estimate._mean[:, places]
        words = f"{text(label)}, 90% regions" + " (if uncorrelated)" * (estimate.cov is None)
        one.plot(*mean[style.telling(*mean.T)].T, label=words * (len(results) <= MOST_NAMED), linewidth=1.4, **pen)
        one.plot(*mean[-1], "o", color=pen["color"], markersize=5, label="last row")
        _regions(one, estimate, places, pen["color"])
    if truth is not None and x in truth and y in truth:
        one.plot(truth[x], truth[y], color=BLACK, linewidth=0.8, label="truth")
    wider, taller = _stretch(*one.dataLim.size), _stretch(*one.dataLim.size[::-1])
    for name, times, set_label in (x, wider, one.set_xlabel), (y, taller, one.set_ylabel):
        set_label(text(name) + f" (stretched {times:,} times)" * (times > 1))
    one.locator_params(nbins=5)
    one.set_aspect(taller / wider, adjustable="datalim")
    return style.finish(np.array([one]))


def _stretch(extent: float, other: float) -> int:
    """Both axes have one scale, unless that would leave a track too thin for its regions to be seen."""
    return int(float(f"{other / extent / 2:.1g}")) if 0 < 6 * extent < other < 1e9 * extent else 1


def _regions(axes: Any, estimate: Estimate, places: list[int], colour: str) -> None:
    """Ellipses at 15 rows and the least certain one, from the last back. Those that would pile up are left out."""
    from matplotlib.patches import Ellipse

    latest, reach = np.full(2, np.inf), 0.0
    widest = np.nan_to_num(estimate._std[:, places], posinf=0.0).prod(axis=1).argmax()
    for row in np.union1d(np.linspace(0, len(estimate._mean) - 1, 15).astype(int), [widest])[::-1]:
        centre = estimate._mean[row, places]
        cov = (np.diag(estimate._std[row] ** 2) if estimate.cov is None else estimate.cov[row])[np.ix_(places, places)]
        if np.isfinite(cov).all():
            variances, directions = np.linalg.eigh(cov)
            angle, radii = math.degrees(math.atan2(*directions[::-1, 0])), _REACH * np.sqrt(np.abs(variances))
            if math.dist(centre, latest) + abs(radii.min() - reach) > 0.7 * reach:
                axes.add_patch(Ellipse(tuple(centre), *2 * radii, angle=angle, color=colour, alpha=0.18, lw=0))
                latest, reach = centre, radii.min()


def ess(results: Mapping[Any, ParticleEstimate], ax: Any) -> Any:
    axes = style.panels(ax, 1)
    for (label, estimate), pen in zip(results.items(), style.pens(), strict=False):
        words = text(label) * (len(results) <= MOST_NAMED)
        style.line(axes[0], style.times(estimate._index), estimate._ess, label=words, linewidth=1, **pen)
    axes[0].set(ylabel="effective sample size", ylim=(0, None))
    style.label_time(axes[0], estimate._index)
    return style.finish(axes)


def particles(estimate: ParticleEstimate, names: list[Any], ax: Any) -> Any:
    """Up to 3000 of them, chosen by their weights, so that the density of the dots is that of the law."""
    (one,) = axes = style.panels(ax, 1, height=3.2)
    cloud, weights, mean = estimate._particles[names], estimate._weights, estimate.mean[names].iloc[-1]
    cloud = cloud.assign(**{name: _near(mean[name], cloud[name]) for name in names if name in estimate.angles})
    whole = [name for name in names if name in _whole(estimate) and cloud[name].nunique() <= 40]
    pen, height = {"color": COLOURS[0], "label": f"particles at {text(estimate._index[-1])}"}, "density"
    if whole == names:  # dots would hide each other, so each value shows its weight
        shares = pd.Series(weights).groupby([cloud[name].to_numpy(float) for name in names]).sum()
        values, height = shares.index.to_frame().to_numpy().T, "probability"
        if len(names) == 1:
            one.bar(*values, shares, **pen)
        else:
            one.scatter(*values, 200 * shares / shares.max(), lw=0, **pen)
    elif len(names) == 1:
        one.hist(cloud[names[0]], 40, weights=weights, density=True, **pen)
    else:
        n = min(len(weights), 3000)
        chosen = cloud.iloc[np.minimum(np.searchsorted(np.cumsum(weights), (np.arange(n) + 0.5) / n), len(weights) - 1)]
        one.scatter(chosen[names[0]], chosen[names[1]], 8, alpha=0.3, lw=0, rasterized=True, **pen)
    if len(names) > 1:
        one.plot(*mean, "+", color=BLACK, markersize=12, label="mean")
    for axis, name in zip("xy", names, strict=False):
        one.locator_params(axis, nbins=6, integer=name in whole)
    one.set(xlabel=text(names[0]), ylabel=text(names[1]) if len(names) > 1 else height)
    return style.finish(axes)


def differences(results: Named, reference: Estimate, names: list[Any], ax: Any) -> Any:
    """Each mean less the reference's, in the reference's deviations, with two Monte Carlo errors around zero."""
    axes = style.panels(ax, len(names), height=2.2 if len(names) < 3 else 1.4)
    for one, name in zip(axes, names, strict=True):
        k, t = reference._labels.index(name), style.times(reference._index)
        scale = np.where(reference._std[:, k] > 0, reference._std[:, k], np.nan)
        one.axhline(0, color=GREY, linewidth=0.6)
        for (label, estimate), pen in zip(results.items(), style.pens(), strict=False):
            gap = estimate._offset_from(reference)[name].to_numpy()
            errors = [result.mcse[name].to_numpy() for result in (estimate, reference) if hasattr(result, "mcse")]
            reach = 2 * np.sqrt(np.sum(np.square(errors), axis=0)) / scale
            style.line(one, t, gap / scale, label=text(label) * (len(results) <= MOST_NAMED), linewidth=1, **pen)
            if np.any(reach > 0):
                style.band(one, t, -reach, reach, pen["color"], label="± 2 Monte Carlo errors")
            if (lost := np.isinf(reach)).any():  # a gap in the shading would read as no error
                marks = {"color": pen["color"], "markersize": 4, "rasterized": len(t) > 1000}
                one.plot(t[lost], (gap / scale)[lost], "x", label="error unknown", **marks)
        one.set_ylabel(f"{text(name, SIDE)}\n(deviations)")
    style.label_time(axes[-1], reference._index)
    return style.finish(axes)
