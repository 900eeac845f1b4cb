"""Repeats a request to the API server that the caller cannot do without."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from connectors.kubernetes.api import ApiError
from connectors.trouble import Backoff, Outage

_Answer = TypeVar("_Answer")


async def until_answered(request: Callable[[], Awaitable[_Answer]], outage: Outage) -> _Answer:
    backoff = Backoff()
    while True:
        try:
            return await request()
        except ApiError as error:
            await pause_after(error, outage, backoff)


async def pause_after(error: ApiError, outage: Outage, backoff: Backoff) -> None:
    if error.status not in (0, 401):  # The API client reports these itself.
        outage.failed(str(error))
    await backoff.pause()
