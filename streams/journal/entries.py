"""The lines of a journal. docs/topics.md describes them."""

from collections.abc import Iterable, Iterator

from connectors.logs.records import WITH_OBJECT, Record
from streams.model.fields import Json, dig
from streams.model.objects import OBJECT_KINDS

FORMAT_VERSION = 1

SNAPSHOT, ROW, POLICY, OUTCOME, PROPOSAL, TICK = "SNAPSHOT", "ROW", "POLICY", "OUTCOME", "PROPOSAL", "TICK"


def entry(entry_type: str, time: str, **fields: object) -> Json:
    return {"journal": FORMAT_VERSION, "type": entry_type, "time": time, **fields}


def as_event_log(records: Iterable[Record]) -> Iterator[Record]:
    """Leaves what happened in the cluster, and drops what the recorded run made of it."""
    for record in records:
        if record.type in (*WITH_OBJECT, TICK):
            yield record
        elif record.type == ROW:
            for part, kinds in (("object", ("Pod", *OBJECT_KINDS)), ("node", ("Node",)), ("device", ("Device",))):
                item = dig(record.entry, "row", part)
                if item == {}:
                    yield record._replace(type="DELETED", item=named(kinds[0], dig(record.entry, "row", "name")))
                elif dig(item, "kind") in kinds:
                    yield record._replace(type="ADDED", item=item)


def named(kind: str, name: str, **metadata: str) -> Json:
    """As much of an object as its deletion needs."""
    return {"kind": kind, "metadata": {"name": name, **metadata}}
