"""Runs the engine on the stream, with one transaction for each batch."""

import asyncio
import time
from collections import Counter
from copy import copy
from functools import partial

from connectors.topics import messages
from connectors.topics.messages import Incoming
from connectors.topics.store import TopicStore
from connectors.trouble import log
from streams.agents.clock import now
from streams.agents.hosting import Host, Inbox
from streams.agents.hosts import open_host
from streams.agents.live_policy import POLL_SECONDS, LivePolicy
from streams.agents.metrics import ACTIVE, Metrics, figures_for_metrics
from streams.model.instants import SECOND
from streams.steps.allocator import Allocator, Transaction
from streams.steps.heartbeats import checkpoint_due
from streams.steps.restoring import INPUTS, TOPICS, Topics, topics_to_check
from streams.steps.team_reporter import TeamReporter

ROLE = "allocation"


class AllocationAgent:
    def __init__(self, store: TopicStore, policy: LivePolicy, metrics: Metrics) -> None:
        self._store, self._policy, self._metrics = store, policy, metrics

    async def run(self) -> None:
        with open_host(self._store, ROLE, INPUTS, self._metrics.status) as host:
            await host.run(partial(self.own, host))

    async def own(self, host: Host, inbox: Inbox) -> None:
        """Decides for one partition. If this stops at any point, the next owner redoes only what was not committed."""
        engines, partition = self._metrics.status.engines, inbox.partition
        # 1. Fence the last owner. Its open transaction is aborted.
        async with self._store.writer(f"{ROLE}-{partition}") as writer:
            # 2. Restore the state, which nobody else can write now. Its checkpoint says where to resume.
            allocator, teams = await self._restore(partition)
            inbox.start_at(allocator.checkpoint.offsets)
            host.report(inbox, "waiting until the cluster is synced")
            try:
                while True:
                    batch = await self._next_batch(allocator, teams, inbox)
                    # 3. Decide in memory. A snapshot or a search may take seconds, so a thread lets heartbeats go on.
                    transaction, warnings = await asyncio.to_thread(self._decide, allocator, teams, batch)
                    # 4. Commit journal, decisions, state and checkpoint as one.
                    await writer.commit(transaction.records, partition)
                    for warning in warnings:
                        log.warning("%s", warning)
                    if allocator.ready:
                        host.report(inbox, ACTIVE)
                    engines[partition] = figures_for_metrics(allocator.engine, teams.figures)
                    self._measure(batch, transaction)
            finally:
                engines.pop(partition, None)

    def _decide(
        self, allocator: Allocator, teams: TeamReporter, batch: list[Incoming]
    ) -> tuple[Transaction, list[str]]:
        """With the warnings to log once it is committed."""
        transaction, warnings = allocator.begin(batch, now()), list[str]()
        before = copy(allocator.engine.counters)
        allocator.finish(transaction)
        for name, counter in self._metrics.work.items():
            counter.inc(getattr(allocator.engine.counters, name) - getattr(before, name))
        if allocator.ready:
            changes, warnings = teams.step(allocator.engine, transaction.decisions, now())
            transaction.records += changes
        return transaction, warnings

    async def _restore(self, partition: int) -> tuple[Allocator, TeamReporter]:
        store = self._store
        state = (await store.latest_by_key(messages.STATE, [partition]))[partition]
        spans, firsts, reports = await asyncio.gather(
            store.spans_in(partition, TOPICS),
            store.first_written(partition, INPUTS),
            store.latest_by_key(messages.QUOTA_STATUS, [partition]),
        )
        tables = [(await store.latest_by_key(topic, [partition]))[partition] for topic in topics_to_check(state)]
        latest = [record for table in tables for record in table.values()]
        retention, purged = store.tombstone_seconds * SECOND, store.purged_before(partition, INPUTS)
        topics = Topics(state, spans, firsts, retention, store.limits, partition, latest, store.snapshot_bytes, purged)
        allocator = await asyncio.to_thread(Allocator, self._policy.current, topics, now())
        for warning in allocator.warnings:
            log.warning("%s, partition %d: %s", ROLE, partition, warning)
        return allocator, TeamReporter(partition, reports[partition])

    async def _next_batch(self, allocator: Allocator, teams: TeamReporter, inbox: Inbox) -> list[Incoming]:
        """Waits for input. Returns an empty batch if a timer is due first."""
        while True:
            allocator.policy = self._policy.current
            timers = allocator.next_step(), teams.due if allocator.ready else None, checkpoint_due(allocator.checkpoint)
            wait = max(0, min(each for each in timers if each is not None) - now()) / SECOND
            batch = await inbox.take(min(wait, POLL_SECONDS))
            if batch or wait < POLL_SECONDS:
                return batch

    def _measure(self, batch: list[Incoming], transaction: Transaction) -> None:
        self._metrics.note_dead_letters(transaction.records)
        for decision_type, count in Counter(decision.type for decision in transaction.decisions).items():
            self._metrics.decisions.labels(decision_type).inc(count)
        if batch and transaction.decisions:
            self._metrics.decision_latency.observe(max(0, time.time() - min(message.timestamp for message in batch)))
