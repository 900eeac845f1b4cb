"""`topostream tail`: a topic's records as they come."""

import sys
from collections import Counter
from contextlib import suppress

from connectors.topics.messages import DECISIONS, Incoming
from connectors.topics.store import Reader, TopicStore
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
            read = await _at_least(last, reader, spans)
            new = sum(each.offset >= spans[each.partition].stop for each in read)
            _show(read[max(0, len(read) - last - new) :], raw)
        while follow:
            _show(await reader.batch(), raw)


async def _at_least(count: int, reader: Reader, spans: dict[int, range]) -> list[Incoming]:
    """The last records, by time. Transactions' markers, tombstones and heartbeats take offsets too."""
    back = 2 * count + 2
    while True:
        reader.seek({each: max(span.start, span.stop - back) for each, span in spans.items()})
        read = [each async for each in reader.until(spans) if each.value]
        found = Counter(each.partition for each in read if each.offset < spans[each.partition].stop)
        if all(found[each] >= count or back >= len(span) for each, span in spans.items()):
            return sorted(read, key=lambda each: each.timestamp)
        back *= 4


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
