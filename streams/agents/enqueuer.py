"""Admits the Volcano PodGroups of our jobs. Their controllers create no pods until a scheduler has done so."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from connectors.kubernetes import pod_groups
from connectors.kubernetes.api import Api, ApiError
from connectors.kubernetes.changes import Listed, Update
from connectors.kubernetes.lease import Lease
from connectors.trouble import Backoff, Outage
from streams.model import Invalid, Json
from streams.model.ecosystem import volcano


class Enqueuer:
    """It admits at once. A gang takes no room until it starts whole, so there is nothing to hold it back for."""

    def __init__(self, api: Api, lease: Lease, scheduler_names: Collection[str]) -> None:
        self._api, self._lease, self._scheduler_names = api, lease, frozenset(scheduler_names)
        self._waiting: dict[str, Json] = {}  # by UID
        self._has_news = asyncio.Event()
        self._outage = Outage("admitting Volcano PodGroups")

    def note(self, update: Update) -> None:
        for event_type, group in [("ADDED", each) for each in update.items] if isinstance(update, Listed) else update:
            self._waiting.pop(uid := group["metadata"]["uid"], None)
            if event_type != "DELETED" and volcano.waiting_creator(group):
                self._waiting[uid] = group
                self._has_news.set()

    async def run(self) -> None:
        while await self._has_news.wait():
            backoff = Backoff()
            while not await self._try_each():
                await backoff.pause()

    async def _try_each(self) -> bool:
        """False if some must be tried again."""
        self._has_news.clear()
        failure = ""
        for uid, group in list(self._waiting.items()):
            try:
                with suppress(Invalid):  # A job that we cannot read is not known to be ours.
                    await self._admit(group)
            except ApiError as error:
                if error.status not in (404, 409):  # The watch brings the newer version.
                    advice = "; config/manifests/rbac.yaml has the role topostream-enqueuer" * (error.status == 403)
                    failure = f"{error}{advice}"
                    continue
            if self._waiting.get(uid) is group:
                del self._waiting[uid]
        if failure:
            self._outage.failed(failure)
        else:
            self._outage.ended()
        return not failure

    async def _admit(self, group: Json) -> None:
        """No pod exists yet, so only the job itself can say whose the group is."""
        creator = volcano.waiting_creator(group)
        job = creator and await pod_groups.read_owner(self._api, group, creator)
        if job and (schedulers := volcano.schedulers_of(job)) and schedulers <= self._scheduler_names:
            self._lease.check()
            await pod_groups.set_phase(self._api, group, volcano.ADMITTED)
