"""Reads a topic outside any consumer group's assignment, and only what is committed."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition

from connectors.kafka.broker import MAX_RECORD_BYTES, Broker
from connectors.kafka.messages import Incoming

_BATCH = 1000


def incoming(topic: str, offset: int, key: bytes | None, value: bytes | None, timestamp: float) -> Incoming:
    return Incoming(topic, offset, (key or b"").decode(errors="replace"), value, timestamp)


class Reader:
    def __init__(self, consumer: Any, broker: Broker, topic: str) -> None:
        self._consumer, self._topic = consumer, topic
        self._partition = TopicPartition(broker.name(topic), 0)
        consumer.assign([self._partition])

    def seek(self, offset: int) -> None:
        self._consumer.seek(self._partition, offset)

    async def position(self) -> int:
        return int(await self._consumer.position(self._partition))

    async def seek_time(self, seconds: float) -> bool:
        """To the first record that was written then or later. False if there is none."""
        found = (await self._consumer.offsets_for_times({self._partition: max(0, int(seconds * 1000))}))[
            self._partition
        ]
        if found:
            self.seek(found.offset)
        return bool(found)

    def behind(self, offset: int) -> int:
        """As of the last fetch."""
        return max(0, int(self._consumer.last_stable_offset(self._partition) or 0) - offset)

    async def commit(self, offset: int) -> None:
        await self._consumer.commit({self._partition: offset})

    async def batch(self, wait_ms: int = 1000) -> list[Incoming]:
        await asyncio.sleep(0)  # Buffered records come back without a turn for other tasks.
        found = await self._consumer.getmany(timeout_ms=wait_ms, max_records=_BATCH)
        records = found.get(self._partition, ())
        return [incoming(self._topic, each.offset, each.key, each.value, each.timestamp / 1000) for each in records]

    async def until(self, end: int) -> AsyncGenerator[Incoming, None]:
        """Goes by position, since the last offset may hold a transaction's marker and no record."""
        while await self.position() < end:
            for message in await self.batch(wait_ms=20):
                yield message


@asynccontextmanager
async def open_reader(broker: Broker, topic: str, group: str | None = None) -> AsyncIterator[Reader]:
    """From the group's committed offset, or else from the start."""
    async with broker.client(
        AIOKafkaConsumer,
        group_id=group and broker.name(group),
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        max_partition_fetch_bytes=MAX_RECORD_BYTES,
    ) as consumer:
        yield Reader(consumer, broker, topic)


async def spans_of(broker: Broker, topics: Iterable[str], committed: bool = False) -> dict[str, range]:
    """The offsets that each topic holds: to its very end, or if `committed` to its first open transaction."""
    partitions = {topic: TopicPartition(broker.name(topic), 0) for topic in topics}
    isolation = "read_committed" if committed else "read_uncommitted"
    async with broker.client(AIOKafkaConsumer, isolation_level=isolation) as consumer:
        starts = await consumer.beginning_offsets(list(partitions.values()))
        ends = await consumer.end_offsets(list(partitions.values()))
    return {topic: range(starts[partition], ends[partition]) for topic, partition in partitions.items()}


async def latest_by_key(broker: Broker, topic: str) -> dict[str, Incoming]:
    """A compacted topic as a table."""
    span, table = (await spans_of(broker, [topic]))[topic], {}
    if span:
        async with open_reader(broker, topic) as reader:
            async for message in reader.until(span.stop):
                table[message.key] = message
                if message.value is None:
                    del table[message.key]
    return table
