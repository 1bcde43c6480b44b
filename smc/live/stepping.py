"""Takes one entry of a live feed: from the progress before it to the progress after it."""

from __future__ import annotations

from smc.live.gating import screen
from smc.live.messages import Entry, Message, Table
from smc.live.method import Method
from smc.live.progress import RECENT_MOVES, Progress, Rejections, Step
from smc.schedule.clock import NUMBER
from smc.schedule.records import RecordRows
from smc.schedule.scheduler import add_table


def take(method: Method, gate: float | None, progress: Progress, entry: Entry) -> Step:
    """Return the step that an entry makes. Nothing that the filter knows is changed."""
    if isinstance(entry, Message):
        return _take_message(method, gate, progress, entry)
    if isinstance(entry, Table):
        return Step(entry, _take_table(method, progress, entry))
    rejections = Rejections(progress.rejections.total, (0,) * len(progress.rejections.streaks))
    return Step(entry, progress._replace(belief=entry.belief, rejections=rejections))


def _take_message(method: Method, gate: float | None, progress: Progress, message: Message) -> Step:
    belief, rejections, before, log_likelihood, ids, recent_moves, time_history, covariates = progress
    feed, tick = method.feed, message.now.tick
    time_column = None
    if message.is_counted and type(tick) is int and message.now.kind == NUMBER:
        time_history, time_column = time_history.take_counted(message.records[0], tick)
    taken = message
    if gate is not None:
        records, rejections = screen(method, progress, message, gate)
        taken = Message(records, message.time, message.now)

    scheduled = feed.read(before, taken, time_column)
    feed.review_moves(scheduled)
    belief, log_likelihoods, schedule = method.advance(belief, scheduled)
    cursor = scheduled.after
    if feed.rules.covariates:
        cursor = feed.note_borrowed(schedule, message.records[0], cursor)
    method.meaning.latest = covariates
    method.meaning.review(schedule.moves)

    for increment in log_likelihoods:
        log_likelihood += increment
    ids = ids + message.ids if ids and tick == progress.tick else message.ids
    if cursor.n_moves != before.n_moves or not before.latest:
        recent_moves = (*recent_moves[1 - RECENT_MOVES :], tick)
    time_history = time_history.judge(schedule, message.time)
    after = Progress(belief, rejections, cursor, log_likelihood, ids, recent_moves, time_history, method.meaning.latest)
    return Step(message, after, taken.records, log_likelihoods)


def _take_table(method: Method, progress: Progress, table: Table) -> Progress:
    rules, cursor, belief = method.feed.rules, progress.cursor, progress.belief
    for knot in table.knots:
        method.feed.spelling.check(knot.records[0], knot.time)
        rows = RecordRows(knot.records, knot.time, knot.now, rules)
        cursor = add_table(rules, cursor, rows)
        belief = method.with_table(belief, rows)
    return progress._replace(cursor=cursor, belief=belief)
