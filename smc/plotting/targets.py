"""Figures of many targets: their tracks over the detections, in the plane or against time."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from smc.plotting import style
from smc.plotting.style import BLACK, COLOURS, Y_LABEL_WIDTH, Target, text
from smc.results.targets import TargetTracks

_MOST_NUMBERED = 40
_FAINT = {"markersize": 2.2, "alpha": 0.6}


def in_the_plane(result: TargetTracks, names: list[Any], ax: Target, truth: pd.DataFrame | None) -> Any:
    """Draw two states against each other. A track's number stands at its end."""
    (panel,) = axes = style.panels(ax, 1, height=4.6)
    (x, y), tracks = names, result._tracks
    if _is_detected(result, x) and _is_detected(result, y):
        style.dots(panel, _detected(result, x), _detected(result, y), "detections", **_FAINT)
    if truth is not None and x in truth and y in truth:
        _draw_truth(panel, truth[x].to_numpy(), truth[y].to_numpy(), truth)
    _draw_tracks(panel, tracks[x].to_numpy(), tracks[y].to_numpy(), tracks.track.to_numpy())
    panel.set(xlabel=text(x), ylabel=text(y))
    panel.locator_params(nbins=5)
    if max(panel.dataLim.size) < 6 * min(panel.dataLim.size):
        panel.set_aspect(1, adjustable="datalim")
    return style.finish(axes)


def against_time(result: TargetTracks, names: list[Any], ax: Target, truth: pd.DataFrame | None) -> Any:
    axes, tracks = style.panels(ax, len(names), height=3.0 if len(names) < 3 else 1.6), result._tracks
    for panel, name in zip(axes, names, strict=True):
        if _is_detected(result, name):
            style.dots(panel, style.times(result._assignments.index), _detected(result, name), "detections", **_FAINT)
        if truth is not None and name in truth:
            _draw_truth(panel, style.times(truth.index), truth[name].to_numpy(), truth)
        _draw_tracks(panel, style.times(tracks.index), tracks[name].to_numpy(), tracks.track.to_numpy())
        panel.set_ylabel(text(name, Y_LABEL_WIDTH))
    style.label_time(axes[-1], result._times)
    return style.finish(axes)


def _detected(result: TargetTracks, name: Any) -> np.ndarray:
    return result._places[:, result._labels.index(name)]


def _is_detected(result: TargetTracks, name: Any) -> bool:
    """Return whether one detection says much of a state. If it does not, they all give much the same mean."""
    places, values = _detected(result, name), result._tracks[name].to_numpy()
    return len(places) > 0 and places.std() > (0.5 * values.std() if len(values) else 0.0)


def _draw_tracks(panel: Any, x: np.ndarray, y: np.ndarray, numbers: np.ndarray) -> None:
    for place, colour in enumerate(COLOURS):
        own = numbers % len(COLOURS) == place
        panel.plot(*_apart(x[own], y[own], numbers[own]), color=colour, linewidth=1.6, label="tracks" * (not place))
    lasts = len(numbers) - 1 - np.unique(numbers[::-1], return_index=True)[1]
    for last in lasts if len(lasts) <= _MOST_NUMBERED else ():
        colour = COLOURS[numbers[last] % len(COLOURS)]
        panel.plot(x[last], y[last], "o", color=colour, markersize=3.5)
        panel.annotate(numbers[last], (x[last], y[last]), (3, 2), textcoords="offset points", color=colour, size=8)


def _draw_truth(panel: Any, x: np.ndarray, y: np.ndarray, truth: pd.DataFrame) -> None:
    if "target" in truth:
        panel.plot(*_apart(x, y, pd.factorize(truth.target)[0]), color=BLACK, linewidth=0.6, label="truth", zorder=3)
    else:
        panel.plot(x, y, "o", color=BLACK, markersize=1.5, markeredgewidth=0, label="truth", zorder=3)


def _apart(x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the points of one line for all the groups, which has a break between each and the next."""
    order = groups.argsort(kind="stable")
    (firsts,) = np.diff(groups[order], prepend=groups[order][:1]).nonzero()
    return np.insert(x[order], firsts, x[order][firsts]), np.insert(y[order].astype(float), firsts, np.nan)
