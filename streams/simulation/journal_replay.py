"""Replays a journal as it is: it ticks only where the run did, and gives that run's decisions."""

from collections.abc import Iterable, Iterator

from connectors.logs.problems import InputError
from connectors.logs.records import WITH_OBJECT, Record
from streams.allocation.engine import Engine
from streams.descheduler.rounds import RoundCounters
from streams.journal import entries
from streams.journal.player import Player, recorded_policy
from streams.model.fields import Invalid, Json, integer, mapping, text
from streams.model.instants import read_time
from streams.model.pod import metadata_text
from streams.simulation.instant import Instant
from streams.simulation.timeline import Report


class JournalReplay:
    def __init__(self, records: Iterable[Record], report: Report, until: int | None = None) -> None:
        self._records, self._report, self._until = map(_of_our_format, records), report, until
        self.start = 0  # the time of its first snapshot
        self._player = self._from_first_snapshot()
        self.round_counters = RoundCounters()  # They stay at 0, since a journal holds each round's outcome.

    @property
    def engine(self) -> Engine:
        return self._player.engine

    def run(self) -> Iterator[Instant]:
        instant = Instant()
        for record in self._records:
            try:
                if self._until is not None and read_time(record.time, "time") > self._until:
                    return
                decisions = self._player.play(record)
            except Invalid as error:
                self._report(record.problem(str(error)))
                continue
            if record.type in WITH_OBJECT:
                instant.events += 1
                uid = metadata_text(record.item, "uid")
                if record.item["kind"] == "Pod" and uid not in self.engine.state.entries:
                    instant.ended.append(uid)
            elif record.type in (entries.TICK, entries.PROPOSAL):
                instant.time, instant.decisions = read_time(record.time, "time"), decisions
                instant.changed = self.engine.state.take_changed_keys()
                yield instant
                instant = Instant()

    def _from_first_snapshot(self) -> Player:
        """What comes before it cannot be played, since the journal's head has expired."""
        first = None
        for record in self._records:
            first = first or record
            if record.type != entries.SNAPSHOT:
                continue
            if record is not first:
                self._report(first.problem(f"the journal's head is missing; it is replayed from line {record.line}"))
            try:
                self.start = read_time(record.time, "time")
                return Player(recorded_policy(record.entry or {}), self._rows(record.entry or {}))
            except Invalid as error:
                raise InputError(record.problem(str(error))) from None
        assert first, "only a log that starts with a journal entry comes here"
        raise InputError(first.problem("the journal has no snapshot; give --policy to replay it as an ordinary log"))

    def _rows(self, snapshot: Json) -> dict[str, Json]:
        rows = {}
        for _ in range(integer(snapshot.get("rows"), "rows")):
            record = next(self._records, None)
            if not record or not record.entry or record.type != entries.ROW:
                raise Invalid("rows are missing from the snapshot that starts here")
            rows[text(record.entry.get("key"), "key")] = mapping(record.entry.get("row"), "row")
        return rows


def _of_our_format(record: Record) -> Record:
    if record.entry is None:
        cause = "this line is no journal entry; give --policy to replay the file as an ordinary log"
    elif str(version := record.entry["journal"]) != str(entries.FORMAT_VERSION):
        cause = f"the journal has format {str(version)[:20]}; this release reads format {entries.FORMAT_VERSION}"
    else:
        return record
    raise InputError(record.problem(cause))
