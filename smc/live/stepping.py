"""Takes one entry of a live feed: from the progress before it to the progress after it."""

from __future__ import annotations

from smc.errors import collected_warnings, warn
from smc.live.feed import Scheduled
from smc.live.gating import screen
from smc.live.messages import Entry, Message, Table
from smc.live.method import Method
from smc.live.progress import RECENT_MOVES, Progress, Rejections, Review, Update
from smc.schedule.clock import NUMBER
from smc.schedule.joined import JoinedRows
from smc.schedule.records import RecordRows
from smc.schedule.scheduler import add_live_table
from smc.ssm.schedule import Schedule


def take(method: Method, gate: float | None, progress: Progress, entry: Entry) -> Update:
    """Return the step that an entry makes. Nothing that the filter knows is changed."""
    if isinstance(entry, Message):
        return _take_message(method, gate, progress, entry)
    rejections = Rejections(progress.rejections.total, (0,) * len(progress.rejections.streaks))
    return Update(entry, progress._replace(belief=entry.belief, rejections=rejections))


def _take_message(method: Method, gate: float | None, progress: Progress, message: Message) -> Update:
    belief, rejections, before, log_likelihood, ids, recent_moves, zone, time_history, review = progress
    feed, tick = method.feed, message.now.tick
    time_column = None
    if message.is_counted and type(tick) is int and message.now.kind == NUMBER:
        time_history, time_column = time_history.take_counted(message.records[0], tick)
    taken = message
    if gate is not None:
        records, rejections = screen(method, progress, message, gate)
        taken = Message(records, message.time, message.now)

    scheduled = feed.read(before, taken, time_column)
    belief, log_likelihoods, schedule = method.advance(belief, scheduled)
    cursor = scheduled.after
    if feed.rules.covariates:
        cursor = feed.note_borrowed(schedule, message.records[0], cursor, rejections.total > progress.rejections.total)

    for increment in log_likelihoods:
        log_likelihood += increment
    ids = ids + message.ids if ids and tick == progress.tick else message.ids
    if cursor.n_moves != before.n_moves or not before.latest:
        recent_moves = (*recent_moves[1 - RECENT_MOVES :], tick)
    zone = zone or getattr(message.time, "tzinfo", None)
    reviews = time_history.judge(schedule, message.time), _reviewed(method, review, scheduled, schedule)
    after = Progress(belief, rejections, cursor, log_likelihood, ids, recent_moves, zone, *reviews)
    return Update(message, after, taken.records, log_likelihoods)


def _reviewed(method: Method, review: Review, scheduled: Scheduled, schedule: Schedule) -> Review:
    """Look for rows that give the model something that it cannot have meant."""
    meaning = method.meaning
    meaning.latest, meaning.asked, warnings = review
    with collected_warnings(quiet=True) as notes:
        method.feed.review(scheduled, meaning)
        meaning.review(schedule.moves)
    return Review(meaning.latest, meaning.asked, (*warnings, *map(str, notes)))


def take_table(method: Method, progress: Progress, table: Table) -> Progress:
    """Return the progress with the knots of a look-up table."""
    rules = method.feed.rules
    method.feed.spelling.check(table.knots[0].records[0], table.knots[0].time)
    rows = JoinedRows([RecordRows(knot.records, knot.time, knot.now, rules) for knot in table.knots])
    cursor, changed = add_live_table(rules, progress.cursor, rows)
    if changed:
        warn(
            f"The table from {rows.label(0)} comes too late for rows that have already used {changed[0]!r}, and those "
            "stay as they were. Send it sooner, or give the filter a longer max_delay."
        )
    return progress._replace(cursor=cursor, belief=method.with_table(progress.belief, rows))
