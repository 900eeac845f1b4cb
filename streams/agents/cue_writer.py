"""The simulator's side of the topics: it sends each step with its cue, and waits until the roles have followed it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from time import monotonic

from connectors.kubernetes.changes import Change
from connectors.topics import messages
from connectors.topics.messages import DECISIONS, STATE, TOPIC_OF_KIND, Outgoing, mark_record, topic_kind
from connectors.topics.mirror import objects_in, topic_records
from connectors.topics.store import Reader, TopicStore, Writer
from connectors.trouble import Misconfigured, log
from streams.agents.connectors import new_term
from streams.journal.player import recorded_policy
from streams.model import Decision, Policy
from streams.model.instants import SECOND, format_time
from streams.replay.remote import Reply
from streams.steps import checkpoint
from streams.steps.cues import TERM_PREFIX, Action, Cue, Simulated, cue_in

_CLOCK_SECONDS = 0.5  # how often the clock moves during a pause
_PATIENCE_SECONDS = 30  # after this long we say which roles we are waiting for


class CueWriter:
    def __init__(
        self, store: TopicStore, writer: Writer, state: Reader, decisions: Reader, speed: float | None
    ) -> None:
        self._store, self._writer, self._state, self._decisions, self._speed = store, writer, state, decisions, speed
        self._cue = Cue(0, "wait", 0, 0, 0)  # the latest
        self._policy = Policy()  # the allocation agent's, which it writes when a simulation begins
        self._term, self._decisions_read = "", 0
        self._earlier: tuple[int, list[Change]] = 0, []
        self._due = 0.0  # when the latest cue was due, by `monotonic`

    async def check_topics(self) -> None:
        self._earlier = await _earlier_simulation(self._store)

    @property
    def time(self) -> int:
        return self._cue.time

    async def send(self, action: Action, now: int, changes: Sequence[Change] = ()) -> Reply:
        if not self._term:
            await self._begin(now)
        await self._pause_until(now)
        if now != self.time and any(item["kind"] != "Pod" for _, item in changes):
            await self._step("wait", now)  # Other topics may be read before the cue, and must get its time.
        reached = await self._step(action, now, changes)
        decisions: list[Decision] = []
        while self._decisions_read + len(decisions) < reached.decisions_made:
            decisions += (Decision.from_json(each.value or b"") for each in await self._decisions.batch())
        self._decisions_read += len(decisions)
        wake_at = reached.round_end.wake_at if reached.round_end else None
        return Reply(decisions, reached.next_step, wake_at, self._policy)

    async def policy_change(self) -> None:
        before = self._policy
        while self._policy == before:
            await self._read_state()

    async def _begin(self, now: int) -> None:
        """Clears away an earlier simulation."""
        (last, leftovers), self._earlier = self._earlier, (0, [])
        ends = await self._store.spans_in(0, (STATE, DECISIONS))
        self._state.seek({0: ends[STATE].stop})
        self._cue = Cue(last, "wait", now, simulation=0, first_decision=ends[DECISIONS].stop)
        await self._step("wait", now, leftovers, is_new_term=True)
        # An earlier simulation may have been deciding until now.
        first = (await self._store.spans_in(0, [DECISIONS]))[DECISIONS].stop
        self._cue = replace(self._cue, simulation=self._cue.number + 1, first_decision=first)
        await self._step("begin", now)
        self._due = monotonic()
        self._decisions.seek({0: self._cue.first_decision})

    async def _pause_until(self, now: int) -> None:
        if not self._speed or now <= self.time:
            return
        # Deciding takes a part of the pause. But time that was lost, as in an outage, is not made up for.
        due = self._due = max(self._due, monotonic() - _CLOCK_SECONDS) + (now - self.time) / SECOND / self._speed
        while due - monotonic() > _CLOCK_SECONDS:
            await asyncio.sleep(_CLOCK_SECONDS)
            shown = (now - int(max(0, due - monotonic()) * self._speed * SECOND)) // SECOND * SECOND
            if shown > self.time:
                await self._step("wait", shown)
        await asyncio.sleep(due - monotonic())

    async def _step(
        self, action: Action, now: int, changes: Sequence[Change] = (), is_new_term: bool = False
    ) -> Simulated:
        self._cue = cue = replace(self._cue, number=self._cue.number + 1, action=action, time=now)
        await self._writer.send(self._records(changes, is_new_term))
        warn_at = monotonic() + _PATIENCE_SECONDS
        while not ((reached := await self._read_state()) and reached.cue == cue and reached.is_done):
            if action == "round" and not self._policy.descheduler.strategies:
                return await self._step("wait", now)  # The policy has changed, and the descheduler is off.
            if monotonic() > warn_at:
                roles = "descheduler and allocation" if action == "round" else "topology and allocation"
                log.warning("the simulation is still waiting for the %s roles; does a worker have them?", roles)
                warn_at = float("inf")
        return reached

    def _records(self, changes: Sequence[Change], is_new_term: bool) -> list[Outgoing]:
        """A new term makes the engine wait for every topic, also for what passes through the topology agent."""
        by_kind, time = defaultdict[str, list[Change]](list), format_time(self.time)
        for change in changes:
            by_kind[topic_kind(change[1])].append(change)
        if is_new_term := is_new_term or bool(by_kind.keys() - {"Pod"}):
            self._term = TERM_PREFIX + new_term()
        records = [self._cue.in_mark(self._term, False)] if changes else []
        for kind in by_kind:
            records += topic_records(kind, by_kind[kind], time)
        records += (
            mark_record(kind, self._term, True, time) for kind in TOPIC_OF_KIND if is_new_term and kind != "Pod"
        )
        return [*records, self._cue.in_mark(self._term, True)]

    async def _read_state(self) -> Simulated | None:
        reached = None
        for message in await self._state.batch():
            if message.key == checkpoint.KEY and message.value:
                reached = checkpoint.read_checkpoint(messages.json_object(message)).simulated
            elif message.key == checkpoint.POLICY_KEY and message.value:
                self._policy = recorded_policy(messages.json_object(message))
        return reached


@asynccontextmanager
async def open_cue_writer(store: TopicStore, speed: float | None) -> AsyncIterator[CueWriter]:
    async with store.writer() as writer, store.reader(STATE, [0]) as state, store.reader(DECISIONS, [0]) as decisions:
        await (cues := CueWriter(store, writer, state, decisions, speed)).check_topics()
        yield cues


async def _earlier_simulation(store: TopicStore) -> tuple[int, list[Change]]:
    """The number of its last cue, and the deletions that clear it away."""
    tables = {topic: (await store.latest_by_key(topic))[0] for topic in {*TOPIC_OF_KIND.values()}}
    marks = [each for table in tables.values() for each in table.values() if messages.is_mark(each.key)]
    if not all(messages.read_mark(each).term.startswith(TERM_PREFIX) for each in marks):
        raise Misconfigured(f"the topics {store.name('*')} hold a real cluster; simulate under another --prefix")
    if len(store.partitions) > 1:
        raise Misconfigured("--simulate needs topics with one partition; use another --prefix")
    items = (item for kind, topic in TOPIC_OF_KIND.items() for _, item in objects_in(tables[topic], kind, {}))
    last = max((cue.number for cue in map(cue_in, marks) if cue), default=0)
    return last, [("DELETED", item) for item in items]
