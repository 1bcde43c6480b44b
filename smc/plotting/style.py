"""What all figures share: colours, panels, users' text kept as text, and the thinning of long series."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart. Dashes tell them in print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
GREY, BLACK = "#888888", "#111111"
_DASHES = ("-", "--", "-.", ":")
_MOST_POINTS = 4000
MOST_NAMED = 8  # results in a legend
SIDE = 16  # letters in a line beside a panel


def pens() -> Iterator[dict[str, Any]]:
    return ({"color": c, "linestyle": d} for c, d in zip(itertools.cycle(COLOURS), itertools.cycle(_DASHES)))


def text(value: Any, width: int = 44) -> str:
    """In at most four lines of `width` letters.

    Matplotlib would read what lies between dollar signs as maths, and hide a label that starts with "_".
    """
    lines = re.findall(rf".{{1,{width}}}$|.{{{width // 2},{width}}}(?<=[ _])|.{{1,{width}}}", str(value), re.MULTILINE)
    words = "\n".join(lines if len(lines) <= 4 else [*lines[:2], "…", lines[-1]]).replace("$", r"\$")
    return "\u200b" * words.startswith("_") + words


def panels(ax: Any, n_rows: int, n_columns: int = 1, *, shared: bool = True, height: float = 2.2) -> np.ndarray:
    """Axes, row by row: those given, or new ones in a figure that is given or made."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained")
        ax.set_figwidth(max(ax.get_figwidth(), 1.2 + 1.4 * n_columns))
    if hasattr(ax, "set_size_inches"):
        ax.set_figheight(1.2 + height * n_rows)
        return np.ravel(ax.subplots(n_rows, n_columns, sharex="col" if shared else False))
    if np.size(ax) != n_rows * n_columns:
        raise ValueError(f"This plot has {n_rows * n_columns} panels, but ax has {np.size(ax)}. Choose some by names=.")
    return np.ravel(ax)


def finish(axes: np.ndarray, n_columns: int = 3) -> Any:
    """Puts one legend above the first panel. Returns the one Axes, or else the array."""
    for one in axes.flat:
        one.spines[["top", "right"]].set_visible(False)
        for formatter in one.xaxis.get_major_formatter(), one.yaxis.get_major_formatter():
            if hasattr(formatter, "set_useOffset"):  # an offset or a factor would be printed under the legend
                formatter.set_useOffset(False)
                formatter.set_powerlimits((-8, 10))
    entries: dict[str, Any] = {}
    for handle, name in (pair for one in axes.flat for pair in zip(*one.get_legend_handles_labels(), strict=True)):
        entries.setdefault(name, handle)
    if entries:
        n_columns = min(n_columns, max(1, 60 // (6 + max(map(len, "\n".join(entries).splitlines() or [""])))))
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": n_columns, "borderaxespad": 0.2}
        legend = axes.flat[0].legend(entries.values(), entries, frameon=False, fontsize="small", **place)
        for handle in legend.get_lines():
            handle.set(linewidth=max(handle.get_linewidth(), 1.2), markersize=max(handle.get_markersize(), 3), alpha=1)
    return axes.item() if axes.size == 1 else axes


def times(index: pd.Index) -> np.ndarray:
    """Dates as dates, on their own zone's clock; durations in seconds; labels by their place."""
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    elif index.inferred_type in ("date", "datetime"):
        index = pd.DatetimeIndex(index)
    if index.dtype.kind == "M":
        return pd.DatetimeIndex(index).tz_localize(None).to_numpy()
    if index.dtype.kind == "m":
        return pd.TimedeltaIndex(index).total_seconds().to_numpy()
    return index.to_numpy(float) if index.dtype.kind in "iuf" else np.arange(len(index))


def label_time(axes: Any, index: pd.Index) -> None:
    unit = " (s)" if index.dtype.kind == "m" else f" ({index.tz})" if getattr(index, "tz", None) else ""
    axes.set_xlabel(text(index.name or "time") + unit)
    if times(index[:1]).dtype.kind == "M":
        from matplotlib import dates

        axes.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def telling(*series: np.ndarray) -> np.ndarray:
    """The rows that a screen can tell apart. In a long series, those are the extremes of each short stretch."""
    n = len(series[0])
    if n <= _MOST_POINTS:
        return np.arange(n)
    size = -(-2 * n // _MOST_POINTS)
    chosen = [np.array([0, n - 1])]
    for values, sign in itertools.product(series, (1, -1)):
        padded = np.pad(np.where(np.isnan(values), -np.inf, sign * values), (0, -n % size), constant_values=-np.inf)
        chosen.append(np.arange(0, n, size) + padded.reshape(-1, size).argmax(axis=1))
    return np.unique(np.concatenate(chosen))


def line(axes: Any, t: np.ndarray, values: np.ndarray, **style: Any) -> None:
    rows = telling(values)
    axes.plot(t[rows], values[rows], **style)


def band(axes: Any, t: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str, **style: Any) -> None:
    firsts = np.arange(0, len(t), -(-len(t) // (_MOST_POINTS // 2)))
    low, high = np.fmin.reduceat(low, firsts), np.fmax.reduceat(high, firsts)
    known = np.isfinite(low) & np.isfinite(high)
    axes.fill_between(t[firsts], low, high, known, color=colour, alpha=0.18, linewidth=0, **style)


def dots(axes: Any, x: np.ndarray, y: np.ndarray, label: str) -> None:
    """Readings, behind all else. Many are drawn as an image, which keeps a vector file small."""
    many = len(x) > _MOST_POINTS
    style = {"color": GREY, "markersize": 1 if many else 3.5, "markeredgewidth": 0, "rasterized": many, "zorder": 0.5}
    axes.plot(x, y, "o", label=label, **style)
