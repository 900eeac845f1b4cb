"""Keeps a compacted topic equal to the cluster's objects of one kind."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import orjson

from connectors.kafka import messages
from connectors.kafka.messages import BadMessage, Incoming, Outgoing
from connectors.kubernetes.changes import Change, Known


def topic_records(kind: str, changes: Iterable[Change], time: str) -> Iterator[Outgoing]:
    """A watch event for each change, and a tombstone after each deletion."""
    topic = messages.TOPIC_OF_KIND[kind]
    for event_type, item in changes:
        uid = item["metadata"]["uid"]
        yield Outgoing(topic, uid, orjson.dumps({"type": event_type, "time": time, "object": item}))
        if event_type == "DELETED":
            yield Outgoing(topic, uid, None)


def known_from(table: dict[str, Incoming], kind: str) -> Known:
    """What a topic says that the cluster has of a kind."""
    known = Known()
    for message in table.values():
        with suppress(BadMessage):  # Marks, and records that the topic's reader has reported.
            record = messages.watch_event(message)
            if record.item["kind"] == kind:
                known.note([(record.type, record.item)])
    return known
