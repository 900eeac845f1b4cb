"""`topostream tail`: a topic's records as they come."""

import sys
from contextlib import suppress

from connectors.topics.messages import DECISIONS, Incoming
from connectors.topics.store import TopicStore
from streams.binding.orders import read_order
from streams.model import Decision
from streams.model.koordinator.allocation import describe_devices
from topostream.text.terminal import printable


async def tail(store: TopicStore, topic: str, last: int | None, follow: bool, raw: bool) -> None:
    """Starts with the `last` records, or with all."""
    await store.reach()
    await store.require(topic)
    spans = await store.spans_of(topic, committed=True)
    async with store.reader(topic) as reader, store.watched():
        if last is None:
            async for message in reader.until(spans):
                _show([message], raw)
        else:
            # Each record may be followed by a transaction's marker, or by a tombstone.
            reader.seek({each: max(span.start, span.stop - 2 * last - 2) for each, span in spans.items()})
            read = sorted([each async for each in reader.until(spans) if each.value], key=lambda each: each.timestamp)
            new = sum(each.offset >= spans[each.partition].stop for each in read)
            _show(read[max(0, len(read) - last - new) :], raw)
        while follow:
            _show(await reader.batch(), raw)


def _show(batch: list[Incoming], raw: bool) -> None:
    for message in batch:
        if message.value is None:
            continue
        if not sys.stdout.isatty():
            sys.stdout.buffer.write(message.value + b"\n")
            continue
        line = message.value.decode(errors="replace")
        if message.topic == DECISIONS and not raw:
            with suppress(ValueError):
                line = _in_words(read_order(message.value).decision)
        print(printable(line))
    sys.stdout.flush()


def _in_words(decision: Decision) -> str:
    details = [decision.node, describe_devices(decision.devices), decision.alignment, decision.reason, decision.message]
    if decision.type == "evict":
        dry_run = "(dry run)" if decision.dry_run else ""
        details += decision.to and f"to {decision.to}", f"for {decision.for_pod}", dry_run
    return "  ".join([decision.time, f"{decision.type:13}", decision.pod, *(str(each) for each in details if each)])
