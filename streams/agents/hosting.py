"""What the topology, allocation and descheduler agents need of whatever runs them.

On Kafka that is Faust, which shares the partitions among workers. A worker with topics of its own has them all.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Any

from connectors.topics.messages import Incoming, Outgoing
from connectors.topics.store import BATCH, Reader
from streams.agents.metrics import ACTIVE, STARTING, Status


class HostFailed(Exception):
    pass


class Inbox:
    """A partition's input while we own it. It is bounded, so a slow owner slows the fetcher."""

    def __init__(self, partition: int, generation: int = 0) -> None:
        self.partition, self.generation = partition, generation
        self.state = STARTING  # ACTIVE, or what its owner waits for
        self.opened: asyncio.Future[Mapping[str, int]] = asyncio.get_running_loop().create_future()
        self.read: dict[str, int] = {}
        self._queue: asyncio.Queue[Incoming] = asyncio.Queue(2 * BATCH)

    def start_at(self, offsets: Mapping[str, int]) -> None:
        self.read = dict(offsets)
        self.opened.set_result(dict(offsets))

    async def put(self, message: Incoming) -> None:
        await self._queue.put(message)

    async def fill_from(self, reader: Reader) -> None:
        while True:
            for message in await reader.batch():
                await self.put(message)

    async def take(self, wait_seconds: float | None = None) -> list[Incoming]:
        """Takes all that has arrived, so batches grow with the load. Empty if nothing arrives in time."""
        batch = []
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_seconds):
                batch.append(await self._queue.get())
        batch += self.drain(BATCH)
        self.read |= {message.topic: message.offset + 1 for message in batch}
        return batch

    def drain(self, limit: int = 2 * BATCH) -> list[Incoming]:
        return [self._queue.get_nowait() for _ in range(min(limit, self._queue.qsize()))]


# Opens the partition, calls `start_at`, then takes batches until it is cancelled.
Owner = Callable[[Inbox], Coroutine[Any, Any, None]]


class Host(ABC):
    """Hands the records of co-partitioned topics to the owner of each partition. It may keep a table of rows."""

    def __init__(self, role: str, topics: Sequence[str], status: Status, changelog: str | None) -> None:
        """`changelog` is the topic that holds the table."""
        self._role, self._topics, self._status, self._changelog = role, topics, status, changelog
        self._inboxes: dict[int, Inbox] = {}  # by partition

    @abstractmethod
    async def run(self, owner: Owner) -> None:
        """Ends only by being cancelled or by raising."""

    @abstractmethod
    def rows(self, partition: int) -> Mapping[str, bytes]:
        """The table, which stays up to date."""

    @abstractmethod
    async def send(self, records: Sequence[Outgoing], partition: int) -> None:
        """A record for the changelog also changes the table."""

    @abstractmethod
    def lags(self) -> dict[str, int]:
        """The offsets not yet taken, by topic."""

    def report(self, inbox: Inbox, state: str) -> None:
        """The role is active when all of its partitions are."""
        inbox.state = state
        waiting = (each.state for each in self._inboxes.values() if each.state != ACTIVE)
        self._status.set_role(self._role, next(waiting, ACTIVE))
