"""Keeps a table of the engine's state, and proposes moves from it at each interval."""

import asyncio
from dataclasses import asdict
from functools import partial

import orjson

from connectors.topics.messages import DESCHEDULER_VIEW, PROPOSALS, STATE, Outgoing
from connectors.topics.store import TopicStore
from connectors.trouble import log
from streams.agents.clock import now
from streams.agents.hosting import Host
from streams.agents.hosts import open_host
from streams.agents.inbox import Inbox
from streams.agents.metrics import ACTIVE, OFF, STANDBY, Metrics
from streams.descheduler.proposal import Proposal
from streams.descheduler.rounds import RoundCounters, run_round
from streams.model import Invalid, Json, Policy
from streams.model.instants import SECOND
from streams.steps.round_timer import RoundTimer
from streams.steps.state_mirror import RawRows, StateMirror

ROLE = "descheduler"

_QUIET_SECONDS = 3  # after this long with no input, the rest of the topic must be an aborted transaction
_SAVE_INTERVAL = 60 * SECOND
_WRITTEN_AT_ONCE = 1000


class DeschedulerAgent:
    def __init__(self, store: TopicStore, policy: Policy, metrics: Metrics) -> None:
        self._store, self._policy, self._metrics = store, policy, metrics

    async def run(self) -> None:
        if not self._policy.descheduler.strategies:
            self._metrics.status.set_role(ROLE, OFF)
            await asyncio.Event().wait()
        with open_host(self._store, ROLE, [STATE], self._metrics.status, changelog=DESCHEDULER_VIEW) as host:
            await host.run(partial(self._run_partition, host))

    async def _run_partition(self, host: Host, inbox: Inbox) -> None:
        host.report(inbox, STANDBY)
        await inbox.is_owned.wait()
        span = (await self._store.spans_in(inbox.partition, [STATE], committed=True))[STATE]
        retention = self._store.tombstone_seconds * SECOND
        purged = self._store.purged_before(inbox.partition, [STATE]).get(STATE, 0)
        mirror = StateMirror(self._policy, host.rows(inbox.partition), span, now(), retention, purged)
        inbox.start_at({STATE: mirror.offset})
        # On Kafka the last offset holds a transaction marker and no record.
        while mirror.offset + 1 < span.stop and (batch := await inbox.take(_QUIET_SECONDS)):
            mirror.take(batch)
        host.report(inbox, ACTIVE)
        timer = RoundTimer(self._policy.descheduler, mirror)
        while True:
            await self._save(mirror, host, inbox.partition)
            if (started := now()) >= timer.due:
                time = timer.start(started)
                # In a thread, so that heartbeats and binds go on.
                proposal, wake_at = await asyncio.to_thread(self._round, mirror, mirror.take_unloaded(), time)
                if (answer := timer.answer(bool(proposal), wake_at)) or proposal:
                    await self._propose(host, proposal or Proposal(time, ()), answer, inbox.partition)
            save_due = now() + _SAVE_INTERVAL
            while (left := min(save_due, timer.due) - now()) > 0:
                mirror.take(await inbox.take(left / SECOND))
            mirror.take(await inbox.take(0))  # Catch up even if a round takes longer than the interval.

    async def _propose(self, host: Host, proposal: Proposal, answer: Json, partition: int) -> None:
        """Sends as many of the plans as fit in a record. The next round makes the others again."""
        while len(value := orjson.dumps(proposal.to_dict() | answer)) > self._store.limits.item:
            proposal = proposal._replace(plans=proposal.plans[: len(proposal.plans) // 2])
            log.warning("%s: a proposal is too large for the topics; keeping %d plans", ROLE, len(proposal.plans))
        await host.send([Outgoing(PROPOSALS, None, value)], partition)

    async def _save(self, mirror: StateMirror, host: Host, partition: int) -> None:
        for stage in mirror.take_changes(now()):
            rows = [Outgoing(DESCHEDULER_VIEW, *row) for row in stage.items()]
            for first in range(0, len(rows), _WRITTEN_AT_ONCE):
                await host.send(rows[first : first + _WRITTEN_AT_ONCE], partition)

    def _round(self, mirror: StateMirror, rows: RawRows, time: int) -> tuple[Proposal | None, int | None]:
        try:
            mirror.load(rows)
        except Invalid as error:
            log.warning("%s: no round until the state has been rebuilt: %s", ROLE, error)
            return None, None
        result, counters = run_round(mirror.engine, time), RoundCounters()
        result.count_into(counters)
        for name, count in asdict(counters).items():
            self._metrics.round_work[name].inc(count)
        self._metrics.rounds.inc()
        return result.proposal(mirror.engine), result.wake_at
