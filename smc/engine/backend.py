"""The interface behind which a model's parts are run, whether as tapes or as the user's own NumPy code."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from smc.engine.feynman_kac import FeynmanKac
from smc.engine.program import CallTable
from smc.engine.sweeper import Sweeper
from smc.ssm.schedule import Schedule


class Interpreter(NamedTuple):
    """A C function that makes one call of a part on some points, with the memory that it works in.

    Attributes
    ----------
    address : int
    n_lanes : int
        How many points one call may take.
    calls : array
        It is laid out as in a `CallTable`.
    registers : array of shape (registers, at least n_lanes)
        The first of them hold the points' columns, before a call and after it.
    faults : array
    failure : function of a row
        It returns the error of a call that has failed in that row, or None if none has.
    """

    address: int
    n_lanes: int
    calls: np.ndarray
    registers: np.ndarray
    faults: np.ndarray
    failure: Callable[[int], BaseException | None]


@dataclass(frozen=True)
class Backend(ABC):
    """A Feynman-Kac model that is ready to run.

    Attributes
    ----------
    name : str
        What results report as their `engine`.
    dtypes : dict
        The type of each state.
    call_table : CallTable
        The calls that the compiled loop makes by itself. A back end that calls the parts in Python leaves it empty.
    reason : str or None
        Why the parts are not compiled, if they are not.
    """

    name: ClassVar[str]
    feynman_kac: FeynmanKac
    dtypes: dict[str, np.dtype]
    call_table: CallTable
    reason: str | None = None

    @property
    def schedule(self) -> Schedule:
        return self.feynman_kac.schedule

    @property
    def n_columns(self) -> int:
        """How many columns each particle has."""
        return self.call_table.program.n_columns

    def take_parameters(self) -> None:
        """Take in the timeline's new parameters."""
        self.call_table.take_parameters()

    @abstractmethod
    def run_stages(self, sweeper: Sweeper, stages: range) -> None:
        """Move, weigh and resample the sweeper's particles in each of some stages."""

    @abstractmethod
    def interpreter(self) -> Interpreter:
        """Return a new one, by which a kernel can call the parts on points of its own. No part may draw at random."""
