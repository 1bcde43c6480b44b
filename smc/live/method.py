"""A method of filtering, made ready for one model. It takes beliefs and returns new ones, and keeps none of its own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from smc.io.checkpoints import Section
from smc.live.feed import Scheduled
from smc.live.machinery import Machinery
from smc.results.estimate import Estimate
from smc.schedule.rows import Rows
from smc.ssm.schedule import Schedule
from smc.ssm.specification import Specification

Stored = tuple[dict[str, Any], dict[str, Any]]  # values for a checkpoint's header, and arrays


class Method(Machinery, ABC):
    """A belief is immutable. Its `warning` is None, or the words and the category of a doubt for the user."""

    @abstractmethod
    def start(self) -> Any:
        """Return the belief before the first row."""

    @abstractmethod
    def restart(self, belief: Any, model: Specification, n_rows: int) -> Any:
        """Return the belief that another start gives, after so many rows."""

    @abstractmethod
    def advance(self, belief: Any, scheduled: Scheduled) -> tuple[Any, list[float], Schedule]:
        """Return the belief after some rows, the log-likelihood of each, and the schedule of their worker."""

    def with_table(self, belief: Any, rows: Rows) -> Any:
        """Return the belief after a look-up table."""
        return belief

    @abstractmethod
    def surprise(self, belief: Any, scheduled: Scheduled) -> float:
        """Return the probability of readings at least as far from their prediction as those of a row's one sensor."""

    @abstractmethod
    def moments(self, belief: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of each state."""

    @abstractmethod
    def estimate(self, belief: Any, fields: dict[str, Any]) -> Estimate:
        """Return a belief as an estimate of one row, given the `fields` that place it in time and score it."""

    def quantile(self, belief: Any, q: float, fields: dict[str, Any]) -> np.ndarray:
        return self.estimate(belief, fields).quantile(q).to_numpy()[0]

    @abstractmethod
    def smooth(self, first: Any, path: Iterable[Scheduled], n_rows: int, last: Any, fields: dict[str, Any]) -> Estimate:
        """Return the smoothed estimate of the `n_rows` rows that lead from the `first` belief to the `last`.

        The `fields` may leave out the earliest of those rows, and then so does the estimate.
        """

    @abstractmethod
    def stored(self, belief: Any) -> Stored:
        """Return what a checkpoint holds of a belief."""

    @abstractmethod
    def read(self, section: Section) -> Any:
        """Return the belief in a checkpoint. Whatever a kernel will index by, or write into, is checked."""
