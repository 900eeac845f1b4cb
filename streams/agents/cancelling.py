"""A task group hides its own cancellation if one of its tasks has failed."""

import asyncio
from collections.abc import Awaitable, Callable


async def heeding_cancellation(job: Callable[[], Awaitable[None]]) -> None:
    """Restores that cancellation. Else SIGTERM would only restart a role."""
    try:
        await asyncio.ensure_future(job())
    finally:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError
