"""The types that the signatures of many packages share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

# Whatever `numpy.random.default_rng` takes.
Seed: TypeAlias = int | Sequence[int] | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | None
# Readings indexed by time: one table, or several frames on their own clocks.
Data: TypeAlias = pd.DataFrame | pd.Series | Sequence[pd.DataFrame] | ArrayLike
# A NumPy array, or the `Symbol` that stands in for one in a trace. NumPy's own annotations cannot say that its
# functions take and return both, so this is a name for readers, which the type checker does not enforce.
Array: TypeAlias = Any
