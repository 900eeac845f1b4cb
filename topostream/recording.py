"""Fetches the journal from the topics, for the commands that read logs."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing, suppress

import orjson

from connectors.logs.problems import MAX_DEPTH
from connectors.logs.writer import open_lines
from connectors.topics.messages import JOURNAL, BadMessage, Incoming, json_object
from connectors.topics.store import Reader, TopicStore
from connectors.trouble import Misconfigured, log
from streams.agents.state_reading import read_simulation
from streams.journal.entries import SNAPSHOT
from streams.model import Invalid, Json
from streams.model.instants import SECOND, read_time
from streams.steps.allocator import SNAPSHOT_INTERVAL


async def record_journal(store: TopicStore, out: str, since: int | None = None) -> int:
    """Saves the journal from the last snapshot before `since`, or else the oldest. Returns the number of entries."""
    await store.reach()
    await store.require(JOURNAL)
    simulated = await read_simulation(store)
    spans, saved = await store.spans_of(JOURNAL, committed=True), 0
    if simulated:
        spans, since = {0: await _span_of(simulated.cue.simulation, store, spans[0], since)}, None
    async with AsyncExitStack() as stack, store.watched():
        streams = {
            partition: await stack.enter_async_context(aclosing(_entries(store, partition, span, since)))
            for partition, span in spans.items()
        }
        heads = {partition: head for partition, stream in streams.items() if (head := await anext(stream, None))}
        if not heads:
            why = store.why_stale() or "has the allocation role run?"
            raise Misconfigured(f"{store.name(JOURNAL)} has no snapshot yet; {why}")
        for partition in (each for each, span in spans.items() if span.stop and each not in heads):
            log.warning("partition %d of the journal has no snapshot left, so its pools are missing", partition)
        with open_lines(out) as write:
            while heads:
                # The entries of a transaction have one time, so they stay together.
                partition = min(heads, key=lambda each: (heads[each][0], each))
                write(orjson.dumps(heads.pop(partition)[1] | ({"partition": partition} if partition else {})))
                saved += 1
                if head := await anext(streams[partition], None):
                    heads[partition] = head
    return saved


async def _entries(
    store: TopicStore, partition: int, span: range, since: int | None
) -> AsyncGenerator[tuple[int, Json], None]:
    """Yields a partition's entries with their times, starting at a snapshot."""
    has_begun = False
    async with store.reader(JOURNAL, [partition]) as reader:
        start = span.start if since is None else await _snapshot_before(since, reader, partition, span)
        reader.seek({partition: start})
        async for message in reader.until({partition: span}):
            try:
                entry = json_object(message, MAX_DEPTH)
                if "journal" not in entry:
                    raise BadMessage("not a journal entry")
                time = read_time(entry.get("time"), "time")
            except (BadMessage, Invalid) as error:
                log.warning("passing over offset %d of the journal: %s", message.offset, error)
                continue
            if has_begun := has_begun or entry.get("type") == SNAPSHOT:
                yield time, entry


async def _snapshot_before(time: int, reader: Reader, partition: int, span: range) -> int:
    """Finds the last snapshot before a time. It is within one interval, unless the pipeline was stopped then."""
    for start in (time - SNAPSHOT_INTERVAL - 60 * SECOND, 0):
        found = None
        if not await reader.seek_time(start / SECOND):
            continue
        async with aclosing(reader.until({partition: span})) as records:
            async for message in records:
                if message.timestamp > time / SECOND + 60:
                    break
                if (snapshot := _snapshot_in(message)) and snapshot[0] <= time:
                    found = message.offset
        if found is not None:
            return found
    return span.start


async def _span_of(simulation: int, store: TopicStore, span: range, since: int | None) -> range:
    """Leaves out what came before a simulation, which is on another clock. The records' own times are of no use."""
    start = None
    async with store.reader(JOURNAL, [0]) as reader, store.watched():
        async for message in reader.until({0: span}):
            if not (snapshot := _snapshot_in(message)) or snapshot[1].get("simulation") != simulation:
                continue
            if start is None or (since is not None and snapshot[0] <= since):
                start = message.offset
    return range(span.stop if start is None else start, span.stop)


def _snapshot_in(message: Incoming) -> tuple[int, Json] | None:
    """With its time."""
    with suppress(BadMessage, Invalid):
        entry = json_object(message, MAX_DEPTH) if SNAPSHOT.encode() in (message.value or b"") else {}
        if entry.get("type") == SNAPSHOT:
            return read_time(entry.get("time"), "time"), entry
    return None
