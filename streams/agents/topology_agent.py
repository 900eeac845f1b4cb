"""Keeps the table of node rows, whose changelog is the topology topic."""

import asyncio
from functools import partial

from connectors.topics.messages import TOPOLOGY, Incoming
from connectors.topics.store import TopicStore
from streams.agents.clock import now_text
from streams.agents.hosting import Host
from streams.agents.hosts import open_host
from streams.agents.inbox import Inbox
from streams.agents.metrics import ACTIVE, STANDBY, Metrics
from streams.agents.rewinding import refuse_rewind
from streams.steps.topology_fold import INPUTS, TopologyFold

ROLE = "topology"


async def run_topology(store: TopicStore, metrics: Metrics) -> None:
    with open_host(store, ROLE, INPUTS, metrics.status, changelog=TOPOLOGY) as host:
        await host.run(partial(_run_partition, store, metrics, host))


async def _run_partition(store: TopicStore, metrics: Metrics, host: Host, inbox: Inbox) -> None:
    fold = TopologyFold({}, await store.spans_in(inbox.partition, INPUTS), store.limits)
    inbox.start_at(fold.offsets)
    if fold.caught_up:
        host.report(inbox, STANDBY)
    async for followed in inbox.while_standing_by(inbox.take):
        refuse_rewind(fold.offsets, inbox.read)
        await asyncio.to_thread(fold.follow, followed, now_text())
        if fold.caught_up:
            host.report(inbox, STANDBY)
    spans = await store.spans_in(inbox.partition, INPUTS)
    refuse_rewind(fold.offsets, {topic: span.stop for topic, span in spans.items()})
    fold.take_over(host.rows(inbox.partition), spans)
    # New topics are empty until the connectors have written to them. That must not delete the rows.
    batch: list[Incoming] = [] if any(fold.offsets.values()) else await inbox.take()
    while True:
        # In a thread, since the first step may encode the row of every node.
        for stage in await asyncio.to_thread(fold.step, batch, now_text()):
            await host.send(stage, inbox.partition)
            metrics.note_dead_letters(stage)
        if fold.caught_up:
            host.report(inbox, ACTIVE)
        batch = await inbox.take()
