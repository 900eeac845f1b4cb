"""Runs a live command: its log lines, its signals and its errors."""

import asyncio
import logging
import signal
import sys
import time
from collections.abc import Coroutine
from contextlib import nullcontext
from typing import Any, TypeVar

import uvloop

from connectors.topics.store import TopicsGone, TopicStore
from connectors.trouble import Misconfigured, first_cause, log
from topostream.text.terminal import printable

# While a thread computes, the event loop waits this long for the interpreter after each read or write. Python's own
# 5 ms would make a renewal of a Lease queue for seconds behind a burst of binds.
_SWITCH_SECONDS = 0.0005

_Result = TypeVar("_Result")


class _Lines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        source = "" if record.name == log.name else f"{record.name}: "
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        return f"{stamp}.{int(record.msecs):03}Z {record.levelname.lower():7} {source}{printable(record.message)}"


def serve(
    command: Coroutine[Any, Any, _Result], store: TopicStore | None = None, verbose: bool = False
) -> _Result | None:
    """Returns the command's result, or None after a clean shutdown on SIGTERM or SIGINT."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines())
    # The libraries log each retry, so they are kept quiet. Their debug level would print whole requests.
    logging.basicConfig(level=logging.INFO if verbose else logging.CRITICAL + 1, handlers=[handler])
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        with store.in_use() if store else nullcontext():
            return uvloop.run(_until_signalled(command))
    except Exception as group:
        if isinstance(error := first_cause(group), TopicsGone):
            raise Misconfigured(str(error)) from None
        raise error from None


async def _until_signalled(command: Coroutine[Any, Any, _Result]) -> _Result | None:
    task = asyncio.create_task(command)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    await asyncio.wait([task])
    return None if task.cancelled() else task.result()
