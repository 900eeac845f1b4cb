"""Runs an agent over every partition, in a worker that has the topics to itself."""

import asyncio
from collections.abc import Mapping, Sequence

from connectors.topics.messages import Outgoing
from streams.agents.hosting import Host
from streams.steps.assignment import WorkerAssignment


class LocalHost(Host):
    async def _follow_assignments(self) -> None:
        self._tables: dict[int, dict[str, bytes]] = {}
        if self._changelog:
            for partition, table in (await self._store.latest_by_key(self._changelog)).items():
                self._tables[partition] = {key: each.value for key, each in table.items() if each.value is not None}
        async with self._store.writer() as self._writer:
            await self._assign(WorkerAssignment(owned=frozenset(self._store.partitions)))
            await asyncio.Event().wait()

    def rows(self, partition: int) -> Mapping[str, bytes]:
        return self._tables[partition]

    async def send(self, records: Sequence[Outgoing], partition: int) -> None:
        if not (fitting := list(filter(None, map(self._store.fitted, records)))):
            return
        await self._writer.send(fitting, partition)
        for topic, key, value in fitting:
            if topic == self._changelog and key is not None:
                self._tables[partition].pop(key, None)
                if value is not None:
                    self._tables[partition][key] = value
