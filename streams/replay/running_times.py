"""Lets each pod run for as long as it did in the log, whenever it starts.

Otherwise a pod that waits longer would run for less, and a policy could gain by making pods wait.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeGuard

from connectors.logs.records import Record
from streams.model import Json
from streams.model.dra.claims import RESOURCE_CLAIM_KIND
from streams.model.events import end_of
from streams.model.fields import dig
from streams.model.lifecycle import was_evicted
from streams.model.pod import bound_node, metadata_text, read_pod
from streams.replay.api_server import stable_uid
from streams.replay.timeline import EndOfInstant, Step

_Need = tuple[str, str]  # "claim", "resource claim" or "gang", and its full name


class RunningTime(NamedTuple):
    length: int
    phase: object  # the phase in which the pod ended


def with_distinct_uids(timeline: Iterable[Step]) -> Iterator[Step]:
    """Gives a reused name or UID a distinct UID, since a delayed pod may overlap with its successor."""
    living: dict[tuple[str, str], str] = {}  # the recorded UID, by name
    lives: Counter[str] = Counter()  # how many pods have had each recorded UID
    ended: set[str] = set()
    for step in timeline:
        if not is_about_a_pod(step):
            yield step
            continue
        name, given = _name(step.item), metadata_text(step.item, "uid")
        uid = living[name] = given or (step.type != "ADDED" and living.get(name)) or stable_uid(*name)
        if is_an_end(step):
            ended.add(uid)
        elif uid in ended:
            ended.remove(uid)
            lives[uid] += 1
        distinct = f"{uid}-{lives[uid]}" if lives[uid] else uid
        if distinct != pod_uid(step.item):
            step = step._replace(item=step.item | {"metadata": step.item["metadata"] | {"uid": distinct}})
        yield step


class Stopwatch:
    """Learns from a log how long its pods ran."""

    def __init__(self) -> None:
        self.bindings = 0  # how many pods went from pending to bound
        self.evicted: set[str] = set()
        self.seen_bound = self.untimed_ends = 0
        self.untimed = True
        self._pending_since: dict[str, int] = {}
        self._bound_since: dict[str, int | None] = {}  # None if it was terminating when first seen
        self._ran: dict[str, RunningTime] = {}
        self._lived: dict[str, RunningTime] = {}  # the lifetimes of pods that were never bound

    @property
    def has_seen_an_end(self) -> bool:
        return bool(self._ran or self._lived or self.untimed_ends)

    def running_times(self) -> dict[str, RunningTime]:
        """Running times by UID. If the log records no bindings, a pod's lifetime counts as its running time."""
        return self._ran if self.bindings else self._ran | self._lived

    def watch(self, timeline: Iterable[Step]) -> Iterator[Step]:
        seen: list[Record] = []
        for step in timeline:
            if isinstance(step, EndOfInstant):
                for each in seen:
                    self._note(step.time, each)
                seen = []
            elif is_about_a_pod(step):
                seen.append(step)
            yield step

    def _note(self, now: int, record: Record) -> None:
        item, ends, timed = record.item, is_an_end(record), record.time is not None
        uid, bound, phase = pod_uid(item), bound_node(item), _phase(item)
        if was_evicted(item):
            self.evicted.add(uid)
        self.untimed &= not timed
        if bound and uid not in self._bound_since:
            was_pending = self._pending_since.pop(uid, None) is not None
            self._bound_since[uid] = now if was_pending or not is_leaving(record) else None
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
    """Ends each pod of a replay when its running time is up. An evicted pod resumes with the time that it had left."""

    def __init__(self, times: Mapping[str, RunningTime]) -> None:
        self._times = times
        self._left: dict[str, int] = {}  # the time that each evicted pod has left
        self._ends_at: dict[str, int] = {}
        self._ends: list[tuple[int, str]] = []  # a heap; an eviction leaves a stale entry in it
        self._over: set[str] = set()
        self._needs: dict[str, set[_Need]] = {}  # the claims and PodGroups of each pod that has not ended
        self._put_off: dict[_Need, list[Record]] = {}
        self._allocated: set[_Need] = set()  # the resource claims that the log shows allocated

    @property
    def due(self) -> int | None:
        while self._ends and self._ends_at.get(self._ends[0][1]) != self._ends[0][0]:
            heapq.heappop(self._ends)
        return self._ends[0][0] if self._ends else None

    def without_ends(self, timeline: Iterable[Step]) -> Iterator[Step]:
        for step in timeline:
            if isinstance(step, Record) and (key := _need_met_by(step.item) or self._unallocated_claim(step)):
                yield from self._of_an_object(step, key)
            elif not (is_about_a_pod(step) and self._withholds(step)):
                yield step

    def _unallocated_claim(self, record: Record) -> _Need | None:
        """A log without bindings has such resource claims. The claim controller keeps those that were allocated."""
        if record.item["kind"] != RESOURCE_CLAIM_KIND:
            return None
        key = "resource claim", "/".join(_name(record.item))
        if record.type == "ADDED":
            self._allocated.discard(key)
        if dig(record.item, "status", "allocation"):
            self._allocated.add(key)
        return key if record.type == "ADDED" or key not in self._allocated else None

    def _withholds(self, record: Record) -> bool:
        uid = pod_uid(record.item)
        if uid not in self._times:
            return False
        if not (is_withheld := is_leaving(record) or uid in self._over):
            self._needs[uid] = _needs_of(record.item)
        return is_withheld

    def _is_needed(self, key: _Need) -> bool:
        return any(key in needs for needs in self._needs.values())

    def _of_an_object(self, record: Record, key: _Need) -> Iterator[Record]:
        """Delays the deletion of a PodGroup or claim until the pods that need it have ended, which may now be later."""
        if is_leaving(record) and self._is_needed(key):
            self._put_off.setdefault(key, []).append(record)
            return
        if record.type == "ADDED":  # A new object replaces the old one of that name.
            yield from self._put_off.pop(key, ())
        yield record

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
            for key in sorted(self._needs.pop(uid, set()) & self._put_off.keys()):
                yield from () if self._is_needed(key) else self._put_off.pop(key)


def _needs_of(item: Json) -> set[_Need]:
    pod = read_pod(item)
    claims = {("claim", f"{_name(item)[0]}/{mount.claim}") for mount in pod.mounts}
    claims |= {("resource claim", f"{_name(item)[0]}/{ref.claim}") for ref in pod.claim_refs if ref.claim}
    return claims | ({("gang", pod.gang.group.name)} if pod.gang and pod.gang.group else set())


def _need_met_by(item: Json) -> _Need | None:
    if item["kind"] == "PersistentVolume":
        return "claim", "/".join(_name({"metadata": dig(item, "spec", "claimRef")}))
    kind = {"PersistentVolumeClaim": "claim", "PodGroup": "gang", "Workload": "gang"}.get(item["kind"])
    return (kind, "/".join(_name(item))) if kind else None


def is_leaving(record: Record) -> bool:
    is_over = is_an_end(record) if record.item["kind"] == "Pod" else record.type == "DELETED"
    return is_over or bool(dig(record.item, "metadata", "deletionTimestamp"))


def is_about_a_pod(step: Step) -> TypeGuard[Record]:
    return isinstance(step, Record) and step.item["kind"] == "Pod" and isinstance(step.item.get("metadata"), dict)


def is_an_end(record: Record) -> bool:
    return end_of("", record.item, record.type == "DELETED") is not None


def _phase(item: Json) -> object:
    return dig(item, "status", "phase")


def _name(item: Json) -> tuple[str, str]:
    return metadata_text(item, "namespace") or "default", metadata_text(item, "name")


def pod_uid(item: Json) -> str:
    return metadata_text(item, "uid") or stable_uid(*_name(item))
