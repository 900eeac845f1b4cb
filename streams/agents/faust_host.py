"""Has Faust assign a role's partitions among the workers, and keep its table."""

import asyncio
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import faust
from faust.auth import OAuthCredentials

from connectors.kafka.failures import NOT_AUTHORIZED, REQUEST_TIMEOUT_SECONDS
from connectors.kafka.requirements import SESSION_SECONDS
from connectors.kafka.store import KafkaStore
from connectors.topics.messages import SLICES, Outgoing
from connectors.topics.sizes import MAX_RECORD_BYTES
from connectors.topics.store import BATCH
from streams.agents import faust_driver
from streams.agents.faust_table import FaustTable
from streams.agents.hosting import Host, HostFailed
from streams.agents.metrics import Status
from streams.steps.assignment import WorkerAssignment

_STOP_SECONDS = 5
_NEVER = 10**9  # in seconds


class FaustHost(Host):
    def __init__(
        self, store: KafkaStore, role: str, topics: Sequence[str], status: Status, changelog: str | None, folder: str
    ) -> None:
        super().__init__(store, role, topics, status, changelog)
        self.app: Any = _new_app(store, role, folder)
        if changelog:
            self._table = FaustTable(self.app, role, store.name(changelog))
        self._latest: tuple[WorkerAssignment, int] | None = None  # with its generation; None while the group rebalances
        self._is_recovered, self._may_write = asyncio.Event(), asyncio.Event()
        self._writes: set[asyncio.Future[Any]] = set()

    async def _follow_assignments(self) -> None:
        # An earlier release does not subscribe to the slices, and its assignor would part them from the other topics.
        subscribed = (self._store.name(topic) for topic in self._topics if topic != SLICES)
        self.app.agent(self.app.topic(*subscribed, acks=False), name=self._role)(_only_subscribe)
        self.app.on_partitions_revoked.connect(self._on_revoked, weak=False)
        self.app.on_partitions_assigned.connect(self._on_assigned, weak=False)
        self.app.on_recovered = self._is_recovered.set
        self.app.finalize()
        running = self._tasks.create_task(self._run_app())
        try:
            while await self._is_recovered.wait():
                self._is_recovered.clear()
                if (latest := self._latest) and latest[1] != self._generation:
                    await self._assign(*latest, self._table.take_recovered() if self._changelog else ())
                if latest and latest is self._latest:
                    self._may_write.set()
        finally:
            self._may_write.clear()  # The agents are cancelled only after we have left the group.
            running.cancel()
            await asyncio.wait([asyncio.create_task(self.app.stop())], timeout=_STOP_SECONDS)

    def rows(self, partition: int) -> Mapping[str, bytes]:
        return self._table.rows(partition)

    async def send(self, records: Sequence[Outgoing], partition: int) -> None:
        """Nothing fences these writes. So they wait during a rebalance, in which the partition may move."""
        while not self._may_write.is_set():
            await self._may_write.wait()
        writes = asyncio.gather(
            *(self._send(each, partition) for each in filter(None, map(self._store.fitted, records)))
        )
        self._writes.add(writes)
        writes.add_done_callback(self._writes.discard)
        await writes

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

    async def _on_revoked(self, *_: object, **__: object) -> None:
        self._latest = None
        self._may_write.clear()
        if self._writes:
            await asyncio.wait(self._writes)

    async def _on_assigned(self, *_: object, **__: object) -> None:
        self._latest = self.app.assignor.ours, self.app.consumer_generation_id
        if not self._changelog:
            self._is_recovered.set()


async def _only_subscribe(stream: Any) -> None:
    """Faust joins a group only for the topics of its agents. It fetches nothing from them."""
    async for _ in stream:
        pass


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
    app = faust_driver.App(
        store.name(role),
        env_prefix="TOPOSTREAM_FAUST_",  # Otherwise BROKER_URL and the like would override these.
        broker=[f"kafka://{address}" for address in store.addresses],
        broker_credentials=credentials or security.tls,
        broker_client_id="topostream",
        broker_session_timeout=SESSION_SECONDS,
        broker_heartbeat_interval=0.2,  # sets how soon a standby learns that the owner has left
        broker_request_timeout=REQUEST_TIMEOUT_SECONDS,
        broker_max_poll_records=BATCH,
        broker_max_poll_interval=_NEVER,  # Otherwise a member that has no changelog to fetch would leave the group.
        producer_max_batch_size=min(2**14, store.limits.record),
        producer_max_request_size=MAX_RECORD_BYTES,
        producer_request_timeout=REQUEST_TIMEOUT_SECONDS,
        key_serializer="raw",
        value_serializer="raw",
        store="memory://",
        datadir=folder,
        topic_partitions=len(store.partitions),
        PartitionAssignor=faust_driver.Assignor,
        TableManager=faust_driver.TableManager,
        topic_allow_declare=False,
        topic_disable_leader=True,
        table_standby_replicas=1,
        web_enabled=False,
    )
    app.transport = app.producer_transport = faust_driver.Transport(app.conf.broker_consumer, app)
    return app
