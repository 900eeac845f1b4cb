"""Makes sure that no Binding of an earlier binder can still take effect unknown to us.

A binder that dies or freezes may leave a Binding under way. If the next one reads the same decisions, the engine
still has those devices reserved. If it has other topics, it might grant them again. So it first changes each pending
pod, since a Binding names the pod's resourceVersion. The Lease tells it whether that is needed.
"""

import asyncio
from collections.abc import Collection
from functools import partial

from connectors.kubernetes import pods
from connectors.kubernetes.api import Api, ApiError
from connectors.kubernetes.kinds import KIND_NAMED
from connectors.kubernetes.lease import Lease
from connectors.kubernetes.listing import list_all
from connectors.kubernetes.retrying import pause_after, until_answered
from connectors.trouble import Backoff, Outage, log
from streams.agents.clock import now
from streams.model import Json
from streams.model.fields import dig
from streams.model.instants import SECOND
from streams.model.pod import bound_node, has_finished, scheduler_of

# An annotation of the Lease: where the decisions are whose Bindings may be under way. A release without it used Kafka.
_OPEN_BINDINGS = "topostream/open-bindings"
_KAFKA, _OWN_FILE, _NONE = "kafka", "file", "none"
_REQUESTS_AT_ONCE = 32
# By default the API server gives up a request after this long. So a pod that we may not change holds up no more.
_REQUEST_LIFE = 60 * SECOND


class LateBindings:
    def __init__(self, api: Api, lease: Lease, is_shared: bool) -> None:
        self._api, self._lease, self._ours = api, lease, _KAFKA if is_shared else _OWN_FILE
        self._requests = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._outage = Outage("superseding the Bindings of an earlier binder")

    async def rule_out(self, scheduler_names: Collection[str], resumes: bool = False) -> None:
        """Call this before the first bind. `resumes` is whether our topics show an earlier binder's offsets.

        A file does not count even then, since a power cut may have undone its last decisions.
        """
        if self._lease.annotations.get(_OPEN_BINDINGS) == self._ours:
            return  # It has been done since we took the Lease.
        # A new Lease may follow one that was deleted. On Kafka the decisions outlast that.
        is_first = self._lease.is_new and self._ours == _KAFKA
        earlier = self._lease.annotation(_OPEN_BINDINGS) or (_NONE if is_first else _KAFKA)
        if earlier != _NONE and not (earlier == self._ours == _KAFKA and resumes):
            await self._supersede_all([each for each in await self._unbound() if _may_be_bound(each, scheduler_names)])
        await self._lease.annotate(_OPEN_BINDINGS, self._ours)

    def note_none_open(self) -> None:
        """Call this when stopping. On Kafka we may not have come to every decision of an earlier binder."""
        if self._ours == _OWN_FILE:
            self._lease.annotations[_OPEN_BINDINGS] = _NONE

    async def _unbound(self) -> list[Json]:
        listing = partial(list_all, self._api, KIND_NAMED["Pod"], field_selector="spec.nodeName=")
        return (await until_answered(listing, self._outage))[0]

    async def _supersede_all(self, pending: list[Json]) -> None:
        if pending:
            log.info(
                "superseding any Binding that an earlier binder may have left open; pending pods: %d", len(pending)
            )
        patience_ends = now() + _REQUEST_LIFE
        async with asyncio.TaskGroup() as tasks:
            for pod in pending:
                tasks.create_task(self._supersede(pod, patience_ends))
        self._outage.ended()

    async def _supersede(self, pod: Json, patience_ends: int) -> None:
        backoff = Backoff()
        while True:
            try:
                async with self._requests:
                    await pods.supersede(self._api, pod)
            except ApiError as error:
                if error.status not in (404, 409):  # Those mean that it has changed, which serves as well.
                    if error.is_transient or now() < patience_ends:
                        await pause_after(error, self._outage, backoff)
                        continue
                    log.warning("going on, though the pod %s cannot be changed: %s", pod["metadata"]["name"], error)
            return


def _may_be_bound(pod: Json, scheduler_names: Collection[str]) -> bool:
    """Whether a binder of ours could have been binding it."""
    is_gated = dig(pod, "spec", "schedulingGates")
    return scheduler_of(pod) in scheduler_names and not (bound_node(pod) or has_finished(pod) or is_gated)
