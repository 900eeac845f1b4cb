"""Feeds a log through the topics, with a replay's stand-in cluster in the place of the connectors and the binder."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from functools import partial
from threading import Thread
from typing import Any, TypeVar

from connectors.kubernetes.changes import Change
from connectors.logs.cursor import STANDARD_INPUT, Fetched, name_of
from connectors.logs.problems import Problem
from connectors.logs.reader import read_log
from connectors.logs.records import Record
from connectors.topics.store import TopicStore
from connectors.trouble import log
from streams.agents.cue_writer import CueWriter, open_cue_writer
from streams.agents.state_reading import read_state
from streams.allocation import Engine
from streams.journal.event_log import as_event_log
from streams.model import Policy
from streams.model.instants import format_time
from streams.replay.remote import RemoteReplay, Reply

_Result = TypeVar("_Result")


async def simulate(store: TopicStore, logs: Sequence[str], policy: Policy, speed: float | None) -> None:
    async with open_cue_writer(store, speed) as cues:
        roles = _BlockingRoles(store, cues)
        replay = RemoteReplay(policy, _warn, roles)

        def play() -> None:
            for _ in replay.to_the_end([as_event_log(_records(path)) for path in logs]):
                pass

        await roles.serve(play)
        hint = "" if speed else "; to watch it, add --speed, such as 3600 for an hour a second"
        log.info("the simulation has ended, and its clock stays at %s%s", format_time(cues.time), hint)
        while True:
            await cues.policy_change()
            await roles.serve(partial(replay.reconsider, cues.time))


class _BlockingRoles:
    """A replay is plain blocking code. So it runs in a thread, and hands each call to the event loop."""

    def __init__(self, store: TopicStore, cues: CueWriter) -> None:
        self._store, self._cues, self._loop = store, cues, asyncio.get_running_loop()
        self._calls: asyncio.Queue[tuple[Callable[[], Awaitable[Any]], Future[Any]] | None] = asyncio.Queue()
        self._over: Future[None] = Future()

    def decide(self, now: int, changes: list[Change]) -> Reply:
        return self._call(partial(self._cues.send, "decide", now, changes))

    def deschedule(self, now: int) -> Reply:
        return self._call(partial(self._cues.send, "round", now))

    def bind(self, now: int, changes: list[Change]) -> None:
        self._call(partial(self._cues.send, "bind", now, changes))

    def state(self) -> Engine:
        return self._call(partial(read_state, self._store))

    async def serve(self, work: Callable[[], None]) -> None:
        """Does the calls of `work` until it returns."""
        errors: list[Exception] = []
        self._over = Future()

        def run() -> None:
            try:
                work()
            except Exception as error:
                errors.append(error)
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._calls.put_nowait, None)

        Thread(target=run, daemon=True).start()  # It may be waiting for standard input when we are told to stop.
        try:
            while call := await self._calls.get():
                call[1].set_result(await call[0]())
        finally:
            self._over.set_result(None)
        if errors:
            raise errors[0]

    def _call(self, job: Callable[[], Awaitable[_Result]]) -> _Result:
        result: Future[_Result] = Future()
        self._loop.call_soon_threadsafe(self._calls.put_nowait, (job, result))
        either: list[Future[Any]] = [result, self._over]
        wait(either, return_when=FIRST_COMPLETED)
        return result.result(timeout=0)  # If nobody serves calls any more, this ends the thread.


def _warn(problem: Problem) -> None:
    log.warning("%s", problem)


def _records(path: str) -> Iterator[Record]:
    # Python aborts at exit if our thread is still reading from sys.stdin's own buffer.
    for result in read_log(Fetched("/dev/stdin", name_of(path)) if path == STANDARD_INPUT else path):
        if isinstance(result, Record):
            yield result
        elif isinstance(result, Problem):
            _warn(result)
