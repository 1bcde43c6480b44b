"""What the benchmarks share: timing a call, running a peer in its own environment, and printing a table."""

import json
import subprocess
import time
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent


def timed(call, n_runs, prepare=lambda: None):
    """The median seconds of ``call(seed)``, after one call to warm it up; and its results."""
    call(0)
    seconds, results = [], []
    for seed in range(1, n_runs + 1):
        prepare()
        start = time.perf_counter()
        results.append(call(seed))
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), results


def in_turn(calls, n_rounds):
    """As `timed`, for calls that take turns, so that a drift in the machine's speed falls on all of them alike."""
    rounds = [[timed(call, 1) for call in calls] for _ in range(n_rounds)]
    return np.median([[seconds for seconds, _ in one] for one in rounds], axis=0), [found[0] for _, found in rounds[0]]


def in_peer(environment, script, *arguments):
    """What a script prints, as JSON, under one of the interpreters in .peers/."""
    command = [HERE.parent / ".peers" / environment / "bin/python", HERE / script, *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout)


def table(header, rows, n_left=1):
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * n_left + "--:|" * (len(header) - n_left))
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
