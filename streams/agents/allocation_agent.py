"""Runs the engine on the stream, with one Kafka transaction for each batch."""

import asyncio
import time
from collections import Counter
from dataclasses import asdict

from connectors.kafka import messages
from connectors.kafka.broker import Broker
from connectors.kafka.messages import BadMessage, Incoming
from connectors.kafka.reading import latest_by_key, spans_of
from connectors.kafka.topics import TOMBSTONES_LAST_MS
from connectors.kafka.writing import open_writer
from connectors.logs.problems import MAX_DEPTH
from connectors.trouble import Misconfigured, log
from streams.agents.clock import now
from streams.agents.faust_host import Inbox, faust_host
from streams.agents.metrics import ACTIVE, Metrics
from streams.journal.allocator import INPUTS, Allocator, Transaction
from streams.model.fields import Invalid
from streams.model.instants import SECOND
from streams.model.policy import Policy

ROLE = "allocation"


class AllocationAgent:
    def __init__(self, broker: Broker, policy: Policy, metrics: Metrics) -> None:
        self._broker, self._policy, self._metrics = broker, policy, metrics

    async def run(self) -> None:
        with faust_host(self._broker, ROLE, INPUTS, self._metrics.status) as host:
            await host.run(self._own)

    async def _own(self, inbox: Inbox) -> None:
        """If this ends at any point, the next owner redoes just what the last commit does not hold."""
        status = self._metrics.status
        # 1. Fence the last owner. Its open transaction is aborted.
        async with open_writer(self._broker, f"{ROLE}-0") as writer:
            # 2. Only now is the state final. Its checkpoint says where to resume.
            allocator = await self._restore()
            inbox.start_at(allocator.checkpoint.offsets)
            counted: Counter[str] = Counter()
            status.engine = allocator.engine
            status.note_use()
            status.set_role(ROLE, "waiting until the cluster is synced")
            try:
                while True:
                    due = allocator.next_step()
                    batch = await inbox.take(None if due is None else max(0, due - now()) / SECOND)
                    # 3. Decide, in memory only. A large gang may take seconds, and heartbeats must go on.
                    transaction = allocator.begin(batch, now())
                    if allocator.engine.state.gangs:
                        await asyncio.to_thread(allocator.finish, transaction)
                    else:
                        allocator.finish(transaction)
                    # 4. Commit journal, decisions, state and checkpoint as one.
                    await writer.commit(transaction.records)
                    if allocator.ready:
                        status.set_role(ROLE, ACTIVE)
                    self._measure(batch, transaction)
                    work = Counter(asdict(allocator.engine.counters))
                    for name, counter in self._metrics.work.items():
                        counter.inc(work[name] - counted[name])
                    counted = work
            finally:
                status.engine = None

    async def _restore(self) -> Allocator:
        state = {}
        for key, message in (await latest_by_key(self._broker, messages.STATE)).items():
            try:
                state[key] = messages.json_object(message, MAX_DEPTH)
            except BadMessage as error:
                log.warning("passing over offset %d of the state topic: %s", message.offset, error)
        spans = await spans_of(self._broker, INPUTS)
        try:
            allocator = Allocator(self._policy, state, spans, now(), TOMBSTONES_LAST_MS * 1000)
        except Invalid as error:
            raise Misconfigured(f"the topic {self._broker.name(messages.STATE)} cannot be used: {error}") from None
        if allocator.rebuilding:
            log.warning("the checkpoint is too old for the input topics; reading them again from their start")
        return allocator

    def _measure(self, batch: list[Incoming], transaction: Transaction) -> None:
        self._metrics.status.note_use()
        self._metrics.note_dead_letters(transaction.records)
        for decision_type, count in Counter(decision.type for decision in transaction.decisions).items():
            self._metrics.decisions.labels(decision_type).inc(count)
        if batch and transaction.decisions:
            self._metrics.decision_latency.observe(max(0, time.time() - min(message.timestamp for message in batch)))
