"""Keeps a compacted topic equal to the cluster's objects of one kind."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import orjson

from connectors.kubernetes.changes import Change
from connectors.topics import messages
from connectors.topics.messages import BadMessage, Incoming, Outgoing


def topic_records(kind: str, changes: Iterable[Change], time: str) -> Iterator[Outgoing]:
    """A watch event for each change, and a tombstone after each deletion."""
    topic = messages.TOPIC_OF_KIND[kind]
    for event_type, item in changes:
        uid = item["metadata"]["uid"]
        yield Outgoing(topic, uid, orjson.dumps({"type": event_type, "time": time, "object": item}))
        if event_type == "DELETED":
            yield Outgoing(topic, uid, None)


def objects_in(table: Mapping[str, Incoming], kind: str) -> Iterator[Change]:
    """The objects of one kind that a topic currently holds."""
    for message in table.values():
        with suppress(BadMessage):  # Skips marks, and bad records that the topic's consumer has reported already.
            record = messages.watch_event(message)
            if messages.topic_kind(record.item) == kind and record.type != "DELETED":
                yield record.type, record.item
