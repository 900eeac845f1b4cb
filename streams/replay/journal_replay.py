"""Replays a journal exactly: it ticks only where the recorded run did, and gives that run's decisions."""

from collections.abc import Iterable, Iterator

from connectors.logs.problems import InputError
from connectors.logs.records import WITH_OBJECT, Record
from streams.allocation import Engine, PodInfo, pods_among
from streams.descheduler.rounds import RoundCounters
from streams.inspection.all_partitions import AllPartitions
from streams.journal import entries
from streams.journal.complaints import complaints_in
from streams.journal.player import Player, recorded_policy
from streams.model import Invalid, Json
from streams.model.fields import integer, mapping, text
from streams.model.instants import read_time
from streams.replay.instant import Instant
from streams.replay.timeline import Report


class JournalReplay:
    """Each partition has an engine of its own. With several, `engine` merges them all."""

    def __init__(self, records: Iterable[Record], report: Report, until: int | None = None) -> None:
        self._records, self._report, self._until = map(_of_our_format, records), report, until
        self._players: dict[int, Player] = {}
        self._headless: dict[int, Record] = {}  # the first entry of each partition that has had no snapshot yet
        self._all: AllPartitions | None = None
        self.is_simulated = False
        self.round_counters = RoundCounters()  # These stay at 0, since a journal holds each round's result.
        for record in self._records:
            if self._player_for(record):
                self.start = read_time(record.time, "time")
                return
        first = next(iter(self._headless.values()))
        raise InputError(first.problem("the journal has no snapshot; give --policy to replay it as an ordinary log"))

    @property
    def engine(self) -> Engine:
        return (self._all or next(iter(self._players.values()))).engine

    def engines(self) -> list[Engine]:
        return [each.engine for each in self._players.values()]

    def partitions_of(self, key: str) -> tuple[int, ...]:
        return self._all.partitions_of(key) if self._all else ()

    def run(self) -> Iterator[Instant]:
        instant = Instant()
        for record in self._records:
            try:
                if self._until is not None and read_time(record.time, "time") > self._until:
                    break
                if not (player := self._player_for(record)):
                    continue
                decisions = player.play(record)
            except Invalid as error:
                self._report(record.problem(str(error)))
                continue
            if player.error:
                self._report(record.problem(player.error))
            instant.events += record.type in WITH_OBJECT
            if record.type in (entries.TICK, entries.PROPOSAL):
                for partition in self._players:
                    self._share(partition)
                state = self.engine.state
                instant.time, instant.decisions = read_time(record.time, "time"), decisions
                instant.changed = self.engine.rows.take_changed_keys()
                instant.ended = sorted(uid for uid in pods_among(instant.changed) if uid not in state.pods)
                yield instant
                instant = Instant()

    def _player_for(self, record: Record) -> Player | None:
        """The player of an entry's partition. Entries before its first snapshot cannot be played."""
        partition, entry = entries.partition_of(record), record.entry or {}
        if record.type != entries.SNAPSHOT or (partition in self._players and not entry.get("afresh")):
            if partition not in self._players:
                self._headless.setdefault(partition, record)
            return self._players.get(partition)
        if first := self._headless.pop(partition, None):
            self._report(first.problem(f"the journal's head is missing; it is replayed from line {record.line}"))
        try:
            read_time(record.time, "time")
            self._start(partition, Player(Engine(recorded_policy(entry), self._rows(entry))))
        except Invalid as error:
            raise InputError(record.problem(str(error))) from None
        self.is_simulated = "simulation" in entry
        for complaint in complaints_in(self._players[partition].engine):
            self._report(record.problem(complaint))
        return self._players[partition]

    def _start(self, partition: int, player: Player) -> None:
        old = self._players.get(partition)
        if self._players and not old and not self._all:
            ((first, only),) = self._players.items()
            self._all = AllPartitions()
            self._all.engine.watch_reserves(only.engine.state.before_reserve)
            self._watch(first, only)
        if old:
            player.engine.rows.mark_changed({*old.engine.rows.all_keys(), *old.engine.state.changed_keys})
            player.engine.watch_reserves(old.engine.state.before_reserve)
        self._players[partition] = player
        self._watch(partition, player)

    def _watch(self, partition: int, player: Player) -> None:
        def before_reserve(info: PodInfo, decision: str) -> None:
            if watch := self.engine.state.before_reserve:
                self._share(partition, "mix")  # Each partition has learned its own mix.
                watch(info, decision)

        player.engine.rows.mark_changed(player.engine.rows.all_keys())
        if self._all:
            player.engine.watch_reserves(before_reserve)

    def _share(self, partition: int, *more: str) -> None:
        engine = self._players[partition].engine
        if self._all and (more or engine.state.changed_keys):
            engine.rows.mark_changed(more)
            self._all.set_policy(engine.policy)
            self._all.update(partition, engine.rows.take_changed())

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
