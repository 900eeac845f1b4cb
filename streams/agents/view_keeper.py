"""Keeps the binder's view of the cluster up to date. A standby does so too, so that it can take over at once."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from connectors.kubernetes.changes import Known
from connectors.kubernetes.kinds import WATCHED
from connectors.kubernetes.shared_watches import SharedWatches
from streams.binding.view import View
from streams.model import Json

_APPLIED_AT_ONCE = 200


class ViewKeeper:
    def __init__(self, watches: SharedWatches, view: View, on_change: Callable[[Json, bool], None]) -> None:
        """`on_change` takes each object once the view has it, and whether it was deleted."""
        self._view, self._on_change = view, on_change
        self._subscriptions = {kind.name: watches.subscribe(kind) for kind in WATCHED if kind.binder_reads}
        self._listed = {kind: asyncio.Event() for kind in self._subscriptions}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for kind in self._subscriptions:
                tasks.create_task(self._follow(kind))

    async def until_listed(self) -> None:
        for listed in list(self._listed.values()):
            await listed.wait()

    async def list_pods_again(self) -> None:
        await self.until_listed()
        self._listed["Pod"] = asyncio.Event()
        self._subscriptions["Pod"].list_again()
        await self.until_listed()

    async def _follow(self, kind: str) -> None:
        known = Known(versions_matter=True)
        async with aclosing(self._subscriptions[kind].updates()) as updates:
            async for update in updates:
                listed = self._listed[kind]  # Whoever asks for a list from now on waits for the next update.
                for count, (event_type, item) in enumerate(known.changes(update), 1):
                    self._view.apply(item, deleted=event_type == "DELETED")
                    self._on_change(item, event_type == "DELETED")
                    if count % _APPLIED_AT_ONCE == 0:
                        await asyncio.sleep(0)  # Lets the Lease be renewed meanwhile.
                listed.set()
