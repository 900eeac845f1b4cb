"""What the connectors of a standby would have sent and the leader has not, with no I/O.

A standby routes the cluster's changes as the leader does, and reads what the leader writes. When it takes over it
sends only the difference, and needs no new list.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from connectors.kubernetes.changes import digest_of
from connectors.topics.messages import BadMessage, Incoming, Outgoing, is_mark, watch_event
from streams.steps.router import Routed, Router

_UNREADABLE = -1  # `hash` never gives this.


class _Place(NamedTuple):
    topic: str
    partition: int
    key: str


class Unsent:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._marks: dict[_Place, Outgoing] = {}  # the latest of each kind
        # Both have only the objects on which we and the leader differ, with their digests. None is a deletion.
        self._ours: dict[_Place, tuple[int | None, list[Outgoing]]] = {}
        self._theirs: dict[_Place, int | None] = {}

    def add(self, routed: Routed) -> None:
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
            self._ours[place] = self._router.digest(*place), records
        self._forget_agreed(self._theirs)

    def note_written(self, batch: Iterable[Incoming]) -> None:
        written = {
            _Place(each.topic, each.partition, each.key): _digest(each) for each in batch if not is_mark(each.key)
        }
        self._theirs |= written
        self._forget_agreed(written)

    @property
    def is_complete(self) -> bool:
        """False if the leader wrote something that we know nothing of: our watch lags, or it routes otherwise."""
        return self._theirs.keys() <= {place for place, _ in self._current()}

    def records(self) -> Routed:
        """The marks come last, since they say that the topics are complete."""
        routed: Routed = defaultdict(list)
        for place, records in self._current():
            routed[place.partition] += records
        for place, mark in self._marks.items():
            routed[place.partition].append(mark)
        return routed

    def _current(self) -> list[tuple[_Place, list[Outgoing]]]:
        """A list may have made a record out of date, without a new one."""
        return [(place, each) for place, (digest, each) in self._ours.items() if digest == self._router.digest(*place)]

    def _forget_agreed(self, places: Iterable[_Place]) -> None:
        for place in [each for each in places if self._theirs[each] == self._router.digest(*each)]:
            del self._theirs[place]
            self._ours.pop(place, None)


def _digest(message: Incoming) -> int | None:
    if message.value is None:
        return None
    try:
        record = watch_event(message)
    except BadMessage:
        return _UNREADABLE
    return None if record.type == "DELETED" else digest_of(record.item)
