"""Figures of how far an answer can be trusted: predictions against readings, and error against the particle count."""

from __future__ import annotations

import itertools
from collections.abc import Container
from typing import Any

import numpy as np
import pandas as pd

from smc.plotting import style
from smc.plotting.style import BLACK, COLOURS, GREY, Y_LABEL_WIDTH, Target, text
from smc.results.checks import Checks

_BINS = 10
_ROUNDING = 1e-9


def pit(checks: Checks, names: list[Any], ax: Target) -> Any:
    """Draw a histogram of each column's probability integral transforms."""
    axes = style.panels(ax, len(names), height=2.2 if len(names) < 2 else 1.5)
    for panel, name in zip(axes, names, strict=True):
        values = checks.pit[name].dropna()
        expected = len(values) / _BINS
        half_width = 2 * np.sqrt(expected * (1 - 1 / _BINS))
        panel.axhspan(
            max(expected - half_width, 0),
            expected + half_width,
            color=GREY,
            alpha=0.3,
            lw=0,
            label="expected ± 2 errors",
        )
        panel.stairs(*np.histogram(values, _BINS, (0, 1)), baseline=None, color=COLOURS[0], lw=1.8, label="readings")
        panel.set(ylabel=text(f"rows of {name}", Y_LABEL_WIDTH), xlim=(0, 1), ylim=(0, None))
    axes[-1].set_xlabel("predicted probability of a lower reading")
    return style.finish(axes)


def residuals(checks: Checks, names: list[Any], ax: Target) -> Any:
    axes = style.panels(ax, len(names), height=2.2 if len(names) < 2 else 1.5)
    table = checks.residuals
    for panel, name in zip(axes, names, strict=True):
        panel.axhspan(-1.96, 1.96, color=COLOURS[0], alpha=0.12, lw=0, label="95% should lie here")
        style.dots(panel, style.times(table.index), table[name].to_numpy(), "residuals")
        panel.set_ylabel(f"{text(name, Y_LABEL_WIDTH)}\n(std. dev.)")
    style.label_time(axes[-1], table.index)
    return style.finish(axes)


def ranking(table: pd.DataFrame, criterion: str, ax: Target) -> Any:
    """Draw how far each model's score falls short of the best."""
    (panel,) = axes = style.panels(ax, 1, height=0.45 * len(table))
    places = np.arange(len(table))
    known = np.isfinite(table.se)
    panel.hlines(places, table.difference, 0, color=GREY, linewidth=0.6)
    words = "± 2 Monte Carlo errors" if table.se.any() else ""
    panel.errorbar(
        table.difference[known], places[known], xerr=2 * table.se[known], fmt="o", color=COLOURS[0], label=words
    )
    words = "" if known.all() else "error unknown"
    panel.plot(table.difference[~known], places[~known], "x", color=COLOURS[0], label=words)
    panel.set_yticks(places, [text(name, 24) for name in table.index])
    panel.set(xlabel=f"{criterion}, less the best", ylim=(len(table) - 0.5, -0.5))
    return style.finish(axes)


def errors(table: pd.DataFrame, ax: Target, against: str, at_last_row: Container[str]) -> Any:
    """Draw the errors in a study's table against "n_particles" or "seconds", on logarithmic axes.

    The errors of the methods in `at_last_row` are those of that row alone.
    """
    from matplotlib import ticker

    (panel,) = axes = style.panels(ax, 1, height=2.8)
    # An error that is only rounding would squash the others into a line.
    shown = table.assign(error=table.error.where(table.error.between(_ROUNDING, np.inf, "neither")))
    if shown.error.isna().all():
        shown = table
    for (key, rows), pen, marker in zip(
        shown.groupby(level=[0, 1], sort=False), style.pens(), itertools.cycle("os^Dv")
    ):
        words = (
            text(", ".join(key))
            + " (last row)" * (key[0] in at_last_row)
            + (" (exact)" if rows.error.isna().all() else "")
        )
        panel.plot(rows.reset_index()[against], rows.error, marker=marker, markersize=5, label=words, **pen)
    panel.set(xscale="log", yscale="log")
    if against == "n_particles":
        counts = table.index.get_level_values(against).to_numpy()
        level = np.nanmedian(shown.error * np.sqrt(counts))
        ends = np.array([counts.min() / 1.5, counts.max() * 1.5])
        panel.loglog(ends, level / np.sqrt(ends), color=BLACK, linewidth=0.7, label="1/√N", zorder=0)
    for axis, (low, high) in (panel.xaxis, panel.get_xlim()), (panel.yaxis, panel.get_ylim()):
        decades = ticker.LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,))
        axis.set_major_locator(decades if high > 10 * low else ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
        axis.set_major_formatter("{x:,g}")
        axis.set_minor_formatter(ticker.NullFormatter())
    panel.set(
        xlabel="particles" if against == "n_particles" else "seconds for a run",
        ylabel="error of the means (std. dev.)",
    )
    return style.finish(axes)
