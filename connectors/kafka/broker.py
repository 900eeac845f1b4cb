"""One Kafka cluster, and the clients for our topics on it."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from connectors.kafka.messages import Outgoing
from connectors.kafka.security import PREFIX, Security
from connectors.kafka.sizes import USUAL_LIMITS
from connectors.trouble import Backoff, Misconfigured, Outage, described, log

REQUEST_TIMEOUT_SECONDS = 15

# The errors that any client may raise while the broker is unreachable.
TRANSIENT: tuple[type[Exception], ...] = (errors.KafkaError, OSError)
NOT_AUTHORIZED: tuple[type[Exception], ...] = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
    errors.ClusterAuthorizationFailedError,
)

_ADDRESS = re.compile(r"([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\]):([0-9]{1,5})")
_PREFIX = re.compile(r"[a-z0-9]([a-z0-9-]{0,50}[a-z0-9])?")  # Leases are named after it too.
_PROBE_SECONDS = 5
_STOP_SECONDS = 2


class Broker:
    def __init__(self, addresses: str, prefix: str, security: Security) -> None:
        self.addresses = [address.strip() for address in addresses.split(",")]
        if not all((match := _ADDRESS.fullmatch(each)) and 0 < int(match[2]) < 2**16 for each in self.addresses):
            raise Misconfigured("--kafka must be HOST:PORT, or several with commas between them")
        if not _PREFIX.fullmatch(prefix):
            raise Misconfigured("--prefix must be up to 52 lower-case letters, digits and inner dashes")
        self.prefix, self.security = prefix, security
        self.partitions = range(1)  # set to the real number when the topics are checked
        self.limits = USUAL_LIMITS  # likewise
        self.one_replica_is_known = False  # The operator chose it, or has been warned.
        self.outage = Outage(f"Kafka at {','.join(self.addresses)}")

    def name(self, short: str) -> str:
        """The prefixed name of a topic, consumer group or transactional id."""
        return f"{self.prefix}.{short}"

    def short_name(self, topic: str) -> str:
        return topic.removeprefix(f"{self.prefix}.")

    def fitted(self, record: Outgoing) -> Outgoing | None:
        """Every record passes through here before it is sent. None means that it must be left out."""
        if (fitting := self.limits.fit(record)) is None:
            key, size = (record.key or "")[:320], len(record.value or b"")
            log.warning("leaving out a record of %d bytes, too large for %s (%r)", size, self.name(record.topic), key)
        return fitting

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

    async def reach(self) -> None:
        """Waits until a broker answers. Raises Misconfigured if it refuses our credentials."""
        backoff = Backoff()
        while cause := await self._probe():
            self.outage.failed(f"unreachable ({cause})")
            await backoff.pause()
        self.outage.ended()

    async def reach_once(self) -> None:
        """Tries only once, for an interactive command."""
        if cause := await self._probe():
            raise Misconfigured(f"{self.outage.subject} is unreachable ({cause})")

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        """Probes the broker while the block runs and logs an outage, since the clients retry silently."""
        async with asyncio.TaskGroup() as tasks:
            probing = tasks.create_task(self._keep_probing())
            yield
            probing.cancel()

    async def _keep_probing(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_SECONDS / 2)
            await self.reach()

    async def _probe(self) -> str | None:
        """Opens a raw connection, since the clients hide why they could not connect."""
        cause = None
        for host, port, _ in collect_hosts(self.addresses):
            try:
                async with asyncio.timeout(_PROBE_SECONDS):
                    connection = await create_conn(host, port, **self.security.client_options())
                    try:
                        await connection.send(MetadataRequest([]))
                    finally:
                        connection.close()
                return None
            except (errors.SaslAuthenticationFailed, errors.AuthenticationFailedError):
                whose = f"{self.security.username!r} ({self.security.mechanism})"
                raise Misconfigured(f"Kafka at {host}:{port} refused the user name or password of {whose}") from None
            except (errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError):
                raise Misconfigured(f"Kafka at {host}:{port} does not offer SASL {self.security.mechanism}") from None
            except ssl.SSLCertVerificationError as error:
                advice = f"{error.verify_message}; see {PREFIX}CA_FILE"
                raise Misconfigured(f"the certificate of Kafka at {host}:{port} is not trusted: {advice}") from None
            except (ConnectionResetError, ssl.SSLError, errors.KafkaError):
                cause = f"it closed the connection; does {PREFIX}PROTOCOL match its listener?"
            except OSError as error:
                cause = described(error)
        return cause


async def close_client(client: Any) -> None:
    try:
        with suppress(*TRANSIENT):
            await (client.stop() if hasattr(client, "stop") else client.close())
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        # A consumer that is backing off after a failed fetch raises this itself, and leaves its connections open.
        await client._client.close()
