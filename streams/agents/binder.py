"""Follows the decisions topic and carries out each decision, once its view of the cluster is in sync."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from math import inf

import orjson

from connectors.kubernetes import rights
from connectors.kubernetes.lease import Lease
from connectors.kubernetes.shared_watches import SharedWatches
from connectors.topics import messages
from connectors.topics.messages import Incoming, Outgoing
from connectors.topics.store import Reader, TopicStore, Writer
from connectors.trouble import log
from streams.agents.clock import now, now_text
from streams.agents.estimate_reporter import EstimateReporter
from streams.agents.evictor import Evictor, Stay, event_reason, farewell
from streams.agents.late_bindings import LateBindings
from streams.agents.live_policy import LivePolicy
from streams.agents.metrics import ACTIVE, STANDBY, STARTING, Metrics
from streams.agents.node_reporter import NodeReporter
from streams.agents.pod_writer import PodWriter
from streams.agents.quota_writer import QuotaWriter
from streams.agents.tainter import Tainter
from streams.agents.view_keeper import ViewKeeper
from streams.agents.watch_check import WatchCheck
from streams.binding.orders import Nominee, Order, read_order
from streams.binding.view import View
from streams.model import Decision, Json
from streams.model.instants import SECOND

ROLE = "binder"

_MOST_BINDS_OPEN = 256
_COMMIT_SECONDS = 1
# A report that an admission policy refuses is retried for ever, and must not keep all later decisions from expiring.
_REPORT_PATIENCE = 900 * SECOND

Report = Callable[[Outgoing], Awaitable[None]]  # sends an outcome to the partition of its decision


class Binder:
    def __init__(
        self, store: TopicStore, watches: SharedWatches, lease: Lease, metrics: Metrics, policy: LivePolicy
    ) -> None:
        api, self._view = watches.api, View()
        self._store, self._api, self._lease, self._metrics, self._policy = store, api, lease, metrics, policy
        self._keeper = ViewKeeper(watches, self._view, self._note_change)
        self._late_bindings = LateBindings(api, lease, store.is_shared)
        self._estimates = EstimateReporter(store, self._view, policy)
        # A worker with topics of its own starts the binder, and so its list, only once it holds the Lease.
        check = WatchCheck(api, lease, self._view, self._keeper.list_pods_again, is_needed=store.is_shared)
        self._pods = PodWriter(api, lease, self._view, check, self._estimates.words_for)
        self._nodes = NodeReporter(policy, self._pods.queue_event)
        self._evictor = Evictor(api, lease)
        self._tainter = Tainter(api, lease, self._view)
        self._quotas = QuotaWriter(api, watches.forbidden, lease, self._pods.queue_event)
        self._plans: dict[int, list[Order]] = {}  # by partition: a plan's evictions, until all have been read
        self._plan_starts: dict[int, int] = {}  # by partition: the offset of the first of those
        self._inherited: dict[int, range] = {}  # offsets that an earlier binder may have handled
        self._open_binds = asyncio.Semaphore(_MOST_BINDS_OPEN)
        # By partition: the offsets not yet carried out, each with the time until which the next binder must redo it.
        self._open: dict[int, dict[int, float]] = {each: {} for each in store.partitions}
        self._has_closed_one = asyncio.Event()
        self._next_offsets: dict[int, int] = {}
        self._reports: dict[str, asyncio.Task[None]] = {}  # by UID

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keeper.run())
            if await self._lease.is_anothers():
                await self._keeper.until_listed()
                self._metrics.status.set_role(ROLE, STANDBY)
                await self._lease.until_held()
                self._metrics.status.roles[ROLE] = STARTING
            await self._lead()

    async def _lead(self) -> None:
        self._inherited = await self._store.spans_of(messages.DECISIONS)
        async with self._store.writer() as writer, self._store.reader(messages.DECISIONS, group=ROLE) as reader:
            self._next_offsets = await reader.positions()
            resumes = any(0 < offset <= self._inherited[each].stop for each, offset in self._next_offsets.items())
            await self._late_bindings.rule_out(self._policy.current.scheduler_names, resumes)
            try:
                await self._work(reader, writer)
            finally:
                if not self._pods.unfinished_binds:
                    self._late_bindings.note_none_open()

    async def _work(self, reader: Reader, writer: Writer) -> None:
        status = self._metrics.status
        await self._keeper.until_listed()
        self._tainter.take_over()
        self._nodes.take_over()
        async with asyncio.TaskGroup() as tasks:
            status.set_role(ROLE, ACTIVE)
            tasks.create_task(rights.warn_of_claim_rights(self._api))
            tasks.create_task(self._pods.post_events())
            tasks.create_task(self._estimates.run(self._pods.queue_event))
            tasks.create_task(self._tainter.keep_clearing())
            tasks.create_task(self._keep_committing(reader))
            tasks.create_task(self._quotas.follow(self._store, partial(self._reject, writer)))
            status.lags[ROLE] = lambda: {messages.DECISIONS: self._lag(reader)}
            try:
                while True:
                    for message in await reader.batch():
                        await self._dispatch(message, tasks, writer)
                        self._next_offsets[message.partition] = message.offset + 1
                    self._next_offsets = await reader.positions()
            finally:
                del status.lags[ROLE]

    def _lag(self, reader: Reader) -> int:
        return sum(map(len, self._open.values())) + reader.behind(self._next_offsets)

    def _note_change(self, item: Json, deleted: bool) -> None:
        self._pods.note_change(item["metadata"]["uid"])
        if item["kind"] == "Node":
            self._tainter.note_node(item, deleted)
        if item["kind"] in ("Node", "Device"):
            self._nodes.note(self._view.row_of(item["metadata"]["name"]))

    async def _keep_committing(self, reader: Reader) -> None:
        """Commits the offsets of finished decisions.

        The next binder safely redoes the rest: each step checks the pod.
        """
        committed = dict(self._next_offsets)
        while True:
            if any(committed.values()):
                await asyncio.sleep(_COMMIT_SECONDS)
            else:  # The first commit cannot wait, since it tells the next binder that it reads the same decisions.
                self._has_closed_one.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_COMMIT_SECONDS):
                        await self._has_closed_one.wait()
            time, done = now(), {}
            for partition, offset in self._next_offsets.items():
                done[partition] = min(
                    (at for at, until in self._open[partition].items() if until > time), default=offset
                )
            if done != committed:
                await reader.commit(committed := done)

    async def _dispatch(self, message: Incoming, tasks: asyncio.TaskGroup, writer: Writer) -> None:
        try:
            order = read_order(message.value or b"")
        except ValueError as error:
            await self._reject(writer, message, str(error))
            return
        decision, partition, offset = order.decision, message.partition, message.offset
        report = partial(_report, writer, partition)
        if outdated := self._reports.pop(decision.uid, None):
            outdated.cancel()
        if decision.type == "reserve":
            # A pod may wait for minutes for its volumes or devices, and must not hold up the rest meanwhile.
            place = ExitStack()
            if not order.volumes:
                await self._open_binds.acquire()
                place.callback(self._open_binds.release)
            task = tasks.create_task(self._bind(order, report, place))
        elif decision.type == "unschedulable":
            self._tainter.note_wait(decision)
            if order.nominees and message.offset not in self._inherited[partition]:
                tasks.create_task(self._tainter.taint(self._tainter.nominate([order])))
            task = self._reports[decision.uid] = tasks.create_task(self._pods.report_waiting(decision))
        elif decision.type != "evict" or decision.dry_run:
            return
        elif message.offset in self._inherited[partition]:
            task = tasks.create_task(self._give_up(order, report))
        else:
            earlier = (each for each in self._plans.get(partition, ()) if each.decision.plan == decision.plan)
            plan = self._plans[partition] = [*earlier, order]
            if len(plan) == 1:
                self._plan_starts[partition] = offset
            if len(plan) != decision.moves:
                return
            offset = self._plan_starts[partition]  # If we die, the next binder must report on every victim.
            task = tasks.create_task(self._evict(plan, self._tainter.nominate(plan), report))
        self._open[partition][offset] = now() + _REPORT_PATIENCE if decision.type == "unschedulable" else inf
        task.add_done_callback(lambda _: self._close(partition, offset, decision.uid, task))

    async def _reject(self, writer: Writer, message: Incoming, cause: str) -> None:
        await writer.send(letters := [messages.dead_letter(message, cause, now_text())], message.partition)
        self._metrics.note_dead_letters(letters)

    def _close(self, partition: int, offset: int, uid: str, task: asyncio.Task[None]) -> None:
        if self._reports.get(uid) is task:
            del self._reports[uid]
        self._open[partition].pop(offset, None)
        self._has_closed_one.set()

    async def _bind(self, order: Order, report: Report, place: ExitStack) -> None:
        decision = order.decision
        with place:
            result = await self._pods.bind(order, step_aside=place.close)
            if result is True:
                self._metrics.binds.inc()
                self._metrics.bind_latency.observe(max(0, now() - order.time) / SECOND)
            elif result:
                log.warning("%s was not bound to %s: %s", decision.pod, decision.node, result.message)
                self._metrics.bind_failures.labels(result.cause).inc()
                await report(_outcome("bind-failed", decision, result.message))

    async def _evict(self, plan: list[Order], to_taint: list[Nominee], report: Report) -> None:
        if denial := await self._evictor.try_bindings(plan[0]):
            pod, uid, node, _ = denial.nominee
            await report(_outcome("bind-failed", replace(plan[0].decision, pod=pod, uid=uid, node=node), denial.why))
            stay = Stay(f"a dry run of binding {pod} to {node} was denied: {denial.why}")
            refusals = {order.decision.uid: stay for order in plan}
        else:
            await self._tainter.taint(to_taint, plan[0].deadline)
            refusals = await self._evictor.carry_out(plan)
        if refusals:
            self._tainter.give_up(to_taint)
        for decision in (order.decision for order in plan):
            if refusal := refusals.get(decision.uid):
                await self._report_stay(decision, refusal, report)
                continue
            log.info("%s: %s", decision.pod, message := farewell(decision))
            self._pods.add_event(event_reason(decision), message, decision)
            self._metrics.evictions.labels("evicted").inc()

    async def _give_up(self, order: Order, report: Report) -> None:
        """Drops an inherited eviction. The earlier binder may have reported a refusal, which released the held room."""
        if not await self._evictor.is_leaving(order):
            await self._report_stay(order.decision, Stay("it was decided before this binder took over"), report)

    async def _report_stay(self, decision: Decision, stay: Stay, report: Report) -> None:
        log.warning("%s was not evicted from %s: %s", decision.pod, decision.node, stay.why)
        self._metrics.evictions.labels("failed").inc()
        await report(_outcome("evict-failed", decision, stay.why, refused=stay.refused))


async def _report(writer: Writer, partition: int, outcome: Outgoing) -> None:
    await writer.send([outcome], partition)


def _outcome(outcome_type: str, decision: Decision, message: str, **more: object) -> Outgoing:
    about = {"decision": decision.id, "pod": decision.pod, "uid": decision.uid, "node": decision.node}
    about |= {"plan": decision.plan} if decision.plan else {}
    outcome = {"v": 1, "type": outcome_type, "time": now_text(), **about, **more, "message": message}
    return Outgoing(messages.OUTCOMES, decision.uid, orjson.dumps(outcome))
