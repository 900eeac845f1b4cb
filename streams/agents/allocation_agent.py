"""Runs the engine on the stream, with one transaction for each batch."""

import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack
from copy import copy
from functools import partial

from connectors.topics import messages
from connectors.topics.messages import Incoming
from connectors.topics.store import Reader, TopicStore
from connectors.trouble import log
from streams.agents.clock import now
from streams.agents.hosting import Host
from streams.agents.hosts import open_host
from streams.agents.inbox import Inbox
from streams.agents.live_policy import POLL_SECONDS, LivePolicy
from streams.agents.metrics import ACTIVE, STANDBY, Metrics, figures_for_metrics
from streams.agents.rewinding import refuse_rewind
from streams.model.instants import SECOND
from streams.steps.allocator import Allocator, Transaction
from streams.steps.heartbeats import checkpoint_due
from streams.steps.restoring import INPUTS, TOPICS, Topics, topics_to_check
from streams.steps.state_replica import StateReplica
from streams.steps.team_reporter import TeamReporter

ROLE = "allocation"

_LOAD_INTERVAL = SECOND // 2  # of a standby. A row that changes often is parsed once in this time.
_DAMAGED_LOAD_INTERVAL = 60 * SECOND


class AllocationAgent:
    def __init__(self, store: TopicStore, policy: LivePolicy, metrics: Metrics) -> None:
        self._store, self._policy, self._metrics = store, policy, metrics

    async def run(self) -> None:
        with open_host(self._store, ROLE, INPUTS, self._metrics.status) as host:
            await host.run(partial(self._run_partition, host))

    async def _run_partition(self, host: Host, inbox: Inbox) -> None:
        """Decides for one partition. If this stops at any point, the next owner redoes only what was not committed."""
        engines, partition = self._metrics.status.engines, inbox.partition
        async with AsyncExitStack() as stack:
            async with self._store.reader(messages.STATE, [partition]) as reader:
                replica = await self._stand_by(host, inbox, reader)
                # 1. Fence the last owner. Its open transaction is aborted.
                writer = await stack.enter_async_context(self._store.writer(f"{ROLE}-{partition}"))
                # 2. Restore the state, which nobody else can write now. Its checkpoint says where to resume.
                allocator, teams = await self._restore(partition, reader, replica)
                del replica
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

    async def _stand_by(self, host: Host, inbox: Inbox, reader: Reader) -> StateReplica:
        """Follows the owner's state, until the partition is ours."""
        replica, load_at = StateReplica(self._store.limits), 0
        at_start = {inbox.partition: (await self._store.spans_of(messages.STATE, committed=True))[inbox.partition]}
        async for batch in inbox.while_standing_by(reader.batch):
            if batch:
                refuse_rewind({messages.STATE: replica.end}, {messages.STATE: batch[0].offset})
            replica.take(batch)
            if await reader.has_reached(at_start):
                if replica.is_whole and now() >= load_at:
                    is_readable = await asyncio.to_thread(replica.load)
                    load_at = now() + (_LOAD_INTERVAL if is_readable else _DAMAGED_LOAD_INTERVAL)
                host.report(inbox, STANDBY)
        return replica

    async def _restore(self, partition: int, reader: Reader, replica: StateReplica) -> tuple[Allocator, TeamReporter]:
        store = self._store
        spans, firsts, reports = await asyncio.gather(
            store.spans_in(partition, (*TOPICS, messages.STATE)),
            store.first_written(partition, INPUTS),
            store.latest_by_key(messages.QUOTA_STATUS, [partition]),
        )
        refuse_rewind({messages.STATE: replica.end}, {messages.STATE: spans[messages.STATE].stop})
        async for message in reader.until({partition: spans[messages.STATE]}):
            replica.take([message])
        state = replica.table
        engine = await asyncio.to_thread(replica.load) if replica.is_warm else None
        tables = [(await store.latest_by_key(topic, [partition]))[partition] for topic in topics_to_check(state)]
        latest = [record for table in tables for record in table.values()]
        retention, purged = store.tombstone_seconds * SECOND, store.purged_before(partition, INPUTS)
        topics = Topics(
            state, spans, firsts, retention, store.limits, partition, latest, store.snapshot_bytes, purged, engine
        )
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
