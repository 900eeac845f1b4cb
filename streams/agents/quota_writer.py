"""The binder's writes for each quota: its status, and an Event for what is wrong with it.

They follow the `quota-status` topic, since an allocation agent may run where there is no access to the API server.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable

from connectors.kubernetes import elastic_quotas, events
from connectors.kubernetes.api import Api
from connectors.kubernetes.forbidden import ForbiddenKinds
from connectors.kubernetes.kinds import KIND_NAMED
from connectors.kubernetes.lease import Lease
from connectors.topics.messages import QUOTA_STATUS, Incoming
from connectors.topics.store import TopicStore
from streams.agents.quota_status_writer import QuotaStatusWriter
from streams.binding.quota_reports import QuotaReport, read_quota_report, use_reported
from streams.model import Json


class QuotaWriter:
    def __init__(self, api: Api, forbidden: ForbiddenKinds, lease: Lease, add_event: Callable[[Json], None]) -> None:
        self._add_event = add_event
        self._reports: dict[str, dict[int, QuotaReport]] = defaultdict(dict)  # by UID, then partition
        self._told: dict[str, set[str]] = {}  # by UID
        kinds = (KIND_NAMED[name] for name in elastic_quotas.SUBRESOURCES)
        self._writers = {kind.name: QuotaStatusWriter(api, forbidden, lease, kind) for kind in kinds}

    async def follow(self, store: TopicStore, reject: Callable[[Incoming, str], Awaitable[None]]) -> None:
        """A kind is watched, and our right to write it is checked, only once there is a status to write."""
        spans, idle = await store.spans_of(QUOTA_STATUS, committed=True), list(self._writers.values())
        changed: dict[str, None] = {}
        async with store.reader(QUOTA_STATUS) as reader, asyncio.TaskGroup() as tasks:
            while True:
                for message in await reader.batch():
                    changed[message.key] = None
                    self._reports[message.key].pop(message.partition, None)
                    try:
                        if message.value is not None:
                            self._reports[message.key][message.partition] = read_quota_report(message.value)
                    except ValueError as error:
                        await reject(message, str(error))
                if not (changed and await reader.has_reached(spans)):  # Earlier reports are out of date.
                    continue
                for uid in changed:
                    self._act_on(uid)
                changed.clear()
                for writer in [each for each in idle if each.use.wanted]:
                    idle.remove(writer)
                    tasks.create_task(writer.run())

    def _act_on(self, uid: str) -> None:
        reports, told = self._reports[uid], self._told.pop(uid, set())
        for kind, writer in self._writers.items():
            writer.use.want(uid, use_reported({at: each for at, each in reports.items() if each.kind == kind}))
        for report in reports.values():
            for message, since in report.problems.items():
                self._told.setdefault(uid, set()).add(message)
                if message not in told and (involved := _reference(uid, report)):
                    self._add_event(events.about_quota(involved, message, since))
        if not reports:
            del self._reports[uid]


def _reference(uid: str, report: QuotaReport) -> Json | None:
    """None for a quota of the policy."""
    if not ((kind := KIND_NAMED.get(report.kind)) and kind.is_quota):
        return None
    place = {"namespace": report.namespace} if report.namespace else {}
    return {"apiVersion": kind.api_version, "kind": kind.bare_name, **place, "name": report.name, "uid": uid}
