"""One period of reading the `state`, `decisions` and `dead-letters` topics for a live page."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from operator import itemgetter

from connectors.topics.messages import DECISIONS, STATE, Incoming
from connectors.topics.store import TopicsGone, TopicStore
from connectors.trouble import Misconfigured, described, first_cause
from streams.model import Decision
from streams.steps.state_mirror import StateView
from topostream.web.dead_letters import DeadLetters
from topostream.web.sources import Listed, listed

RECENT_DECISIONS = 2000

_IDLE_SECONDS = 600  # after this long with no request, the topics are no longer read
_READING = "the page is reading the state topic"

_Recent = tuple[float, int, Listed]  # with the record's time and offset


class TopicReading:
    def __init__(self, store: TopicStore, trouble: str = "") -> None:
        """`trouble` is what ended the last period. It stands until the topics have been found."""
        self.view, self.settled, self.asked_at = StateView(), asyncio.Event(), time.monotonic()
        self.recent: list[_Recent] = []  # replaced whole, so threads can read it
        self.dead_letters, self.is_over = DeadLetters(), False
        self.trouble = trouble or _READING  # It is emptied once the state has been read to its end.
        self._store, self._decisions_read = store, 0
        self.task = asyncio.create_task(self._follow())

    @property
    def version(self) -> int:
        return self.view.version + self._decisions_read + self.dead_letters.version

    def fail(self, trouble: str) -> None:
        self.is_over, self.trouble = True, trouble
        self.settled.set()

    async def _follow(self) -> None:
        try:
            await self._store.reach(once=True)
            await self._store.require(STATE)
            self.trouble = _READING
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(self._store.watch([STATE, DECISIONS]))
                following = tasks.create_task(self.dead_letters.follow(self._store))
                await self._read()
                watching.cancel()
                following.cancel()
        except Exception as group:
            self.fail(described(error := first_cause(group)))
            if not isinstance(error, (*self._store.errors, Misconfigured, TopicsGone)):
                raise

    async def _read(self) -> None:
        spans = {topic: await self._store.spans_of(topic, committed=True) for topic in (STATE, DECISIONS)}
        async with self._store.reader(STATE) as state, self._store.reader(DECISIONS) as decisions:
            decisions.seek(
                {n: max(span.start, span.stop - 2 * RECENT_DECISIONS) for n, span in spans[DECISIONS].items()}
            )
            while not self.is_over and time.monotonic() - self.asked_at < _IDLE_SECONDS:
                if batch := await decisions.batch(wait_ms=0):  # Partitions arrive out of order.
                    self.recent = sorted([*self.recent, *_listed(batch)], key=itemgetter(0))[-RECENT_DECISIONS:]
                    self._decisions_read += len(batch)
                self.view.take(await state.batch(wait_ms=0 if batch else 200))
                is_whole = await state.has_reached(spans[STATE]) and await decisions.has_reached(spans[DECISIONS])
                if is_whole and not self.settled.is_set():
                    self.trouble = ""
                    self.settled.set()
            self.is_over = True


def _listed(batch: list[Incoming]) -> Iterator[_Recent]:
    for message in batch:
        with suppress(ValueError):  # The binder reports a bad decision.
            value = message.value or b""
            yield message.timestamp, message.offset, listed(Decision.from_json(value), value)
