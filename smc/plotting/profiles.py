"""The figure of a profile likelihood."""

from __future__ import annotations

from typing import Any

import numpy as np

from smc.plotting import style
from smc.plotting.style import COLOURS, Target, text
from smc.results.fit import Profile


def profile(result: Profile, ax: Target) -> Any:
    (panel,) = axes = style.panels(ax, 1, height=3.0)
    table, curve = result.table, result.curve
    top = curve.max()
    ends = np.clip(result.interval, curve.index[0], curve.index[-1])
    panel.axvspan(*ends, color=COLOURS[0], alpha=0.12, linewidth=0, label=f"{100 * result.level:g}% interval")
    panel.axhline(-result.cutoff, color="0.4", linewidth=0.8, linestyle="--")
    panel.plot(curve.index, curve - top, color=COLOURS[0], label="profile")
    pen = {"fmt": "o", "color": "0.15", "markersize": 3, "linewidth": 0.8, "label": "fitted points"}
    panel.errorbar(table[result.name], table.log_likelihood - top, 2 * table.log_likelihood_se, **pen)
    panel.set(xlabel=text(result.name), ylabel="log-likelihood, less its top")
    return style.finish(axes)
