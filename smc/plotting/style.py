"""What all figures share: colours, panels, users' text kept as text, and the thinning of long series."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Where to draw: on the given Axes, in the given figure, or in a new figure.
Target: TypeAlias = "Axes | Sequence[Axes] | np.ndarray | Figure | None"

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart. Dashes tell them in print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
GREY, BLACK = "#888888", "#111111"
_DASHES = ("-", "--", "-.", ":")
_MOST_POINTS = 4000
MOST_NAMED = 8  # A legend names no results if there are more than this.
Y_LABEL_WIDTH = 16  # in characters


def pens() -> Iterator[dict[str, Any]]:
    """Yield a colour and a line style for each result in turn, without end."""
    for colour, dashes in zip(itertools.cycle(COLOURS), itertools.cycle(_DASHES)):
        yield {"color": colour, "linestyle": dashes}


def text(value: object, width: int = 44) -> str:
    """Return a value as a label of at most four lines of `width` characters, escaped for Matplotlib.

    Matplotlib would read what lies between dollar signs as maths, and hide a label that starts with "_".
    """
    lines = re.findall(rf".{{1,{width}}}$|.{{{width // 2},{width}}}(?<=[ _])|.{{1,{width}}}", str(value), re.MULTILINE)
    words = "\n".join(lines if len(lines) <= 4 else [*lines[:2], "…", lines[-1]]).replace("$", r"\$")
    return "\u200b" + words if words.startswith("_") else words


def panels(ax: Any, n_rows: int, n_columns: int = 1, *, shared: bool = True, height: float = 2.2) -> np.ndarray:
    """Return a flat array of Axes, row by row: those given, or new ones in the given figure or in a new one."""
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
    """Tidy the panels, and put one legend above the first. Return the only Axes, or else the array."""
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
        for formatter in panel.xaxis.get_major_formatter(), panel.yaxis.get_major_formatter():
            if hasattr(formatter, "set_useOffset"):  # an offset or a factor would be printed under the legend
                formatter.set_useOffset(False)
                formatter.set_powerlimits((-8, 10))
    entries: dict[str, Any] = {}
    for panel in axes.flat:
        for handle, name in zip(*panel.get_legend_handles_labels(), strict=True):
            entries.setdefault(name, handle)
    if entries:
        longest_line = max(map(len, "\n".join(entries).splitlines()), default=0)
        n_columns = min(n_columns, max(1, 60 // (6 + longest_line)))
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": n_columns, "borderaxespad": 0.2}
        legend = axes.flat[0].legend(entries.values(), entries, frameon=False, fontsize="small", **place)
        for handle in legend.get_lines():
            handle.set(linewidth=max(handle.get_linewidth(), 1.2), markersize=max(handle.get_markersize(), 3), alpha=1)
    return axes.item() if axes.size == 1 else axes


def times(index: pd.Index) -> np.ndarray:
    """Return the x-coordinates of an index: dates in their own time zone, durations in seconds, labels by position."""
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    elif index.inferred_type in ("date", "datetime"):
        index = pd.DatetimeIndex(index)
    if index.dtype.kind == "M":
        return pd.DatetimeIndex(index).tz_localize(None).to_numpy()
    if index.dtype.kind == "m":
        return pd.TimedeltaIndex(index).total_seconds().to_numpy()
    return index.to_numpy(float) if index.dtype.kind in "iuf" else np.arange(len(index))


def label_time(axes: Axes, index: pd.Index) -> None:
    label = text(index.name or "time")
    if index.dtype.kind == "m":
        label += " (s)"
    elif getattr(index, "tz", None):
        label += f" ({index.tz})"
    axes.set_xlabel(label)
    if times(index[:1]).dtype.kind == "M":
        from matplotlib import dates

        locator = dates.AutoDateLocator(minticks=3, maxticks=8)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def rows_to_draw(*series: np.ndarray) -> np.ndarray:
    """Return the rows that a screen can tell apart. In a long series, those are the extremes of each short stretch."""
    n_rows = len(series[0])
    if n_rows <= _MOST_POINTS:
        return np.arange(n_rows)
    size = -(-2 * n_rows // _MOST_POINTS)
    chosen = [np.array([0, n_rows - 1])]
    for values, sign in itertools.product(series, (1, -1)):
        padded = np.pad(
            np.where(np.isnan(values), -np.inf, sign * values), (0, -n_rows % size), constant_values=-np.inf
        )
        chosen.append(np.arange(0, n_rows, size) + padded.reshape(-1, size).argmax(axis=1))
    return np.unique(np.concatenate(chosen))


def line(axes: Axes, t: np.ndarray, values: np.ndarray, **style: Any) -> None:
    rows = rows_to_draw(values)
    axes.plot(t[rows], values[rows], **style)


def band(axes: Any, t: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str, **style: Any) -> None:
    firsts = np.arange(0, len(t), -(-len(t) // (_MOST_POINTS // 2)))
    low, high = np.fmin.reduceat(low, firsts), np.fmax.reduceat(high, firsts)
    known = np.isfinite(low) & np.isfinite(high)
    axes.fill_between(t[firsts], low, high, known, color=colour, alpha=0.18, linewidth=0, **style)


def dots(axes: Any, x: np.ndarray, y: np.ndarray, label: str, **changes: Any) -> None:
    """Draw readings behind all else. Many are drawn as an image, which keeps a vector file small."""
    many = len(x) > _MOST_POINTS
    style = {"color": GREY, "markersize": 1 if many else 3.5, "markeredgewidth": 0, "rasterized": many, "zorder": 0.5}
    axes.plot(x, y, "o", label=label, **style | changes)
