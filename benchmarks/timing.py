"""What the benchmarks share: timing calls in alternation, running a peer in its own environment, and tables."""

import itertools
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
LEAST_TURN = 0.05  # seconds, so that most of a quick call's runs find the processor's caches warm


class Peer:
    """A script that runs under one of the interpreters in .peers/, and ends by calling `serve`."""

    def __init__(self, environment, script, *arguments):
        command = [HERE.parent / ".peers" / environment / "bin/python", HERE / script, *map(str, arguments)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def __getattr__(self, name):
        """Return one of the script's calls. It is timed in the peer, so sending its result costs it nothing."""

        def timed_there(seed):
            print(name, seed, file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline())

        timed_there.is_timed = True
        return timed_there


def serve(**calls):
    """In a peer, make each call that is asked for, and print its seconds and its result as JSON."""
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        name, seed = line.split()
        answer = json.dumps(once(calls[name], int(seed)), default=lambda array: np.asarray(array).tolist())
        print(answer, file=answers, flush=True)


def once(call, seed):
    """The seconds of ``call(seed)``, and its result. A call that `is_timed` returns both itself."""
    if getattr(call, "is_timed", False):
        return call(seed)
    start = time.perf_counter()
    result = call(seed)
    return time.perf_counter() - start, result


def race(calls, n_rounds):
    """The median seconds of each ``call(seed)``, after one to warm it up; and all its results.

    The calls take turns, so that a drift in the machine's speed falls on all of them alike.
    """
    for call in calls:
        once(call, 0)
    runs = [[] for _ in calls]
    for _, (call, own) in itertools.product(range(n_rounds), zip(calls, runs, strict=True)):
        end = time.perf_counter() + LEAST_TURN
        own.append(once(call, 1 + len(own)))
        while time.perf_counter() < end:
            own.append(once(call, 1 + len(own)))
    medians = np.array([np.median([seconds for seconds, _ in own]) for own in runs])
    return medians, [[result for _, result in own] for own in runs]


def in_turn(calls, n_rounds):
    """As `race`, with only the first result of each call."""
    medians, results = race(calls, n_rounds)
    return medians, [own[0] for own in results]


def timed(call, n_runs):
    """The median seconds of a call that has no rival, after one to warm it up; and its results."""
    call(0)
    seconds, results = zip(*(once(call, seed) for seed in range(1, n_runs + 1)), strict=True)
    return float(np.median(seconds)), list(results)


def table(header, rows, n_left=1):
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * n_left + "--:|" * (len(header) - n_left))
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
