"""Lets one worker at a time do a job, through a Kubernetes Lease."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic

from connectors.kubernetes.api import Api, ApiError, needed_within
from connectors.kubernetes.trimming import Json
from connectors.trouble import Outage, log

DURATION_SECONDS = 8
_TRUSTED_SECONDS = 6  # Shorter than the Lease's duration, so that we stop before another worker may start.
_RENEW_SECONDS = 1.5
_RETRY_SECONDS = 0.5
_POLL_SECONDS = 0.25  # of a standby
_RELEASE_SECONDS = 2
_DEPOSED = "topostream/deposed"  # an annotation
SCHEDULER_NAMES = "topostream/scheduler-names"  # an annotation: the holder's, with commas between


class LeaseLost(Exception):
    pass


class Lease:
    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self._api, self._namespace, self._name = api, namespace, name
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._identity = f"{socket.gethostname()}-{os.urandom(4).hex()}"
        self._outage = Outage(f"the Lease {namespace}/{name}")
        self._seen: Json = {}
        self._seen_since = 0.0  # by our own clock, since the holder's may differ
        self._deleted_under: Json = {}  # the last spec, if it was deleted while another held it
        self._trusted_until = 0.0
        self._margin = 0  # in seconds
        self._turn = asyncio.Lock()
        self._has_holder, self._is_ours = asyncio.Event(), asyncio.Event()
        self.annotations: dict[str, str] = {}  # The holder sets these, and they go with its next write.

    @property
    def is_new(self) -> bool:
        """Whether nobody has held it before us."""
        return not self._seen.get("spec", {}).get("leaseTransitions")

    def annotation(self, key: str) -> str:
        return str(self._seen.get("metadata", {}).get("annotations", {}).get(key, ""))

    async def annotate(self, key: str, value: str) -> None:
        """Returns once the next holder is sure to find it."""
        self.annotations[key] = value
        self.check()
        while not (await self._try_to_hold() and self.annotation(key) == value):
            await asyncio.sleep(_RETRY_SECONDS)
            self.check()

    def check(self) -> None:
        """Call this before each write, since the process may have been paused since the last renewal."""
        if monotonic() >= self._trusted_until:
            raise LeaseLost(f"the Lease {self._namespace}/{self._name} could not be renewed in time")

    def last_deposed(self) -> str:
        """Changes when an earlier holder has stopped late. What it was writing may have landed after our own writes."""
        return self.annotation(_DEPOSED)

    async def contend(self, job: Callable[[], Awaitable[None]]) -> None:
        """Runs the job, and takes the Lease once it is free. If it is then lost, this raises LeaseLost.

        The job starts at once, so that it can get ready. It must await `until_held` before it writes.
        """
        try:
            async with asyncio.TaskGroup() as tasks:
                holding = tasks.create_task(self._take_and_keep())
                await job()
                holding.cancel()
        finally:
            await self._release()

    async def is_anothers(self) -> bool:
        """Waits until it is known who holds it."""
        await self._has_holder.wait()
        return not self._is_ours.is_set()

    async def until_held(self) -> None:
        await self._is_ours.wait()

    async def _take_and_keep(self) -> None:
        while not await self._try_to_hold():
            if self._seen.get("spec", {}).get("holderIdentity") not in (None, "", self._identity):
                self._has_holder.set()
            await asyncio.sleep(_POLL_SECONDS)
        self._is_ours.set()
        self._has_holder.set()
        await self._keep_renewing()

    async def _keep_renewing(self) -> None:
        renewed = True
        while True:
            await asyncio.sleep(_RENEW_SECONDS if renewed else _RETRY_SECONDS)
            self.check()
            renewed = False
            with suppress(TimeoutError), needed_within(left := self._trusted_until - monotonic()):
                async with asyncio.timeout(left):
                    renewed = await self._try_to_hold()

    async def _try_to_hold(self) -> bool:
        async with self._turn:
            return await self._take_or_renew()

    async def _take_or_renew(self) -> bool:
        try:
            await self._read()
            spec = self._seen.get("spec", self._deleted_under)
            holder = spec.get("holderIdentity")
            if holder and holder != self._identity:
                self._trusted_until = 0
                if monotonic() - self._seen_since < spec.get("leaseDurationSeconds", DURATION_SECONDS):
                    self._outage.ended()
                    return False
            # Others count from when they see this write, so a slow read takes nothing from our time.
            started, now = monotonic(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            if holder != self._identity:
                spec = {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
            # The Lease must outlast a run of an exec plugin. It never shrinks, as a failed write may still land.
            self._margin = max(self._margin, self._api.renewal_seconds)
            duration = DURATION_SECONDS + self._margin
            held = {"holderIdentity": self._identity, "leaseDurationSeconds": duration, "renewTime": now}
            await self._write(spec | held)
        except ApiError as error:
            if error.status not in (0, 401, 409):
                self._outage.failed(str(error))
            return False
        self._outage.ended()
        self._trusted_until = started + _TRUSTED_SECONDS + self._margin
        return True

    async def _read(self) -> None:
        try:
            lease = await self._api.call("GET", f"{self._collection}/{self._name}")
        except ApiError as error:
            if error.status != 404:
                raise
            lease = {}
            spec = self._seen.get("spec", {})
            if spec.get("holderIdentity") not in (None, "", self._identity):
                self._deleted_under = spec  # Its holder goes on until it notices, or for as long as it trusts it.
        else:
            self._deleted_under = {}
        if lease != self._seen:
            self._seen, self._seen_since = lease, monotonic()

    async def _write(self, spec: Json) -> None:
        """Fails if anyone else has written since we read."""
        if self._seen:
            metadata = self._seen["metadata"]
            metadata = metadata | {"annotations": metadata.get("annotations", {}) | self.annotations}
            changed = self._seen | {"metadata": metadata, "spec": spec}
            self._seen = await self._api.call("PUT", f"{self._collection}/{self._name}", changed)
            return
        try:
            metadata = {"name": self._name, "annotations": self.annotations}
            self._seen = await self._api.call("POST", self._collection, {"metadata": metadata, "spec": spec})
        except ApiError as error:
            if error.status == 404:
                await self._api.call("POST", "/api/v1/namespaces", {"metadata": {"name": self._namespace}})
                log.info("created the namespace %s, for our Leases", self._namespace)
                raise ApiError(409, "try again") from None
            raise

    async def _release(self) -> None:
        """Gives the Lease up, so that a standby need not wait for it to expire. If one has it already, it is told."""
        self._trusted_until = 0
        with suppress(ApiError, TimeoutError), needed_within(_RELEASE_SECONDS):
            async with asyncio.timeout(_RELEASE_SECONDS):
                await self._read()
                if (holder := self._seen.get("spec", {}).get("holderIdentity")) == self._identity:
                    await self._write(self._seen["spec"] | {"holderIdentity": ""})
                elif holder and self._is_ours.is_set():
                    await self._tell_successor()

    async def _tell_successor(self) -> None:
        while self._seen:
            self.annotations = {_DEPOSED: self._identity}
            try:
                await self._write(self._seen["spec"])
                return
            except ApiError as error:
                if error.status != 409:
                    raise
            await self._read()
