"""Reads the committed records of a topic without joining a consumer group."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any

from aiokafka import TopicPartition

from connectors.topics.messages import Incoming
from connectors.topics.store import BATCH, Reader, TopicStore


def incoming(topic: str, record: Any, timestamp: float) -> Incoming:
    """Converts a client library's record."""
    key = (record.key or b"").decode(errors="replace")
    return Incoming(topic, record.offset, key, record.value, timestamp, record.partition)


class KafkaReader(Reader):
    def __init__(self, consumer: Any, store: TopicStore, topic: str, partitions: Iterable[int]) -> None:
        self._consumer, self._topic = consumer, topic
        self._partitions = {each: TopicPartition(store.name(topic), each) for each in partitions}
        consumer.assign(list(self._partitions.values()))

    def seek(self, offsets: Mapping[int, int]) -> None:
        for partition, offset in offsets.items():
            self._consumer.seek(self._partitions[partition], offset)

    async def positions(self) -> dict[int, int]:
        return {number: int(await self._consumer.position(each)) for number, each in self._partitions.items()}

    async def seek_time(self, seconds: float) -> bool:
        times = dict.fromkeys(self._partitions.values(), max(0, int(seconds * 1000)))
        found = await self._consumer.offsets_for_times(times)
        self.seek({each.partition: first.offset for each, first in found.items() if first})
        return any(found.values())

    def behind(self, offsets: Mapping[int, int]) -> int:
        ends = {number: self._consumer.last_stable_offset(each) or 0 for number, each in self._partitions.items()}
        return sum(max(0, int(ends[partition]) - offset) for partition, offset in offsets.items())

    async def commit(self, offsets: Mapping[int, int]) -> None:
        await self._consumer.commit({self._partitions[partition]: offset for partition, offset in offsets.items()})

    async def batch(self, wait_ms: int = 1000) -> list[Incoming]:
        await asyncio.sleep(0)  # Buffered records are returned without yielding to other tasks.
        found = await self._consumer.getmany(timeout_ms=wait_ms, max_records=BATCH)
        return [incoming(self._topic, each, each.timestamp / 1000) for records in found.values() for each in records]
