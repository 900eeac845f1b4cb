"""Turns a journal into an ordinary event log, by dropping what the recorded run decided."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import orjson

from connectors.logs.records import WITH_OBJECT, Record
from streams.journal.entries import ROW, SNAPSHOT, TICK, partition_of
from streams.model import Json
from streams.model.fields import dig
from streams.model.koordinator import names
from streams.model.objects import OBJECT_KINDS, stub
from streams.model.pod import metadata_text

_Key = tuple[str, str]  # the kind, and the UID or a node's name

_LOOK_AHEAD = 10_000  # how many entries after leaving one partition a node may arrive in another


def as_event_log(records: Iterable[Record]) -> Iterator[Record]:
    presence = _Presence()
    for record in records:
        if record.entry or presence.has_news:
            presence.take(record)
            yield from presence.settled(_LOOK_AHEAD if record.entry else 0)
        else:
            yield record
    yield from presence.settled(0)


def as_bound(pod: Json, node: object, devices: object) -> Json:
    allocated = {names.ALLOCATED: orjson.dumps(devices or {}).decode()}
    metadata = _merged(pod.get("metadata"), {"annotations": _merged(dig(pod, "metadata", "annotations"), allocated)})
    return pod | {"metadata": metadata, "spec": _merged(pod.get("spec"), {"nodeName": node})}


def _merged(section: object, values: Json) -> Json:
    return section | values if isinstance(section, dict) else values


def _events(record: Record) -> Iterator[Record]:
    if record.type in WITH_OBJECT:
        yield record
    elif record.type == ROW:
        for part, kinds in (("object", ("Pod", *OBJECT_KINDS)), ("node", ("Node",)), ("device", ("Device",))):
            item = dig(record.entry, "row", part)
            if item == {}:
                yield record._replace(type="DELETED", item=stub(kinds[0], dig(record.entry, "row", "name")))
            elif dig(item, "kind") in kinds:
                if binding := dig(record.entry, "binding"):  # A simulation's engine has only the reserve.
                    item = as_bound(item, dig(binding, "node"), dig(binding, "devices"))
                yield record._replace(type="ADDED", item=item)


@dataclass(slots=True)
class _News:
    record: Record
    ended_uid: str = ""
    is_move: bool = False


class _Presence:
    """Tracks which objects exist across partitions.

    An object is gone when no partition has it or is about to get it, or when a rebuilt state lacks it.
    """

    def __init__(self) -> None:
        self._objects: dict[int, dict[_Key, Record]] = defaultdict(dict)  # by partition
        self._doubted: dict[int, set[_Key]] = defaultdict(set)
        self._news: deque[_News] = deque()
        self._ends: dict[str, _News] = {}  # by UID: the deletions that are still held back

    @property
    def has_news(self) -> bool:
        return bool(self._news)

    def take(self, record: Record) -> None:
        if not record.entry:
            self._news.append(_News(record))
        elif record.type == SNAPSHOT and record.entry.get("afresh"):
            self._doubted[partition_of(record)] = set(self._objects[partition_of(record)])
        elif record.type == TICK:
            objects = self._objects[partition_of(record)]
            for item in [objects[key].item for key in sorted(self._doubted[partition_of(record)])]:
                self._note(record._replace(type="DELETED", item=item))
            self._news.append(_News(record))
        else:
            for event in _events(record):
                self._note(event)

    def settled(self, kept_back: int) -> Iterator[Record]:
        while len(self._news) > kept_back:
            if self._ends.get((news := self._news.popleft()).ended_uid) is news:
                del self._ends[news.ended_uid]
            if not news.is_move:
                yield news.record

    def _note(self, record: Record) -> None:
        kind, partition = record.item["kind"], partition_of(record)
        key = kind, metadata_text(record.item, "name" if kind in ("Node", "Device") else "uid")
        self._doubted[partition].discard(key)
        if record.type != "DELETED":
            self._objects[partition][key] = record
            if end := self._ends.pop(metadata_text(record.item, "uid"), None):
                end.is_move = partition_of(end.record) != partition
            self._news.append(_News(record))
            return
        if kind == "Node":  # Its Device leaves the partition with it.
            self._objects[partition].pop(("Device", key[1]), None)
            self._doubted[partition].discard(("Device", key[1]))
        last = self._objects[partition].pop(key, None)
        if not any(key in objects for objects in self._objects.values()):
            self._news.append(news := _News(record, metadata_text(last.item, "uid") if last else ""))
            if news.ended_uid:
                self._ends[news.ended_uid] = news
