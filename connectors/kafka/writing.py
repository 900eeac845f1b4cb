"""Writes records, and waits for the broker's answer to each."""

import asyncio
from collections.abc import Iterable
from typing import Any

from connectors.kafka.failures import REQUEST_TIMEOUT_SECONDS
from connectors.topics.messages import Outgoing
from connectors.topics.store import TopicStore

# An idempotent producer retries for ever. After this long the role restarts and reads back what arrived.
_DELIVERY_SECONDS = 4 * REQUEST_TIMEOUT_SECONDS


class KafkaWriter:
    def __init__(self, producer: Any, store: TopicStore) -> None:
        self._producer, self._store = producer, store

    async def send(self, records: Iterable[Outgoing], partition: int = 0) -> dict[str, int]:
        async with asyncio.timeout(_DELIVERY_SECONDS):
            answers = await asyncio.gather(*await self._queue(records, partition))
        return {self._store.short_name(answer.topic): answer.offset + 1 for answer in answers}

    async def commit(self, records: Iterable[Outgoing], partition: int) -> None:
        """After an error, the next writer with this id completes or aborts the transaction."""
        async with asyncio.timeout(_DELIVERY_SECONDS):
            await self._producer.begin_transaction()
            # The commit would go ahead even if a record had been refused, so each answer is awaited.
            await asyncio.gather(*await self._queue(records, partition))
            await self._producer.commit_transaction()

    async def _queue(self, records: Iterable[Outgoing], partition: int) -> list[Any]:
        return [
            await self._producer.send(self._store.name(topic), value, None if key is None else key.encode(), partition)
            for topic, key, value in filter(None, map(self._store.fitted, records))
        ]
