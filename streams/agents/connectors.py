"""Publishes the cluster's objects to their topics."""

import asyncio
import os
from collections import defaultdict
from contextlib import aclosing, suppress
from functools import partial

import orjson

from connectors.kubernetes import events
from connectors.kubernetes.api import Api, ApiError
from connectors.kubernetes.changes import Change, Listed
from connectors.kubernetes.forbidden import ForbiddenKinds
from connectors.kubernetes.kinds import WATCHED
from connectors.kubernetes.lease import SCHEDULER_NAMES, Lease
from connectors.kubernetes.oversize import why_too_large
from connectors.kubernetes.watching import Watcher
from connectors.topics.messages import PODS, POOLED_KINDS, TOPIC_OF_KIND, topic_kind, topic_kinds
from connectors.topics.store import TopicStore, Writer
from streams.agents.clock import now_text
from streams.agents.enqueuer import Enqueuer
from streams.agents.heartbeat_sender import send_heartbeats
from streams.agents.published import PublishedObjects
from streams.model import Json, Policy
from streams.model.ecosystem import volcano
from streams.model.pod import bound_node
from streams.steps.router import Routed, Router

_SENT_AT_ONCE = 500


def new_term() -> str:
    return os.urandom(8).hex()


class Connectors:
    def __init__(self, store: TopicStore, api: Api, forbidden: ForbiddenKinds, lease: Lease, policy: Policy) -> None:
        self._store, self._api, self._forbidden, self._lease = store, api, forbidden, lease
        self._router = Router(policy, store.partitions, new_term())
        self._scheduler_names = policy.scheduler_names
        self._refused: asyncio.Queue[Json] = asyncio.Queue()  # the stand-ins of pods that are too large
        self._enqueuer = Enqueuer(api, lease, policy.scheduler_names)
        self._published, self._nodes_listed = PublishedObjects(store), asyncio.Event()
        self._routing = asyncio.Lock()  # A list is routed in a thread, since a large one takes seconds.
        # Locks by topic, since a node that changes pool also writes to the topics of its Device, slices and pods.
        self._turns = defaultdict(asyncio.Lock, dict.fromkeys(POOLED_KINDS, asyncio.Lock()))

    async def run(self) -> None:
        self._lease.annotations[SCHEDULER_NAMES] = ",".join(self._scheduler_names)  # for `topostream doctor`
        async with self._store.writer() as writer, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._tell_refused())
            tasks.create_task(self._enqueuer.run())
            await self._send(writer, self._router.opening(TOPIC_OF_KIND, now_text()))
            outages = [self._api.outage]
            for kind in WATCHED:
                # A list overwrites whatever a deposed leader has published late.
                watcher = Watcher(self._api, kind, epoch=self._lease.last_deposed, forbidden=self._forbidden)
                tasks.create_task(self._mirror(writer, watcher, kind.name))
                outages += [watcher.outage] if kind.name in ("Pod", "Node") else []
            tasks.create_task(send_heartbeats(partial(self._send, writer), self._store.partitions, outages))

    async def _mirror(self, writer: Writer, watcher: Watcher, kind: str) -> None:
        async with aclosing(watcher.updates()) as updates:
            async for update in updates:
                for each in topic_kinds(kind):
                    await self._publish(writer, each, update)
                if kind == "Node":
                    self._nodes_listed.set()
                elif kind == volcano.POD_GROUP:
                    self._enqueuer.note(update)

    async def _publish(self, writer: Writer, kind: str, update: Listed | list[Change]) -> None:
        if kind in POOLED_KINDS and kind != "Node":
            await self._nodes_listed.wait()
        async with self._turns[kind]:
            if isinstance(update, Listed):
                items = [item for item in update.items if topic_kind(item) == kind]
                tables = await self._published.of(kind)
                async with self._routing:
                    routed = await asyncio.to_thread(self._router.relisted, kind, items, tables, now_text())
            else:
                async with self._routing:
                    routed = self._router.changed([each for each in update if topic_kind(each[1]) == kind], now_text())
            await self._send(writer, routed)

    async def _send(self, writer: Writer, routed: Routed) -> None:
        for first in range(0, max(map(len, routed.values()), default=0), _SENT_AT_ONCE):
            self._lease.check()
            parts = {partition: records[first : first + _SENT_AT_ONCE] for partition, records in routed.items()}
            await asyncio.gather(*(writer.send(records, partition) for partition, records in parts.items()))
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
