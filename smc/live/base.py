"""What the live filters offer: updates in any order, estimates, gates, copies and checkpoints."""

from __future__ import annotations

import copy
import datetime
import functools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from smc.errors import DataError, DegeneracyWarning, ModelError, warn
from smc.io import checkpoints
from smc.live import saving
from smc.live.gating import NO_DISTRIBUTION, least_surprise
from smc.live.handling import Handling
from smc.live.machinery import ExclusiveUse
from smc.live.messages import Entry, Message, Restart, Table, entries_of, time_of
from smc.live.method import Method
from smc.live.progress import Progress, Rejections, Update
from smc.live.stepping import take, take_table
from smc.live.window import Window
from smc.results.estimate import Estimate
from smc.results.provenance import Evidence
from smc.schedule.cells import as_number
from smc.schedule.clock import read_time
from smc.schedule.records import is_empty
from smc.ssm.fingerprint import require_same
from smc.ssm.schedule import ending_of

Row: TypeAlias = Mapping[Any, Any] | pd.Series | pd.DataFrame
_PLAIN_TIMES = frozenset([int, float, np.int64, np.float64, datetime.datetime, pd.Timestamp])


class LiveFilter(ABC):
    """The base class of `ParticleFilter` and `KalmanFilter`.

    All that a filter knows is in one immutable window, which an update replaces as its last act. So a failed update
    changes nothing, and another thread reads either the old numbers or the new.
    """

    def __init__(self, method: Method, handling: Handling) -> None:
        sensors = method.model.sensors
        if handling.gate is not None and not any(sensor.has_distribution for sensor in sensors):
            raise ModelError(f"The filter can have no gate, since {NO_DISTRIBUTION.format(sensors[0].name)}.")
        self._method = method
        self._handling = handling
        self._is_plain = handling == Handling()
        self._labels = pd.Index(method.model.layout.labels)
        self._window = Window(Progress(method.start(), Rejections(0, (0,) * len(sensors))))

    @property
    def log_likelihood(self) -> float:
        """The log-density of all the readings so far, less those that the gate has rejected."""
        return self._window.latest.log_likelihood

    @property
    def mean(self) -> pd.Series:
        """The mean of each state, given the readings so far."""
        return self._by_state(self._method.moments(self._belief)[0], "mean")

    @property
    def std(self) -> pd.Series:
        """The standard deviation of each state."""
        return self._by_state(self._method.moments(self._belief)[1], "std")

    @property
    def n_rows(self) -> int:
        """How many rows it has taken."""
        return self._window.latest.cursor.n_rows

    @property
    def time(self) -> Any:
        """The time of the latest row, in UTC if it had a zone; or None before the first."""
        latest = self._window.latest
        return time_of(latest.tick, latest.cursor.kind) if latest.cursor.n_rows else None

    @property
    def n_rejected(self) -> int:
        """How many readings the gate has rejected."""
        return self._window.latest.rejections.total

    @property
    def reliable(self) -> bool:
        """False once the filter has given a `DegeneracyWarning`, until it is `reset`."""
        return not self._window.latest.rejections.n_losses

    @property
    def smoothed(self) -> Estimate:
        """The estimate of the latest ``lag + 1`` rows, given all so far. It goes back no further than a `reset`.

        Each access filters those rows again, and goes back over them.
        """
        if self._handling.lag is None:
            raise ValueError("The filter keeps no earlier rows to smooth. Make it with a lag, such as lag=10.")
        method = self._method
        with self._exclusively():
            window = self._window
            path = window.last_messages(self._handling.lag + 1)
            if not path:
                raise DataError("The filter has taken no row since it started, so it has nothing to smooth.")
            steps = [step for _, step in path]
            messages = [step.entry._replace(records=step.taken) for step in steps if isinstance(step.entry, Message)]
            reads = (method.feed.read(before.cursor, own) for (before, _), own in zip(path, messages, strict=True))
            n_rows = sum(len(step.taken) for step in steps)
            fields = self._fields(window.latest, steps, self._handling.lag + 1)
            return method.smooth(path[0][0].belief, reads, n_rows, window.latest.belief, fields)

    def quantile(self, q: float) -> pd.Series:
        """Return the quantile of each state at level `q`, from 0 to 1."""
        latest = self._window.latest
        return self._by_state(self._method.quantile(latest.belief, q, self._fields(latest)), q)

    def probabilities(self, name: str) -> pd.Series:
        """Return the probability of each value of a whole-number state, such as the mode of `Switching`."""
        return self._estimate().probabilities(name).iloc[0].rename("probability")

    def update(self, row: Row, *, time: Any = None, id: Hashable = None) -> Self:
        """Take in a row. If that fails, for whatever reason, the filter is left as it was.

        Parameters
        ----------
        row : mapping, Series or DataFrame
            Cells by column. A frame holds several rows, such as all the returns of one scan. Give NaN for an empty
            cell, and leave out the columns of other sources, as if each source were a frame of its own.
        time : number, date or duration, optional
            By default the name of a Series, or the index of a frame; or else one more than the latest number.
            A row of nothing but linear covariates belongs to a look-up table, and may lie ahead of the others.
            An empty frame with a time is a scan that saw nothing; with none, it changes nothing.
        id : optional
            A row whose id has been seen at its own time is ignored, so a feed may send it again.

        Raises
        ------
        DataError
            If the row is earlier than the latest by more than `max_delay`, or cannot be read.
        """
        method = self._method
        with self._exclusively():
            window = self._window
            if self._is_plain and id is None and type(row) is dict and type(time) in _PLAIN_TIMES:
                shortcut = method.feed.shortcuts.get(tuple(row))
                if shortcut and (progress := shortcut.take(window.base, row, time, read_time(time))):
                    self._window = Window(progress)
                    return self
            entries = entries_of(row, time, id, method.feed.rules, window.latest.cursor)
            self._commit(window, entries if id is None else _unseen(window, entries))
        return self

    def surprise(self, row: Row, *, time: Any = None) -> float:
        """Return the probability of a reading at least this far from the prediction. It changes nothing.

        Each of the row's sensors is judged by itself, given the earlier rows, and the least of their probabilities is
        returned. It is 1 for a row with no readings. The arguments are those of `update`, for one time.
        """
        method, rules = self._method, self._method.feed.rules
        with self._exclusively():
            window = self._window
            entries = entries_of(row, time, None, rules, window.latest.cursor)
            messages = [entry for entry in entries if isinstance(entry, Message)]
            if len({message.now for message in messages}) > 1:
                raise DataError("The frame has several times, and a surprise belongs to one. Pass one row at a time.")
            earlier = [window.before(window.place_of(message, self._handling, rules)) for message in messages]
            return min(map(functools.partial(least_surprise, method), earlier, messages), default=1.0)

    def reset(self, initial: Mapping[Any, Any] | None = None) -> Self:
        """Start again at the latest time, as when the track has been lost.

        `initial` replaces the model's start, for all the states or for some. The time, the held covariates, `n_rows`,
        `n_rejected` and `log_likelihood` go on as they were.
        """
        method = self._method
        with self._exclusively():
            window = self._window
            model = method.model if initial is None else method.model.starting_from(initial)
            self._commit(window, [Restart(method.restart(window.latest.belief, model, window.latest.cursor.n_rows))])
        return self

    def copy(self) -> Self:
        """Return an independent filter, which goes on as this one would. The model is not traced again."""
        copied = object.__new__(type(self))
        vars(copied).update(vars(self), _method=copy.deepcopy(self._method))
        return copied

    __copy__ = copy

    def save(self, path: checkpoints.FilePath) -> None:
        """Write a checkpoint, whole or not at all. Its size grows with the window, and not with the rows before it."""
        header, arrays = saving.stored_window(self._method, self._handling, self._window)
        checkpoints.write(path, self._kind(), header | self._stored_options(), arrays)

    def __repr__(self) -> str:
        headline = f"{self._kind()} after {self.n_rows:,} rows: log-likelihood {self.log_likelihood:.4f}"
        return f"{headline}\n{pd.concat([self.mean, self.std], axis=1).to_string(max_rows=12)}"

    @property
    def _belief(self) -> Any:
        return self._window.latest.belief

    def _exclusively(self) -> ExclusiveUse:
        base, steps = self._window
        return ExclusiveUse(self._method, not (base.cursor.kind or steps))

    def _by_state(self, values: np.ndarray, name: Hashable) -> pd.Series:
        return pd.Series(values.copy(), self._labels.view(), name=name, copy=False)

    def _commit(self, before: Window, entries: Sequence[Entry | Table]) -> None:
        """Take some entries, give their warnings, and only then keep the result."""
        method, handling, window = self._method, self._handling, before
        taking = functools.partial(take, method, handling.gate)
        for entry in entries:
            if isinstance(entry, Table):
                window = window.with_base(take_table(method, window.base, entry), taking)
            else:
                window = window.with_entry(entry, handling, method.feed.rules, taking)
        old, new = before.latest, window.latest
        for warning in new.review.warnings[len(old.review.warnings) :]:
            warn(warning)
        if new.belief.warning and not old.belief.warning:
            warn(*new.belief.warning)
        if new.rejections.n_losses > old.rejections.n_losses:
            warn(new.rejections.warning, DegeneracyWarning)
        if handling.max_delay is not None:  # A gap in the window may yet be filled.
            old, new = before.base, window.base
        if new.time_history.warning and not old.time_history.warning:
            warn(new.time_history.warning)
        self._window = window

    def _estimate(self) -> Estimate:
        """Return the latest belief as an estimate of one row."""
        latest = self._window.latest
        return self._method.estimate(latest.belief, self._fields(latest))

    def _fields(self, latest: Progress, steps: Sequence[Update] = (), n_rows: int = 1) -> dict[str, Any]:
        """Return the fields that place an estimate in time: of the last rows of some steps, or else of a belief."""
        model, cursor = self._method.model, latest.cursor

        def index_of(ticks: Sequence[float]) -> pd.Index:
            index = pd.Index([time_of(tick, cursor.kind) for tick in ticks] if cursor.n_rows else [0])
            return index if latest.zone is None else index.tz_convert(latest.zone)

        ticks = [step.progress.tick for step in steps for _ in step.taken][-n_rows:] or [latest.tick]
        records = [record for step in steps for record in step.taken][-n_rows:]
        scores = [score for step in steps for score in step.log_likelihoods][-n_rows:] or [latest.log_likelihood]
        readings = {
            name: np.array([np.nan if is_empty(own.get(name)) else as_number(own[name]) for own in records])
            for name in (model.columns if records else ())
        }
        return {
            "_index": index_of(ticks),
            "_past": index_of(latest.recent_moves),
            "_ending": ending_of(model, self._method.feed.rules, cursor),
            "_evidence": Evidence(index_of(ticks), readings, {}, 0),
            "_log_likelihoods": np.array(scores),
            "_paths": None,
        }

    def _resume(self, section: checkpoints.Section) -> Progress:
        """Check a checkpoint's model, and take its options. Return the progress from before its window."""
        require_same(section.value("model", dict), self._method.fingerprint, section.path, section.version)
        self._handling = saving.read_handling(section)
        self._is_plain = self._handling == Handling()
        return saving.read_base(section, self._method)

    @classmethod
    def _open(cls, path: checkpoints.FilePath) -> checkpoints.Section:
        header, arrays = checkpoints.read(path, cls._kind())
        return checkpoints.Section(path, header["format"], header, arrays)

    @classmethod
    @abstractmethod
    def _kind(cls) -> str: ...

    @abstractmethod
    def _stored_options(self) -> dict[str, Any]:
        """Return the items of a checkpoint's header from which `load` makes the method."""


def _unseen(window: Window, entries: Sequence[Message | Table]) -> Sequence[Message | Table]:
    """Return the entries whose id has not come before. If the last has, so have the others, however long ago."""
    if not entries or window.has_seen(last := entries[-1]):
        return []
    if isinstance(last, Message) and last.is_counted and set(last.ids) & set(window.latest.ids):
        warn("This row has the id of the one before. With no time, it counts as the next row and not as a repeat.")
    return [entry for entry in entries if not window.has_seen(entry)]
