"""Figures of posteriors: traces, densities and pairs."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from smc.plotting import style
from smc.plotting.style import COLOURS, Y_LABEL_WIDTH, Target, text
from smc.results.posterior import Posterior

Named = Mapping[Any, Posterior]


def trace(posterior: Posterior, names: list[Any], ax: Target) -> Any:
    axes = style.panels(ax, len(names), height=1.4)
    draws = posterior.draws
    for panel, name in zip(axes, names, strict=True):
        for (chain, values), colour in zip(draws[name].groupby(level="chain"), itertools.cycle(COLOURS)):
            pen = {"color": colour, "linewidth": 0.5, "alpha": 0.7, "rasterized": True}
            style.line(panel, np.arange(len(values)), values.to_numpy(float), label=f"chain {chain}", **pen)
        panel.set_ylabel(text(name, Y_LABEL_WIDTH))
    axes[-1].set_xlabel("draw")
    return style.finish(axes, 4)


def density(results: Named, names: list[Any], ax: Target) -> Any:
    axes = style.panels(ax, len(names), shared=False, height=2.2 if len(names) < 2 else 1.5)
    for panel, name in zip(axes, names, strict=True):
        _histograms(panel, results, name)
        panel.set(xlabel=text(name), ylabel="density", yticks=[])
        panel.locator_params("x", nbins=5)
    return style.finish(axes)


def pairs(results: Named, names: list[Any], ax: Target) -> Any:
    """Draw a scatter plot of each pair of parameters below the diagonal, and each one's histogram on it."""
    n_names = len(names)
    axes = style.panels(ax, n_names, n_names, height=4.2 / n_names if n_names < 4 else 1.3).reshape(n_names, n_names)
    for (i, down), (j, across) in itertools.product(enumerate(names), repeat=2):
        panel = axes[i, j]
        panel.set_visible(j <= i)
        if i == j:
            _histograms(panel, results, across)
        elif j < i:
            for posterior, colour in zip(results.values(), itertools.cycle(COLOURS)):
                thinned = posterior._draws[:: -(-len(posterior._draws) // 2000)]
                panel.scatter(thinned[across], thinned[down], 5, colour, alpha=0.25, lw=0, rasterized=True)
        panel.set_xlabel(text(across, 12 if n_names > 2 else 24) if i == n_names - 1 else "")
        y_label = text(down, Y_LABEL_WIDTH) if i > 0 else "density"
        panel.set_ylabel(y_label if j == 0 else "")
        panel.tick_params(labelleft=j == 0 and i > 0, left=i != j)
        panel.locator_params(nbins=4 if n_names < 3 else 3)
        panel.tick_params("x", labelrotation=90 if n_names > 2 else 0)
    return style.finish(axes, 1)


def _histograms(axes: Any, results: Named, name: Any) -> None:
    """Draw each posterior of one parameter on the same bins. No kernel smooths them, as it would spill over a bound."""
    pooled = np.concatenate([posterior._draws[name] for posterior in results.values()])
    low, high = np.quantile(pooled, [0.001, 0.999])
    if pooled.dtype.kind != "f" and high - low < 100:
        edges = np.arange(pooled.min() - 0.5, high + 1)
    else:
        edges = np.histogram_bin_edges(pooled, 36, (low, high))
    for k, ((label, posterior), pen) in enumerate(zip(results.items(), style.pens(), strict=False)):
        heights = np.histogram(posterior._draws[name], edges)[0] / np.diff(edges) / len(posterior._draws)
        if k == 0:  # Two fills would blend into a third colour.
            axes.stairs(heights, edges, fill=True, color=pen["color"], alpha=0.15)
        axes.stairs(heights, edges, linewidth=1.4, label=text(label), **pen)
