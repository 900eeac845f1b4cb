"""A running pipeline, as its `state` and `decisions` topics show it."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress

from connectors.kafka.broker import NOT_AUTHORIZED, TRANSIENT, Broker
from connectors.kafka.messages import DECISIONS, STATE
from connectors.kafka.reading import open_reader, spans_of
from connectors.kafka.topics import require_topic
from connectors.trouble import Misconfigured, described, first_cause
from streams.agents.clock import now
from streams.allocation.engine import Engine
from streams.inspection.explainer import entry_named, explain
from streams.inspection.explanation import Explanation
from streams.journal.state_mirror import StateView
from streams.model.decision import Decision
from streams.model.fields import Invalid, Json
from topostream.web.sources import Listed, NotReady, listed

RECENT_DECISIONS = 2000

_IDLE_SECONDS = 600  # with no request, after which the topics are let go
_FIRST_WAIT_SECONDS = 5


class LiveSource:
    """It reads nothing until it is asked, so that a worker whose page nobody opens pays nothing for it."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._following: asyncio.Task[None] | None = None
        self._asked_at = 0.0
        self._shown: list[Listed] = []  # a copy of the recent ones, for the thread
        self._forget()

    async def catch_up(self) -> None:
        self._asked_at = time.monotonic()
        if not self._following or self._following.done():
            self._forget()
            self._following = asyncio.create_task(self._follow())
        with suppress(TimeoutError):
            await asyncio.wait_for(self._settled.wait(), _FIRST_WAIT_SECONDS)
        if self._trouble or not self._settled.is_set():
            raise NotReady(self._trouble or self._outage() or "reading the state topic")
        self._shown, self._version = [each for _, each in self._recent], self._view.version
        try:
            await asyncio.to_thread(self._view.load, self._view.take_rows())
        except Invalid as error:
            self._following.cancel()
            raise NotReady(f"the topic {self._broker.name(STATE)} cannot be used: {error}") from None

    async def aclose(self) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.wait([self._following])

    def about(self) -> Json:
        warning = self._outage() or (None if self._view.synced else "the connectors have not synced the cluster yet")
        name = self._broker.name("*")
        return {
            "mode": "live",
            "source": name,
            "start": None,
            "end": None,
            "version": self._version,
            "warning": warning,
        }

    def at(self, _: int | None) -> tuple[Engine, int]:
        return self._view.engine, now()

    def explain(self, pod: str, _: int | None) -> Explanation:
        return explain(self._view.engine, entry_named(self._view.engine, pod), now())

    def decisions(self, _: int | None) -> Iterable[Listed]:
        return reversed(self._shown)

    def timeline(self) -> list[Json]:
        return []

    def _outage(self) -> str | None:
        return str(self._broker.outage) if self._broker.outage.cause else None

    def _forget(self) -> None:
        self._view, self._settled, self._trouble, self._version = StateView(), asyncio.Event(), "", 0
        self._recent: list[tuple[float, Listed]] = []  # with when each was written

    async def _follow(self) -> None:
        try:
            await self._broker.reach_once()
            await require_topic(self._broker, STATE)
            await self._read()
            self._forget()
        except Exception as group:
            if not isinstance(error := first_cause(group), (*TRANSIENT, *NOT_AUTHORIZED, Misconfigured)):
                raise
            self._trouble = described(error)
            self._settled.set()

    async def _read(self) -> None:
        spans = {topic: await spans_of(self._broker, topic, committed=True) for topic in (STATE, DECISIONS)}
        async with open_reader(self._broker, STATE) as state, open_reader(self._broker, DECISIONS) as decisions:
            decisions.seek(
                {n: max(span.start, span.stop - 2 * RECENT_DECISIONS) for n, span in spans[DECISIONS].items()}
            )
            readers = {STATE: state, DECISIONS: decisions}
            while time.monotonic() - self._asked_at < _IDLE_SECONDS:
                batch = await decisions.batch(wait_ms=0)
                for message in batch:
                    with suppress(ValueError):  # The binder reports it.
                        line = message.value or b""
                        self._recent.append((message.timestamp, listed(Decision.from_json(line), line)))
                if batch:  # Partitions are not read in step.
                    self._recent = sorted(self._recent, key=lambda each: each[0])[-RECENT_DECISIONS:]
                self._view.take(await state.batch(wait_ms=0 if batch else 200))
                if all([await reader.has_reached(spans[topic]) for topic, reader in readers.items()]):
                    self._settled.set()
