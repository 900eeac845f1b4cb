"""Lists and watches one kind for ever. The client's own Watch neither relists nor backs off."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from time import monotonic

import orjson

from connectors.kubernetes.api import Api, ApiError
from connectors.kubernetes.changes import Change, Listed, Update
from connectors.kubernetes.forbidden import ForbiddenKinds
from connectors.kubernetes.kinds import Kind, trimmed
from connectors.kubernetes.listing import Trimmer, kept, list_all
from connectors.trouble import Backoff, Outage, log

RELIST_SECONDS = 600
_WATCH_SECONDS = 60  # The server ends each watch after this, so a longer silence means a dead connection.
_CRD_POLL_SECONDS = 15
_DEVICE_CRD_POLL_SECONDS = 2  # for the kinds that say which devices are in use
_NEEDED_POLL_SECONDS = 1


class Watcher:
    def __init__(self, api: Api, kind: Kind, trim: Trimmer = trimmed, forbidden: ForbiddenKinds | None = None) -> None:
        self._api, self._kind, self._trim, self._forbidden = api, kind, trim, forbidden
        self._going_without = forbidden.going_without if forbidden else {}
        self._in_each_version, self._misses = kind.in_each_version(), 0
        self._version = ""  # the resourceVersion from which the watch resumes
        self._relist_at = 0.0
        self._undefined = False
        self.outage = Outage(f"watching {kind.plural}")

    @property
    def is_going_without(self) -> bool:
        """It stays so until the caller has dealt with a real list. The kinds that need this one wait for that."""
        return self in self._going_without

    async def updates(self) -> AsyncGenerator[Update, None]:
        """Yields a list and then changes. It lists again periodically, and whenever the watch cannot resume."""
        try:
            async with aclosing(self._updates()) as updates:
                async for update in updates:
                    yield update
        finally:
            self._going_without.pop(self, None)

    async def _updates(self) -> AsyncGenerator[Update, None]:
        if self._forbidden and await self._forbidden.has(self._kind):
            yield self._go_without()
            await self._forbidden.wait_for(self._kind)
        backoff = Backoff()
        while True:
            try:
                if monotonic() >= self._relist_at or self._is_held_back():
                    yield await self._list()
                    if not self._version:
                        await self._wait_for_needed()
                        continue
                    self._going_without.pop(self, None)  # The caller has now dealt with the list.
                started = monotonic()
                async with aclosing(self._watch()) as watch:
                    async for changes in watch:
                        yield changes
                if monotonic() - started > 1:
                    backoff = Backoff()
                    continue
            except ApiError as error:
                if error.status == 404 and self._kind.is_custom:
                    if self._try_next_version():
                        continue
                    if not self._undefined:
                        # DRA is part of Kubernetes, so there is nothing to install, and it is not about to appear.
                        say = log.debug if self._kind.is_dra else log.info
                        say("there is no %s API; going without it until there is", self._kind.name)
                        self._undefined = True
                        yield self._go_without()
                    is_urgent = self._kind.binder_reads and not self._kind.is_dra
                    await asyncio.sleep(_DEVICE_CRD_POLL_SECONDS if is_urgent else _CRD_POLL_SECONDS)
                    continue
                if error.status in (410, 504):  # Our version is too old for the server, or too new.
                    log.info("the watch of %s has expired; listing them again", self._kind.plural)
                    self._relist_at = 0
                elif error.status not in (0, 401):  # The API client reports these itself.
                    self.outage.failed(str(error))
            await backoff.pause()

    def _go_without(self) -> Listed:
        self._going_without[self] = self._kind.name
        return Listed([])

    def _is_held_back(self) -> bool:
        return bool(self._kind.needs and self._forbidden and self._forbidden.hides(self._kind.needs))

    async def _wait_for_needed(self) -> None:
        while self._is_held_back():
            await asyncio.sleep(_NEEDED_POLL_SECONDS)

    def _try_next_version(self) -> bool:
        """False once each version has been found missing in turn."""
        versions = self._in_each_version
        self._kind = versions[(versions.index(self._kind) + 1) % len(versions)]
        self._misses, self._relist_at = (self._misses + 1) % len(versions), 0
        return self._misses > 0

    async def _list(self) -> Listed:
        items, version = await list_all(self._api, self._kind, self._trim)
        if self._is_held_back():
            self._version, self._relist_at = "", 0
            return self._go_without()
        if self._undefined:
            log.info("the %s API has appeared", self._kind.name)
        self._version, self._undefined, self._misses = version, False, 0
        self._relist_at = monotonic() + RELIST_SECONDS
        return Listed(items)

    async def _watch(self) -> AsyncGenerator[list[Change], None]:
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_SECONDS)}
        query["resourceVersion"] = self._version
        async with self._api.request("GET", self._kind.path, None, query, _WATCH_SECONDS + 15) as reply:
            self.outage.ended()
            unfinished = b""
            async for chunk in reply.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                if changes := self._changes(lines):
                    yield changes

    def _changes(self, lines: list[bytes]) -> list[Change]:
        """The resourceVersion advances only if every line can be read, so that an error loses no change."""
        changes, version = [], self._version
        for line in filter(None, lines):
            try:
                event = orjson.loads(line)
            except orjson.JSONDecodeError:
                raise ApiError(410, "the watch sent a line that is not JSON") from None
            item = event["object"]
            if event["type"] == "ERROR":
                raise ApiError(item.get("code", 410), item.get("message", "the watch failed"))
            version = item["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                changes.append((event["type"], kept(item, self._kind, self._trim)))
        self._version = version
        return changes
