"""The choice of the figure that suits a result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from smc.errors import check_choice, suggest
from smc.plotting import chains, diagnostics, profiles, states, targets
from smc.plotting.style import Target
from smc.results.checks import Checks
from smc.results.estimate import Estimate, ParticleEstimate
from smc.results.fit import Profile
from smc.results.posterior import Posterior
from smc.results.targets import TargetTracks

MOST_PANELS = 6


def plot(
    result: Any,
    ax: Target = None,
    *,
    kind: str | None = None,
    names: str | Sequence[Any] | None = None,
    truth: pd.DataFrame | None = None,
) -> Any:
    """Draw a result, or a mapping of several results by name. Returns the Axes, or an array of them.

    Parameters
    ----------
    ax : Axes, an array of them, or a Figure, optional
    kind : str, optional
        The first of each list is the default. For estimates and forecasts: "states", "track", "ess" or "particles".
        For many targets: "track", if there are such states as ``x`` and ``y``, or "states". For posteriors: "density",
        "trace" or "pairs". For checks: "pit" or "residuals". For a comparison: "differences", or any kind that its
        results have. For a study of filters: "error" or "time". A ranking and a profile have one figure each.
    names : str or list, optional
        The states, parameters or columns to draw. By default the first six; the first alone, on one given Axes; or,
        for a track or a cloud, ``x`` and ``y`` if there are such.
    truth : DataFrame, optional
        True states, to draw beside "states" or a "track".

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> model = smc.models.structural([smc.models.LocalLevel(38)], 123, column="volume")
    >>> smoothed = smc.kalman_smoother(model, smc.datasets.load("nile"))
    >>> both = {"smoothed": smoothed, "forecast": smc.forecast(model, smoothed, 10)}
    >>> smc.plot(both, Figure().subplots()).get_ylabel()
    'level'
    """
    if isinstance(ax, str | pd.DataFrame | pd.Series | Estimate):
        raise ValueError(
            f"The second argument is ax, but got a {type(ax).__name__}. Give kind=, names= and truth= by name, and "
            "several results as a mapping."
        )
    if hasattr(result, "_plot"):  # a comparison or a study, which knows what it holds
        return result._plot(ax, kind, names, truth)
    if hasattr(type(result), "table") and hasattr(result, "criterion"):
        check_choice("kind", kind or "ranking", ["ranking"])
        return diagnostics.ranking(result.table, result.criterion, ax)
    if isinstance(result, Profile):
        check_choice("kind", kind or "profile", ["profile"])
        return profiles.profile(result, ax)
    if isinstance(result, TargetTracks):
        return _plot_targets(result, ax, kind, names, truth)
    if isinstance(result, Checks):
        kind = kind or "pit"
        check_choice("kind", kind, ["pit", "residuals"])
        draw = diagnostics.pit if kind == "pit" else diagnostics.residuals
        return draw(result, choose(names, list(result.pit), ax), ax)
    results = _by_name(result, [names] if isinstance(names, str) else list(names or ()))
    if results and all(isinstance(one, Posterior) for one in results.values()):
        return _plot_posteriors(results, ax, kind or "density", names)
    if results and all(isinstance(one, Estimate) for one in results.values()):
        return _plot_estimates(results, ax, kind or "states", names, truth)
    kinds = sorted({type(one).__name__ for one in results.values()})
    raise ValueError(
        f"plot takes estimates, posteriors, checks, a comparison, a study or a ranking, of one kind; got {kinds}."
    )


def _by_name(given: object, names: list[Any]) -> dict[Any, Any]:
    """Return one result or several as a mapping, in which a method stands for a missing name.

    A forecast stands for its states, unless the `names` are those of its readings alone.
    """
    listed = given if isinstance(given, Mapping) else {None: given}
    results = {}
    for name, result in listed.items():
        if isinstance(result, tuple) and hasattr(result, "states"):
            states, readings = result
            are_readings = names and readings is not None and set(names) <= set(readings._labels) - set(states._labels)
            result = readings if are_readings else states
        results[getattr(result, "method", None) if name is None else name] = result
    return results


def _plot_posteriors(results: dict[Any, Posterior], ax: Target, kind: str, names: Any) -> Any:
    check_choice("kind", kind, ["density", "trace", "pairs"])
    first = next(iter(results.values()))
    shared = [label for label in first._draws if all(label in one._draws for one in results.values())]
    if kind == "trace":
        return chains.trace(_only(results, kind), choose(names, shared, ax), ax)
    draw = chains.density if kind == "density" else chains.pairs
    return draw(results, choose(names, shared, ax), ax)


def _plot_estimates(results: dict[Any, Estimate], ax: Target, kind: str, names: Any, truth: pd.DataFrame | None) -> Any:
    check_choice("kind", kind, ["states", "track", "ess", "particles"])
    labels = list(dict.fromkeys(label for one in results.values() for label in one._labels))
    truth = _as_frame(truth, labels)
    if kind == "states":
        return states.states(results, choose(names, labels, ax), ax, truth)
    plane = _plane(names, labels, kind)
    if kind == "track":
        return states.track(results, plane, ax, truth)
    sampled = {name: one for name, one in results.items() if isinstance(one, ParticleEstimate)}
    if not sampled:
        first = next(iter(results.values()))
        raise ValueError(f"kind={kind!r} needs the estimate of a particle method, not of the {first.method}.")
    return states.ess(sampled, ax) if kind == "ess" else states.particles(_only(sampled, kind), plane[:2], ax)


def _plot_targets(result: TargetTracks, ax: Target, kind: str | None, names: Any, truth: pd.DataFrame | None) -> Any:
    labels = list(result._labels)
    is_plane = {"x", "y"} <= set(labels) if names is None else len(choose(names, labels, ax)) == 2
    kind = kind or ("track" if is_plane else "states")
    check_choice("kind", kind, ["track", "states"])
    if kind == "track":
        return targets.in_the_plane(result, _plane(names, labels, kind), ax, _as_frame(truth, labels))
    return targets.against_time(result, choose(names, labels, ax), ax, _as_frame(truth, labels))


def _as_frame(truth: Any, labels: list[Any]) -> pd.DataFrame | None:
    if not isinstance(truth, pd.DataFrame | pd.Series | None):
        raise ValueError(f"truth must be a frame with a column for some of {labels}, got {type(truth).__name__}.")
    return truth.to_frame() if isinstance(truth, pd.Series) else truth


def _plane(names: Any, labels: list[Any], kind: str) -> list[Any]:
    plane = choose(names or (["x", "y"] if {"x", "y"} <= set(labels) else labels[:2]), labels, None)
    if kind == "track" and len(plane) != 2:
        raise ValueError(f"A track needs the names of two states, got {plane}.")
    return plane


def choose(names: Any, known: list[Any], ax: Target) -> list[Any]:
    """Return the `names` as a checked list. By default, return as many of the `known` names as there is room for."""
    if names is None:
        return known[: 1 if hasattr(ax, "plot") else MOST_PANELS]
    listed = list(names) if isinstance(names, list | tuple | pd.Index) else [names]
    for name in listed:
        if name not in known:
            raise ValueError(f"There is no {name!r} to plot. {suggest(name, known)}")
    return listed


def _only(results: Mapping[Any, Any], kind: str) -> Any:
    if len(results) > 1:
        raise ValueError(f"kind={kind!r} draws one result at a time. Pass one of {list(results)}.")
    return next(iter(results.values()))
