"""What the connectors of a standby would have sent and the leader has not, with no I/O.

A standby routes the cluster's changes as the leader does, and reads what the leader writes. When it takes over it
sends only the difference, and needs no new list.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import orjson

from connectors.kubernetes.changes import digest_of
from connectors.topics.messages import CLUSTER, TOPIC_OF_KIND, BadMessage, Incoming, Outgoing, is_mark, watch_event
from streams.model.pod import metadata_text
from streams.steps.router import Routed, Router

_UNREADABLE = -1  # `hash` never gives this.


class _Place(NamedTuple):
    topic: str
    partition: int
    key: str


class _Ours(NamedTuple):
    """Our last word on an object."""

    kind: str  # of the update that led to it
    records: list[Outgoing]


class _Theirs(NamedTuple):
    """The leader's last word on an object."""

    digest: int | None  # None for a deletion
    version: str = ""  # its resourceVersion, if that is known


class Unsent:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._marks: dict[_Place, Outgoing] = {}  # the latest of each kind
        # Both have only the objects on which we and the leader differ, or may yet.
        self._ours: dict[_Place, _Ours] = {}
        self._theirs: dict[_Place, _Theirs] = {}

    def add_changes(self, kind: str, routed: Routed) -> None:
        """Takes the router's latest output."""
        latest: dict[_Place, list[Outgoing]] = {}
        for partition, records in routed.items():
            for record in records:
                place = _Place(record.topic, partition, record.key or "")
                if is_mark(place.key):
                    self._marks[place] = record
                else:  # A tombstone goes with the DELETED event before it.
                    latest[place] = [*latest.get(place, [])[-1:], record] if record.value is None else [record]
        for place, records in latest.items():
            self._ours.pop(place, None)
            self._ours[place] = _Ours(kind, records)
        self._forget_agreed(place for place in latest if place in self._theirs)

    def add_list(self, kind: str, routed: Routed) -> None:
        """The router compares a list with the topic itself, so this replaces all that was unsent of the kind.

        That also bounds our memory, since the leader never writes the deletion of an object that it did not publish.
        """
        topic = TOPIC_OF_KIND[kind]
        for place, ours in list(self._ours.items()):
            if place.topic == topic and (topic != CLUSTER or ours.kind == kind):
                del self._ours[place]
        self.add_changes(kind, routed)
        for place in [each for each in self._theirs if each.topic == topic and self._agrees(each)]:
            self._forget(place)

    def note_written(self, batch: Iterable[Incoming]) -> None:
        """Do not call it between the reading of a topic for a list and `add_list`, or the write may be forgotten."""
        written = {_Place(each.topic, each.partition, each.key): _read(each) for each in batch if not is_mark(each.key)}
        self._theirs |= written
        self._forget_agreed(written)

    @property
    def is_complete(self) -> bool:
        """False if the leader wrote something that we have not got past: our watch lags, or it routes otherwise."""
        differing = (place for place in self._theirs if not self._agrees(place))
        return all(place in self._ours and _follows(self._ours[place], self._theirs[place]) for place in differing)

    def records(self) -> Routed:
        """The marks come last, since they say that the topics are complete."""
        routed: Routed = defaultdict(list)
        for place, ours in self._ours.items():
            routed[place.partition] += ours.records
        for place, mark in self._marks.items():
            routed[place.partition].append(mark)
        return routed

    def _agrees(self, place: _Place) -> bool:
        return self._theirs[place].digest == self._router.digest(*place)

    def _forget_agreed(self, places: Iterable[_Place]) -> None:
        """The leader's deletion is kept until we have seen it too, since our watch may yet show the object's start."""
        for place in places:
            if self._agrees(place) and (place in self._ours or self._theirs[place].digest is not None):
                self._forget(place)

    def _forget(self, place: _Place) -> None:
        del self._theirs[place]
        self._ours.pop(place, None)


def _read(message: Incoming) -> _Theirs:
    if message.value is None:
        return _Theirs(None)
    try:
        record = watch_event(message)
    except BadMessage:
        return _Theirs(_UNREADABLE)
    digest = None if record.type == "DELETED" else digest_of(record.item)
    return _Theirs(digest, metadata_text(record.item, "resourceVersion"))


def _follows(ours: _Ours, theirs: _Theirs) -> bool:
    """Whether ours is known to be no older. A resourceVersion is a decimal number that grows with each change."""
    event = ours.records[0].value
    version = metadata_text(orjson.loads(event)["object"], "resourceVersion") if event else ""
    return bool(theirs.version) and (len(version), version) >= (len(theirs.version), theirs.version)
