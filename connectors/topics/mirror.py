"""Keeps a compacted topic equal to the cluster's objects of one kind."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import orjson

from connectors.kubernetes.changes import Change
from connectors.kubernetes.trimming import Json
from connectors.topics import messages
from connectors.topics.messages import BadMessage, Incoming, Outgoing

_HEAD = re.compile(rb'\{"type":"(ADDED|MODIFIED)","time":"[-:.0-9TZ]*","object":')  # as `topic_records` writes it


def topic_records(kind: str, changes: Iterable[Change], time: str) -> Iterator[Outgoing]:
    """A watch event for each change, and a tombstone after each deletion."""
    topic = messages.TOPIC_OF_KIND[kind]
    for event_type, item in changes:
        uid = item["metadata"]["uid"]
        yield Outgoing(topic, uid, orjson.dumps({"type": event_type, "time": time, "object": item}))
        if event_type == "DELETED":
            yield Outgoing(topic, uid, None)


def objects_in(table: Mapping[str, Incoming], kind: str, listed: Mapping[str, Json]) -> Iterator[Change]:
    """The objects of one kind that a topic currently holds. Most are as `listed`, by UID, and need no parsing."""
    for key, message in table.items():
        value = message.value or b""
        if key in listed and (head := _HEAD.match(value)) and value[head.end() :] == orjson.dumps(listed[key]) + b"}":
            yield "ADDED", listed[key]
            continue
        with suppress(BadMessage):  # Skips marks, and bad records that the topic's consumer has reported already.
            record = messages.watch_event(message)
            if messages.topic_kind(record.item) == kind and record.type != "DELETED":
                yield record.type, record.item
