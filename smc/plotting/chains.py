"""Figures of posteriors: traces, densities and pairs."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from smc.plotting import style
from smc.plotting.style import COLOURS, SIDE, text
from smc.results.posterior import Posterior

Named = Mapping[Any, Posterior]


def trace(posterior: Posterior, names: list[Any], ax: Any) -> Any:
    axes, draws = style.panels(ax, len(names), height=1.4), posterior.draws
    for one, name in zip(axes, names, strict=True):
        for (chain, values), colour in zip(draws[name].groupby(level="chain"), itertools.cycle(COLOURS)):
            pen = {"color": colour, "linewidth": 0.5, "alpha": 0.7, "rasterized": True}
            style.line(one, np.arange(len(values)), values.to_numpy(float), label=f"chain {chain}", **pen)
        one.set_ylabel(text(name, SIDE))
    axes[-1].set_xlabel("draw")
    return style.finish(axes, 4)


def density(results: Named, names: list[Any], ax: Any) -> Any:
    axes = style.panels(ax, len(names), shared=False, height=2.2 if len(names) < 2 else 1.5)
    for one, name in zip(axes, names, strict=True):
        _histograms(one, results, name)
        one.set(xlabel=text(name), ylabel="density", yticks=[])
        one.locator_params("x", nbins=5)
    return style.finish(axes)


def pairs(results: Named, names: list[Any], ax: Any) -> Any:
    d = len(names)
    axes = style.panels(ax, d, d, height=4.2 / d if d < 4 else 1.3).reshape(d, d)
    for (i, down), (j, across) in itertools.product(enumerate(names), repeat=2):
        one = axes[i, j]
        one.set_visible(j <= i)
        if i == j:
            _histograms(one, results, across)
        for posterior, colour in zip(results.values() if j < i else (), itertools.cycle(COLOURS)):
            some = posterior._draws[:: -(-len(posterior._draws) // 2000)]
            one.scatter(some[across], some[down], 5, colour, alpha=0.25, lw=0, rasterized=True)
        one.set_xlabel(text(across, 12 if d > 2 else 24) if i == d - 1 else "")
        one.set_ylabel("" if j else text(down, SIDE) if i else "density")
        one.tick_params(labelleft=j == 0 and i > 0, left=i != j)
        one.locator_params(nbins=4 if d < 3 else 3)
        one.tick_params("x", labelrotation=90 * (d > 2))
    return style.finish(axes, 1)


def _histograms(axes: Any, results: Named, name: Any) -> None:
    """On the same bins. No kernel smooths them, as it would spill over a bound."""
    pooled = np.concatenate([posterior._draws[name] for posterior in results.values()])
    low, high = np.quantile(pooled, [0.001, 0.999])
    whole = pooled.dtype.kind != "f" and high - low < 100
    edges = np.arange(pooled.min() - 0.5, high + 1) if whole else np.histogram_bin_edges(pooled, 36, (low, high))
    for k, ((label, posterior), pen) in enumerate(zip(results.items(), style.pens(), strict=False)):
        heights = np.histogram(posterior._draws[name], edges)[0] / np.diff(edges) / len(posterior._draws)
        if not k:  # two fills would blend into a third colour
            axes.stairs(heights, edges, fill=True, color=pen["color"], alpha=0.15)
        axes.stairs(heights, edges, linewidth=1.4, label=text(label), **pen)
