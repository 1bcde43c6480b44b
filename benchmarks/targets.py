"""Tracks many targets in clutter beside Stone Soup, and then in ever larger scenes. It fails if a target is missed."""

import json
import resource
import subprocess
import sys

import numpy as np
from target_scenes import draw, scene_of, stone_soup
from timing import in_turn, table, timed

import smc

RUNS = {
    "Online, with the true rates": (True, False, 24.8),
    "Online, with every rate estimated": (False, False, 25.1),
    "Smoothed, with the true rates": (True, True, 13),
}
RATIO, MOST_SECONDS, MOST_BYTES, N_SCANS = 200, 0.2, 1e9, 20


def contest(seed):
    """The seconds and the mean GOSPA of Stone Soup, and then of each of `RUNS`."""
    truth, detections = draw(seed)
    ours = [
        lambda _, known=is_known, smooth=smooth: smc.track_targets(scene_of(20, known), detections, smooth=smooth)
        for is_known, smooth, _ in RUNS.values()
    ]
    seconds, found = in_turn([lambda _: stone_soup(detections), *ours], 3)
    return [(own, smc.metrics.gospa(truth, one, 20).gospa.mean()) for own, one in zip(seconds, found, strict=True)]


def at_scale(n_targets):
    """The seconds that a scan takes, and the peak memory of this process."""
    _, detections = draw(0, n_targets, N_SCANS)
    seconds, _ = timed(lambda _: smc.track_targets(scene_of(n_targets), detections), 1)
    return seconds / N_SCANS, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main():
    is_met = True
    rows = []  # These come first, since a process begins with the peak memory of its parent.
    for n_targets in 100, 1000, 10_000:
        seconds, size = json.loads(subprocess.check_output([sys.executable, __file__, str(n_targets)]))
        rows.append([f"{n_targets:,}", f"{seconds * 1e3:.1f}", f"{seconds / n_targets * 1e6:.0f}", f"{size / 1e6:.0f}"])
        is_met &= seconds < MOST_SECONDS and size < MOST_BYTES
    table(["Targets", "A scan (ms)", "For each target (µs)", "Peak memory (MB)"], rows, 0)

    (theirs, their_score), *ours = np.mean([contest(seed) for seed in range(3)], axis=0)
    rows = [["Stone Soup's nearest neighbour", f"{their_score:.1f}", "", f"{theirs:.3f}", ""]]
    is_met &= theirs / ours[0][0] >= RATIO
    for (name, (*_, most)), (seconds, score) in zip(RUNS.items(), ours, strict=True):
        rows.append([name, f"{score:.1f}", str(most), f"{seconds:.3f}", f"{theirs / seconds:.0f}"])
        is_met &= score <= most
    table(["100 scans of 20 targets", "Mean GOSPA", "Target", "Seconds", "Times as fast"], rows)

    sys.exit(None if is_met else f"Too slow, too large, or off. The first run should be {RATIO} times as fast.")


if __name__ == "__main__":
    print(json.dumps(at_scale(int(sys.argv[1])))) if sys.argv[1:] else main()
