"""Extends Faust's Kafka driver, so that an agent and not Faust's committed offset says where to resume.

Faust acknowledges an event even if its agent fails, and drops events during a rebalance. So no offset
is committed through it, and no input is fetched until a rebalance is over and the agent has opened.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from faust.assignor import PartitionAssignor
from faust.assignor.client_assignment import ClientAssignment
from faust.transport.drivers import aiokafka as driver
from faust.types import TP

from connectors.kafka.store import close_client

# Called with the input partitions that are assigned to us. It opens them and returns the offsets to read from.
Opener = Callable[[set[TP]], Awaitable[Mapping[TP, int]]]

_SETTLE_POLL_SECONDS = 0.02
# Kept short. A fetch skips partitions that have unread records, and the next fetch waits for its answer.
_FETCH_WAIT_MS = 100


class Assignor(PartitionAssignor):
    """Assigns partitions round-robin. Pools fill them in order, so Faust's contiguous blocks would idle a worker."""

    @property
    def _metadata(self) -> Any:
        metadata = super()._metadata
        metadata.assignment = ClientAssignment(actives={}, standbys={})
        return metadata


class ConsumerThread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> Any:
        """Forces read_committed.

        Faust sets that only when it runs the transactions itself, and has no setting for it.
        """
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        consumer._fetch_max_wait_ms = _FETCH_WAIT_MS
        return consumer

    async def on_thread_stop(self) -> None:
        await self.method_queue.stop()
        if self._consumer:
            await close_client(self._consumer)


class Consumer(driver.Consumer):
    opener: Opener
    _opened_after = -1  # the number of the last rebalance after which the partitions were opened

    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> Any:
        rebalance, active = self.app.rebalancing_count, set(active_partitions or ())
        inputs = {partition for partition in active if not self._is_changelog_tp(partition)}
        if self.app.rebalancing:
            active, timeout = active - inputs, _SETTLE_POLL_SECONDS
        elif self._opened_after != rebalance:
            offsets = await self.opener(inputs)
            if rebalance != self.app.rebalancing_count:
                return {}
            await self.seek_wait(offsets)
            self._opened_after = rebalance
        if not active:
            await asyncio.sleep(_SETTLE_POLL_SECONDS)
            return {}
        records = await super()._getmany(active, timeout)
        if rebalance != self.app.rebalancing_count:
            return {partition: found for partition, found in records.items() if self._is_changelog_tp(partition)}
        return records


class Producer(driver.Producer):
    def _settings_extra(self) -> Mapping[str, Any]:
        return {"acks": "all", "enable_idempotence": True}


class Transport(driver.Transport):
    Consumer = Consumer
    Producer = Producer
