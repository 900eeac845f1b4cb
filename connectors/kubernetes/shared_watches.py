"""Lets the connectors and the binder of one process share the list and the watch of each kind.

Nothing is cached. A subscriber that comes after the list, or falls far behind, gets a watch of its own.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress

from connectors.kubernetes.api import Api
from connectors.kubernetes.binder_fields import with_binder_fields
from connectors.kubernetes.changes import Change, Listed, Update
from connectors.kubernetes.forbidden import ForbiddenKinds
from connectors.kubernetes.kinds import Kind
from connectors.kubernetes.watching import Watcher

MOST_CHANGES_QUEUED = 500
LINGER_SECONDS = 0.25

CanWait = Callable[[Change], bool]


class _Buffer:
    """What one subscriber has yet to take."""

    def __init__(self, can_wait: CanWait | None = None) -> None:
        self._can_wait, self._is_urgent = can_wait, asyncio.Event()
        self._updates: deque[Update | Exception] = deque()
        self._has_news, self.is_drained = asyncio.Event(), asyncio.Event()
        self.is_closed = False

    @property
    def is_full(self) -> bool:
        changes = sum(len(each) for each in self._updates if isinstance(each, list))
        return changes > MOST_CHANGES_QUEUED or sum(isinstance(each, Listed) for each in self._updates) > 1

    def put(self, update: Update | Exception) -> None:
        if isinstance(update, list) and self._updates and isinstance(last := self._updates[-1], list):
            last += update  # So batches grow with the load.
        else:
            self._updates.append(update.copy() if isinstance(update, list) else update)
        self.is_drained.clear()
        self._has_news.set()
        if not self._may_linger(update):
            self._is_urgent.set()

    def _may_linger(self, update: Update | Exception) -> bool:
        if not (self._can_wait and isinstance(update, list) and isinstance(queued := self._updates[-1], list)):
            return False
        return len(queued) < MOST_CHANGES_QUEUED // 2 and all(map(self._can_wait, update))

    def close(self) -> None:
        self.is_closed = True
        self._updates.clear()
        self.is_drained.set()
        self._has_news.set()
        self._is_urgent.set()

    async def take(self) -> Update | None:
        """None once it is closed."""
        while not (self._updates or self.is_closed):
            self.is_drained.set()
            self._has_news.clear()
            await self._has_news.wait()
        if not self._is_urgent.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(LINGER_SECONDS):
                    await self._is_urgent.wait()
        if self.is_closed:
            return None
        if isinstance(update := self._updates.popleft(), Exception):
            raise update
        if not self._updates:
            self._is_urgent.clear()
        return update


class _Feed:
    """One watch, which runs for as long as it has a buffer to fill."""

    def __init__(self, watcher: Watcher) -> None:
        self.outage, self.may_be_joined = watcher.outage, True
        self._buffers: list[_Buffer] = []
        self._task = asyncio.create_task(self._run(watcher))

    @contextmanager
    def filling(self, buffer: _Buffer) -> Iterator[None]:
        self._buffers.append(buffer)
        try:
            yield
        finally:
            buffer.close()
            self._buffers.remove(buffer)
            if not self._buffers:
                self.may_be_joined = False
                self._task.cancel()

    async def _run(self, watcher: Watcher) -> None:
        try:
            async with aclosing(watcher.updates()) as updates:
                async for update in updates:
                    for buffer in self._put(update):
                        if buffer.is_full and len(self._open()) > 1:
                            buffer.close()  # It must not hold up the other.
                        elif buffer.is_full or watcher.is_going_without:
                            await buffer.is_drained.wait()
        except Exception as error:
            self._put(error)

    def _open(self) -> list[_Buffer]:
        return [buffer for buffer in self._buffers if not buffer.is_closed]

    def _put(self, update: Update | Exception) -> list[_Buffer]:
        self.may_be_joined = False
        for buffer in (buffers := self._open()):
            buffer.put(update)
        return buffers


class Subscription:
    def __init__(self, join: Callable[[], _Feed], start: Callable[[], _Feed]) -> None:
        self._join, self._start, self._buffer = join, start, _Buffer()
        self._feed: _Feed | None = None

    @property
    def is_failing(self) -> bool:
        return bool(self._feed and self._feed.outage.cause)

    async def updates(self, can_wait: CanWait | None = None) -> AsyncGenerator[Update, None]:
        """As a Watcher's. The objects have the binder's fields. They are shared, so they must not be changed.

        Changes that `can_wait` linger for a moment, or until another comes, so that they make fewer batches.
        """
        while True:
            self._feed = self._start() if self._buffer.is_closed else self._join()
            self._buffer = buffer = _Buffer(can_wait)
            with self._feed.filling(buffer):
                while update := await buffer.take():
                    yield update

    def list_again(self) -> None:
        """The next update is a list that begins after this call."""
        self._buffer.close()


class SharedWatches:
    def __init__(self, api: Api, forbidden: ForbiddenKinds) -> None:
        self.api, self.forbidden = api, forbidden
        self._feeds: dict[Kind, _Feed] = {}

    def subscribe(self, kind: Kind) -> Subscription:
        def start() -> _Feed:
            return _Feed(Watcher(self.api, kind, with_binder_fields, self.forbidden))

        def join() -> _Feed:
            if kind not in self._feeds or not self._feeds[kind].may_be_joined:
                self._feeds[kind] = start()
            return self._feeds[kind]

        return Subscription(join, start)
