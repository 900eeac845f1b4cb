"""One forecast: a copy of the engine, whose pods end and arrive as time goes on."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from streams.allocation import CLAIM_PREFIX, Engine, PodInfo, State
from streams.inspection.estimates.arrivals import can_be_copied, successor_of
from streams.inspection.estimates.estimate import ARRIVALS, PAST_RUNS, TERMINATIONS
from streams.inspection.estimates.lengths import Draw, RunLengths, has_accelerators
from streams.model import Decision, Pod
from streams.model.dra.claims import ResourceClaim
from streams.model.events import PodEnded
from streams.model.instants import SECOND, microseconds

_TIMERS_ALONE = 86_400 * SECOND  # for how long after the last end the engine's timers may still start a pod
_QUIET = 3 * 3600 * SECOND
_PODS_NAMED = 8
_TIME_BITS = 5  # A drawn time is rounded by up to 3% of how far off it is, so that many events share an instant.
# An event counts 1, and an instant counts more for each bucket of the queue.
_WORK_OF_A_DECISION, _WORK_OF_AN_INSTANT = 3, 8


class PlannedEnd(NamedTuple):
    time: int
    uid: str
    basis: str


class Start(NamedTuple):
    time: int
    node: str
    after: tuple[str, ...]
    rests_on: frozenset[str]


class Starts(NamedTuple):
    starts: dict[str, Start]  # by UID
    has_run_out: bool  # of work, so later starts are not known


def departure_of(info: PodInfo, engine: Engine, lengths: RunLengths, now: int, draw: Draw) -> PlannedEnd | None:
    """For a pod that takes up room."""
    pod = info.pod
    if pod.terminating:
        is_stuck = now >= pod.lifecycle.ends_at + microseconds(engine.policy.descheduler.move_timeout)
        return None if is_stuck else PlannedEnd(pod.lifecycle.ends_at, pod.uid, TERMINATIONS)
    if pod.uid in engine.state.victims:
        return PlannedEnd(now + pod.lifecycle.grace_seconds * SECOND, pod.uid, TERMINATIONS)
    length = lengths.of(pod, info.started_at, now, draw)
    return length and PlannedEnd(info.started_at + length.time, pod.uid, length.basis)


def placed_pods(state: State) -> list[PodInfo]:
    return [state.pods[uid] for uid in state.ledger.residents if uid in state.pods]


def end_pods(engine: Engine, uids: Iterable[str]) -> None:
    """It also does what the resource claim controller then would."""
    state = engine.state
    for uid in uids:
        engine.apply(PodEnded(uid, "finished", succeeded=not state.is_leaving(state.pods[uid].pod)))
    for uid in sorted(state.ledger.terminating) if state.ledger.claims.users else ():
        if isinstance(claim := state.objects.by_uid.get(uid.removeprefix(CLAIM_PREFIX)), ResourceClaim):
            engine.apply(replace(claim, allocation=None, consumers=()))


class Future:
    def __init__(self, engine: Engine, now: int, lengths: RunLengths, draw: Draw, arrivals: Iterator[Pod]) -> None:
        """It takes the engine over."""
        self._engine, self._now, self._lengths, self._draw = engine, now, lengths, draw
        self._starts: dict[str, Start] = {}  # by UID, of the pods that were there at first
        self._work = 0
        self._real = set(engine.state.pods)
        self._arrivals, self._next_arrival = arrivals, next(arrivals, None)
        self._departures: list[PlannedEnd] = []  # a heap
        # The keys of these two are a node, and whether the pods had accelerators.
        self._left: defaultdict[tuple[str, bool], list[str]] = defaultdict(list)  # the names of those that left it
        self._bases: defaultdict[tuple[str, bool], set[str]] = defaultdict(set)  # what their ends rested on
        self._latest_bases: set[str] = set()  # likewise for the latest ends, which may have freed quota
        self._overtaken: set[str] = set()
        self._origin = self._last_event = now
        for info in placed_pods(engine.state):
            self._plan_departure(info)

    def run(self, wanted: Collection[str], most_work: int) -> Starts:
        """Goes on until the pods with these UIDs have started, or nothing more will happen, or the work is done."""
        waiting = set(wanted)
        while True:
            self._apply_events()
            self._settle()
            waiting -= {uid for uid in waiting if uid in self._starts}
            if not waiting or (time := self._next_time()) is None:
                return Starts(self._starts, has_run_out=False)
            if self._work >= most_work:
                return Starts(self._starts, has_run_out=True)
            self._now = max(self._now, time)

    def _settle(self) -> None:
        engine, decisions = self._engine, list[Decision]()
        self._work += _WORK_OF_AN_INSTANT + len(engine.state.queue.buckets())
        while engine.busy or ((timer := engine.next_timer) is not None and timer <= self._now):
            decisions += engine.tick(self._now)
        for decision in decisions:
            if decision.type in ("reserve", "evict") and (info := engine.state.pods.get(decision.uid)):
                self._plan_departure(info)
                self._work += _WORK_OF_A_DECISION
        self._note_starts([decision for decision in decisions if decision.type == "reserve"])

    def _next_time(self) -> int | None:
        times = [self._departures[0].time] if self._departures else []
        times += [self._rounded(self._next_arrival.created)] if self._next_arrival else []
        if (timer := self._engine.next_timer) is not None and (times or timer <= self._last_event + _TIMERS_ALONE):
            # Some timers repeat. In a long quiet spell they may fire a little late, or they would use up the work.
            times.append(max(timer, self._now + (self._now - self._last_event - _QUIET) // 16))
        return min(times, default=None)

    def _plan_departure(self, info: PodInfo) -> None:
        if not (departure := departure_of(info, self._engine, self._lengths, self._now, self._draw)):
            return
        if departure.basis == PAST_RUNS:
            time, end = self._rounded(departure.time), self._engine.state.run_times.end_of(departure.uid, self._now)
            departure = departure._replace(time=min(time, end.time) if end and end.is_declared else time)
        heapq.heappush(self._departures, departure)

    def _rounded(self, time: int) -> int:
        seconds = (time - self._origin) // SECOND
        step = 1 << max(0, seconds.bit_length() - _TIME_BITS)
        return self._origin + (seconds + step // 2) // step * step * SECOND

    def _apply_events(self) -> None:
        engine, state, ending = self._engine, self._engine.state, dict[str, str]()
        while self._departures and self._departures[0].time <= self._now:
            if (departure := heapq.heappop(self._departures)).uid in state.ledger.residents:
                ending.setdefault(departure.uid, departure.basis)
        arriving = [self._replacement_for(uid) for uid in ending if uid in state.victims]
        while self._next_arrival and self._rounded(self._next_arrival.created) <= self._now:
            arriving.append(self._next_arrival)
            self._next_arrival = next(self._arrivals, None)
        for uid, basis in ending.items():
            resident = state.ledger.residents[uid]
            self._bases[key := (resident.node, has_accelerators(resident.pod, state))].add(basis)
            self._left[key] += [resident.pod.full_name] if uid in self._real else []
        end_pods(engine, ending)
        for pod in filter(None, arriving):
            engine.apply(pod)
        if ending or arriving:
            self._last_event, self._latest_bases = self._now, set(ending.values()) or self._latest_bases
            self._work += len(ending) + len(arriving)

    def _replacement_for(self, uid: str) -> Pod | None:
        """An evicted pod's controller makes a new one, which may go ahead of pods that wait now."""
        state = self._engine.state
        pod = state.pods[uid].pod
        comes_back = pod.lifecycle.controller_kind and can_be_copied(pod, state)
        return successor_of(state.pods[uid], self._now, state) if comes_back else None

    def _note_starts(self, reserves: list[Decision]) -> None:
        state, units = self._engine.state, defaultdict(list)
        for each in reserves:
            if each.uid in self._real:
                units[each.gang or each.uid].append(each)
            else:
                self._overtaken = {ARRIVALS}
        for members in units.values():
            nodes = sorted({(each.node or "", has_accelerators(state.pods[each.uid].pod, state)) for each in members})
            after = tuple(name for node in nodes for name in reversed(self._left[node][-_PODS_NAMED:]))
            rests_on = frozenset().union(self._latest_bases, self._overtaken, *(self._bases[node] for node in nodes))
            for each in members:
                self._starts.setdefault(each.uid, Start(self._now, each.node or "", after[:_PODS_NAMED], rests_on))
