"""Gives a back end the new rows of a reusable timeline, as a live filter does at each update."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from smc.engine.backend import Backend
from smc.engine.preparation import PreparedModel
from smc.schedule.cells import cell_key
from smc.schedule.steps import COVARIATE
from smc.ssm.traces import Trace
from smc.ssm.untraced import review_untraced

_MOST_REVIEWS = 64


class Reloader:
    """Reloads a back end, and checks the new values against the model from which that was derived."""

    def __init__(self, prepared: PreparedModel, backend: Backend) -> None:
        self._prepared = prepared
        self._backend = backend
        self._reviewed: set[Hashable] = set()
        is_derived = backend.reason is None and backend.schedule is not prepared.schedule
        self._underlying = [trace for trace in prepared.traces or () if is_derived and trace.recheck is not None]

    def take_rows(self) -> bool:
        """Take in the new rows, and return whether the back end still holds for them."""
        if self._backend.reason is not None:
            self._review_new_values()
        return self._backend.call_table.take_rows() and all(map(Trace.reread, self._underlying))

    def time_reloader(self) -> Callable[[], None] | None:
        """Return a quicker `take_rows`, for when new times have been written over the old, if the traces allow one."""
        table = self._backend.call_table
        is_plain = self._backend.reason is None and not self._underlying
        return table.take_inputs if is_plain and all(trace.reads_only_time for trace in table.traces) else None

    def _review_new_values(self) -> None:
        """Review untraced code again when a covariate has a new label, sign or magnitude, as it may branch."""
        if len(self._reviewed) >= _MOST_REVIEWS:
            return
        for part in self._prepared.schedule.parts:
            keys = [key for key in part.steps.read if key[0] == COVARIATE]
            kinds = {(key, _order_of_magnitude(part.steps.column(key, 0)[0])) for key in keys}
            if not kinds <= self._reviewed:
                self._reviewed |= kinds
                review_untraced([part], self._prepared.trial)


def _order_of_magnitude(cell: Any) -> Hashable:
    return (np.sign(cell), math.frexp(cell)[1]) if isinstance(cell, float | np.integer) else cell_key(cell)
