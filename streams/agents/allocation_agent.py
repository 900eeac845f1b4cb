"""Runs the engine on the stream, with one Kafka transaction for each batch."""

import asyncio
import time
from collections import Counter
from copy import copy
from functools import partial

from connectors.kafka import messages
from connectors.kafka.broker import Broker
from connectors.kafka.messages import Incoming
from connectors.kafka.reading import first_written, latest_by_key, spans_in
from connectors.kafka.topics import TOMBSTONES_LAST_MS
from connectors.kafka.writing import open_writer
from connectors.trouble import log
from streams.agents.clock import now
from streams.agents.faust_host import FaustHost, Inbox, faust_host
from streams.agents.live_policy import POLL_SECONDS, LivePolicy
from streams.agents.metrics import ACTIVE, Metrics, figures_for_metrics
from streams.model.instants import SECOND
from streams.steps.allocator import Allocator, Transaction
from streams.steps.restoring import INPUTS, TOPICS, Topics, topics_to_check
from streams.steps.team_reporter import TeamReporter

ROLE = "allocation"


class AllocationAgent:
    def __init__(self, broker: Broker, policy: LivePolicy, metrics: Metrics) -> None:
        self._broker, self._policy, self._metrics = broker, policy, metrics

    async def run(self) -> None:
        with faust_host(self._broker, ROLE, INPUTS, self._metrics.status) as host:
            await host.run(partial(self.own, host))

    async def own(self, host: FaustHost, inbox: Inbox) -> None:
        """Decides for one partition. If this stops at any point, the next owner redoes only what was not committed."""
        engines, partition = self._metrics.status.engines, inbox.partition
        # 1. Fence the last owner. Its open transaction is aborted.
        async with open_writer(self._broker, f"{ROLE}-{partition}") as writer:
            # 2. Restore the state, which nobody else can write now. Its checkpoint says where to resume.
            allocator, teams = await self._restore(partition)
            inbox.start_at(allocator.checkpoint.offsets)
            host.report(inbox, "waiting until the cluster is synced")
            try:
                while True:
                    batch = await self._next_batch(allocator, teams, inbox)
                    # 3. Decide in memory. Gangs and claims may take seconds, so a thread lets heartbeats go on.
                    transaction = allocator.begin(batch, now())
                    before = copy(allocator.engine.counters)
                    if allocator.engine.state.gangs.by_name or allocator.has_slices:
                        await asyncio.to_thread(allocator.finish, transaction)
                    else:
                        allocator.finish(transaction)
                    warnings: list[str] = []
                    if allocator.ready:
                        changes, warnings = teams.step(allocator.engine, transaction.decisions, now())
                        transaction.records += changes
                    # 4. Commit journal, decisions, state and checkpoint as one.
                    await writer.commit(transaction.records, partition)
                    for warning in warnings:
                        log.warning("%s", warning)
                    if allocator.ready:
                        host.report(inbox, ACTIVE)
                    engines[partition] = figures_for_metrics(allocator.engine, teams.figures)
                    self._measure(batch, transaction)
                    for name, counter in self._metrics.work.items():
                        counter.inc(getattr(allocator.engine.counters, name) - getattr(before, name))
            finally:
                engines.pop(partition, None)

    async def _restore(self, partition: int) -> tuple[Allocator, TeamReporter]:
        broker = self._broker
        state = (await latest_by_key(broker, messages.STATE, [partition]))[partition]
        spans, firsts, reports = await asyncio.gather(
            spans_in(broker, partition, TOPICS),
            first_written(broker, partition, INPUTS),
            latest_by_key(broker, messages.QUOTA_STATUS, [partition]),
        )
        tables = [(await latest_by_key(broker, topic, [partition]))[partition] for topic in topics_to_check(state)]
        latest = [record for table in tables for record in table.values()]
        topics = Topics(state, spans, firsts, TOMBSTONES_LAST_MS * 1000, broker.limits, partition, latest)
        allocator = Allocator(self._policy.current, topics, now())
        for warning in allocator.warnings:
            log.warning("%s, partition %d: %s", ROLE, partition, warning)
        return allocator, TeamReporter(partition, reports[partition])

    async def _next_batch(self, allocator: Allocator, teams: TeamReporter, inbox: Inbox) -> list[Incoming]:
        """Waits for input. Returns an empty batch if a timer is due first."""
        while True:
            allocator.policy = self._policy.current
            timers = allocator.next_step(), teams.due if allocator.ready else None
            due = min((each for each in timers if each is not None), default=None)
            wait = POLL_SECONDS if due is None else max(0, due - now()) / SECOND
            batch = await inbox.take(min(wait, POLL_SECONDS))
            if batch or wait < POLL_SECONDS:
                return batch

    def _measure(self, batch: list[Incoming], transaction: Transaction) -> None:
        self._metrics.note_dead_letters(transaction.records)
        for decision_type, count in Counter(decision.type for decision in transaction.decisions).items():
            self._metrics.decisions.labels(decision_type).inc(count)
        if batch and transaction.decisions:
            self._metrics.decision_latency.observe(max(0, time.time() - min(message.timestamp for message in batch)))
