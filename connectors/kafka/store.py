"""Our topics on one Kafka cluster."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from connectors.kafka import topics as admin
from connectors.kafka.failures import NOT_AUTHORIZED, REQUEST_TIMEOUT_SECONDS, TRANSIENT
from connectors.kafka.probe import PROBE_SECONDS, probe
from connectors.kafka.reading import KafkaReader
from connectors.kafka.requirements import TOMBSTONES_LAST_MS, TRANSACTION_SECONDS
from connectors.kafka.security import Security
from connectors.kafka.writing import KafkaWriter
from connectors.topics.sizes import MAX_RECORD_BYTES
from connectors.topics.store import Place, Reader, TopicStore, Writer
from connectors.trouble import Backoff, Misconfigured, first_cause

_ADDRESS = re.compile(r"([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\]):([0-9]{1,5})")
_STOP_SECONDS = 2


class KafkaStore(TopicStore):
    is_shared, errors = True, TRANSIENT
    tombstone_seconds = TOMBSTONES_LAST_MS / 1000

    def __init__(self, addresses: str, prefix: str, security: Security) -> None:
        self.addresses = [address.strip() for address in addresses.split(",")]
        if not all((match := _ADDRESS.fullmatch(each)) and 0 < int(match[2]) < 2**16 for each in self.addresses):
            raise Misconfigured("--kafka must be HOST:PORT, or several with commas between them")
        super().__init__(prefix, f"Kafka at {','.join(self.addresses)}", ("--kafka", addresses))
        self.security = security
        self.one_replica_is_known = False  # The operator chose it, or has been warned.

    @contextmanager
    def in_use(self) -> Iterator[None]:
        try:
            yield
        except Exception as group:
            if isinstance(error := first_cause(group), NOT_AUTHORIZED):
                raise Misconfigured(f"the Kafka user lacks a right: {error}") from None
            raise

    def is_transient(self, error: BaseException) -> bool:
        return isinstance(error, TRANSIENT) and not isinstance(error, NOT_AUTHORIZED)

    async def prepare(self, partitions: int, replication: int | None = None) -> None:
        await admin.ensure_topics(self, replication, partitions)

    async def maintain(self) -> None:
        await admin.watch_topics(self)

    async def require(self, topic: str) -> None:
        await admin.require_topic(self, topic)

    async def watch(self, topics: Sequence[str]) -> None:
        await admin.watch_topics(self, topics)

    @asynccontextmanager
    async def reader(
        self, topic: str, partitions: Iterable[int] | None = None, group: str | None = None
    ) -> AsyncIterator[Reader]:
        async with self.client(
            AIOKafkaConsumer,
            group_id=group and self.name(group),
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            max_partition_fetch_bytes=MAX_RECORD_BYTES,
        ) as consumer:
            yield KafkaReader(consumer, self, topic, self.partitions if partitions is None else partitions)

    @asynccontextmanager
    async def writer(self, transactional_id: str | None = None) -> AsyncIterator[Writer]:
        """A transactional id fences the last writer that used it, and aborts that writer's open transaction."""
        async with self.client(
            AIOKafkaProducer,
            transactional_id=transactional_id and self.name(transactional_id),
            transaction_timeout_ms=TRANSACTION_SECONDS * 1000,
            enable_idempotence=True,
            max_request_size=MAX_RECORD_BYTES,
            max_batch_size=min(2**19, self.limits.record),  # A topic's limit is on the whole batch.
            retry_backoff_ms=10,
        ) as producer:
            yield KafkaWriter(producer, self)

    async def spans(self, places: Sequence[Place], committed: bool) -> list[range]:
        wanted = [TopicPartition(self.name(topic), partition) for topic, partition in places]
        isolation = "read_committed" if committed else "read_uncommitted"
        async with self._asking_about(wanted, isolation_level=isolation) as consumer:
            starts, ends = await consumer.beginning_offsets(wanted), await consumer.end_offsets(wanted)
        return [range(starts[each], ends[each]) for each in wanted]

    async def first_written(self, partition: int, topics: Sequence[str]) -> dict[str, float]:
        wanted = {TopicPartition(self.name(topic), partition): 0 for topic in topics}
        async with self._asking_about(list(wanted)) as consumer:
            found = await consumer.offsets_for_times(wanted)
        return {self.short_name(each.topic): first.timestamp / 1000 for each, first in found.items() if first}

    @asynccontextmanager
    async def _asking_about(self, partitions: list[Any], **options: Any) -> AsyncIterator[Any]:
        """A consumer that fetches nothing. Without the assignment it would pause for each topic that it looks up."""
        async with self.client(AIOKafkaConsumer, **options) as consumer:
            consumer.assign(partitions)
            consumer.pause(*partitions)
            yield consumer

    @asynccontextmanager
    async def client(self, client_type: Any, **options: Any) -> AsyncIterator[Any]:
        client = client_type(
            bootstrap_servers=self.addresses,
            client_id="topostream",
            request_timeout_ms=REQUEST_TIMEOUT_SECONDS * 1000,
            **self.security.client_options(),
            **options,
        )
        try:
            await client.start()
            yield client
        finally:
            # Closing has a time limit, since a client would wait for ever to flush to a broker that is gone.
            closing = asyncio.ensure_future(close_client(client))
            await asyncio.wait([closing], timeout=_STOP_SECONDS)
            closing.cancel()

    async def reach(self, once: bool = False) -> None:
        """It also raises Misconfigured if a broker or an issuer refuses our credentials."""
        backoff = Backoff()
        while cause := await probe(self.addresses, self.security):
            if once:
                raise Misconfigured(f"{self.outage.subject} is {cause}")
            self.outage.failed(cause)
            await backoff.pause()
        self.outage.ended()

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        """Probes the broker while the block runs and logs an outage, since the clients retry silently."""
        async with asyncio.TaskGroup() as tasks:
            probing = tasks.create_task(self._keep_probing())
            yield
            probing.cancel()

    async def _keep_probing(self) -> None:
        while True:
            await asyncio.sleep(PROBE_SECONDS / 2)
            await self.reach()


async def close_client(client: Any) -> None:
    try:
        with suppress(*TRANSIENT):
            await (client.stop() if hasattr(client, "stop") else client.close())
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        # A consumer that is backing off after a failed fetch raises this itself, and leaves its connections open.
        await client._client.close()
