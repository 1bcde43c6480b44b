"""Any split of the rows gives the same events."""

import itertools

import numpy as np
import pandas as pd
import pytest

from smc.schedule.clock import read_time
from smc.schedule.cursor import Cursor
from smc.schedule.frames import FrameRows
from smc.schedule.records import RecordRows
from smc.schedule.rules import Dependencies, Rules, Sensor
from smc.schedule.scheduler import add_table, schedule
from smc.schedule.steps import COVARIATE, DT, TIME, Steps
from smc.schedule.timeline import Timeline

SENSORS = Sensor(("a", "b"), False, "Pair"), Sensor(("c",), False, "Meter"), Sensor(("d",), False, "Gauge")
KEYS = DT, (TIME, "t"), (COVARIATE, "held"), (COVARIATE, "smooth")


def draw_problem(rng):
    """Return rules, three frames with ties and empty cells, and a look-up table.

    The transition's frame is the first, so that no row needs a later one.
    """

    def pick(*options):
        return options[rng.integers(len(options))]

    by_row, dated = pick(False, False, True), pick(False, True)

    def as_times(hours):
        return pd.Timestamp("2024-03-30", tz="Europe/Paris") + pd.to_timedelta(hours, "h") if dated else hours

    def frame(*names):
        hours = np.sort(rng.integers(1, 12, rng.integers(1, 7))) / 4
        cells = np.where(rng.random((len(hours), len(names))) < 0.3, np.nan, rng.normal(size=(len(hours), len(names))))
        return pd.DataFrame(cells, as_times(hours), names)

    dependencies = Dependencies(
        divisible=not by_row and pick(False, True),
        is_guessed=pick(False, True),
        move_covariates=("held", "smooth"),
        readers=pick({}, {"total": 1}, {"total": 2, "count": 1}),
    )
    rules = Rules(
        by_row=by_row,
        unit=3.6e12 if dated and not by_row else None,
        t0=pick(None, as_times(0.0)),
        max_dt=pick(None, 0.2),
        accumulators=("total", "count"),
        covariates={"held": "hold", "smooth": "linear"},
        sensors=SENSORS,
        degrees=(),
        dependencies=dependencies,
    )
    table = pd.DataFrame({"smooth": rng.normal(size=4)}, as_times(np.array([0, 0.9, 1.5, 4])))
    return rules, [frame("held", "a", "b"), frame("c"), frame("d")], table


def described(rules, chunks, table):
    """Return all that happens in some consecutive chunks of rows, as lists by name."""
    cursor, found = add_table(rules, Cursor(), FrameRows([table], rules, observed=False)), {}
    for rows in chunks:
        events, cursor = schedule(rules, cursor, rows)
        timeline = Timeline(rules, rows, events, cursor)
        names = "resets", "n_sub_steps", "observes", "t", "gaps", "rests_on_guess", "off_clock"
        arrays = {name: getattr(events, name).T for name in names}
        every_row = Steps.at_rows(timeline, np.ones(len(rows), bool), 0)
        for steps, key in itertools.product([Steps.of_moves(timeline, {}), every_row], KEYS):
            values, missing = steps.column(key)
            arrays[steps.are_moves, key] = np.where(missing, None, values)
        for name, array in arrays.items():
            found.setdefault(name, []).extend(array.tolist())
    return found | {"cursor": cursor._replace(knots={})}


def in_order(frames):
    return sorted((time, place, row) for place, frame in enumerate(frames) for row, time in enumerate(frame.index))


@pytest.mark.parametrize("seed", range(60))
def test_any_split_gives_the_same_events(seed):
    rng = np.random.default_rng(seed)
    rules, frames, table = draw_problem(rng)
    order = in_order(frames)
    whole = described(rules, [FrameRows(frames, rules, observed=True)], table)
    for share in (0.2, 0.6):
        cuts = [0, *(k for k in range(1, len(order)) if rng.random() < share), len(order)]
        chunks = [
            [
                frame.iloc[[row for _, own, row in order[first:stop] if own == place]]
                for place, frame in enumerate(frames)
            ]
            for first, stop in itertools.pairwise(cuts)
        ]
        assert described(rules, [FrameRows(chunk, rules, observed=True) for chunk in chunks], table) == whole


@pytest.mark.parametrize("seed", range(60))
def test_a_live_feed_gives_the_events_of_frames(seed):
    rules, frames, table = draw_problem(np.random.default_rng(seed))
    records = [
        RecordRows([frames[place].iloc[row].to_dict()], time, read_time(time), rules)
        for time, place, row in in_order(frames)
    ]
    assert described(rules, records, table) == described(rules, [FrameRows(frames, rules, observed=True)], table)
