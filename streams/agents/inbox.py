"""A partition's input, for the worker that owns it or stands by for it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

from connectors.topics.messages import Incoming
from connectors.topics.store import BATCH
from streams.agents.metrics import STARTING


class Inbox:
    """It is bounded, so a slow owner slows the readers."""

    def __init__(self, partition: int) -> None:
        self.partition = partition
        self.state = STARTING  # ACTIVE, STANDBY, or what its agent waits for
        self.is_owned = asyncio.Event()  # Once set it stays so. An agent that loses its partition is cancelled.
        self.opened = asyncio.Event()
        self.read: dict[str, int] = {}  # the next offset to take, by topic
        self._queue: asyncio.Queue[Incoming] = asyncio.Queue(2 * BATCH)

    def start_at(self, offsets: Mapping[str, int]) -> None:
        self.read = dict(offsets)
        self.opened.set()

    async def put(self, message: Incoming) -> None:
        await self._queue.put(message)

    async def take(self, wait_seconds: float | None = None) -> list[Incoming]:
        """Takes all that has arrived, so batches grow with the load. Empty if nothing arrives in time."""
        batch = []
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_seconds):
                batch.append(await self._queue.get())
        batch += (self._queue.get_nowait() for _ in range(min(BATCH, self._queue.qsize())))
        self.read |= {message.topic: message.offset + 1 for message in batch}
        return batch

    async def while_standing_by(
        self, read: Callable[[], Coroutine[Any, Any, list[Incoming]]]
    ) -> AsyncIterator[list[Incoming]]:
        """Yields one batch after another until the partition is ours. `read` must lose nothing if it is cancelled."""
        while not self.is_owned.is_set():
            reading, promotion = asyncio.create_task(read()), asyncio.create_task(self.is_owned.wait())
            try:
                await asyncio.wait([reading, promotion], return_when=asyncio.FIRST_COMPLETED)
            finally:
                promotion.cancel()
                was_waiting = reading.cancel()
            if not was_waiting:
                yield reading.result()
