"""Small time series to try things on. The README beside the files gives each one's source and terms."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

from smc.errors import check_choice

__all__ = ["load", "names"]

# A wheel holds the files here. A checkout keeps them in `datasets/`, at its top.
_PACKAGED = Path(__file__).parent / "files"
_FOLDER = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "datasets"


def names() -> list[str]:
    """Return the names that `load` takes."""
    return sorted(path.stem for path in _FOLDER.glob("*.csv"))


def load(name: str) -> pd.DataFrame:
    """Return a data set as a frame indexed by time.

    Examples
    --------
    >>> smc.datasets.load("nile").head(2)
          volume
    year
    1871    1120
    1872    1160
    """
    check_choice("name", name, names())
    frame = pd.read_csv(_FOLDER / f"{name}.csv", index_col=0)
    if frame.index.name in ("date", "time"):
        frame.index = pd.to_datetime(frame.index, format="ISO8601")
    return frame
