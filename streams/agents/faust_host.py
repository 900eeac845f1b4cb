"""Runs one Faust agent over co-partitioned topics, and hands its events to the owner of each partition."""

import asyncio
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import faust
from faust.auth import OAuthCredentials
from faust.types import TP

from connectors.kafka.failures import NOT_AUTHORIZED, REQUEST_TIMEOUT_SECONDS
from connectors.kafka.reading import incoming
from connectors.kafka.requirements import SESSION_SECONDS
from connectors.kafka.store import KafkaStore
from connectors.topics.messages import Outgoing
from connectors.topics.sizes import MAX_RECORD_BYTES
from connectors.topics.store import BATCH
from streams.agents import faust_driver
from streams.agents.faust_table import FaustTable
from streams.agents.hosting import Host, HostFailed, Inbox, Owner
from streams.agents.metrics import STANDBY, STARTING, Status

_STOP_SECONDS = 5


class FaustHost(Host):
    def __init__(
        self, store: KafkaStore, role: str, topics: Sequence[str], status: Status, changelog: str | None, folder: str
    ) -> None:
        super().__init__(role, topics, status, changelog)
        self._store = store
        self.app: Any = _new_app(store, role, folder)
        if changelog:
            self._table = FaustTable(self.app, role, store.name(changelog))
        self._owning: list[asyncio.Task[None]] = []
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self, owner: Owner) -> None:
        self._owner = owner
        source = self.app.topic(*map(self._store.name, self._topics), acks=False)
        self.app.agent(source, name=self._role)(self._agent)
        self.app.on_partitions_revoked.connect(self._on_revoked, weak=False)
        self.app.on_partitions_assigned.connect(self._on_assigned, weak=False)
        self.app.finalize()
        self.app.consumer.opener = self._open
        running = asyncio.create_task(self._run_app())
        try:
            done, _ = await asyncio.wait([running, self._failure], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            running.cancel()
            await self._close()
            await asyncio.wait([asyncio.create_task(self.app.stop())], timeout=_STOP_SECONDS)

    def rows(self, partition: int) -> Mapping[str, bytes]:
        return self._table.rows(partition)

    async def send(self, records: Sequence[Outgoing], partition: int) -> None:
        await asyncio.gather(*(self._send(each, partition) for each in filter(None, map(self._store.fitted, records))))

    async def _send(self, record: Outgoing, partition: int) -> None:
        if record.topic == self._changelog and record.key is not None:
            await self._table.write(partition, record.key, record.value)
        else:
            topic, key = self._store.name(record.topic), None if record.key is None else record.key.encode()
            await self.app.producer.send_and_wait(topic, key, record.value, partition, None, None)

    async def _run_app(self) -> None:
        await self.app.start()
        await self.app.wait_for_stopped()  # It also returns if the app crashes.
        if isinstance(self.app.crash_reason, NOT_AUTHORIZED):
            raise self.app.crash_reason
        raise HostFailed(f"Faust stopped: {self.app.crash_reason!r}")

    async def _agent(self, stream: Any) -> None:
        async for event in stream.events():
            message = event.message
            inbox = self._inboxes.get(message.partition)
            if inbox and inbox.generation == message.generation_id:
                await inbox.put(incoming(self._store.short_name(message.topic), message, message.timestamp))

    async def _open(self, partitions: set[TP]) -> dict[TP, int]:
        await self._close()
        numbers, generation = sorted({each.partition for each in partitions}), self.app.consumer_generation_id
        self._inboxes = inboxes = {number: Inbox(number, generation) for number in numbers}
        self._owning = owning = [asyncio.create_task(self._own(inbox)) for inbox in inboxes.values()]
        for inbox, task in zip(inboxes.values(), owning, strict=True):
            either: list[asyncio.Future[Any]] = [inbox.opened, task]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not inbox.opened.done():
                return {}
        return {
            each: inboxes[each.partition].opened.result()[self._store.short_name(each.topic)] for each in partitions
        }

    async def _own(self, inbox: Inbox) -> None:
        try:
            await self._owner(inbox)
        except Exception as error:
            if not self._failure.done():
                self._failure.set_exception(error)

    async def _close(self) -> None:
        inboxes, owning, self._inboxes, self._owning = self._inboxes, self._owning, {}, []
        for inbox, task in zip(inboxes.values(), owning, strict=True):
            task.cancel()
            inbox.drain()  # The agent may be blocked on a full inbox.
        if owning:
            await asyncio.wait(owning)

    async def _on_revoked(self, *_: object, **__: object) -> None:
        await self._close()

    async def _on_assigned(self, _app: object, assigned: set[TP], **_: object) -> None:
        owns = any(self._store.short_name(partition.topic) in self._topics for partition in assigned)
        self._status.set_role(self._role, STARTING if owns else STANDBY)

    def lags(self) -> dict[str, int]:
        ends, lags = self.app.monitor.tp_end_offsets, Counter[str]()
        for partition, inbox in () if self.app.rebalancing else self._inboxes.items():
            for topic in filter(inbox.read.__contains__, self._topics):
                lags[topic] += max(0, (ends.get(TP(self._store.name(topic), partition)) or 0) - inbox.read[topic])
        return lags


@contextmanager
def faust_host(
    store: KafkaStore, role: str, topics: Sequence[str], status: Status, changelog: str | None
) -> Iterator[FaustHost]:
    # Faust insists on a folder, though tables in memory put nothing there.
    with tempfile.TemporaryDirectory(prefix="topostream-") as folder:
        yield FaustHost(store, role, topics, status, changelog, folder)


def _new_app(store: KafkaStore, role: str, folder: str) -> Any:
    security = store.security
    credentials: Any = None
    if security.tokens:
        credentials = OAuthCredentials(oauth_cb=security.tokens, ssl_context=security.tls)
    elif security.mechanism:
        credentials = faust.SASLCredentials(
            username=security.username,
            password=security.password,
            ssl_context=security.tls,
            mechanism=security.mechanism,
        )
    app = faust.App(
        store.name(role),
        env_prefix="TOPOSTREAM_FAUST_",  # Otherwise BROKER_URL and the like would override these.
        broker=[f"kafka://{address}" for address in store.addresses],
        broker_credentials=credentials or security.tls,
        broker_client_id="topostream",
        broker_session_timeout=SESSION_SECONDS,
        broker_heartbeat_interval=0.25,  # sets how soon a standby learns that the owner has left
        broker_request_timeout=REQUEST_TIMEOUT_SECONDS,
        broker_max_poll_records=BATCH,
        producer_max_batch_size=min(2**14, store.limits.record),
        producer_max_request_size=MAX_RECORD_BYTES,
        producer_request_timeout=REQUEST_TIMEOUT_SECONDS,
        key_serializer="raw",
        value_serializer="raw",
        store="memory://",
        datadir=folder,
        topic_partitions=len(store.partitions),
        PartitionAssignor=faust_driver.Assignor,
        topic_allow_declare=False,
        topic_disable_leader=True,
        # Without this, Faust would assign the same partition of our topics to different workers.
        table_standby_replicas=1 if role == "allocation" else 0,
        web_enabled=False,
    )
    app.transport = app.producer_transport = faust_driver.Transport(app.conf.broker_consumer, app)
    return app
