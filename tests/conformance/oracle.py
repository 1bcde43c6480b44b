"""The exact answers to a problem, by conditioning one joint Gaussian. It follows the manual, and imports no smc.

Every state and reading is kept as a row of coefficients: on 1, and on each standard normal draw made so far.
"""

import math
from typing import NamedTuple

import numpy as np

_MOST_DRAWS = 200


class Source(NamedTuple):
    """One frame."""

    times: np.ndarray
    columns: dict


class Oracle:
    """It also draws the readings, and writes them into the problem's sources.

    `needs` has a pair for each control that is used: the row that uses it, and the row that brings it.
    """

    def __init__(self, problem, rng):
        self.problem, self.features = problem, problem.features
        self.n_draws, self.one = 0, np.eye(1 + _MOST_DRAWS)[0]
        self.rows = sorted(
            (time, place, position)
            for place, source in enumerate(problem.sources)
            for position, time in enumerate(source.times)
        )
        self.times = np.array([time for time, _, _ in self.rows])
        self.controls, self.needs = problem.controls or problem.sources[0], []
        own = self.controls if self.features.rule == "hold" else problem.sources[0]
        self.move_times = self.times if self.features.divisible else own.times
        self.states, cells = self._follow_the_rows()
        draws = np.append(1.0, rng.standard_normal(_MOST_DRAWS))
        for _, column, position, coefficients in cells:
            column[position] = coefficients @ draws
        self.cell_rows = np.array([row for row, *_ in cells], int)
        self.cells = np.array([coefficients for *_, coefficients in cells]).reshape(len(cells), len(draws))
        self.innovations = self.cells @ draws - self.cells[:, 0]

    def log_likelihood(self):
        cov = self.cells[:, 1:] @ self.cells[:, 1:].T
        distance = self.innovations @ np.linalg.solve(cov, self.innovations)
        return -0.5 * (distance + np.linalg.slogdet(2 * np.pi * cov)[1])

    def moments(self, last_row_seen):
        """The means beside the standard deviations. Row k is given the readings up to ``last_row_seen(k)``."""
        table = []
        for row, states in enumerate(self.states):
            seen = self.cell_rows <= last_row_seen(row)
            readings = self.cells[seen, 1:]
            gain = np.linalg.solve(readings @ readings.T, readings @ states[:, 1:].T).T
            unexplained = states[:, 1:] - gain @ readings
            table.append([*(states[:, 0] + gain @ self.innovations[seen]), *np.linalg.norm(unexplained, axis=1)])
        return np.array(table)

    def _noise(self, size):
        self.n_draws += size
        return np.eye(1 + _MOST_DRAWS)[1 + self.n_draws - size : 1 + self.n_draws]

    def _follow_the_rows(self):
        problem, features = self.problem, self.features
        x = {"z": self._noise(features.size), "total": 0.5 * self.one}
        x["heading"] = problem.first_heading * self.one + 0.05 * self._noise(1)[0]
        names = ["z", *["total"] * bool(features.total), *["heading"] * bool(features.angle)]
        moved = metered = problem.start_time
        must_reset, states, cells = False, [], []
        for row, (time, place, position) in enumerate(self.rows):
            if time > moved and time in self.move_times:
                if must_reset and features.total == "accumulator":
                    x["total"] = 0 * self.one
                x = self._cross(x, moved, time, row)
                moved, must_reset = time, False
            states.append(np.vstack([x[name] for name in names]))
            columns = problem.sources[place].columns
            readings = {}
            if "a" in columns:
                readings |= self._gauge(x, time, columns["variance"][position], columns["fault"][position])
                readings["bearing"] = x["heading"] + 0.1 * self._noise(1)[0]
            if "m" in columns:
                is_read = not math.isnan(columns["m"][position])
                control = self._control_at_a_reading(row) if features.meter_reads_control and is_read else 0.0
                offset = 0.2 * (time - metered) + 0.3 * control
                readings["m"] = offset * self.one + 0.5 * x["total"] * bool(features.total) + 2 * self._noise(1)[0]
                metered, must_reset = time, True
            for name in readings:
                if name in columns and not math.isnan(columns[name][position]):
                    cells.append((row, columns[name], position, readings[name]))
        return states, cells

    def _cross(self, x, start, end, row):
        problem = self.problem
        count = math.ceil((end - start) / (self.features.max_dt or 99))
        dt = (end - start) / count
        for k in range(count):
            t = start + (k + 1) * dt - problem.start_time
            kick = problem.kick_time is not None and t > problem.kick_time
            push = self._control_in_a_move(row, start, start + k * dt, end) * problem.push + kick
            noise = problem.root @ self._noise(len(push))
            x = {
                "z": x["z"] + dt * (problem.A @ x["z"] + np.outer(push, self.one)) + math.sqrt(dt) * noise,
                "total": x["total"] + dt * x["z"][0],
                "heading": x["heading"] + 0.03 * dt * self.one + 0.04 * math.sqrt(dt) * self._noise(1)[0],
            }
        return x

    def _gauge(self, x, time, variance, fault):
        problem = self.problem
        mean = problem.H @ x["z"] + 0.1 * (time - problem.start_time) * self.one
        sign = -1 if fault and self.features.late_branches else 1
        return dict(zip("ab", sign * mean + np.linalg.cholesky(variance * problem.R) @ self._noise(2), strict=True))

    def _control_in_a_move(self, row, gap_start, sub_step_start, gap_end):
        times = self.controls.times
        if self.features.rule is None:
            return self._control(row, np.flatnonzero(times >= gap_end)[0])
        return self._control_at(row, gap_start if self.features.rule == "hold" else sub_step_start)

    def _control_at_a_reading(self, row):
        now, place, position = self.rows[row]
        if self.problem.sources[place] is self.controls:
            return self._control(row, position)
        if self.features.rule is None:
            return self._control(row, np.flatnonzero(self.controls.times >= now)[0])
        return self._control_at(row, now)

    def _control_at(self, row, time):
        times = self.controls.times
        latest = np.flatnonzero(times <= time)[-1]
        if self.features.rule == "hold" or times[latest] == time:
            return self._control(row, latest)
        share = (time - times[latest]) / (times[latest + 1] - times[latest])
        return (1 - share) * self._control(row, latest) + share * self._control(row, latest + 1)

    def _control(self, row, position):
        for place, source in enumerate(self.problem.sources):
            if source is self.controls:
                self.needs.append((row, self.rows.index((source.times[position], place, position))))
        return self.controls.columns["u"][position]
