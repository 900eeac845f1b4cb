"""Keeps the file bounded: it compacts the topics of keys, and trims the histories by age and by size."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, islice, takewhile
from math import inf

from connectors.sqlite.database import Database, Header
from connectors.topics.messages import HISTORIES, HISTORY_SECONDS
from connectors.topics.store import Place

# Readers in other processes are unknown to us. These are the times that they have to read a record.
KEPT_AT_LEAST_SECONDS = 30
TOMBSTONE_SECONDS = 600


@dataclass(slots=True)
class _Compaction:
    """It is not stored. After a restart the topic is compacted again from its start, which finds little to do."""

    latest: dict[str | None, int] = field(default_factory=dict)  # each key's offset, among those before `compacted`
    compacted: int = 0
    purged: int = 0  # no tombstone is left before this offset


class Cleaner:
    def __init__(self, database: Database, limit: int, first_needed: Callable[[Place], float]) -> None:
        """`limit` is in bytes. No record is removed from `first_needed` on."""
        self._database, self._limit, self._first_needed = database, limit, first_needed
        self._progress = defaultdict[Place, _Compaction](_Compaction)

    def steps(self, now: float) -> Iterator[int]:
        """Does all that is due. It yields each batch's number of records, so that the caller can let other work run."""
        spans = self._database.spans()
        for place, span in spans.items():
            if place[0] not in HISTORIES:
                yield from self._compact(place, span, now - KEPT_AT_LEAST_SECONDS)
                yield from self._purge(place, span, now - TOMBSTONE_SECONDS)
                yield 0
        starts = {place: span.start for place, span in spans.items() if place[0] in HISTORIES and span}
        yield from self._trim(starts, now - HISTORY_SECONDS, inf)
        # What is written meanwhile is left to the next round, which first compacts it.
        if (excess := self._database.bytes_used() - self._limit) > 0:
            yield from self._trim(starts, now - KEPT_AT_LEAST_SECONDS, excess)
        self._database.shrink_toward(self._limit)

    def _compact(self, place: Place, span: range, time: float) -> Iterator[int]:
        """Removes each record that a later one with its key replaces."""
        progress = self._progress[place]
        while headers := self._older(place, range(progress.compacted, span.stop), time):
            replaced = []
            for offset, _, key, size in headers:
                if key in progress.latest:
                    replaced.append(progress.latest.pop(key))
                if size is not None:
                    progress.latest[key] = offset
            self._database.remove(place, replaced)
            progress.compacted = headers[-1].offset + 1
            yield len(headers)

    def _purge(self, place: Place, span: range, time: float) -> Iterator[int]:
        """Removes old tombstones. The last record stays, since a reader knows by it that it has reached the end."""
        progress = self._progress[place]
        while headers := self._older(place, range(progress.purged, min(progress.compacted, span.stop - 1)), time):
            if tombstones := [each.offset for each in headers if each.size is None]:
                self._database.remove(place, tombstones, are_tombstones=True)
            progress.purged = headers[-1].offset + 1
            yield len(headers)

    def _trim(self, starts: dict[Place, int], time: float, excess: float) -> Iterator[int]:
        """Removes records from before this time, the oldest first, until that many bytes are free."""
        firsts = {place: self._database.first_time(place, start) for place, start in starts.items()}
        while excess > 0 and firsts and firsts[place := min(firsts, key=firsts.__getitem__)] <= time:
            headers = self._older(place, range(starts[place], 2**62), time)
            sizes = accumulate((each.size or 0 for each in headers), initial=0)
            if not (count := sum(before < excess for before in islice(sizes, len(headers)))):
                del firsts[place]
                continue
            starts[place], used = headers[count - 1].offset + 1, self._database.bytes_used()
            self._database.remove_before(place, starts[place])
            excess -= max(1, used - self._database.bytes_used())
            firsts[place] = self._database.first_time(place, starts[place])
            yield count

    def _older(self, place: Place, offsets: range, time: float) -> list[Header]:
        """The first of these records, as far as they are older than this time and no longer needed."""
        stop = min(offsets.stop, self._first_needed(place))
        if offsets.start >= stop or self._database.first_time(place, offsets.start) > time:
            return []
        headers = self._database.headers(place, offsets.start)
        return list(takewhile(lambda each: each.offset < stop and each.time <= time, headers))
