"""Figures of how far an answer can be trusted: predictions against readings, and error against the particle count."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import pandas as pd

from smc.plotting import style
from smc.plotting.style import BLACK, COLOURS, GREY, SIDE, text
from smc.results.checks import Checks

_BINS, _ROUNDING = 10, 1e-9


def pit(checks: Checks, names: list[Any], ax: Any) -> Any:
    axes = style.panels(ax, len(names), height=2.2 if len(names) < 2 else 1.5)
    for one, name in zip(axes, names, strict=True):
        values = checks.pit[name].dropna()
        expected = len(values) / _BINS
        reach = 2 * np.sqrt(expected * (1 - 1 / _BINS))
        one.axhspan(
            max(expected - reach, 0), expected + reach, color=GREY, alpha=0.3, lw=0, label="expected ± 2 errors"
        )
        one.stairs(*np.histogram(values, _BINS, (0, 1)), baseline=None, color=COLOURS[0], lw=1.8, label="readings")
        one.set(ylabel=text(f"rows of {name}", SIDE), xlim=(0, 1), ylim=(0, None))
    axes[-1].set_xlabel("predicted probability of a lower reading")
    return style.finish(axes)


def residuals(checks: Checks, names: list[Any], ax: Any) -> Any:
    axes, table = style.panels(ax, len(names), height=2.2 if len(names) < 2 else 1.5), checks.residuals
    for one, name in zip(axes, names, strict=True):
        one.axhspan(-1.96, 1.96, color=COLOURS[0], alpha=0.12, lw=0, label="95% should lie here")
        style.dots(one, style.times(table.index), table[name].to_numpy(), "residuals")
        one.set_ylabel(f"{text(name, SIDE)}\n(deviations)")
    style.label_time(axes[-1], table.index)
    return style.finish(axes)


def ranking(table: pd.DataFrame, criterion: str, ax: Any) -> Any:
    """How far each model's score falls short of the best."""
    (one,) = axes = style.panels(ax, 1, height=0.45 * len(table))
    places, known = np.arange(len(table)), np.isfinite(table.se)
    one.hlines(places, table.difference, 0, color=GREY, linewidth=0.6)
    words = "± 2 Monte Carlo errors" * bool(table.se.any())
    one.errorbar(
        table.difference[known], places[known], xerr=2 * table.se[known], fmt="o", color=COLOURS[0], label=words
    )
    one.plot(table.difference[~known], places[~known], "x", color=COLOURS[0], label="error unknown" * (not known.all()))
    one.set_yticks(places, [text(name, 24) for name in table.index])
    one.set(xlabel=f"{criterion}, less the best", ylim=(len(table) - 0.5, -0.5))
    return style.finish(axes)


def errors(table: pd.DataFrame, ax: Any, against: str) -> Any:
    """From the table of a study, against "n_particles" or "seconds"."""
    from matplotlib import ticker

    (one,) = axes = style.panels(ax, 1, height=2.8)
    # An error that is only rounding would squash the others into a line.
    shown = table.assign(error=table.error.where(table.error.between(_ROUNDING, np.inf, "neither")))
    shown = shown if shown.error.notna().any() else table
    for (key, rows), pen, marker in zip(
        shown.groupby(level=[0, 1], sort=False), style.pens(), itertools.cycle("os^Dv")
    ):
        words = text(", ".join(key)) + " (exact)" * bool(rows.error.isna().all())
        one.plot(rows.reset_index()[against], rows.error, marker=marker, markersize=5, label=words, **pen)
    one.set(xscale="log", yscale="log")
    if against == "n_particles":
        counts = table.index.get_level_values(against).to_numpy()
        level, ends = np.nanmedian(shown.error * np.sqrt(counts)), np.array([counts.min() / 1.5, counts.max() * 1.5])
        one.loglog(ends, level / np.sqrt(ends), color=BLACK, linewidth=0.7, label="1/√N", zorder=0)
    for axis, (low, high) in (one.xaxis, one.get_xlim()), (one.yaxis, one.get_ylim()):
        decades = ticker.LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,))
        axis.set_major_locator(decades if high > 10 * low else ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
        axis.set_major_formatter("{x:,g}")
        axis.set_minor_formatter(ticker.NullFormatter())
    one.set(
        xlabel="particles" if against == "n_particles" else "seconds for a run",
        ylabel="error of the means (deviations)",
    )
    return style.finish(axes)
