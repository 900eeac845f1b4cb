"""Lets each pod run for as long as it did in the log, whenever it starts.

Otherwise a pod that waits longer would run for less, and a policy could gain by making pods wait.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeGuard

from connectors.logs.records import Record
from streams.model.events import end_of
from streams.model.fields import Json, dig
from streams.model.pod import bound_node, metadata_text
from streams.model.tenure import was_evicted
from streams.simulation.api_server import stable_uid
from streams.simulation.timeline import EndOfInstant, Step


class RunningTime(NamedTuple):
    length: int
    phase: object  # in which the pod ended


def with_distinct_uids(timeline: Iterable[Step]) -> Iterator[Step]:
    """A pod may now outlive the start of the next that has its name or UID, so the two must be told apart."""
    living: dict[tuple[str, str], str] = {}  # the recorded UID, by name
    lives: Counter[str] = Counter()  # that have begun, by recorded UID
    ended: set[str] = set()
    for step in timeline:
        if not _is_about_a_pod(step):
            yield step
            continue
        name, given = _name(step.item), metadata_text(step.item, "uid")
        uid = living[name] = given or (step.type != "ADDED" and living.get(name)) or stable_uid(*name)
        if _is_an_end(step):
            ended.add(uid)
        elif uid in ended:
            ended.remove(uid)
            lives[uid] += 1
        distinct = f"{uid}-{lives[uid]}" if lives[uid] else uid
        if distinct != _uid(step.item):
            step = step._replace(item=step.item | {"metadata": step.item["metadata"] | {"uid": distinct}})
        yield step


class Stopwatch:
    """Learns from a log how long its pods ran."""

    def __init__(self) -> None:
        self.bindings = 0  # of pods that were seen pending
        self.evicted: set[str] = set()
        self.seen_bound = self.untimed_ends = 0
        self.untimed = True
        self._pending_since: dict[str, int] = {}
        self._bound_since: dict[str, int | None] = {}  # None if it was first seen bound
        self._ran: dict[str, RunningTime] = {}
        self._lived: dict[str, RunningTime] = {}  # of the pods that were never bound

    def running_times(self) -> dict[str, RunningTime]:
        """By UID. In a log that records no bindings, a pod's life is its running time."""
        return self._ran if self.bindings else self._lived

    def watch(self, timeline: Iterable[Step]) -> Iterator[Step]:
        seen: list[tuple[str, bool, bool, bool, object]] = []
        for step in timeline:
            if isinstance(step, EndOfInstant):
                for each in seen:
                    self._note(step.time, *each)
                seen = []
            elif _is_about_a_pod(step):
                uid, item = _uid(step.item), step.item
                seen.append((uid, bool(bound_node(item)), _is_an_end(step), step.time is not None, _phase(item)))
                if was_evicted(item):
                    self.evicted.add(uid)
            yield step

    def _note(self, now: int, uid: str, bound: bool, ends: bool, timed: bool, phase: object) -> None:
        self.untimed &= not timed
        if bound and uid not in self._bound_since:
            was_pending = self._pending_since.pop(uid, None) is not None
            self._bound_since[uid] = now if was_pending else None
            self.bindings += was_pending
            self.seen_bound += not (was_pending or ends)
        elif not ends and uid not in self._bound_since:
            self._pending_since.setdefault(uid, now)
        if not ends:
            return
        for starts, times in ((self._bound_since, self._ran), (self._pending_since, self._lived)):
            if (since := starts.pop(uid, None)) is None:
                continue
            if timed:
                times[uid] = RunningTime(now - since, phase)
            else:
                self.untimed_ends += 1


class Runners:
    """Ends the pods of one replay. One that is evicted runs for the rest of its time when it is placed again."""

    def __init__(self, times: Mapping[str, RunningTime]) -> None:
        self._times = times
        self._left: dict[str, int] = {}  # of those that were evicted
        self._ends_at: dict[str, int] = {}
        self._ends: list[tuple[int, str]] = []  # a heap, in which an eviction leaves a stale entry
        self._over: set[str] = set()

    @property
    def due(self) -> int | None:
        while self._ends and self._ends_at.get(self._ends[0][1]) != self._ends[0][0]:
            heapq.heappop(self._ends)
        return self._ends[0][0] if self._ends else None

    def without_ends(self, timeline: Iterable[Step]) -> Iterator[Step]:
        for step in timeline:
            if not (_is_about_a_pod(step) and self._withholds(step)):
                yield step

    def _withholds(self, record: Record) -> bool:
        uid, is_ending = _uid(record.item), _is_an_end(record) or dig(record.item, "metadata", "deletionTimestamp")
        return uid in self._times and bool(is_ending or uid in self._over)

    def start(self, uid: str, now: int) -> None:
        if uid in self._times:
            self._ends_at[uid] = now + self._left.pop(uid, self._times[uid].length)
            heapq.heappush(self._ends, (self._ends_at[uid], uid))

    def pause(self, uid: str, now: int) -> None:
        if uid in self._ends_at:
            self._left[uid] = self._ends_at.pop(uid) - now

    def take_ends(self, now: int) -> Iterator[Record]:
        while (due := self.due) is not None and due <= now:
            _, uid = heapq.heappop(self._ends)
            del self._ends_at[uid]
            self._over.add(uid)
            item = {"kind": "Pod", "metadata": {"uid": uid}, "status": {"phase": self._times[uid].phase}}
            yield Record("", 0, "DELETED", None, item)


def _is_about_a_pod(step: Step) -> TypeGuard[Record]:
    return isinstance(step, Record) and step.item["kind"] == "Pod" and isinstance(step.item.get("metadata"), dict)


def _is_an_end(record: Record) -> bool:
    return end_of("", record.item, record.type == "DELETED") is not None


def _phase(item: Json) -> object:
    return dig(item, "status", "phase")


def _name(item: Json) -> tuple[str, str]:
    return metadata_text(item, "namespace") or "default", metadata_text(item, "name")


def _uid(item: Json) -> str:
    return metadata_text(item, "uid") or stable_uid(*_name(item))
