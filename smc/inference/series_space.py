"""Parameters of which some have a value for each of several series."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from smc.errors import ModelError, suggest
from smc.mcmc.parameters import Space, Values
from smc.schedule.splitting import series_names
from smc.schedule.steps import Key
from smc.tracing.graph import PARAMETER
from smc.typing import Data


class SeriesSpace(Space):
    """A `Space` in which each `per_series` parameter has a first axis for the series. Its labels are ``name[series]``.

    Such a parameter may be given as one value for all the series, or as a mapping or a Series of values by their names.

    Attributes
    ----------
    own_shapes : dict
        The shapes that `build` takes.
    """

    def __init__(
        self,
        example: Mapping[str, Any] | pd.Series,
        argument: str,
        data: Data,
        by: Hashable = None,
        per_series: Sequence[str] = (),
    ) -> None:
        example = example.to_dict() if isinstance(example, pd.Series) else example
        if isinstance(per_series, str):
            raise ValueError(f"per_series must be a list of names, such as [{per_series!r}].")
        if len(per_series) and by is None:
            raise ValueError("per_series gives each series its own value of a parameter, so it needs by=.")
        self.by = by
        self.per_series = list(per_series)
        if by is not None and isinstance(example, Mapping):
            self.per_series += [name for name in example if name not in per_series and _is_named(example[name])]
        self.series = series_names(data, by) if self.per_series else []
        if isinstance(example, Mapping):
            for name in self.per_series:
                if name not in example:
                    raise ModelError(f"per_series names {name!r}, which the {argument} lacks. {suggest(name, example)}")
            example = {name: self._for_each(name, value) for name, value in example.items()}
        super().__init__(example, argument, may_be_empty=argument == "example")
        self.own_shapes = {name: shape[name in self.per_series :] for name, shape in self.shapes.items()}
        self.labels = [
            f"{name}[{','.join(map(str, self._place(name, place)))}]" if place else name
            for name, shape in self.shapes.items()
            for place in np.ndindex(shape)
        ]

    def checked(self, values: Mapping[str, Any]) -> Values:
        if self.per_series and hasattr(values, "items"):
            values = {name: self._for_each(name, value) for name, value in values.items()}
        return super().checked(values)

    def arguments(self, vector: np.ndarray, series: int) -> Values:
        """Return the parameters as `build` takes them, for the series at some place."""
        values = self.unflatten(vector)
        own = {name: values[name][series] for name in self.per_series}
        return values | {name: value if value.ndim else value.item() for name, value in own.items()}

    def named(self, vector: np.ndarray) -> Values:
        """Return the parameters, with a Series for each one that the series do not share."""
        values = self.unflatten(vector)
        index = pd.Index(self.series, name=self.by, tupleize_cols=False)
        return values | {name: pd.Series(list(values[name]), index, name=name) for name in self.per_series}

    def keys(self) -> list[Key]:
        """Return the key by which a call reads each number that `build` takes."""
        keys: list[Key] = []
        for (name, _), start, _ in self._spans:
            size = int(np.prod(self.own_shapes[name]))
            keys += [(PARAMETER, (start + k, size) if name in self.per_series else start + k) for k in range(size)]
        return keys

    def _place(self, name: str, place: tuple[int, ...]) -> tuple[Any, ...]:
        return (self.series[place[0]], *place[1:]) if name in self.per_series else place

    def _for_each(self, name: str, value: Any) -> Any:
        if name not in self.per_series:
            return value
        if not _is_named(value):
            is_whole = hasattr(self, "shapes") and np.shape(value) == self.shapes[name]
            return value if is_whole else [value] * len(self.series)
        if missing := [series for series in self.series if series not in value]:
            raise ModelError(f"{name!r} has no value for the series {missing!r:.80}.")
        return [value[series] for series in self.series]


def _is_named(value: Any) -> bool:
    return isinstance(value, Mapping | pd.Series)
