"""Reads the committed records of a topic without joining a consumer group."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition

from connectors.kafka.broker import Broker
from connectors.kafka.messages import Incoming
from connectors.kafka.sizes import MAX_RECORD_BYTES

_BATCH = 1000


def incoming(topic: str, record: Any, timestamp: float) -> Incoming:
    """Converts a client library's record."""
    key = (record.key or b"").decode(errors="replace")
    return Incoming(topic, record.offset, key, record.value, timestamp, record.partition)


class Reader:
    """Reads some partitions of one topic. Offsets are dicts by partition."""

    def __init__(self, consumer: Any, broker: Broker, topic: str, partitions: Iterable[int]) -> None:
        self._consumer, self._topic = consumer, topic
        self._partitions = {each: TopicPartition(broker.name(topic), each) for each in partitions}
        consumer.assign(list(self._partitions.values()))

    def seek(self, offsets: Mapping[int, int]) -> None:
        for partition, offset in offsets.items():
            self._consumer.seek(self._partitions[partition], offset)

    async def positions(self) -> dict[int, int]:
        return {number: int(await self._consumer.position(each)) for number, each in self._partitions.items()}

    async def has_reached(self, spans: Mapping[int, range]) -> bool:
        """Compares the position and not the last record, since the last offset may hold a transaction marker."""
        return all(offset >= spans[partition].stop for partition, offset in (await self.positions()).items())

    async def seek_time(self, seconds: float) -> bool:
        """Seeks to the first record written at or after this time. False if there is none."""
        times = dict.fromkeys(self._partitions.values(), max(0, int(seconds * 1000)))
        found = await self._consumer.offsets_for_times(times)
        self.seek({each.partition: first.offset for each, first in found.items() if first})
        return any(found.values())

    def behind(self, offsets: Mapping[int, int]) -> int:
        """How many records are left to read, as of the last fetch."""
        ends = {number: self._consumer.last_stable_offset(each) or 0 for number, each in self._partitions.items()}
        return sum(max(0, int(ends[partition]) - offset) for partition, offset in offsets.items())

    async def commit(self, offsets: Mapping[int, int]) -> None:
        await self._consumer.commit({self._partitions[partition]: offset for partition, offset in offsets.items()})

    async def batch(self, wait_ms: int = 1000) -> list[Incoming]:
        await asyncio.sleep(0)  # Buffered records are returned without yielding to other tasks.
        found = await self._consumer.getmany(timeout_ms=wait_ms, max_records=_BATCH)
        return [incoming(self._topic, each, each.timestamp / 1000) for records in found.values() for each in records]

    async def until(self, spans: Mapping[int, range]) -> AsyncGenerator[Incoming, None]:
        while not await self.has_reached(spans):
            for message in await self.batch(wait_ms=20):
                yield message


@asynccontextmanager
async def open_reader(
    broker: Broker, topic: str, partitions: Iterable[int] | None = None, group: str | None = None
) -> AsyncIterator[Reader]:
    """Starts at the group's committed offsets, or else at the beginning. By default it reads every partition."""
    async with broker.client(
        AIOKafkaConsumer,
        group_id=group and broker.name(group),
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        max_partition_fetch_bytes=MAX_RECORD_BYTES,
    ) as consumer:
        yield Reader(consumer, broker, topic, broker.partitions if partitions is None else partitions)


async def spans_of(broker: Broker, topic: str, committed: bool = False) -> dict[int, range]:
    """The range of offsets in each partition. With `committed`, a range ends at the first open transaction."""
    wanted = [TopicPartition(broker.name(topic), each) for each in broker.partitions]
    return dict(zip(broker.partitions, await _spans(broker, wanted, committed), strict=True))


async def spans_in(broker: Broker, partition: int, topics: Sequence[str], committed: bool = False) -> dict[str, range]:
    """Like `spans_of`, for one partition of each topic."""
    wanted = [TopicPartition(broker.name(topic), partition) for topic in topics]
    return dict(zip(topics, await _spans(broker, wanted, committed), strict=True))


async def _spans(broker: Broker, wanted: list[Any], committed: bool) -> list[range]:
    isolation = "read_committed" if committed else "read_uncommitted"
    async with broker.client(AIOKafkaConsumer, isolation_level=isolation) as consumer:
        starts, ends = await consumer.beginning_offsets(wanted), await consumer.end_offsets(wanted)
    return [range(starts[each], ends[each]) for each in wanted]


async def first_written(broker: Broker, partition: int, topics: Sequence[str]) -> dict[str, float]:
    """The time of each topic's first record, if it has one."""
    wanted = {TopicPartition(broker.name(topic), partition): 0 for topic in topics}
    async with broker.client(AIOKafkaConsumer) as consumer:
        found = await consumer.offsets_for_times(wanted)
    return {broker.short_name(each.topic): first.timestamp / 1000 for each, first in found.items() if first}


async def latest_by_key(
    broker: Broker, topic: str, partitions: Sequence[int] | None = None
) -> dict[int, dict[str, Incoming]]:
    """A compacted topic as one table for each partition."""
    spans = await spans_of(broker, topic)
    tables: dict[int, dict[str, Incoming]] = {each: {} for each in partitions or spans}
    if filled := [each for each in tables if spans[each]]:
        async with open_reader(broker, topic, filled) as reader:
            async for message in reader.until(spans):
                tables[message.partition][message.key] = message
                if message.value is None:
                    del tables[message.partition][message.key]
    return tables
