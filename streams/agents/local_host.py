"""Runs an agent over every partition, in a worker that has the topics to itself."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from itertools import product

from connectors.topics.messages import Outgoing
from connectors.topics.store import Reader, TopicStore
from streams.agents.hosting import Host, Inbox, Owner
from streams.agents.metrics import Status


class LocalHost(Host):
    def __init__(
        self, store: TopicStore, role: str, topics: Sequence[str], status: Status, changelog: str | None
    ) -> None:
        super().__init__(role, topics, status, changelog)
        self._store = store
        self._inboxes = {partition: Inbox(partition) for partition in store.partitions}
        self._tables: dict[int, dict[str, bytes]] = {}
        self._readers: dict[tuple[str, int], Reader] = {}

    async def run(self, owner: Owner) -> None:
        if self._changelog:
            for partition, table in (await self._store.latest_by_key(self._changelog)).items():
                self._tables[partition] = {key: each.value for key, each in table.items() if each.value is not None}
        async with AsyncExitStack() as stack:
            self._writer = await stack.enter_async_context(self._store.writer())
            # A reader keeps the cleaner from what it has yet to read. So each is open before an owner restores.
            for place in product(self._topics, self._inboxes):
                self._readers[place] = await stack.enter_async_context(self._store.reader(place[0], [place[1]]))
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            for inbox in self._inboxes.values():
                tasks.create_task(owner(inbox))
                for topic in self._topics:
                    tasks.create_task(self._feed(topic, inbox))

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

    def lags(self) -> dict[str, int]:
        lags = Counter[str]()
        for (topic, partition), reader in self._readers.items():
            if topic in (read := self._inboxes[partition].read):
                lags[topic] += reader.behind({partition: read[topic]})
        return lags

    async def _feed(self, topic: str, inbox: Inbox) -> None:
        reader = self._readers[topic, inbox.partition]
        reader.seek({inbox.partition: (await inbox.opened)[topic]})
        await inbox.fill_from(reader)
