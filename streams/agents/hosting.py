"""Runs the topology, allocation or descheduler agent for each partition that a worker is assigned.

On Kafka, Faust assigns the partitions and keeps the tables. A worker with topics of its own has them all.
"""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from functools import partial
from typing import Any

from connectors.topics.messages import Outgoing
from connectors.topics.store import Reader, TopicStore
from connectors.trouble import first_cause
from streams.agents.cancelling import heeding_cancellation
from streams.agents.inbox import Inbox
from streams.agents.metrics import ACTIVE, STANDBY, STARTING, Status
from streams.steps.assignment import WorkerAssignment

# The next owner may fence us before we hear that the partition has moved. That must not stop our other partitions.
_FENCED_SECONDS = 0.5

# Stands by until the inbox `is_owned`. It calls `start_at` once, and then takes batches until it is cancelled.
Agent = Callable[[Inbox], Coroutine[Any, Any, None]]


class HostFailed(Exception):
    pass


class Host(ABC):
    """Feeds each partition's agent from co-partitioned topics. It may keep a table of rows."""

    def __init__(
        self, store: TopicStore, role: str, topics: Sequence[str], status: Status, changelog: str | None
    ) -> None:
        """`changelog` is the topic that holds the table."""
        self._store, self._role, self._topics, self._status, self._changelog = store, role, topics, status, changelog
        self._running: dict[int, tuple[Inbox, asyncio.Task[None]]] = {}  # by partition
        self._readers: dict[tuple[str, int], Reader] = {}
        self._generation: int | None = None  # of the group, at the latest assignment

    async def run(self, agent: Agent) -> None:
        """Ends only by being cancelled or by raising."""
        self._agent = agent
        async with asyncio.TaskGroup() as self._tasks:
            if self._store.is_shared and len(self._store.partitions) == 1:
                self._start(0)  # Joining the group takes a while, and this is all that we can be assigned.
            await self._follow_assignments()

    @abstractmethod
    async def _follow_assignments(self) -> None:
        """Calls `_assign` with each."""

    @abstractmethod
    def rows(self, partition: int) -> Mapping[str, bytes]:
        """The table of a partition that we own. It stays up to date."""

    @abstractmethod
    async def send(self, records: Sequence[Outgoing], partition: int) -> None:
        """A record for the changelog also changes the table."""

    def lags(self) -> dict[str, int]:
        """The offsets not yet taken, by topic."""
        lags = Counter[str]()
        for (topic, partition), reader in self._readers.items():
            inbox, _ = self._running[partition]
            if inbox.is_owned.is_set() and topic in inbox.read:
                lags[topic] += reader.behind({partition: inbox.read[topic]})
        return lags

    def report(self, inbox: Inbox, state: str) -> None:
        inbox.state = STARTING if state == STANDBY and inbox.is_owned.is_set() else state
        self._show_state()

    async def _assign(
        self, assignment: WorkerAssignment, generation: int = 0, overwritten: Collection[int] = ()
    ) -> None:
        """An agent whose partition stays with us goes on undisturbed, unless its table was `overwritten` by another.

        A deposed owner may write old rows before it hears that it is deposed. Only a new agent checks every row.
        """
        # If we were left out of a generation, others have had our partitions meanwhile.
        was_out = self._generation is not None and generation != self._generation + 1
        for partition, (inbox, task) in list(self._running.items()):
            if inbox.is_owned.is_set():
                stays = partition in assignment.owned and partition not in overwritten
            else:
                stays = partition in assignment.owned | assignment.standby
            if was_out or not stays:
                task.cancel()
                await asyncio.wait([task])
                del self._running[partition]
        for partition in sorted((assignment.owned | assignment.standby) - self._running.keys()):
            self._start(partition)
        for inbox in (self._running[partition][0] for partition in sorted(assignment.owned)):
            if not inbox.is_owned.is_set():
                inbox.state = STARTING
                inbox.is_owned.set()
        self._generation = generation
        self._show_state()

    def _show_state(self) -> None:
        """The role is active when all of its own partitions are. If it has none, it stands by once it is warm."""
        inboxes = [inbox for inbox, _ in self._running.values()]
        owned = [inbox for inbox in inboxes if inbox.is_owned.is_set()]
        ready = ACTIVE if owned else STANDBY
        if self._generation is not None:
            self._status.set_role(
                self._role, next((each.state for each in owned or inboxes if each.state != ready), ready)
            )

    def _start(self, partition: int) -> None:
        inbox = Inbox(partition)
        self._running[partition] = inbox, self._tasks.create_task(self._run_partition(inbox))

    async def _run_partition(self, inbox: Inbox) -> None:
        try:
            await heeding_cancellation(partial(self._run_agent, inbox))
        except Exception as error:
            if self._store.is_shared and self._store.is_transient(first_cause(error)):
                await asyncio.sleep(_FENCED_SECONDS)
            raise

    async def _run_agent(self, inbox: Inbox) -> None:
        async with asyncio.TaskGroup() as tasks:
            # A reader keeps a file's cleaner from what it has yet to read. So each opens before the agent starts.
            for topic in self._topics:
                tasks.create_task(self._feed(topic, inbox))
            tasks.create_task(self._agent(inbox))

    async def _feed(self, topic: str, inbox: Inbox) -> None:
        async with self._store.reader(topic, [inbox.partition]) as reader:
            await inbox.opened.wait()
            reader.seek({inbox.partition: inbox.read[topic]})
            self._readers[topic, inbox.partition] = reader
            try:
                while True:
                    for message in await reader.batch():
                        await inbox.put(message)
            finally:
                del self._readers[topic, inbox.partition]
