"""Writes records, and waits for the broker's answer to each."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from connectors.kafka.failures import REQUEST_TIMEOUT_SECONDS
from connectors.topics.messages import Outgoing
from connectors.topics.store import Place, TopicStore

# An idempotent producer retries for ever. After this long the role restarts and reads back what arrived.
_DELIVERY_SECONDS = 4 * REQUEST_TIMEOUT_SECONDS


class KafkaWriter:
    def __init__(self, producer: Any, store: TopicStore) -> None:
        self._producer, self._store = producer, store
        # The client takes one batch at a time for each partition, and lets many that wait for that time out.
        self._turns = defaultdict[Place, asyncio.Lock](asyncio.Lock)

    async def send(self, records: Iterable[Outgoing], partition: int = 0) -> dict[str, int]:
        by_topic = defaultdict[str, list[Outgoing]](list)
        for record in filter(None, map(self._store.fitted, records)):
            by_topic[record.topic].append(record)
        async with asyncio.timeout(_DELIVERY_SECONDS):
            queued = [each for topic, some in by_topic.items() for each in await self._queue((topic, partition), some)]
            answers = await asyncio.gather(*(answer for answer, _ in queued))
        counts = (count for _, count in queued)
        return {self._store.short_name(each.topic): each.offset + n for each, n in zip(answers, counts, strict=True)}

    async def commit(self, records: Iterable[Outgoing], partition: int) -> None:
        """After an error, the next writer with this id completes or aborts the transaction."""
        async with asyncio.timeout(_DELIVERY_SECONDS):
            await self._producer.begin_transaction()
            # The commit would go ahead even if a record had been refused, so each answer is awaited.
            await self.send(records, partition)
            await self._producer.commit_transaction()

    async def _queue(self, place: Place, records: list[Outgoing]) -> list[tuple[Any, int]]:
        """The future answer to each batch, with its number of records. Sending them singly costs many times as much."""
        name, partition = self._store.name(place[0]), place[1]
        async with self._turns[place]:
            return [
                (await self._producer.send_batch(batch, name, partition=partition), batch.record_count())
                for batch in self._batches(records)
            ]

    def _batches(self, records: list[Outgoing]) -> Iterator[Any]:
        batch = self._producer.create_batch()
        for _, key, value in records:
            # An empty batch takes a record of any size.
            while not batch.append(timestamp=None, key=None if key is None else key.encode(), value=value):
                yield batch
                batch = self._producer.create_batch()
        yield batch
