"""Makes sure that the binder's view shows every pod that the last binder bound.

A standby lists the pods long before it takes over, and cannot tell how far its watch lags. So it changes the first pod
that it is to bind, and waits until the watch shows that. A watch keeps the order of changes.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from connectors.kubernetes import pods
from connectors.kubernetes.api import Api, ApiError
from connectors.kubernetes.lease import Lease
from streams.binding.view import View
from streams.model import Json

_PATIENCE_SECONDS = 1  # After this, a new list is the quicker way.
_POLL_SECONDS = 0.005


class WatchCheck:
    def __init__(
        self, api: Api, lease: Lease, view: View, list_again: Callable[[], Awaitable[None]], is_needed: bool
    ) -> None:
        self._api, self._lease, self._view, self._list_again = api, lease, view, list_again
        self._turn, self.has_passed = asyncio.Lock(), not is_needed

    async def run(self, uid: str) -> None:
        """It may return without having passed, if the view was out of date about this pod."""
        async with self._turn:
            if not self.has_passed and (pod := self._view.pending.get(uid)) and not await self._try_with(pod):
                await self._list_again()
                self.has_passed = True

    async def _try_with(self, pod: Json) -> bool:
        """Whether the watch has shown a change of the pod."""
        self._lease.check()
        try:
            await pods.supersede(self._api, pod)
        except ApiError as error:
            return error.status in (404, 409) and await self._is_seen_to_change(pod)
        self.has_passed = await self._is_seen_to_change(pod)  # Ours is the next change, since it named the version.
        return self.has_passed

    async def _is_seen_to_change(self, pod: Json) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while self._view.pending.get(pod["metadata"]["uid"]) is pod:
                    await asyncio.sleep(_POLL_SECONDS)
                return True
        return False
