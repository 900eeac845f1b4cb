"""What the topics hold of each kind. The connectors compare each list of the cluster with it."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from connectors.topics.messages import CLUSTER, TOPIC_OF_KIND, BadMessage, Incoming, topic_kind, watch_event
from connectors.topics.store import TopicStore

Tables = dict[int, dict[str, Incoming]]  # by partition, then key


class PublishedObjects:
    """Most kinds share the topic `cluster`, and are listed at about the same time. So they share a reading of it."""

    def __init__(self, store: TopicStore) -> None:
        self._store, self._turn = store, asyncio.Lock()
        self._asking: set[str] = set()  # the kinds that wait for the next reading
        self._answers: dict[str, Tables] = {}

    async def of(self, kind: str) -> Tables:
        """It is read after this call, so it has all that was written before."""
        if TOPIC_OF_KIND[kind] != CLUSTER:
            return await self._store.latest_by_key(TOPIC_OF_KIND[kind])
        self._asking.add(kind)
        async with self._turn:
            if kind not in self._answers:
                kinds, self._asking = self._asking | {kind}, set()
                tables = await self._store.latest_by_key(CLUSTER)
                self._answers |= await asyncio.to_thread(_by_kind, tables, kinds)
            return self._answers.pop(kind)


def _by_kind(tables: Tables, kinds: set[str]) -> dict[str, Tables]:
    found = defaultdict[tuple[str, int], dict[str, Incoming]](dict)
    for partition, table in tables.items():
        for key, message in table.items():
            with suppress(BadMessage):  # a mark, or a record that the allocation agent has reported
                found[topic_kind(watch_event(message).item), partition][key] = message
    return {kind: {partition: found[kind, partition] for partition in tables} for kind in kinds}
