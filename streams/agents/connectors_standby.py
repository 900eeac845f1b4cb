"""Follows what the leading connectors write, until the Lease is ours."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress

from connectors.kubernetes.lease import Lease
from connectors.topics.messages import TOPIC_OF_KIND
from connectors.topics.store import TopicStore
from streams.agents.rewinding import refuse_rewind
from streams.steps.unsent import Unsent

_TOPICS = tuple(dict.fromkeys(TOPIC_OF_KIND.values()))
_LAG_SECONDS = 0.5  # how long our watches get to show what the last leader's did
_POLL_SECONDS = 0.01


class ConnectorsStandby:
    def __init__(
        self, store: TopicStore, unsent: Unsent, between_updates: Callable[[], AbstractAsyncContextManager[None]]
    ) -> None:
        """`unsent` is used only within `between_updates`."""
        self._store, self._unsent, self._between_updates = store, unsent, between_updates
        self._read: dict[str, dict[int, int]] = {}  # by topic and partition

    async def until_held(self, lease: Lease, on_start: Callable[[], None]) -> None:
        """Calls `on_start` once it will see every later write. It returns when it has seen the leader's last one."""
        self._read = await self._ends()
        on_start()
        async with asyncio.TaskGroup() as tasks:
            following = [tasks.create_task(self._follow(topic)) for topic in _TOPICS]
            await lease.until_held()
            read_before = self._read.copy()
            for topic, ends in (await self._ends()).items():
                refuse_rewind(read_before[topic], ends)
                while any(self._read[topic][partition] < end for partition, end in ends.items()):
                    await asyncio.sleep(_POLL_SECONDS)
            for task in following:
                task.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAG_SECONDS):
                while not await self._is_complete():
                    await asyncio.sleep(_POLL_SECONDS)

    async def _is_complete(self) -> bool:
        async with self._between_updates():
            return self._unsent.is_complete

    async def _ends(self) -> dict[str, dict[int, int]]:
        places = [(topic, partition) for topic in _TOPICS for partition in self._store.partitions]
        spans = dict(zip(places, await self._store.spans(places, committed=True), strict=True))
        return {topic: {each: spans[topic, each].stop for each in self._store.partitions} for topic in _TOPICS}

    async def _follow(self, topic: str) -> None:
        async with self._store.reader(topic) as reader:
            reader.seek(self._read[topic])
            while True:
                if batch := await reader.batch():
                    async with self._between_updates():
                        self._unsent.note_written(batch)
                refuse_rewind(self._read[topic], positions := await reader.positions())
                self._read[topic] = positions
