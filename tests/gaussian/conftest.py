import pytest

from smc.gaussian.recursion import Recursion
from smc.gaussian.workspace import HAS_SETTLED


@pytest.fixture
def forget_steady_states(monkeypatch):
    """Return a function after whose call each row works out its own gains."""

    def filter_each_row(run):
        for row in range(len(run.records.log_likelihoods)):
            run._workspace.sizes[HAS_SETTLED] = False
            run._filter_rows(row, row + 1)

    return lambda: monkeypatch.setattr(Recursion, "filter", filter_each_row)
