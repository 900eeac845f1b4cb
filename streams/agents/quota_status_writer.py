"""Writes `status.used` of the ElasticQuotas of one API group."""

import asyncio
from contextlib import aclosing, suppress

from connectors.kubernetes import elastic_quotas, rights
from connectors.kubernetes.api import Api, ApiError
from connectors.kubernetes.changes import Known
from connectors.kubernetes.forbidden import ForbiddenKinds
from connectors.kubernetes.kinds import Kind
from connectors.kubernetes.lease import Lease
from connectors.kubernetes.watching import Watcher
from connectors.trouble import Misconfigured, log
from streams.agents.clock import now
from streams.binding.quota_use import QuotaUse
from streams.model import Json
from streams.model.instants import SECOND

_WRITES_PER_SECOND = 20
_POLL_SECONDS = 0.5
_RIGHTS_POLL_SECONDS = 15
_AFTER_A_REFUSAL = 60 * SECOND
_ROLE = "config/manifests/rbac.yaml has the role topostream-quota-status"


class QuotaStatusWriter:
    """It sends one request at a time, and shares no lock with the binds."""

    def __init__(self, api: Api, forbidden: ForbiddenKinds, lease: Lease, kind: Kind) -> None:
        self._api, self._forbidden, self._lease, self._kind = api, forbidden, lease, kind
        self.use = QuotaUse()
        self._quotas: dict[str, Json] = {}  # by UID
        self._warned: set[str] = set()

    async def run(self) -> None:
        await self._wait_for_right()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow())
            while True:
                if uid := self.use.take_turn(now()):
                    await self._write(uid)
                await asyncio.sleep(1 / _WRITES_PER_SECOND if uid else _POLL_SECONDS)

    async def _wait_for_right(self) -> None:
        right = elastic_quotas.right_to_write(self._kind)
        with suppress(Misconfigured):  # We cannot ask, so the first write will tell.
            while await rights.lacking(self._api, [right]):
                self._warn_once("right", f"we may not {right}, so their status.used is not written; {_ROLE}")
                await asyncio.sleep(_RIGHTS_POLL_SECONDS)

    async def _follow(self) -> None:
        known = Known(versions_matter=True)
        watcher = Watcher(self._api, self._kind, elastic_quotas.with_use, forbidden=self._forbidden)
        async with aclosing(watcher.updates()) as updates:
            async for update in updates:
                for event_type, quota in known.changes(update):
                    self._note(quota, deleted=event_type == "DELETED")

    def _note(self, quota: Json, deleted: bool) -> None:
        uid = quota["metadata"]["uid"]
        if deleted:
            self._quotas.pop(uid, None)
            self.use.forget(uid)
            return
        self._quotas[uid] = quota
        if self.use.observe(uid, quota["metadata"]["resourceVersion"], elastic_quotas.use_in(quota), now()):
            advice = "we leave each such quota alone while it does; teams.writeStatus: false leaves them all"
            self._warn_once("rival", f"another program writes status.used of {_title(quota)} too, so {advice}")

    async def _write(self, uid: str) -> None:
        quota = self._quotas[uid]
        try:
            self._lease.check()
            await elastic_quotas.set_use(self._api, self._kind, quota, self.use.wanted[uid])
            self.use.note_written(uid, quota["metadata"]["resourceVersion"])
        except ApiError as error:
            if not error.is_transient and error.status != 409:
                self.use.put_off(uid, now() + _AFTER_A_REFUSAL)
                if error.status != 404:
                    self._warn_once("refusal", f"cannot write status.used of {_title(quota)}: {error}; retrying")

    def _warn_once(self, about: str, message: str) -> None:
        if about not in self._warned:
            self._warned.add(about)
            log.warning("%s", message)


def _title(quota: Json) -> str:
    return f"ElasticQuota {quota['metadata']['namespace']}/{quota['metadata']['name']}"
