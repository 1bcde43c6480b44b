"""A command's data and model, with the parameters that were not given estimated."""

from __future__ import annotations

import functools
import re
import secrets
from collections.abc import Callable, Collection, Hashable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import smc
from smc.cli import choosing
from smc.cli.catalogue import CATALOGUE, Setting
from smc.cli.choosing import split, values_of
from smc.cli.messages import say
from smc.cli.options import Shared
from smc.errors import DataError, InvalidValueError, ModelError, collected_warnings, warn
from smc.inference.priors import Prior
from smc.results.fit import Fit
from smc.ssm.model import StateSpaceModel, specify

_ROWS_FITTED = 20_000  # where the parameters are only a means to the states
_FEWEST_READINGS = 4
_ANGLE = re.compile(r"^(bearing|azimuth|lat|latitude|lon|longitude)(\b|_)", re.IGNORECASE)


def seed_of(seed: int | None) -> int:
    return secrets.randbits(32) if seed is None else seed


class Job:
    """The data and the model that a command works on.

    Attributes
    ----------
    fixed, guesses : dict
        The parameters that ``--set`` gives, and a first guess at each one that is to be estimated.
    setting : Setting or None
        What a ready-made model takes from the data. It is None for the user's own model.
    plane : LocalPlane or None
        The projection of ``--lat`` and ``--lon`` to metres.
    fit : Fit or None
        The maximum of the likelihood, once `parameters` has found it.
    """

    def __init__(self, shared: Shared, own_file: Path | None, scene_names: Collection[str] = ()) -> None:
        """For a scene of many targets, `scene_names` are the further numbers that ``--set`` may give."""
        self.shared = shared
        self.by = shared.by
        self._scene_names = scene_names
        self.seed = seed_of(shared.seed)
        self.fit: Fit | None = None
        self.plane: Any = None
        self.setting: Setting | None = None
        if (shared.lat is None) != (shared.lon is None):
            raise ValueError("--lat and --lon go together. Give both.")
        named = [*split(shared.time), *split(shared.columns), *filter(None, (shared.lat, shared.lon, shared.by))]
        if twice := [name for name in named if named.count(name) > 1]:
            raise ValueError(f"The column {twice[0]!r} is named twice among --time, --columns, --by, --lat and --lon.")
        self.guesses = self._set_up_ready_made() if own_file is None else self._set_up_own(own_file)
        self.guesses = {name: value for name, value in self.guesses.items() if name not in self.fixed}

    def build(self, proper: bool = False, track: pd.DataFrame | None = None) -> Callable[..., StateSpaceModel]:
        """Return the model as a function of its free parameters.

        A ready-made one starts diffuse, unless `proper`. Then it starts near one `track`, or else near them all.
        """
        if self.setting is None:
            return functools.partial(self._build, **self.fixed)
        setting = self.setting if track is None else self.setting.for_track(track)
        return functools.partial(self._build, setting._replace(proper=proper), **self.fixed)

    def parameters(self) -> dict[str, Any]:
        """Estimate the free parameters by maximum likelihood, and return them. Print the fixed ones too."""
        if self.guesses:
            if len(self.data) > _ROWS_FITTED:
                say(f"The parameters are estimated from the first {_ROWS_FITTED:,} rows. `smc fit` uses them all.")
            self.fit = self.maximise(self.data.iloc[:_ROWS_FITTED], "auto")
        found: dict[str, Any] = {} if self.fit is None else self.fit.arguments
        self.print_parameters(found)
        return found

    def long_enough(self, data: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of the tracks that have enough readings to fix a ready-made model's diffuse start."""
        if self.by is None or self.setting is None:
            return data
        seen = data.dropna(subset=self.setting.columns)
        counts = pd.Series(seen.index, seen[self.by]).groupby(level=0).nunique()
        kept = counts.index[counts >= _FEWEST_READINGS]
        if n_short := data[self.by].nunique() - len(kept):
            say(f"Fits and checks leave out tracks with under {_FEWEST_READINGS} readings: {n_short:,} of them.")
        return data[data[self.by].isin(kept)]

    def joined(self, tables: dict[Hashable, pd.DataFrame]) -> pd.DataFrame:
        """Return a table for each track as one, with a column of their names if there are any."""
        if self.by is None:
            return tables[None]
        return pd.concat(tables, names=[self.by]).reset_index(0, allow_duplicates=True)

    def maximise(self, data: pd.DataFrame, method: str) -> Fit:
        build = self.build(proper=method in ("mcem", "if2"))
        if (data := self.long_enough(data)).empty:
            raise DataError(f"No track has {_FEWEST_READINGS} readings, so the parameters need values, by --set.")
        n_starts = 1 if len(data) > 2000 else None
        try:
            options: dict[str, Any] = {"method": method, "by": self.by, "n_starts": n_starts, "rng": self.seed}
            return smc.maximum_likelihood(build, self.guesses, data, **options)
        except InvalidValueError as error:
            error.args = (str(error).removesuffix(" If those parameters are out of range, pass bounds."),)
            error.add_note("Give the parameter a --start or --set within its range.")
            raise

    def print_parameters(self, found: dict[str, Any]) -> None:
        listed = [f"{name}={value} (set)" for name, value in self.fixed.items()]
        listed += [f"{name}={value:.6g} (estimated)" for name, value in found.items()]
        say(f"Parameters: {', '.join(listed) or 'none'}")

    def read(self, path: Path, columns: list[str], others: bool, by: str | None = None) -> pd.DataFrame:
        time = split(self.shared.time) or None
        return smc.read_table(path, time, columns, others=others, by=by, **self.shared.reading_options())

    def _load_data(self, columns: list[str], others: bool) -> None:
        lat_lon = [name for name in (self.shared.lat, self.shared.lon) if name is not None]
        observed = lat_lon + columns
        kept = observed + [self.by] * (self.by is not None)
        # The detections of many targets are meant to alternate, so all the columns are kept, which gives no warning.
        self.data = self.read(self.shared.file, observed, others or bool(self._scene_names), self.by)
        self.names = list(self.data)
        if not others:
            self.data = self.data[kept]
        if lat_lon:
            self.plane = smc.models.LocalPlane.around(self.data, columns=lat_lon)
            self.data = self.plane.to_metres(self.data, columns=lat_lon)
            say(f"x and y are metres east and north of {self.plane.lat:.6f}, {self.plane.lon:.6f}.")
        index = self.data.index
        if self.by is not None and index.name is None:
            self.data.index = index = pd.Index(self.data.groupby(self.by).cumcount(), name="row")
        span = "one step apart" if index.name is None else f"from {index.name} {index.min()} to {index.max()}"
        count = "" if self.by is None else f" of {len(self.tracks):,} values of {self.by}"
        say(f"Read {len(index):,} rows{count}, {span}.")
        n_repeats = sum(track.index.duplicated().sum() for track in self.tracks.values())
        if n_repeats and not self._scene_names:
            say(f"Rows that repeat a time are further readings of the same state: {n_repeats:,} of them.")
        if (n_copies := self.data[kept].dropna().reset_index().duplicated().sum()) and not self._scene_names:
            warn(f"{n_copies:,} rows copy the time and the readings of another. If they were sent twice, remove them.")

    @property
    def tracks(self) -> dict[Hashable, pd.DataFrame]:
        """The rows of each track that ``--by`` names. Without that option, all the rows are under None."""
        return {None: self.data} if self.by is None else dict(list(self.data.groupby(self.by, sort=False)))

    def _parse_values(self, names: Collection[str], numeric: Collection[str]) -> None:
        """Keep the values of ``--set`` as `fixed`, and those of ``--start`` as `starts`."""
        self.fixed = values_of(
            self.shared.settings, "--set", [*names, *self._scene_names], [*numeric, *self._scene_names]
        )
        self.starts = values_of(self.shared.start, "--start", numeric, numeric)

    def _set_up_ready_made(self) -> dict[str, float]:
        """Read the data for a model from the catalogue, and return first guesses at its parameters."""
        shared = self.shared
        entry = CATALOGUE[shared.model]
        columns = split(shared.columns)
        names = entry.guess(Setting([], None, []))
        self._parse_values(names, names)
        self._build = entry.build
        self.prior = None
        if shared.lat and columns:
            raise ValueError("A ready-made model sees --lat and --lon, or else --columns. Give one or the other.")
        if not columns and not shared.lat:
            columns = self._obvious_columns()
        self._load_data(columns, others=False)
        if len(columns) > 1 and (angles := [name for name in columns if _ANGLE.search(name)]):
            warn(
                f"A ready-made model takes its columns for distances along axes, and {angles[0]!r} seems to be an "
                "angle. Give --lat and --lon, or for a radar, a model of your own."
            )
        columns = columns or ["x", "y"]
        if len(columns) > entry.most_columns:
            raise ModelError(
                f"{shared.model} sees {entry.most_columns} column at most, not {columns}. See `smc models`."
            )
        unit = shared.time_unit or _usual_unit(max(self.tracks.values(), key=len).index)
        if unit not in (None, "row") and self.data.index.dtype.kind not in "Mm":
            raise ValueError(f"--time-unit {unit} is for dates, and the times are numbers, which are used as they are.")
        self.setting = Setting.of(list(self.tracks.values()), columns, unit)
        if unit is not None and shared.model != "stochastic-volatility":
            say(f"The unit of time is {unit}.")
        return entry.guess(self.setting) | self.starts

    def _obvious_columns(self) -> list[str]:
        with collected_warnings(quiet=True):  # They will be given when the file is read again.
            names = [name for name in self.read(self.shared.file, [], True, self.by) if name != self.by]
        if self._scene_names and {"x", "y"} <= set(map(str.lower, names)):
            return ["x", "y"]
        if len(names) != 1:
            raise DataError(f"Say which columns are observed, with --columns. The file has {names}.")
        return names

    def _set_up_own(self, path: Path) -> dict[str, float]:
        """Load the user's model, read the columns that it observes, and return first guesses at its parameters."""
        shared = self.shared
        own = choosing.load(shared.model, path)
        if shared.time_unit is not None:
            raise ValueError("--time-unit is for ready-made models. Give time_unit to your own StateSpaceModel.")
        if shared_names := [name for name in own.names if name in self._scene_names]:
            raise ModelError(f"The model's parameter {shared_names[0]!r} has the name of one of the rates. Rename it.")
        self._build = own.build
        self.prior = own.prior
        marginals = Prior(own.prior).distributions if own.prior else {}
        medians = {name: distribution.icdf(0.5) for name, distribution in marginals.items()}
        guesses = own.guesses | {name: medians[name] for name in own.required if name in medians}
        self._parse_values(own.names, own.guesses)
        guesses |= self.starts
        own_fixed = {name: value for name, value in self.fixed.items() if name not in self._scene_names}
        try:
            observed = specify(own.build(**guesses | own_fixed)).columns
        except InvalidValueError as error:
            error.add_note(f"The parameters were {guesses | self.fixed}. Give others, with --start or --set.")
            raise
        own_columns = [name for name in observed if not (shared.lat and name in ("x", "y"))]
        columns = split(shared.columns) or own_columns
        if len(columns) != len(own_columns):
            raise ModelError(f"The model observes {own_columns}, so --columns must name as many; got {columns}.")
        self._load_data(columns, others=True)
        if set(columns) != set(own_columns):
            self.data = self.data.assign(
                **{name: self.data[given] for name, given in zip(own_columns, columns, strict=True)}
            )
        return guesses


def _usual_unit(index: pd.Index) -> str | None:
    """Return a unit of time that suits the median gap between dates, or None if the times are numbers."""
    if index.dtype.kind not in "Mm":
        return None
    gap = np.median(np.diff((index.unique() - index[0]).total_seconds())) if index.nunique() > 1 else 0
    if gap < 600:
        return "1s"
    return "1h" if gap < 20 * 3600 else "1D"
