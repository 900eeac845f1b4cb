"""Publishes the cluster's objects to their topics."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress

import orjson

from connectors.kubernetes import events
from connectors.kubernetes.api import ApiError
from connectors.kubernetes.binder_fields import without_binder_fields
from connectors.kubernetes.changes import Change, Listed, Update
from connectors.kubernetes.kinds import WATCHED
from connectors.kubernetes.lease import SCHEDULER_NAMES, Lease
from connectors.kubernetes.oversize import why_too_large
from connectors.kubernetes.shared_watches import SharedWatches
from connectors.topics.messages import PODS, POOLED_KINDS, TOPIC_OF_KIND, topic_kind, topic_kinds
from connectors.topics.store import TopicStore
from connectors.trouble import log
from streams.agents.cancelling import heeding_cancellation
from streams.agents.clock import now_text
from streams.agents.connectors_standby import ConnectorsStandby
from streams.agents.enqueuer import Enqueuer
from streams.agents.heartbeat_sender import send_heartbeats
from streams.agents.metrics import ACTIVE, STANDBY, Status
from streams.agents.published import PublishedObjects
from streams.model import Json, Policy
from streams.model.ecosystem import volcano
from streams.model.fields import dig
from streams.model.pod import bound_node, has_finished, scheduler_of
from streams.steps.router import Routed, Router
from streams.steps.unsent import Unsent

ROLE = "connectors"

_DEPOSED_POLL_SECONDS = 1
_SENT_AT_ONCE = 500


def new_term() -> str:
    return os.urandom(8).hex()


class _OutOfStep(Exception):
    """The topics hold something that the standby cannot account for."""


async def run_connectors(
    store: TopicStore, watches: SharedWatches, lease: Lease, status: Status, policy: Policy
) -> None:
    lease.annotations[SCHEDULER_NAMES] = ",".join(policy.scheduler_names)  # for `topostream doctor`
    try:
        await heeding_cancellation(Connectors(store, watches, lease, status, policy).run)
    except* _OutOfStep:
        log.info("%s: the topics differ from what our watches have shown; listing the cluster again", ROLE)
    await Connectors(store, watches, lease, status, policy).run()


class Connectors:
    def __init__(self, store: TopicStore, watches: SharedWatches, lease: Lease, status: Status, policy: Policy) -> None:
        self._store, self._api, self._lease, self._status = store, watches.api, lease, status
        self._subscriptions = {kind.name: watches.subscribe(kind) for kind in WATCHED}
        self._router = Router(policy, store.partitions, new_term())
        self._scheduler_names = policy.scheduler_names
        self._refused: asyncio.Queue[Json] = asyncio.Queue()  # the stand-ins of pods that are too large
        self._enqueuer = Enqueuer(watches.api, lease, policy.scheduler_names)
        self._published, self._may_route = PublishedObjects(store), asyncio.Event()
        self._listed = {kind: asyncio.Event() for kind in self._subscriptions}
        self._unsent: Unsent | None = None  # set while we stand by
        self._routing = asyncio.Lock()  # A list is routed in a thread, since a large one takes seconds.
        # A lock for each kind. A Node shares one with its Device, slices and pods, since they change pool with it.
        self._turns = {kind: asyncio.Lock() for kind in TOPIC_OF_KIND} | dict.fromkeys(POOLED_KINDS, asyncio.Lock())

    async def run(self) -> None:
        async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
            # These come first, so that they share their lists with the binder.
            for kind in self._subscriptions:
                tasks.create_task(self._mirror(kind))
            tasks.create_task(self._list_after_deposed())
            self._writer = await stack.enter_async_context(self._store.writer())
            opening = self._router.opening(TOPIC_OF_KIND, now_text())
            if await self._lease.is_anothers():
                self._unsent = unsent = Unsent(self._router)
                await self._stand_by(unsent)
                await self._take_over(unsent, opening)
            else:
                await self._send(opening)
            self._may_route.set()
            self._status.set_role(ROLE, ACTIVE)
            tasks.create_task(self._tell_refused())
            tasks.create_task(self._enqueuer.run())
            tasks.create_task(send_heartbeats(self._send, self._store.partitions, self._is_cut_off))

    def _is_cut_off(self) -> bool:
        return bool(self._api.outage.cause) or any(self._subscriptions[kind].is_failing for kind in ("Pod", "Node"))

    async def _stand_by(self, unsent: Unsent) -> None:
        """Routes the cluster without sending it, until the Lease is ours."""
        standby = ConnectorsStandby(self._store, unsent, self._between_updates)
        async with asyncio.TaskGroup() as tasks:
            reporting = tasks.create_task(self._report_standby())
            await standby.until_held(self._lease, on_start=self._may_route.set)
            reporting.cancel()

    async def _take_over(self, unsent: Unsent, opening: Routed) -> None:
        """Sends what the last leader has not."""
        async with self._between_updates():
            if not unsent.is_complete:
                raise _OutOfStep
            await self._send(opening)
            await self._send(unsent.records())
            self._unsent = None

    @asynccontextmanager
    async def _between_updates(self) -> AsyncIterator[None]:
        """A list is compared with the topic as it was read just before, so no write may be counted or sent between."""
        async with AsyncExitStack() as stack:
            for turn in dict.fromkeys(self._turns.values()):
                await stack.enter_async_context(turn)
            yield

    async def _report_standby(self) -> None:
        for listed in self._listed.values():
            await listed.wait()
        self._status.set_role(ROLE, STANDBY)

    async def _list_after_deposed(self) -> None:
        """A list overwrites whatever a deposed leader has published late."""
        await self._lease.until_held()
        while True:
            deposed = self._lease.last_deposed()
            while self._lease.last_deposed() == deposed:
                await asyncio.sleep(_DEPOSED_POLL_SECONDS)
            for subscription in self._subscriptions.values():
                subscription.list_again()

    async def _mirror(self, kind: str) -> None:
        async with aclosing(self._subscriptions[kind].updates(self._can_wait if kind == "Pod" else None)) as updates:
            async for update in updates:
                await self._may_route.wait()
                for each in topic_kinds(kind):
                    await self._publish(each, update)
                self._listed[kind].set()
                if kind == volcano.POD_GROUP:
                    self._enqueuer.note(update)

    def _can_wait(self, change: Change) -> bool:
        """The engine has counted a pod of ours since its reserve. So its binding and its start are no urgent news."""
        event_type, pod = change
        is_ending = has_finished(pod) or dig(pod, "metadata", "deletionTimestamp")
        is_ours = event_type == "MODIFIED" and scheduler_of(pod) in self._scheduler_names
        return bool(is_ours and bound_node(pod) and not is_ending)

    async def _publish(self, kind: str, update: Update) -> None:
        if kind in POOLED_KINDS and kind != "Node":
            await self._listed["Node"].wait()
        async with self._turns[kind]:
            tables = await self._published.of(kind) if isinstance(update, Listed) else {}
            async with self._routing:
                if isinstance(update, Listed):
                    items = [without_binder_fields(item) for item in update.items if topic_kind(item) == kind]
                    routed = await asyncio.to_thread(self._router.relisted, kind, items, tables, now_text())
                else:
                    changes = [(what, without_binder_fields(item)) for what, item in update if topic_kind(item) == kind]
                    routed = self._router.changed(changes, now_text())
                if self._unsent:
                    add = self._unsent.add_list if isinstance(update, Listed) else self._unsent.add_changes
                    add(kind, routed)
                    return
            await self._send(routed)

    async def _send(self, routed: Routed) -> None:
        for first in range(0, max(map(len, routed.values()), default=0), _SENT_AT_ONCE):
            self._lease.check()
            parts = {partition: records[first : first + _SENT_AT_ONCE] for partition, records in routed.items()}
            await asyncio.gather(*(self._writer.send(records, partition) for partition, records in parts.items()))
        limits = self._store.limits
        for topic, _, value in (record for records in routed.values() for record in records):
            if topic != PODS or not value or len(value) <= limits.item:
                continue
            if (event := orjson.loads(value))["type"] != "DELETED":
                self._refused.put_nowait(limits.fit_item(event["object"], len(value)))

    async def _tell_refused(self) -> None:
        """Posts an Event on each pending pod of ours that is too large, since no decision will ever tell its owner."""
        while pod := await self._refused.get():
            if pod["spec"].get("schedulerName") in self._scheduler_names and not bound_node(pod):
                with suppress(ApiError):  # The dead letter says the same to the operator.
                    message = f"The pod is {why_too_large(pod)}."
                    await events.post(self._api, events.about_pod(pod, "FailedScheduling", message, now_text()))
