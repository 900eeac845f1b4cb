"""Extends Faust and its Kafka driver, so that it fetches only the changelogs of its tables.

Faust acknowledges an event even if its agent fails, and stops all input during a rebalance. So our agents read their
input themselves, from the offsets that they have stored, and no offset is committed through Faust.
"""

import asyncio
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import chain
from typing import Any

import faust
from faust import tables
from faust.assignor import PartitionAssignor
from faust.assignor.client_assignment import ClientAssignment
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from mode.utils.queues import FlowControlEvent

from connectors.kafka.store import close_client
from streams.steps.assignment import WorkerAssignment, assign

# Kept short. A fetch skips partitions that have unread records, and the next fetch waits for its answer.
_FETCH_WAIT_MS = 100


class _FlowControl(FlowControlEvent):
    def resume(self) -> None:
        """Faust's own also empties the queues, and is called again after a standby has begun to fetch its changelog.

        The table would then lack those records, though its offset is past them.
        """
        self._suspend.clear()
        self._resume.set()


class App(faust.App):
    on_recovered: Callable[[], None]

    @cached_property
    def flow_control(self) -> FlowControlEvent:
        return _FlowControl()

    def on_rebalance_end(self) -> None:
        """Faust's own signal also comes for a recovery that a later rebalance has overtaken."""
        super().on_rebalance_end()
        self.on_recovered()


class TableManager(tables.TableManager):
    async def on_start(self) -> None:
        """Faust would first sleep for a second, for tables that are declared late."""
        await self._update_channels()
        await self.recovery.start()


class Assignor(PartitionAssignor):
    """Faust's own gives each worker a contiguous block. Pools fill the partitions in order, so one would idle."""

    @property
    def ours(self) -> WorkerAssignment:
        return _read(self._assignment)

    def _perform_assignment(self, cluster: Any, member_metadata: Any) -> Any:
        members = {name: self._get_client_metadata(each) for name, each in member_metadata.items()}
        self._update_member_urls(members)
        before = {name: _read(each.assignment) for name, each in members.items()}
        after = assign(range(self.app.conf.topic_partitions), before)
        topics = {name: each.subscription for name, each in member_metadata.items()}
        written = {name: _written(each, topics[name]) for name, each in after.items()}
        return self._protocol_assignments(written, {}, {}, dict.fromkeys(chain(*topics.values()), 0))


def _read(assignment: ClientAssignment) -> WorkerAssignment:
    return WorkerAssignment(*(frozenset(chain(*each.values())) for each in (assignment.actives, assignment.standbys)))


def _written(assignment: WorkerAssignment, topics: list[str]) -> ClientAssignment:
    actives, standbys = ({topic: sorted(partitions) for topic in topics} for partitions in assignment)
    return ClientAssignment(actives=actives, standbys=standbys)


class ConsumerThread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> Any:
        """Forces read_committed.

        Faust sets that only when it runs the transactions itself, and has no setting for it.
        """
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        consumer._fetch_max_wait_ms = _FETCH_WAIT_MS
        return consumer

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        consumer = self._ensure_consumer()
        consumer.pause(*(each for each in consumer.assignment() if each.topic not in self.app.tables.changelog_topics))
        await super().on_partitions_assigned(assigned, generation_id)

    async def on_thread_stop(self) -> None:
        await self.method_queue.stop()
        if self._consumer:
            await close_client(self._consumer)


class Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def perform_seek(self) -> None:
        """There is no committed offset to seek to."""

    async def _wait_next_records(self, timeout: float) -> Any:
        """Faust would sleep for a second whenever it has nothing to fetch, which delays the next recovery."""
        await self.can_resume_flow.wait()
        if active := {each for each in self._get_active_partitions() if self._is_changelog_tp(each)}:
            return await self._getmany(active, _FETCH_WAIT_MS / 1000), active
        await asyncio.sleep(_FETCH_WAIT_MS / 1000)
        return None, None


class Producer(driver.Producer):
    def _settings_extra(self) -> Mapping[str, Any]:
        return {"acks": "all", "enable_idempotence": True}


class Transport(driver.Transport):
    Consumer = Consumer
    Producer = Producer
