"""Publishes the cluster's objects to their topics."""

import asyncio
import os
from collections import defaultdict
from contextlib import aclosing

from connectors.kafka.broker import Broker
from connectors.kafka.messages import POOLED_KINDS, TOPIC_OF_KIND
from connectors.kafka.reading import latest_by_key
from connectors.kafka.writing import Writer, open_writer
from connectors.kubernetes.api import Api
from connectors.kubernetes.changes import Listed
from connectors.kubernetes.kinds import WATCHED
from connectors.kubernetes.lease import Lease
from connectors.kubernetes.watching import Watcher
from streams.agents.clock import now_text
from streams.model import Policy
from streams.steps.router import Routed, Router

_SENT_AT_ONCE = 500


def new_term() -> str:
    return os.urandom(8).hex()


class Connectors:
    def __init__(self, broker: Broker, api: Api, lease: Lease, policy: Policy) -> None:
        self._broker, self._api, self._lease = broker, api, lease
        self._router = Router(policy, broker.partitions, new_term())
        self._nodes_listed = asyncio.Event()
        # Locks by topic, since a node that changes pool also writes to the topics of its Device and pods.
        self._turns = defaultdict(asyncio.Lock, dict.fromkeys(POOLED_KINDS, asyncio.Lock()))

    async def run(self) -> None:
        async with open_writer(self._broker) as writer, asyncio.TaskGroup() as tasks:
            for kind in WATCHED:
                await self._send(writer, self._router.opening(kind.name, now_text()))
                tasks.create_task(self._mirror(writer, Watcher(self._api, kind), kind.name))

    async def _mirror(self, writer: Writer, watcher: Watcher, kind: str) -> None:
        async with aclosing(watcher.updates()) as updates:
            async for update in updates:
                if kind in ("Device", "Pod"):
                    await self._nodes_listed.wait()
                async with self._turns[kind]:
                    if isinstance(update, Listed):
                        tables = await latest_by_key(self._broker, TOPIC_OF_KIND[kind])
                        await self._send(writer, self._router.relisted(kind, update.items, tables, now_text()))
                        del tables
                    else:
                        await self._send(writer, self._router.changed(update, now_text()))
                if kind == "Node":
                    self._nodes_listed.set()

    async def _send(self, writer: Writer, routed: Routed) -> None:
        for first in range(0, max(map(len, routed.values()), default=0), _SENT_AT_ONCE):
            self._lease.check()
            parts = {partition: records[first : first + _SENT_AT_ONCE] for partition, records in routed.items()}
            await asyncio.gather(*(writer.send(records, partition) for partition, records in parts.items()))
