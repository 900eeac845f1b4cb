"""Writes records, and waits for the broker's answer to each."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaProducer

from connectors.kafka.broker import REQUEST_TIMEOUT_SECONDS, Broker
from connectors.kafka.messages import Outgoing
from connectors.kafka.sizes import MAX_RECORD_BYTES

# An idempotent producer retries for ever. After this long the role restarts and reads back what arrived.
_DELIVERY_SECONDS = 4 * REQUEST_TIMEOUT_SECONDS


class Writer:
    def __init__(self, producer: Any, broker: Broker) -> None:
        self._producer, self._broker = producer, broker

    async def send(self, records: Iterable[Outgoing], partition: int = 0) -> dict[str, int]:
        """Sends the records in order. Returns the offset after the last record on each topic."""
        async with asyncio.timeout(_DELIVERY_SECONDS):
            answers = await asyncio.gather(*await self._queue(records, partition))
        return {self._broker.short_name(answer.topic): answer.offset + 1 for answer in answers}

    async def commit(self, records: Iterable[Outgoing], partition: int) -> None:
        """Sends the records in one transaction.

        After an error this writer cannot be used again. The next one with its id completes or aborts the
        transaction.
        """
        async with asyncio.timeout(_DELIVERY_SECONDS):
            await self._producer.begin_transaction()
            # The commit would go ahead even if a record had been refused, so each answer is awaited.
            await asyncio.gather(*await self._queue(records, partition))
            await self._producer.commit_transaction()

    async def _queue(self, records: Iterable[Outgoing], partition: int) -> list[Any]:
        return [
            await self._producer.send(self._broker.name(topic), value, None if key is None else key.encode(), partition)
            for topic, key, value in filter(None, map(self._broker.fitted, records))
        ]


@asynccontextmanager
async def open_writer(broker: Broker, transactional_id: str | None = None) -> AsyncIterator[Writer]:
    """A transactional id fences the last writer that used it, and aborts that writer's open transaction."""
    async with broker.client(
        AIOKafkaProducer,
        transactional_id=transactional_id and broker.name(transactional_id),
        enable_idempotence=True,
        max_request_size=MAX_RECORD_BYTES,
        max_batch_size=min(2**19, broker.limits.record),  # A topic's limit is on the whole batch.
        retry_backoff_ms=10,
    ) as producer:
        yield Writer(producer, broker)
