"""Keeps the Faust table of node rows, whose changelog is the topology topic."""

import asyncio

from connectors.kafka.broker import Broker
from connectors.kafka.messages import TOPOLOGY, Outgoing
from connectors.kafka.reading import spans_of
from streams.agents.clock import now_text
from streams.agents.faust_host import Inbox, faust_host
from streams.agents.faust_table import FaustTable
from streams.agents.metrics import ACTIVE, Metrics
from streams.journal.topology_fold import INPUTS, TopologyFold

ROLE = "topology"


async def run_topology(broker: Broker, metrics: Metrics) -> None:
    with faust_host(broker, ROLE, INPUTS, metrics.status) as host:
        app = host.app
        rows = FaustTable(app, ROLE, broker.name(TOPOLOGY))

        async def send(record: Outgoing) -> None:
            if record.topic == TOPOLOGY and record.key:
                await rows.write(record.key, record.value)
            else:
                key = record.key and record.key.encode()
                await app.producer.send_and_wait(broker.name(record.topic), key, record.value, 0, None, None)

        async def own(inbox: Inbox) -> None:
            fold = TopologyFold(rows, await spans_of(broker, INPUTS))
            inbox.start_at(fold.offsets)
            while True:
                for stage in fold.step(await inbox.take(), now_text()):
                    await asyncio.gather(*map(send, stage))
                    metrics.note_dead_letters(stage)
                if fold.caught_up:
                    metrics.status.set_role(ROLE, ACTIVE)

        await host.run(own)
