"""The connectors' heartbeats. `streams/steps/heartbeats.py` says what they are for."""

import asyncio
from collections.abc import Awaitable, Callable

from streams.model.instants import SECOND
from streams.steps import heartbeats
from streams.steps.router import Routed


async def send_heartbeats(
    send: Callable[[Routed], Awaitable[None]], partitions: range, is_cut_off: Callable[[], bool]
) -> None:
    """`send` must check the Lease, whose renewal shows that the API server answers. None is sent during an outage."""
    seconds, clock = heartbeats.INTERVAL / SECOND, asyncio.get_running_loop().time
    while True:
        began = clock()
        await asyncio.sleep(seconds)
        was_paused = clock() - began > 2 * seconds  # The watches must then catch up first.
        if not (was_paused or is_cut_off()):
            await send({partition: list(heartbeats.FROM_CONNECTORS) for partition in partitions})
