"""Keeps our credentials fresh. An exec plugin may take longer than a Lease lasts, so it runs before they expire."""

import asyncio
import time
from math import ceil

from connectors.kubernetes.access import Access, load_access
from connectors.trouble import Misconfigured, Outage

_SHORTEST_PAUSE_SECONDS = 1
_PAUSE_AFTER_EXPIRY_SECONDS = 30
_LEAST_PLUGIN_SECONDS = 7  # A quick run may only have read the plugin's cache.
_MOST_PLUGIN_SECONDS = 30


class Credentials:
    def __init__(self, kubeconfig: str | None, access: Access) -> None:
        self.access, self._kubeconfig = access, kubeconfig
        self._outage = Outage("renewing our credentials")
        self._loading: asyncio.Task[None] | None = None
        self._ahead = asyncio.create_task(self._renew_ahead())

    @property
    def renewal_seconds(self) -> int:
        """How long we may be unable to make requests if the API server refuses our credentials without notice."""
        if not (credential := self.access.from_plugin):
            return 0
        return min(max(_LEAST_PLUGIN_SECONDS, ceil(1.5 * credential.took)), _MOST_PLUGIN_SECONDS)

    async def renew(self, stale: Access) -> None:
        """Loads the configuration again, unless that has been done since `stale` was read.

        All callers share one load, and it goes on if they stop waiting for it.
        """
        if self.access is stale:
            if not self._loading or self._loading.done():
                self._loading = asyncio.create_task(self._load())
            await asyncio.shield(self._loading)

    async def close(self) -> None:
        tasks = [task for task in (self._ahead, self._loading) if task]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    async def _load(self) -> None:
        try:
            self.access = await load_access(self._kubeconfig)
            self._outage.ended()
        except Misconfigured as error:
            self._outage.failed(str(error))

    async def _renew_ahead(self) -> None:
        """Renews when half of the time is left. If the plugin fails or answers from its cache, the pauses shorten."""
        while credential := (access := self.access).from_plugin:
            left = credential.expires - time.time()
            await asyncio.sleep(max(left / 2, _SHORTEST_PAUSE_SECONDS) if left > 0 else _PAUSE_AFTER_EXPIRY_SECONDS)
            await self.renew(access)
