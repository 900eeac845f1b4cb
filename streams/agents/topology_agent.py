"""Keeps the Faust table of node rows, whose changelog is the topology topic."""

import asyncio
from collections.abc import Iterator, Mapping
from typing import Any

from connectors.kafka.broker import Broker
from connectors.kafka.messages import TOPOLOGY, Outgoing
from connectors.kafka.reading import spans_of
from streams.agents.clock import now_text
from streams.agents.faust_host import Inbox, faust_host
from streams.agents.metrics import ACTIVE, Metrics
from streams.journal.topology_fold import INPUTS, TopologyFold

ROLE = "topology"


class _Rows(Mapping[str, bytes]):
    """The table, typed, and with text keys."""

    def __init__(self, table: Any) -> None:
        self._table = table

    def __getitem__(self, name: str) -> bytes:
        return bytes(self._table.data[name.encode()])

    def __iter__(self) -> Iterator[str]:
        return (key.decode(errors="replace") for key in self._table.data if key)

    def __len__(self) -> int:
        return len(self._table.data)

    async def write(self, name: str, row: bytes | None) -> None:
        """Assigning to the table would only log a write that fails."""
        await self._table.send_changelog(0, name.encode(), row)
        if row is None:
            self._table.data.pop(name.encode(), None)
        else:
            self._table.data[name.encode()] = row


async def run_topology(broker: Broker, metrics: Metrics) -> None:
    with faust_host(broker, ROLE, INPUTS, metrics.status) as host:
        app = host.app
        changelog = app.topic(broker.name(TOPOLOGY), key_type=bytes, value_type=bytes, acks=False, allow_empty=True)
        rows = _Rows(app.Table(ROLE, key_type=bytes, value_type=bytes, partitions=1, changelog_topic=changelog))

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
