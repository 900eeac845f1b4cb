"""Our topics in one SQLite file. One process writes it, and any number may read it meanwhile."""

import asyncio
import shlex
import shutil
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from time import time

from connectors.sqlite.cleaner import Cleaner
from connectors.sqlite.database import Database
from connectors.sqlite.failures import Damaged, Locked
from connectors.sqlite.folder import DataFolder
from connectors.sqlite.reading import SqliteReader, offset_fact
from connectors.topics.messages import DECISIONS, JOURNAL, Outgoing
from connectors.topics.store import WATCH_SECONDS, Place, Reader, TopicsGone, TopicStore, Writer
from connectors.trouble import Misconfigured, first_cause, log

USUAL_LIMIT = 2**30  # in bytes

_SNAPSHOTS_IN_LIMIT = 8
_VISITS = 2  # The cleaner comes to a record once to compact it, and once more to look for tombstones.
_HEARTBEAT = "heartbeat"  # a fact: when a scheduler last had its roles running
_HEARTBEAT_SECONDS = 5
_AFRESH = "starting afresh from the cluster, without the history. Bound pods keep their devices"


def limit_on_disk(total: int, asked: int = USUAL_LIMIT) -> int:
    """The other half of the disk is for the write-ahead log, and for what is too new to be removed."""
    return min(asked, total // 2)


class SqliteStore(TopicStore):
    is_shared, errors = False, (Locked,)

    def __init__(self, folder: str, prefix: str, limit: int | None = None) -> None:
        """The histories are trimmed to keep the file at `limit` bytes."""
        self._folder = DataFolder(folder, prefix)
        self._asked_limit = self._limit = limit or USUAL_LIMIT
        super().__init__(prefix, str(self._folder.database), ("--data", folder))
        self._open: Database | None = None
        self._inodes: dict[Path, int | None] = {}
        self._ends: dict[Place, int] | None = None  # set while we are the writer
        self._readers: list[SqliteReader] = []
        self._damage: Damaged | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        try:
            yield
        except Exception as group:
            if isinstance(error := first_cause(group), Damaged):
                raise Misconfigured(f"{error}; stop the scheduler and move the file away, to start afresh") from None
            if isinstance(error, Locked):
                raise Misconfigured(str(error)) from None
            raise
        finally:
            self._close()
            self._folder.unlock()

    async def prepare(self, partitions: int, replication: int | None = None) -> None:
        was_open = self._ends is not None
        self._close()
        was_used = self._folder.lock()
        try:
            if damage := self._damage:
                raise damage
            self._start_writing(partitions, was_used and not was_open)
        except Damaged as error:
            self._close()
            kept = self._folder.set_aside().name
            log.warning("%s; keeping it as %s, and %s", error, kept, _AFRESH)
            self._damage = None
            self._start_writing(partitions, False)

    async def maintain(self) -> None:
        cleaner, beaten_at = Cleaner(self._database, self._limit, self._first_needed), 0.0
        while True:
            self._check_files()
            with self._noting_damage():
                if (now := time()) - beaten_at >= _HEARTBEAT_SECONDS:
                    self._database.set_facts({_HEARTBEAT: (beaten_at := now)})
                await self._clean(cleaner.steps(now))
            await asyncio.sleep(WATCH_SECONDS)

    async def require(self, topic: str) -> None:
        if self._ends is not None or (self._open and self._folder.inodes() == self._inodes):
            return
        self._close()
        if self._folder.has_database():
            self._open, self._inodes = Database(self._folder.database, writable=False), self._folder.inodes()
        if not (self._open and self._open.has_topics()):
            self._close()
            raise Misconfigured(f"there are no topics in {self._folder.database}; are --data and --prefix right?")
        self._count_partitions()

    async def watch(self, topics: Sequence[str]) -> None:
        while True:
            self._check_files()
            await asyncio.sleep(WATCH_SECONDS)

    @asynccontextmanager
    async def reader(
        self, topic: str, partitions: Iterable[int] | None = None, group: str | None = None
    ) -> AsyncIterator[Reader]:
        with self._noting_damage():
            chosen = self.partitions if partitions is None else partitions
            self._readers.append(
                reader := SqliteReader(self._database, topic, chosen, group, self._ends, self._check_files)
            )
            try:
                yield reader
            finally:
                self._readers.remove(reader)

    @asynccontextmanager
    async def writer(self, transactional_id: str | None = None) -> AsyncIterator[Writer]:
        """The lock on the folder keeps other writers out, and every write is a transaction."""
        yield self

    async def send(self, records: Iterable[Outgoing], partition: int = 0) -> dict[str, int]:
        assert self._ends is not None, "only the scheduler writes"
        with self._noting_damage():
            ends = self._database.append(filter(None, map(self.fitted, records)), partition, time())
        self._ends |= {(topic, partition): end for topic, end in ends.items()}
        for reader in self._readers:
            if reader.topic in ends and partition in reader.offsets:
                reader.written.set()
        await asyncio.sleep(0)
        return ends

    async def commit(self, records: Iterable[Outgoing], partition: int) -> None:
        await self.send(records, partition)

    async def spans(self, places: Sequence[Place], committed: bool) -> list[range]:
        with self._noting_damage():
            spans = self._database.spans()
        return [spans[each] for each in places]

    def purged_before(self, partition: int, topics: Sequence[str]) -> dict[str, int]:
        return {topic: self._database.purged_before((topic, partition)) for topic in topics}

    def why_stale(self) -> str | None:
        if not self._open or time() - (beaten_at := self._open.fact(_HEARTBEAT) or 0) < 3 * _HEARTBEAT_SECONDS:
            return None
        since = f"since {datetime.fromtimestamp(beaten_at, UTC):%Y-%m-%dT%H:%M:%SZ}" if beaten_at else "yet"
        return (
            f"no scheduler has been active on {self._folder.path} {since}; it has stopped, or does not hold the Lease"
        )

    @property
    def _database(self) -> Database:
        if not self._open:
            raise TopicsGone(f"{self._folder.database} has been closed")
        return self._open

    async def _clean(self, steps: Iterator[int]) -> None:
        """Each turn does at least the work that the writers made since the last, so that it keeps up with any load."""
        owed = 0
        for count in steps:
            if (owed := owed - count) <= 0:
                written = sum((self._ends or {}).values())
                await asyncio.sleep(0)
                owed = _VISITS * (sum((self._ends or {}).values()) - written)

    def _start_writing(self, partitions: int, is_expected: bool) -> None:
        self._open = database = Database(self._folder.database, writable=True)
        if not database.has_topics():
            if is_expected:
                log.warning("%s is missing or empty, though a scheduler has run here; %s", database.path, _AFRESH)
            database.create(partitions)
        database.start_writing()
        database.set_facts({"opened": time()})  # A full disk is found now, before we take the Lease.
        self._ends = {place: span.stop for place, span in database.spans().items()}
        self._inodes = self._folder.inodes()
        self._count_partitions()
        limit = limit_on_disk(shutil.disk_usage(self._folder.path).total, self._asked_limit)
        self._limit = max(limit // 4, limit - self._folder.bytes_set_aside() // 2)
        self.snapshot_bytes = self._limit / _SNAPSHOTS_IN_LIMIT / len(self.partitions)
        where = database.path, self._limit // 2**20, shlex.quote(str(self._folder.path))
        log.info("the topics are in %s, which is trimmed to %d MiB; other commands read it with --data %s", *where)

    def _count_partitions(self) -> None:
        self.partitions = range(sum(topic == DECISIONS for topic, _ in self._database.spans()))

    def _first_needed(self, place: Place) -> float:
        """What a reader has yet to read, the binder to carry out, or a replay of the journal to start from."""
        topic, partition = place
        offsets = [each.offsets.get(partition) for each in self._readers if each.topic == topic]
        offsets += [self._database.fact(offset_fact("binder", place))] if topic == DECISIONS else []
        offsets += [self._database.latest_snapshot(place)] if topic == JOURNAL else []
        return min((each for each in offsets if each is not None), default=float("inf"))

    def _check_files(self) -> None:
        if self._damage:
            raise self._damage
        for path, inode in self._folder.inodes().items():
            if inode != self._inodes.get(path):
                raise TopicsGone(f"{path} has been deleted or replaced")

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        """Whoever finds it, the page too, the worker must start on a new file."""
        try:
            yield
        except Exception as group:
            if self._ends is not None and isinstance(error := first_cause(group), Damaged):
                self._damage = error
            raise

    def _close(self) -> None:
        if self._open:
            self._open.close()
        self._open, self._ends = None, None
