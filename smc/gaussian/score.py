"""The gradient of the Kalman log-likelihood in a model's parameters, at the cost of a few likelihoods."""

from __future__ import annotations

import numpy as np

from smc.engine.row_gradient import RowGradient
from smc.gaussian.adjoint import Adjoint, go_back
from smc.gaussian.linear_system import LinearSystem, StepMaps
from smc.gaussian.passes import COLUMN, MATRIX, MOVE, OUTPUTS
from smc.gaussian.recursion import Recursion
from smc.gaussian.series_pass import Trail
from smc.gaussian.state import State
from smc.memory import require_memory
from smc.tracing.graph import is_parameter
from smc.tracing.reverse import varying

_FIRST_READINGS = 50


class KalmanScore:
    """The score of a linear system with no whole matrices, whose first part draws all of its start that is proper.

    A diffuse state is also given a proper variance, so that no reading is exact given delta. The sum of a flat variable
    and a normal one is flat, so that variance changes only the rounding. It is chosen to suit the readings' scale.
    """

    def __init__(self, system: LinearSystem, diffuse: np.ndarray) -> None:
        timeline, calls = system.schedule.timeline, system.calls
        d, q = len(system.schedule.layout.labels), 1 + len(diffuse)
        n_rows, n_columns, n_outputs = len(timeline), len(system.schedule.model.columns), calls[:, OUTPUTS].max()
        self.system = system
        self._ends = np.append(timeline.first_rows, n_rows)
        self._terms = [_ParametricTerms(maps) for maps in system.maps]
        stops = np.cumsum([0, *(len(terms.entries) for terms in self._terms)])
        is_kept = np.array([(terms.entries[:, 0] < d).any() for terms in self._terms])[system.owners]
        m, n_kept = d + n_outputs, np.count_nonzero(is_kept)
        size = 8 * (n_rows * n_columns * (m + q) + n_kept * d * (d + q))
        require_memory(size, f"The gains of {n_rows:,} rows", "Use fewer rows at a time.")
        self._trail = Trail.empty(n_rows, n_columns, d, n_outputs, is_kept)
        self._adjoint = Adjoint(
            np.zeros_like(system.model),
            np.column_stack([stops[:-1], stops[1:]])[system.owners],
            np.vstack([terms.entries for terms in self._terms]),
            diffuse,
            np.zeros((n_rows, n_columns, q)),
            np.zeros((n_kept, d, q)),
            np.zeros((q, q)),
            np.zeros((m, q)),
            np.zeros((m, m)),
            np.zeros((m, m)),
            np.zeros((m, m)),
            np.zeros((np.diff(system.first_call).max(), np.diff(stops).max())),
            np.zeros((2, m + q)),
        )
        self._start = State.of(np.zeros(d), np.zeros((d, d)))
        self.run = Recursion(system, self._start, keeps="likelihood", trail=self._trail)
        self._reach = self._first_loadings(diffuse, d, n_columns)

    def __call__(self, stds: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log-likelihood and its gradient. With a diffuse start, `stds` gives each column's scale."""
        run, adjoint = self.run, self._adjoint
        if len(adjoint.diffuse):
            sharpness = (self._reach / np.where(stds > 0, stds, np.inf)).max(axis=1)
            run.set_start_stds(adjoint.diffuse, 1 / np.where(sharpness > 0, sharpness, np.inf))
        run.filter()
        added = go_back.unchecked(self.system.model, run.rows, self._trail, adjoint, self._ends)
        gradient = np.zeros(len(run.schedule.timeline.parameters))
        for terms in self._terms:
            terms.add_to(gradient, adjoint.slopes)
        return float(np.add.reduce(run.records.log_likelihoods)) + added, gradient

    def _first_loadings(self, diffuse: np.ndarray, d: int, n_columns: int) -> np.ndarray:
        """Return the largest effect of each diffuse state on each column, in the first readings that it reaches."""
        system, loadings = self.system, np.eye(d)[diffuse]
        reach, n_seen = np.zeros((len(diffuse), n_columns)), np.zeros(len(diffuse))
        for call in system.calls[: system.first_call[self._ends[1]]]:
            if (n_seen >= _FIRST_READINGS).all():
                break
            with np.errstate(all="ignore"):
                outputs = loadings @ system.model[call[MATRIX] :][: d * call[OUTPUTS]].reshape(d, -1)
            if call[COLUMN] == MOVE:
                loadings = outputs
                continue
            own = reach[:, call[COLUMN] :][:, : call[OUTPUTS]]
            np.fmax(own, np.abs(outputs), out=own, where=(n_seen < _FIRST_READINGS)[:, None])
            n_seen += reach.any(axis=1)
        return reach


class _ParametricTerms:
    """The coefficients of one trace that depend on the parameters.

    Attributes
    ----------
    entries : array of shape (entries, 2)
        The column and the output of each that lies in the matrix.
    """

    def __init__(self, maps: StepMaps) -> None:
        form = maps.form
        found = varying(form.terms, is_parameter)
        is_wanted = np.array([term in found for term in form.terms], bool)
        places = np.sort(form.matrix.places[is_wanted[form.matrix.terms]])
        self.entries = np.column_stack(np.divmod(places, form.n_outputs))
        self._gradient = None
        if is_wanted.any():
            targets, sources = maps.varying_places
            steps, terms = np.divmod(sources, len(form.terms))
            distinct = {term: place for place, term in enumerate(dict.fromkeys(np.array(form.terms)[is_wanted]))}
            slots = np.array([distinct.get(term, -1) for term in form.terms])[terms]
            self._shape = len(distinct), len(maps.row_trace.part.steps)
            self._sources = maps.start + targets[slots >= 0]
            self._targets = (slots * self._shape[1] + steps)[slots >= 0]
            self._gradient = RowGradient(maps.row_trace, list(distinct))

    def add_to(self, gradient: np.ndarray, slopes: np.ndarray) -> None:
        if self._gradient is not None:
            adjoints = np.bincount(self._targets, slopes[self._sources], self._shape[0] * self._shape[1])
            self._gradient.add_to(gradient, adjoints.reshape(self._shape))
