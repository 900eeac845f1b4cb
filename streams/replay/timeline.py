"""Merges logs by time and divides them into instants."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple, TypeVar

from connectors.logs.problems import Problem
from connectors.logs.records import Record
from streams.model import Invalid
from streams.model.fields import dig
from streams.model.instants import format_time, read_time
from streams.model.pod import bound_node

Report = Callable[[Problem], None]

_Item = TypeVar("_Item")

REORDER_WINDOW = 1000

_READ_AHEAD = 256
_BEFORE_ALL = -(2**63)


class EndOfInstant(NamedTuple):
    time: int
    following: int | None = None  # the time of the next instant, if its first event has one


Step = Record | EndOfInstant


class _Placed(NamedTuple):
    order: int  # its sort key among the records of other files
    time: int | None
    created: int | None  # its creationTimestamp; used only if it has no time
    record: Record


def instants(logs: Sequence[Iterable[Record]], report: Report) -> Iterator[Step]:
    """Yields every record but TICKs, and an EndOfInstant after each instant. Time never goes back."""
    merged = heapq.merge(*(read_ahead(_place(log, report)) for log in logs), key=lambda placed: placed.order)
    clock: int | None = None  # the time of the current instant
    floor = _BEFORE_ALL  # no later instant may be earlier than this
    timed = after_tick = is_open = False
    for _, time, created, record in merged:
        if time is None:
            starts_another = record.type != "ADDED" or after_tick
        else:
            time = max(time, floor)
            # Records without a time join the next timed event, unless that event is older than they are.
            starts_another = clock is not None and clock < time
        if is_open and starts_another:
            floor = floor if clock is None else clock
            yield EndOfInstant(clock or 0, time)
            timed = False
        if time is not None:
            clock, floor, timed = time, time, True
        elif created is not None and not timed:
            clock = created if clock is None else max(clock, created)
        is_open, after_tick = True, time is None and record.type == "TICK"
        if record.type != "TICK":
            yield record
    if is_open:
        yield EndOfInstant(clock or 0)


def up_to(steps: Iterable[Step], time: int) -> Iterator[Step]:
    """The instants up to `time`, and a last one at exactly that time. Raises Invalid if the log starts later."""
    records: list[Record] = []
    latest = None
    for step in steps:
        if not isinstance(step, EndOfInstant):
            records.append(step)  # Records without a time get one only at the end of their instant.
            continue
        if step.time > time:
            if latest is None:
                raise Invalid(starts_later(step.time, time))
            break
        yield from records
        records, latest = [], step
        yield step if step.following is None else step._replace(following=min(step.following, time))
    if latest and latest.time < time:
        if latest.following is None:
            yield EndOfInstant(latest.time, time)  # Timers that expire before `time` must still fire.
        yield EndOfInstant(time)


def starts_later(start: int, time: int) -> str:
    return f"the input starts at {format_time(start)}, which is after {format_time(time)}"


def read_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """Produces items in batches. That is faster than alternating with the consumer, as the CPU's caches stay warm."""
    while batch := list(islice(items, _READ_AHEAD)):
        yield from batch


def _place(log: Iterable[Record], report: Report) -> Iterator[_Placed]:
    """Sorts a file's records by time, within a bounded window of lines."""
    window: list[tuple[int, int, _Placed]] = []
    latest = _BEFORE_ALL
    for number, placed in enumerate(chain(_as_written(log, report), [None] * REORDER_WINDOW)):
        if placed:
            heapq.heappush(window, (placed.order, number, placed))
        if window and (len(window) > REORDER_WINDOW or not placed):
            order, _, placed = heapq.heappop(window)
            if order < latest and placed.time is not None:
                report(placed.record.problem(f"time goes back; the event is applied at {format_time(latest)} instead"))
            latest = max(latest, order)
            yield placed._replace(order=latest) if order < latest else placed


def _as_written(log: Iterable[Record], report: Report) -> Iterator[_Placed]:
    order, time = _BEFORE_ALL, None
    for record in log:
        if record.time is None:
            created = _creation_time(record)
            # The objects of a dump or manifest are there from the start.
            if created is not None and time is None and not record.bare:
                order = max(order, created)
            yield _Placed(order, None, created, record)
            continue
        try:
            order = time = read_time(record.time, "time")
        except Invalid as error:
            # Keep a bound pod, a deletion or a node change despite its bad time, or a device might be granted twice.
            kept = record.item and (record.type != "ADDED" or record.item["kind"] != "Pod" or bound_node(record.item))
            report(record.problem(f"{error}; the event is applied with the line before" if kept else str(error)))
            if not kept:
                continue
        yield _Placed(order, time, None, record)


def _creation_time(record: Record) -> int | None:
    written = dig(record.item, "metadata", "creationTimestamp")
    try:
        return read_time(written, "creationTimestamp") if written else None
    except Invalid:
        return None  # The error is reported when the object is read.
