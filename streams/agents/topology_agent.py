"""Keeps the table of node rows, whose changelog is the topology topic."""

import asyncio
from functools import partial

from connectors.topics.messages import DEVICES, NODES, SLICES, TOPOLOGY
from connectors.topics.store import TopicStore
from streams.agents.clock import now_text
from streams.agents.hosting import Host, Inbox
from streams.agents.hosts import open_host
from streams.agents.metrics import ACTIVE, Metrics
from streams.steps.topology_fold import INPUTS, TopologyFold

ROLE = "topology"
# Faust keeps topics on one worker only if the same workers subscribe to them. A third here would be split from these
# two during an upgrade from a release without it, so each partition's owner reads the slices itself.
_SUBSCRIBED = (NODES, DEVICES)


async def run_topology(store: TopicStore, metrics: Metrics) -> None:
    with open_host(store, ROLE, _SUBSCRIBED, metrics.status, changelog=TOPOLOGY) as host:
        await host.run(partial(_own, store, metrics, host))


async def _own(store: TopicStore, metrics: Metrics, host: Host, inbox: Inbox) -> None:
    fold = TopologyFold(host.rows(inbox.partition), await store.spans_in(inbox.partition, INPUTS), store.limits)
    inbox.start_at(fold.offsets)
    async with store.reader(SLICES, [inbox.partition]) as slices, asyncio.TaskGroup() as tasks:
        tasks.create_task(inbox.fill_from(slices))
        while True:
            # In a thread, since the first step encodes the row of every node.
            for stage in await asyncio.to_thread(fold.step, await inbox.take(), now_text()):
                await host.send(stage, inbox.partition)
                metrics.note_dead_letters(stage)
            if fold.caught_up:
                host.report(inbox, ACTIVE)
