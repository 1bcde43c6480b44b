"""Explains a failure that a new release of Numba has caused, since the kernels use some of its private parts."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

import numba

NEWEST_TESTED = 0, 68


@contextlib.contextmanager
def explaining_an_untested_numba() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if tuple(map(int, re.findall(r"\d+", numba.__version__)[:2])) <= NEWEST_TESTED:
            raise
        major, minor = NEWEST_TESTED
        raise ImportError(
            f"smc cannot compile its kernels with Numba {numba.__version__}, which is newer than it was tested with. "
            f'Upgrade smc, or run pip install "numba<{major}.{minor + 1}".'
        ) from error
