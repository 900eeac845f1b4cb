"""Follows the replay of one size of cluster, to see whether a pod waits too long."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from streams.allocation import Engine
from streams.inspection.scorecard import PodWait, Scorecard
from streams.inspection.trend import GPU_TOTAL, GPU_USED, Trend, figures_of, percent
from streams.replay.instant import Instant


class Waited(NamedTuple):
    name: str
    length: int
    started: bool
    is_waiting: bool  # when the replay ended
    message: str  # why, as it was last told


@dataclass(slots=True)
class Goal:
    max_wait: int
    must_start: bool  # a pod that still waits at the end has waited too long, however short a time that is
    # By UID, the limits of pods that wait too long however many nodes there are. None is no limit.
    excused: dict[str, int | None] = field(default_factory=dict)

    def limit_of(self, uid: str) -> int | None:
        return self.excused.get(uid, self.max_wait)

    def late_in(self, attempt: "SizeAttempt") -> list[str]:
        must_start = self.must_start and attempt.stopped_at is None
        limits = ((uid, wait, self.limit_of(uid)) for uid, wait in attempt.waits.items())
        return [
            uid
            for uid, wait, limit in limits
            if limit is not None and (wait.length > limit or (must_start and wait.is_waiting))
        ]


class SizeAttempt(NamedTuple):
    waits: dict[str, Waited]  # by UID; a pod that started at once is not here
    at_once: list[str]  # the UIDs of those
    stopped_at: int | None  # None if it ran to the end
    has_nodes_to_spare: bool  # more nodes would change nothing, since enough of them were never used
    gpu_mean_percent: float


def attempt(engine: Engine, instants: Iterable[Instant], goal: Goal, spare: set[str], stops_early: bool) -> SizeAttempt:
    """`spare` are the nodes that are like one more. While enough are unused, a late pod does not stop the replay."""
    card, trend, watch = Scorecard(engine.state.plugins, counts_bound=False), Trend(), _Watch(goal)
    unused, messages, now, stopped_at = set(spare), dict[str, str](), 0, None
    for instant in instants:
        now = instant.time
        trend.add(now, figures_of(engine))
        card.note_sightings(instant.sightings, instant.replacements)
        for decision in instant.decisions:
            if decision.type == "reserve":
                card.note_start(decision.uid)
                unused.discard(decision.node or "")
            elif decision.type == "unschedulable":
                messages[decision.pod] = decision.message or ""
        watch.add(now, card.add(engine, now, instant.changed))
        if stops_early and watch.late and len(unused) < watch.nodes_wanted:
            stopped_at = now
            break
    watch.count_gangs()
    waits = {
        each.uid: Waited(each.name, each.until(now), each.started, each.since is not None, messages.get(each.name, ""))
        for each in card.waits
        if each.length or each.since is not None
    }
    at_once = [each.uid for each in card.waits if each.uid not in waits]
    use = percent(trend.mean(GPU_USED), trend.mean(GPU_TOTAL))
    return SizeAttempt(waits, at_once, stopped_at, len(unused) >= watch.nodes_wanted, use)


class _Watch:
    """Notices a late pod at the first instant after its time is up."""

    def __init__(self, goal: Goal) -> None:
        self.late: set[str] = set()
        self.nodes_wanted = 1  # the most empty nodes that the late pods could have needed to start
        self._goal = goal
        self._waiting: dict[str, PodWait] = {}
        self._deadlines: list[tuple[int, str]] = []  # a heap; a pod that has started leaves a stale entry

    def add(self, now: int, touched: list[PodWait]) -> None:
        due = list(touched)
        while self._deadlines and self._deadlines[0][0] < now:
            due += filter(None, [self._waiting.get(heapq.heappop(self._deadlines)[1])])
        limited = [(each, limit) for each in due if (limit := self._goal.limit_of(each.uid)) is not None]
        late = [each for each, limit in limited if each.until(now) > limit and each.uid not in self.late]
        self.late.update(each.uid for each in late)
        if any(each.is_in_gang for each in late):
            self.count_gangs()
        for each, limit in limited:
            if each.since is None:
                self._waiting.pop(each.uid, None)
            elif each.uid not in self._waiting:
                self._waiting[each.uid] = each
                heapq.heappush(self._deadlines, (now + limit - each.until(now), each.uid))

    def count_gangs(self) -> None:
        """Each waiting member of a gang may need a node of its own."""
        self.nodes_wanted = max(self.nodes_wanted, sum(each.is_in_gang for each in self._waiting.values()))
