"""What the live filters share: reading an update, making it all or nothing, and checkpoints."""

from __future__ import annotations

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from smc.errors import DataError
from smc.io import checkpoints
from smc.live.feed import Feed, Worker
from smc.live.storing import read_cursor, stored_cursor
from smc.live.time_history import TimeHistory
from smc.live.watching import Watch
from smc.schedule.clock import DURATION, LOCAL_DATE, NUMBER, ROW, Time, parse_date, read_time
from smc.schedule.cursor import Cursor
from smc.schedule.records import Record, RecordRows
from smc.schedule.rules import EVERY_ROW
from smc.schedule.scheduler import add_table
from smc.ssm.bound import Component
from smc.ssm.fingerprint import fingerprint, require_same
from smc.ssm.meaning import MeaningReview
from smc.ssm.schedule import Schedule
from smc.ssm.sensor_calls import Purpose
from smc.ssm.specification import Specification


class Progress(NamedTuple):
    """What a live filter knows after its latest row.

    `ids` holds digests of the ids seen at the latest time. `moments` has a row of means, one of standard deviations,
    and, for a particle filter, one of Monte Carlo standard errors.
    """

    cursor: Cursor
    ids: tuple[str, ...]
    log_likelihood: float
    moments: np.ndarray


class LiveFilter(ABC):
    """The base class of `ParticleFilter` and `KalmanFilter`."""

    _progress: Progress

    def __init__(self, model: Specification, purpose: Purpose, proposal: Component | None = None) -> None:
        self._model = model
        self._fingerprint = fingerprint(model, proposal=proposal and proposal.definition)
        self._components = model.components if proposal is None else [*model.components, proposal]
        self._feed = Feed(model, purpose, self._make_worker)
        self._labels = pd.Index(model.layout.labels)
        self._watch = Watch(self._components)
        self._time_history = TimeHistory()
        self._meaning = MeaningReview(model)

    @property
    def log_likelihood(self) -> float:
        """The log-density of all the readings so far."""
        return self._progress.log_likelihood

    @property
    def mean(self) -> pd.Series:
        """The mean of each state, given the readings so far."""
        return pd.Series(self._progress.moments[0], self._labels.view(), name="mean", copy=True)

    @property
    def std(self) -> pd.Series:
        """The standard deviation of each state."""
        return pd.Series(self._progress.moments[1], self._labels.view(), name="std", copy=True)

    @property
    def n_rows(self) -> int:
        """How many rows it has taken."""
        return self._progress.cursor.n_rows

    @property
    def time(self) -> Any:
        """The time of the latest row, in UTC if it had a zone; or None before the first."""
        cursor = self._progress.cursor
        if not cursor.n_rows:
            return None
        latest = cursor.latest[EVERY_ROW]
        if cursor.kind == NUMBER:
            return latest
        ticks, unit = (latest, "ns") if latest % 1000 else (latest // 1000, "us")
        if cursor.kind == DURATION:
            return pd.Timedelta(np.timedelta64(int(ticks), unit))  # type: ignore[call-overload]
        return pd.Timestamp(np.datetime64(int(ticks), unit), tz=None if cursor.kind == LOCAL_DATE else "UTC")  # type: ignore[call-overload]

    def update(
        self, row: Mapping[Any, Any] | pd.Series | pd.DataFrame, *, time: Any = None, id: Hashable = None
    ) -> Self:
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
            A row at the latest time whose id has been seen at that time is ignored, so a feed may replay it.

        Raises
        ------
        DataError
            If the row is earlier than the latest, or cannot be read.
        """
        if time is None and isinstance(row, pd.DataFrame) and not len(row):
            return self
        groups = self._groups(row, time)
        before = self._progress
        history = self._time_history
        counted = time is None and not (isinstance(row, pd.DataFrame) and row.index.name is not None)
        ids = () if id is None else (hashlib.sha256(str(id).encode()).hexdigest()[:16],)
        if ids and ids[0] in before.ids and self._is_latest(read_time(groups[-1][0])):
            return self
        if self._watch.before_update():
            self._feed.forget_workers()
        state = self._copy_state()
        try:
            for when, records in groups:
                self._take(records, when, counted)
            if ids:
                self._progress = self._progress._replace(ids=self._progress.ids + ids)
        except BaseException:
            self._progress, self._time_history = before, history
            self._restore_state(state)
            raise
        finally:
            self._watch.after_update()
        return self

    def save(self, path: checkpoints.FilePath) -> None:
        """Write a checkpoint, whole or not at all. Its size does not grow with the rows."""
        cursor, ids, log_likelihood, moments = self._progress
        header, arrays = self._stored()
        header |= {"model": self._fingerprint, "cursor": stored_cursor(cursor, self._feed.rules), "ids": ids}
        checkpoints.write(path, self._kind(), header, arrays | {"log_likelihood": log_likelihood, "moments": moments})

    def __repr__(self) -> str:
        headline = f"{self._kind()} after {self.n_rows:,} rows: log-likelihood {self.log_likelihood:.4f}"
        return f"{headline}\n{pd.concat([self.mean, self.std], axis=1).to_string(max_rows=12)}"

    def _take(self, records: list[Record], time: Any, is_counted: bool) -> None:
        """Take in the rows of one time."""
        feed = self._feed
        progress = self._progress
        now = read_time(time)
        feed.spelling.check(records[0], time)
        time_column = None
        if is_counted and type(now.tick) is int and now.kind == NUMBER:
            self._time_history, time_column = self._time_history.take_counted(records[0], now.tick)
        rows = RecordRows(records, time, now, feed.rules, time_column)
        if feed.rules.covariates and feed.rules.is_table(records[0]):
            self._progress = progress._replace(cursor=add_table(feed.rules, progress.cursor, rows))
            self._take_table(rows)
            return
        worker, cursor = feed.prepare(progress.cursor, rows)
        increments, moments = self._advance(worker)
        log_likelihood = progress.log_likelihood
        for increment in increments.tolist():
            log_likelihood += increment
        if feed.rules.covariates:
            cursor = feed.note_borrowed(worker, records[0], cursor)
        ids = progress.ids if progress.ids and self._is_latest(now) else ()
        self._progress = Progress(cursor, ids, log_likelihood, moments)
        self._time_history = self._time_history.judge(worker.schedule, time)
        self._meaning.review(worker.schedule.moves)

    def _take_table(self, rows: RecordRows) -> None:  # noqa: B027 (most filters have nothing to do)
        """Take in a look-up table, which the cursor already has."""

    def _resume(self, path: checkpoints.FilePath, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        require_same(header["model"], self._fingerprint, path)
        cursor = read_cursor(header, self._feed.rules)
        self._progress = Progress(cursor, tuple(header["ids"]), float(arrays["log_likelihood"]), arrays["moments"])

    def _is_latest(self, time: Time) -> bool:
        cursor = self._progress.cursor
        return cursor.n_rows > 0 and time == (cursor.latest[EVERY_ROW], cursor.kind)

    def _groups(self, row: Any, time: Any) -> list[tuple[Any, list[Record]]]:
        """Return the rows of each time in turn."""
        if type(row) is dict and time is not None:  # the commonest case, made quick
            return [(parse_date(time), [row])]
        if isinstance(row, pd.DataFrame | pd.Series):
            names = row.columns if isinstance(row, pd.DataFrame) else row.index
            if not names.is_unique:
                raise DataError(f"The row has two columns named {names[names.duplicated()][0]!r}. Keep one.")
        if isinstance(row, pd.DataFrame) and len(row):
            rows = row.to_dict("records")
            if time is None and row.index.name is None and row.index.equals(pd.RangeIndex(len(row))):
                raise DataError(
                    "The frame has a default index, so its time is not known. Pass time=, or name its index."
                )
            times = list(row.index.array) if time is None else [time] * len(row)
        elif isinstance(row, pd.DataFrame | pd.Series | Mapping):
            time = row.name if time is None and isinstance(row, pd.Series) else time
            rows = [dict.fromkeys(row) if isinstance(row, pd.DataFrame) else dict(row.items())]
            times = [self._next_time() if time is None else time]
        else:
            raise DataError(
                f"A row is a mapping, a Series or a frame, such as {{{self._model.columns[0]!r}: {row!r:.40}}}."
            )
        times = [parse_date(when) for when in times]
        if len(rows) == 1 or self._model.time_unit == ROW:
            return [(when, [one]) for when, one in zip(times, rows, strict=True)]
        # Python's own datetimes compare equal in the hour that a change of the clocks repeats.
        runs = [list(run) for _, run in itertools.groupby(range(len(rows)), key=lambda k: read_time(times[k]))]
        return [(times[run[0]], [rows[k] for k in run]) for run in runs]

    def _next_time(self) -> Any:
        cursor = self._progress.cursor
        t0 = None if self._model.time_unit == ROW else self._model.t0
        if cursor.kind not in (None, NUMBER) or (t0 is not None and read_time(t0).kind != NUMBER):
            raise DataError("The row has no time. Pass time=.")
        if cursor.n_rows:
            return cursor.latest[EVERY_ROW] + 1
        return 0 if t0 is None else t0 + 1

    @classmethod
    @abstractmethod
    def _kind(cls) -> str: ...

    @abstractmethod
    def _make_worker(self, schedule: Schedule) -> Worker: ...

    @abstractmethod
    def _advance(self, worker: Any) -> tuple[np.ndarray, np.ndarray]:
        """Filter a worker's rows, and return each row's log-likelihood increment and the last row's moments."""

    @abstractmethod
    def _copy_state(self) -> Any: ...

    @abstractmethod
    def _restore_state(self, state: Any) -> None: ...

    @abstractmethod
    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return what a checkpoint holds of the subclass's state: values for JSON, and arrays."""
