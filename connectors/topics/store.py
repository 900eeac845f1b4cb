"""What the roles and commands need of the place where the topics are kept.

Topics are named without the prefix. Offsets are dicts by partition.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import Protocol

from connectors.topics.messages import Incoming, Outgoing
from connectors.topics.sizes import USUAL_LIMITS
from connectors.trouble import Misconfigured, Outage, log

BATCH = 1000  # the most records that one read gives
WATCH_SECONDS = 1

_PREFIX = re.compile(r"[a-z0-9]([a-z0-9-]{0,50}[a-z0-9])?")  # Leases are named after it too.

Place = tuple[str, int]  # a topic and a partition


class TopicsGone(Exception):
    pass


class LimitChanged(Exception):
    pass


class Reader(ABC):
    """Reads the committed records of some partitions of one topic."""

    @abstractmethod
    def seek(self, offsets: Mapping[int, int]) -> None: ...

    @abstractmethod
    async def seek_time(self, seconds: float) -> bool:
        """Seeks to the first record written at or after this time. False if there is none."""

    @abstractmethod
    async def positions(self) -> dict[int, int]: ...

    @abstractmethod
    def behind(self, offsets: Mapping[int, int]) -> int:
        """How many offsets follow these, as far as is known."""

    @abstractmethod
    async def commit(self, offsets: Mapping[int, int]) -> None:
        """Stores where the next reader of this group starts."""

    @abstractmethod
    async def batch(self, wait_ms: int = 1000) -> list[Incoming]:
        """Empty if nothing arrives in time. It always lets other tasks run."""

    async def has_reached(self, spans: Mapping[int, range]) -> bool:
        """Compares the position and not the last record, since the last offset may hold none."""
        return all(offset >= spans[partition].stop for partition, offset in (await self.positions()).items())

    async def until(self, spans: Mapping[int, range]) -> AsyncGenerator[Incoming, None]:
        while not await self.has_reached(spans):
            for message in await self.batch(wait_ms=20):
                yield message


class Writer(Protocol):
    async def send(self, records: Iterable[Outgoing], partition: int = 0) -> dict[str, int]:
        """Writes the records in order. Returns the offset after the last record on each topic."""

    async def commit(self, records: Iterable[Outgoing], partition: int) -> None:
        """Writes all of the records or none. After an error this writer cannot be used again."""


class TopicStore(ABC):
    is_shared: bool  # Whether several workers use the same topics. If not, each has its own.
    errors: tuple[type[Exception], ...]  # what any call may raise while the store is in trouble
    tombstone_seconds: float = float("inf")  # for how long they are sure to be kept, if that goes by time alone
    snapshot_bytes: float = float("inf")  # The journal needs a snapshot after this much, as it is trimmed by size.

    def __init__(self, prefix: str, subject: str, option: tuple[str, str]) -> None:
        """`option` is the flag and the value that lead another process here."""
        if not _PREFIX.fullmatch(prefix):
            raise Misconfigured("--prefix must be up to 52 lower-case letters, digits and inner dashes")
        self.prefix, self.option, self.outage = prefix, option, Outage(subject)
        self.partitions = range(1)  # set to the real number by `prepare` and `require`
        self.limits = USUAL_LIMITS  # likewise

    @abstractmethod
    def in_use(self) -> AbstractContextManager[None]:
        """Encloses all that a command does with the store. It turns the store's own errors into Misconfigured."""

    @abstractmethod
    async def prepare(self, partitions: int, replication: int | None = None) -> None:
        """For a worker: creates the topics that are missing. Existing topics decide the number of partitions."""

    @abstractmethod
    async def maintain(self) -> None:
        """For a worker: runs beside its roles, until it raises TopicsGone or LimitChanged."""

    @abstractmethod
    async def require(self, topic: str) -> None:
        """For a command that only reads: raises Misconfigured unless the topic is there."""

    @abstractmethod
    async def watch(self, topics: Sequence[str]) -> None:
        """Runs until one of the topics is deleted, and then raises TopicsGone."""

    @abstractmethod
    def reader(
        self, topic: str, partitions: Iterable[int] | None = None, group: str | None = None
    ) -> AbstractAsyncContextManager[Reader]:
        """Starts at the group's committed offsets, or else at the beginning. By default it reads every partition."""

    @abstractmethod
    def writer(self, transactional_id: str | None = None) -> AbstractAsyncContextManager[Writer]:
        """Only a writer with an id may `commit`. It takes over from the last writer that had the id."""

    @abstractmethod
    async def spans(self, places: Sequence[Place], committed: bool) -> list[range]:
        """The offsets of each place. With `committed`, a range ends at the first open transaction."""

    def purged_before(self, partition: int, topics: Sequence[str]) -> dict[str, int]:
        """The offset before which each topic may have lost tombstones, if the store knows that and not only a time."""
        return {}

    async def first_written(self, partition: int, topics: Sequence[str]) -> dict[str, float]:
        """The time of each topic's first record, where a single topic can be deleted and made again."""
        return {}

    async def reach(self, once: bool = False) -> None:
        """Waits until the store answers, if it is a server. With `once` it raises Misconfigured instead."""
        return

    def watched(self) -> AbstractAsyncContextManager[None]:
        """Keeps `outage` up to date while the block runs, if the store is a server."""
        return nullcontext()

    def is_transient(self, error: BaseException) -> bool:
        return isinstance(error, self.errors)

    def why_stale(self) -> str | None:
        """Set if the store knows that no scheduler is writing to it."""
        return None

    def name(self, short: str) -> str:
        """The prefixed name of a topic, consumer group or transactional id."""
        return f"{self.prefix}.{short}"

    def short_name(self, topic: str) -> str:
        return topic.removeprefix(f"{self.prefix}.")

    def fitted(self, record: Outgoing) -> Outgoing | None:
        """Every record passes through here before it is sent. None means that it must be left out."""
        if (fitting := self.limits.fit(record)) is None:
            key, size = (record.key or "")[:320], len(record.value or b"")
            log.warning("leaving out a record of %d bytes, too large for %s (%r)", size, self.name(record.topic), key)
        return fitting

    async def spans_of(self, topic: str, committed: bool = False) -> dict[int, range]:
        found = await self.spans([(topic, each) for each in self.partitions], committed)
        return dict(zip(self.partitions, found, strict=True))

    async def spans_in(self, partition: int, topics: Sequence[str], committed: bool = False) -> dict[str, range]:
        return dict(zip(topics, await self.spans([(each, partition) for each in topics], committed), strict=True))

    async def latest_by_key(
        self, topic: str, partitions: Sequence[int] | None = None
    ) -> dict[int, dict[str, Incoming]]:
        """A compacted topic as one table for each partition."""
        spans = await self.spans_of(topic)
        tables: dict[int, dict[str, Incoming]] = {each: {} for each in partitions or spans}
        if filled := [each for each in tables if spans[each]]:
            async with self.reader(topic, filled) as reader:
                async for message in reader.until(spans):
                    tables[message.partition][message.key] = message
                    if message.value is None:
                        del tables[message.partition][message.key]
        return tables
