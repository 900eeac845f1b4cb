"""Publishes the cluster's objects to their topics."""

import asyncio
import os
from contextlib import aclosing

from connectors.kafka.broker import Broker
from connectors.kafka.messages import TOPIC_OF_KIND, Mark
from connectors.kafka.mirror import known_from, topic_records
from connectors.kafka.reading import latest_by_key
from connectors.kafka.writing import Writer, open_writer
from connectors.kubernetes.api import Api
from connectors.kubernetes.changes import Known, Listed
from connectors.kubernetes.lease import Lease
from connectors.kubernetes.watching import RESOURCES, Resource, Watcher
from streams.agents.clock import now_text

_SENT_AT_ONCE = 500


def new_term() -> str:
    return os.urandom(8).hex()


async def run_connectors(broker: Broker, api: Api, lease: Lease) -> None:
    term = new_term()
    async with open_writer(broker) as writer, asyncio.TaskGroup() as tasks:
        for resource in RESOURCES:
            tasks.create_task(_mirror(broker, writer, Watcher(api, resource), resource, lease, term))


async def _mirror(
    broker: Broker, writer: Writer, watcher: Watcher, resource: Resource, lease: Lease, term: str
) -> None:
    kind, topic = resource.kind, TOPIC_OF_KIND[resource.kind]
    await writer.send([Mark(kind, term, synced=False).to(topic, now_text())])
    known = Known()
    async with aclosing(watcher.updates()) as updates:
        async for update in updates:
            if isinstance(update, Listed):
                # The topic is the record of what was published, also by earlier leaders.
                known = known_from(await latest_by_key(broker, topic), kind)
            changes = known.changes(update)
            for first in range(0, len(changes), _SENT_AT_ONCE):
                lease.check()
                await writer.send(topic_records(kind, changes[first : first + _SENT_AT_ONCE], now_text()))
            if isinstance(update, Listed):
                lease.check()
                await writer.send([Mark(kind, term, synced=True).to(topic, now_text())])
