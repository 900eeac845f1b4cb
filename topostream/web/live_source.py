"""A running pipeline, as its topics show it. If they cannot be read, it keeps the last state and gives its age."""

import asyncio
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from time import monotonic

import orjson

from connectors.topics.messages import STATE
from connectors.topics.store import TopicStore
from streams.agents.clock import now, now_in
from streams.allocation import Engine
from streams.inspection.all_partitions import engine_with
from streams.inspection.auditor import Auditor
from streams.inspection.cluster_map import ClusterMap
from streams.inspection.estimates.estimate import Estimate
from streams.inspection.explainer import NoSuchPod, explain, pod_named, with_estimate
from streams.inspection.explanation import Explanation
from streams.inspection.flaws import Flaw
from streams.journal.complaints import complaints_in
from streams.model import Invalid, Json
from streams.model.instants import SECOND, format_time
from streams.steps.heartbeats import Freshness
from streams.steps.state_mirror import RawRows
from topostream.auditing import Audit, audit_of
from topostream.summary import MOST_LISTED
from topostream.web.findings import Findings, with_the_untimed
from topostream.web.paced_forecast import Paced, PacedForecast
from topostream.web.sources import Listed, NotReady, map_of
from topostream.web.topic_reading import TopicReading

_FIRST_WAIT_SECONDS = 5
_PAST_FINDINGS = 2000
_NOISE = re.compile(r"\[Errno -?\d+\] | ssl:<.*?>")  # in the libraries' messages


class _LoadedState:
    """What the answers are made from. It is dropped with its reading."""

    def __init__(self, reading: TopicReading) -> None:
        self.reading, self.view = reading, reading.view
        self.auditor, self.forecast = Auditor(self.view.engine), PacedForecast()
        self.stranded = Paced[list[tuple[str, Flaw]]]()
        self.drawing: ClusterMap | None = None

    def load(self, rows: Mapping[int, RawRows], time: int) -> None:
        self.view.load(rows)
        self.auditor.follow(engine := self.view.engine)
        self.auditor.add(time // SECOND * SECOND, engine.rows.take_changed_keys())
        self.auditor.forget(_PAST_FINDINGS)


class LiveSource:
    """Reads nothing until the first request, so that a worker whose page nobody opens pays nothing for it."""

    def __init__(self, store: TopicStore, outages: Callable[[], list[str]] = list) -> None:
        """`outages` are those of the worker in this process, if there is one."""
        self._store, self._outages = store, outages
        self._reading: TopicReading | None = None
        self._loaded: _LoadedState | None = None  # It may be of an earlier reading.
        # The answers are made in threads, which may not ask the store or the reading.
        self._about: Json = {}
        self._time = 0

    def status(self) -> Json:
        return self._described(reading := self._attended(), self._freshness(reading))

    async def catch_up(self) -> None:
        reading = self._attended()
        if not self._loaded:
            with suppress(TimeoutError):
                await asyncio.wait_for(reading.settled.wait(), _FIRST_WAIT_SECONDS)
        if not reading.trouble and not (self._loaded and self._loaded.reading is reading):
            self._loaded = _LoadedState(reading)
        as_of, why_stale = freshness = self._freshness(reading)
        self._about = self._described(reading, freshness)
        if not (loaded := self._loaded):
            raise NotReady(self._about["warning"])
        self._time = as_of if why_stale and as_of is not None else now_in(loaded.view.simulated)
        try:
            await asyncio.to_thread(loaded.load, loaded.view.take_rows(), self._time)
        except Invalid as error:
            self._loaded = None
            reading.fail(f"the topic {self._store.name(STATE)} cannot be used: {error}")
            raise NotReady(reading.trouble) from None

    async def aclose(self) -> None:
        if self._reading:
            self._reading.task.cancel()
            await asyncio.wait([self._reading.task])

    def about(self) -> Json:
        return self._about

    def at(self, _: int | None) -> tuple[Engine, int]:
        return self._current.view.engine, self._time

    def engines(self, _: int | None) -> list[Engine]:
        return self._current.view.engines()

    def drawing(self, _: int | None) -> ClusterMap:
        loaded = self._current
        loaded.drawing = map_of(loaded.view.engine, not self._about["simulated"], loaded.drawing)
        return loaded.drawing

    def findings(self, _: int | None, with_stranded: bool) -> Findings:
        auditor, engine = self._current.auditor, self._current.view.engine
        stranded = self._current.stranded(lambda: list(auditor.stranded(engine))) if with_stranded else []
        problems = list(complaints_in(engine))
        problems += self._current.reading.dead_letters.in_words(set(problems))  # An unreadable object has one too.
        shown = with_the_untimed(auditor.followed(), engine, stranded)
        return Findings(shown, [], problems[:MOST_LISTED], len(problems))

    def audit(self, _: int | None) -> Audit:
        engine, time = self.at(None)
        return replace(audit_of(engine, self._current.auditor, (), (time, time)), from_files=False)

    def explain(self, pod: str, _: int | None, estimates: bool) -> Explanation:
        cluster, time = self.at(None)
        try:
            uid = pod_named(cluster, pod).pod.uid
        except NoSuchPod:
            self._refuse_if_ended(pod)
            raise
        engine, is_live = engine_with(self.engines(None), uid), not self._about["simulated"]
        found = explain(engine, engine.state.pods[uid], time, is_live=is_live, cluster=cluster)
        return with_estimate(found, engine, time, lambda *_: self.estimates({uid}, None)) if estimates else found

    def estimates(self, uids: Collection[str], _: int | None) -> dict[str, Estimate]:
        return self._current.forecast(self.engines(None), self._time, uids)

    def decisions(self, _: int | None) -> Iterable[Listed]:
        first = simulated.cue.first_decision if (simulated := self._current.view.simulated) else 0
        return (each for _, offset, each in reversed(self._current.reading.recent) if offset >= first)

    def timeline(self) -> list[Json]:
        return []

    @property
    def _current(self) -> _LoadedState:
        assert self._loaded, "`catch_up` comes first"
        return self._loaded

    def _attended(self) -> TopicReading:
        """Keeps the reading going, or starts a new one."""
        if not (reading := self._reading) or reading.is_over:
            reading = self._reading = TopicReading(self._store, reading.trouble if reading else "")
            reading.task.add_done_callback(self._let_go)
        reading.asked_at = monotonic()
        return reading

    def _let_go(self, task: asyncio.Task[None]) -> None:
        """Frees the state once nobody asks any more."""
        if self._reading and self._reading.task is task and not self._reading.trouble:
            self._reading = self._loaded = None

    def _on_show(self, reading: TopicReading) -> TopicReading:
        """The last state stays on the page until a new reading has caught up."""
        return self._loaded.reading if reading.trouble and self._loaded else reading

    def _freshness(self, reading: TopicReading) -> Freshness:
        """The cause is the most exact one that we know."""
        store = self._store
        as_of, why_stale = self._on_show(reading).view.freshness(len(store.partitions), now())
        if store.outage.cause or reading.trouble:
            as_of = as_of if self._loaded or not reading.trouble else None
            return Freshness(as_of, str(store.outage) if store.outage.cause else reading.trouble)
        return Freshness(as_of, why_stale and ("; ".join(self._outages()) or store.why_stale() or why_stale))

    def _described(self, reading: TopicReading, freshness: Freshness) -> Json:
        shown, (as_of, why_stale) = self._on_show(reading), freshness
        return {
            "mode": "live",
            "source": self._store.name("*"),
            "start": None,
            "end": None,
            "version": shown.version,
            "simulated": bool(shown.view.simulated),
            "as_of": None if as_of is None else format_time(as_of // SECOND * SECOND),
            "warning": why_stale and _NOISE.sub("", why_stale),
        }

    def _refuse_if_ended(self, pod: str) -> None:
        about = (orjson.loads(line) for words, line in self.decisions(None) if pod.lower() in words)
        if last := next((each for each in about if each["pod"] == pod), None):
            what = " ".join(filter(None, (last["type"], last.get("node") and f"on {last['node']}")))
            reason = f" ({last['reason']})" if last.get("reason") else ""
            raise NoSuchPod(f"{pod} has ended; its last decision was {what}{reason}, at {last['time']}") from None
