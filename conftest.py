"""Settings for the tests and for the examples in docstrings."""

import os
import re

os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")  # read when Numba is imported

import numpy as np
import pytest
from hypothesis import settings

import smc

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
collect_ignore = ["tests/parallel/cluster_script.py"]


def pytest_itemcollected(item):
    for mark in item.iter_markers("slow_where"):
        if re.search(mark.args[0], item.callspec.id):
            item.add_marker("slow")


@pytest.fixture(autouse=True)
def _names_for_docstrings(doctest_namespace):
    doctest_namespace.update(np=np, smc=smc)


@pytest.fixture(params=["compiled", "numpy"])
def engine(request):
    return request.param


@pytest.fixture
def eager_threads(monkeypatch):
    """Even a small run takes all the threads that it is allowed."""
    monkeypatch.setattr("smc.engine.threads._ROW_FOR_TWO", 1)
    monkeypatch.setattr("smc.engine.threads._RUN_FOR_TWO", 1)
