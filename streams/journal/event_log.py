"""A journal as an ordinary log: what happened in the cluster, without what the recorded run made of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from connectors.logs.records import WITH_OBJECT, Record
from streams.journal.entries import ROW, SNAPSHOT, TICK, named, partition_of
from streams.model.fields import dig
from streams.model.objects import OBJECT_KINDS
from streams.model.pod import metadata_text

_Key = tuple[str, str]  # the kind, and the UID or a node's name


def as_event_log(records: Iterable[Record]) -> Iterator[Record]:
    presence = _Presence()
    for record in records:
        if not record.entry:
            yield record
        elif record.type == SNAPSHOT and record.entry.get("afresh"):
            presence.doubt(partition_of(record))
        elif record.type == TICK:
            yield from presence.end_doubted(record)
            yield record
        else:
            yield from filter(presence.is_news, _events(record))


def _events(record: Record) -> Iterator[Record]:
    if record.type in WITH_OBJECT:
        yield record
    elif record.type == ROW:
        for part, kinds in (("object", ("Pod", *OBJECT_KINDS)), ("node", ("Node",)), ("device", ("Device",))):
            item = dig(record.entry, "row", part)
            if item == {}:
                yield record._replace(type="DELETED", item=named(kinds[0], dig(record.entry, "row", "name")))
            elif dig(item, "kind") in kinds:
                yield record._replace(type="ADDED", item=item)


class _Presence:
    """An object is gone when no partition has it, or when a state that was rebuilt lacks it."""

    def __init__(self) -> None:
        self._objects: dict[int, dict[_Key, Record]] = defaultdict(dict)  # by partition
        self._doubted: dict[int, set[_Key]] = defaultdict(set)

    def is_news(self, record: Record) -> bool:
        kind, partition = record.item["kind"], partition_of(record)
        key = kind, metadata_text(record.item, "name" if kind in ("Node", "Device") else "uid")
        self._doubted[partition].discard(key)
        if record.type != "DELETED":
            self._objects[partition][key] = record
            return True
        self._objects[partition].pop(key, None)
        return not any(key in objects for objects in self._objects.values())

    def doubt(self, partition: int) -> None:
        self._doubted[partition] = set(self._objects[partition])

    def end_doubted(self, tick: Record) -> Iterator[Record]:
        objects = self._objects[partition_of(tick)]
        ends = [
            tick._replace(type="DELETED", item=objects[key].item) for key in sorted(self._doubted[partition_of(tick)])
        ]
        return filter(self.is_news, ends)
