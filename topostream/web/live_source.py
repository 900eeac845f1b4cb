"""A running pipeline, as its `state` and `decisions` topics show it."""

import asyncio
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from operator import itemgetter

from connectors.topics.messages import DECISIONS, STATE, Incoming
from connectors.topics.store import TopicsGone, TopicStore
from connectors.trouble import Misconfigured, described, first_cause
from streams.agents.clock import now_in
from streams.allocation import Engine
from streams.inspection.cluster_map import ClusterMap
from streams.inspection.estimates.estimate import Estimate
from streams.inspection.explainer import explain, pod_named, with_estimate
from streams.inspection.explanation import Explanation
from streams.model import Decision, Invalid, Json
from streams.steps.state_mirror import StateView
from topostream.web.paced_forecast import PacedForecast
from topostream.web.sources import Listed, NotReady, listed, map_of

RECENT_DECISIONS = 2000

_IDLE_SECONDS = 600  # after this long with no request, the topics are no longer read
_FIRST_WAIT_SECONDS = 5

_Recent = tuple[float, int, Listed]  # with the record's time and offset


class _Following:
    """One period of reading the topics. What it has read is dropped when it ends."""

    def __init__(self, store: TopicStore) -> None:
        self.view, self.settled, self.asked_at = StateView(), asyncio.Event(), time.monotonic()
        self.recent: list[_Recent] = []  # replaced whole, so threads can read it
        self.drawing: ClusterMap | None = None
        self.forecast = PacedForecast()
        self.is_over, self.trouble = False, ""
        self._store = store
        self.task = asyncio.create_task(self._follow())

    def fail(self, trouble: str) -> None:
        self.is_over, self.trouble = True, trouble
        self.settled.set()

    async def _follow(self) -> None:
        try:
            await self._store.reach(once=True)
            await self._store.require(STATE)
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(self._store.watch([STATE, DECISIONS]))
                await self._read()
                watching.cancel()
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
                self.view.take(await state.batch(wait_ms=0 if batch else 200))
                if await state.has_reached(spans[STATE]) and await decisions.has_reached(spans[DECISIONS]):
                    self.settled.set()
            self.is_over = True


def _listed(batch: list[Incoming]) -> Iterator[_Recent]:
    for message in batch:
        with suppress(ValueError):  # The binder reports a bad decision.
            value = message.value or b""
            yield message.timestamp, message.offset, listed(Decision.from_json(value), value)


class LiveSource:
    """Reads nothing until the first request, so that a worker whose page nobody opens pays nothing for it."""

    def __init__(self, store: TopicStore) -> None:
        self._store, self._version = store, 0
        self._following: _Following | None = None
        self._stale: str | None = None  # The answers are made in threads, which may not ask the store.

    async def catch_up(self) -> None:
        if not self._following or self._following.is_over:
            self._following = _Following(self._store)
            self._following.task.add_done_callback(self._let_go)
        following = self._following
        following.asked_at = time.monotonic()
        with suppress(TimeoutError):
            await asyncio.wait_for(following.settled.wait(), _FIRST_WAIT_SECONDS)
        try:
            if following.settled.is_set() and not following.trouble:
                self._version, self._stale = following.view.version, self._store.why_stale()
                await asyncio.to_thread(following.view.load, following.view.take_rows())
        except Invalid as error:
            following.fail(f"the topic {self._store.name(STATE)} cannot be used: {error}")
        if following.trouble or not following.settled.is_set():
            raise NotReady(following.trouble or self._outage() or "reading the state topic")

    async def aclose(self) -> None:
        if self._following:
            self._following.task.cancel()
            await asyncio.wait([self._following.task])

    def about(self) -> Json:
        is_simulated = bool(self._current.view.simulated)
        is_synced = self._current.view.freshness(len(self._store.partitions), 0).as_of is not None
        return {
            "mode": "live",
            "source": self._store.name("*"),
            "start": None,
            "end": None,
            "version": self._version,
            "simulated": is_simulated,
            "warning": self._outage() or (None if is_synced else "the connectors have not synced the cluster yet"),
        }

    def at(self, _: int | None) -> tuple[Engine, int]:
        return self._current.view.engine, now_in(self._current.view.simulated)

    def drawing(self, _: int | None) -> ClusterMap:
        following = self._current
        following.drawing = map_of(following.view.engine, following.drawing)
        return following.drawing

    def explain(self, pod: str, _: int | None, estimates: bool) -> Explanation:
        engine, time = self.at(None)
        found = explain(engine, pod_named(engine, pod), time)
        return with_estimate(found, engine, time, self._current.forecast) if estimates else found

    def estimates(self, uids: Collection[str], _: int | None) -> dict[str, Estimate]:
        return self._current.forecast(*self.at(None), uids)

    def decisions(self, _: int | None) -> Iterable[Listed]:
        first = simulated.cue.first_decision if (simulated := self._current.view.simulated) else 0
        return (each for _, offset, each in reversed(self._current.recent) if offset >= first)

    def timeline(self) -> list[Json]:
        return []

    @property
    def _current(self) -> _Following:
        if not (following := self._following):
            raise NotReady("reading the state topic")
        return following

    def _let_go(self, task: asyncio.Task[None]) -> None:
        if self._following and self._following.task is task:
            self._following = None

    def _outage(self) -> str | None:
        return str(self._store.outage) if self._store.outage.cause else self._stale
