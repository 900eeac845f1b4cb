"""The scheduling queue."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

from streams.allocation.cache.pod_info import MemberMode, PodInfo
from streams.allocation.filters.cause import Cause
from streams.allocation.gangs.membership import Gang
from streams.allocation.holds.hold import HELD_ROOM
from streams.allocation.queue.order import Position, position_of, queue_order
from streams.allocation.queue.unschedulable import BucketKey, NextBucket, UnschedulableBuckets
from streams.allocation.teams.tree import TeamTree
from streams.model import Pod

_NO_CAUSES: frozenset[Cause] = frozenset()
_HELD_ROOM = frozenset([HELD_ROOM])
Buckets = dict[Any, list[Position]]


@dataclass(slots=True)
class Retry:
    """What has happened since the unschedulable pods were last looked at."""

    nodes: set[str] = field(default_factory=set)  # these may have gained room
    everything: bool = False  # a cause may have ended although no node gained room, so every bucket is tried
    reached: Position | None = None  # how far the sweep got before its tick ran out
    object_changed: bool = False  # a volume or the like
    pod_arrived: bool = False  # on a node
    pod_reserved: bool = False  # during this sweep, so it counts as an arrival in the next
    gangs_or_victims_changed: bool = False
    # These are for fair_queue.py.
    teams: set[str] = field(default_factory=set)  # the keys of those that may have gained quota
    quotas_changed: bool = False
    reclaims: bool = False  # the pods that are within their guarantee look for victims again
    neighbours: dict[str, int] | None = None  # the lowest priority of each team on `nodes`, as the sweep began
    passed: list[str] = field(
        default_factory=list
    )  # the UIDs that the sweep has tried; it takes the place of `reached`

    @property
    def has_events(self) -> bool:
        of_teams = self.teams or self.quotas_changed or self.reclaims
        return bool(self.nodes or self.object_changed or self.gangs_or_victims_changed or self.pod_arrived or of_teams)

    @property
    def is_under_way(self) -> bool:
        return bool(self.reached or self.passed)


class QueuePlace(NamedTuple):
    info: PodInfo
    buckets: Buckets
    key: Any
    position: Position


class Queue:
    """Pods that would get the same result share a bucket. If the first of a bucket stays, the rest are skipped.

    A sweep is one pass, in queue order, over the buckets that are worth trying. There are four sets of buckets:

    | Buckets         | Pods                                         | Tried                                      |
    |-----------------|----------------------------------------------|--------------------------------------------|
    | active          | new or changed                               | in the next sweep                          |
    | lacking room    | single pods that only need room              | if a node that gained room could matter    |
    | gangs and holds | gangs, and pods for which room is held       | at each gain of room or change of an object |
    | needing more    | rejected for affinity, spread, a volume etc. | likewise, and at each arrival of a pod     |
    """

    def __init__(self) -> None:
        self.tree: TeamTree | None = None  # the teams that it is sorted by
        self.retry = Retry()
        self.sweep_is_stale = False  # the sweep under way must be abandoned
        self._places: dict[str, QueuePlace] = {}  # by UID
        self._active: Buckets = {}
        self._lacking_room: Buckets = {}
        self._gangs_and_holds: Buckets = {}
        self._needing_more: Buckets = {}
        self._unschedulable = UnschedulableBuckets()  # an index of `_lacking_room`
        self._ages: list[tuple[int, Position]] = []  # since when each pod has waited, from the oldest

    @property
    def busy(self) -> bool:
        retry = self.retry
        return bool(self._active or retry.reached or retry.pod_reserved or retry.passed or retry.has_events)

    @property
    def can_resume(self) -> bool:
        """Whether the next tick would go on with this sweep, without trying any pod again."""
        return True

    @property
    def top_priority(self) -> int | None:
        """The highest that is waiting. None if there is none, or if no pod ever goes ahead of a higher one."""
        return None

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, uid: str) -> bool:
        return uid in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def pods(self) -> list[Pod]:
        return sorted((place.info.pod for place in self._places.values()), key=queue_order)

    def buckets(self) -> list[list[Position]]:
        """The pods that have been tried, in the order of each bucket's first. Do not change the lists."""
        return sorted((*self._lacking_room.values(), *self._gangs_and_holds.values(), *self._needing_more.values()))

    def standing_of(self, info: PodInfo) -> tuple[Any, ...]:
        """Its place in the order, but for its age and name."""
        return self._places[info.pod.uid].position[:1]

    def lacks_only_room(self, uid: str) -> bool:
        return self._places[uid].buckets is self._lacking_room

    def needs_a_full_cycle(self, info: PodInfo) -> bool:
        """Whether more than the nodes that gained room could change the result of a pod that has been tried."""
        return self.retry.everything or self.retry.quotas_changed

    def starving(self, after: int | None, latest: int) -> Iterator[tuple[int | None, PodInfo]]:
        """The pods that began to wait between these times, in the order in which they may have room held.

        Each comes with the time up to which all pods have been looked at, if the search ends with it.
        """
        for since, info in self.oldest_after(after):
            if since > latest:
                return
            yield since - 1, info  # Other pods that have waited exactly as long have yet to be looked at.

    def over_quota(self) -> Iterator[PodInfo]:
        """The first of each set of alike pods that a quota keeps waiting. A queue without teams has none."""
        return iter(())

    def oldest_after(self, time: int | None) -> Iterator[tuple[int, PodInfo]]:
        """The pods that began to wait after this time, and when they did. The queue must not change meanwhile."""
        for index in range(0 if time is None else bisect_left(self._ages, (time, (inf,))), len(self._ages)):
            since, position = self._ages[index]
            yield since, self._places[position[-1]].info

    def add(self, info: PodInfo, has_hold: bool) -> None:
        position, (buckets, key) = position_of(info), self._bucket_for(info, has_hold)
        place = self._places[info.pod.uid] = QueuePlace(info, buckets, key, position)
        bucket = buckets.setdefault(key, [])
        head = bucket[0] if bucket else None
        insort(bucket, position)
        self._note_added(place, head)
        if info.waiting_since is not None:
            insort(self._ages, (info.waiting_since, position))

    def discard(self, uid: str) -> None:
        if not (place := self._places.pop(uid, None)):
            return
        info, buckets, key, position = place
        bucket = buckets[key]
        del bucket[index := bisect_left(bucket, position)]
        self._note_removed(place, was_head=not index)
        if not bucket:
            del buckets[key]
        if info.waiting_since is not None:
            del self._ages[bisect_left(self._ages, (info.waiting_since, position))]

    def note_room(self, node: str, retry_everything: bool = False) -> None:
        """For Hint.NODE_CHANGE and Hint.POD_LEAVES."""
        self.retry.nodes.add(node)
        self.retry.everything |= retry_everything
        self._start_over()

    def note_object_change(self) -> None:
        """For Hint.OBJECT_CHANGE."""
        if self._gangs_and_holds or self._needing_more:
            self.retry.object_changed = True
            self._start_over()

    def note_gangs_or_victims(self) -> None:
        """A gang has changed, or there are new victims, whose room others may wait for too."""
        if self._gangs_and_holds or self._needing_more:
            self.retry.gangs_or_victims_changed = True
            self._start_over()

    def note_arrival(self) -> None:
        """For Hint.POD_ARRIVES, and for a change in a pod that is on a node."""
        if self._needing_more:
            self.retry.pod_arrived = True
            self._start_over()

    def note_reserve(self) -> None:
        """An arrival of our own making. Starting over at each would make a burst quadratic, so the sweep ends first."""
        self.retry.pod_reserved |= bool(self._needing_more)

    def note_quota(self, team: str) -> None:
        """The team with this key uses less."""
        self.retry.teams.add(team)
        self._start_over()

    def note_gang_change(self, gang: Gang) -> None:
        """For a change in its members or settings. Without teams, `note_object_change` covers that."""

    def note_quota_change(self) -> None:
        self.retry.quotas_changed = True
        self._start_over()

    def note_reclaim(self) -> None:
        self.retry.reclaims = True
        self._start_over()

    def sweep(self, hints_for: Callable[[UnschedulableBuckets, set[str]], "NextBucket"]) -> Iterator[PodInfo]:
        """Yields the pods to try. The caller places or updates each one, or leaves it as it is to skip its bucket.

        The caller must abandon a sweep that has become stale. The next one goes on from `retry.reached`.
        """
        retry, unschedulable, self.sweep_is_stale = self.retry, self._unschedulable, False
        due = [(bucket[0], False, bucket) for bucket in self._active.values()]
        for buckets in self._woken():
            due += ((bucket[0], True, bucket) for bucket in buckets.values())
        heapq.heapify(due)
        next_head: NextBucket | None = None
        if retry.everything or retry.quotas_changed:
            next_head = unschedulable.first_after
        elif retry.nodes and unschedulable:
            next_head = hints_for(unschedulable, retry.nodes)
        while True:
            # Merges the buckets that lack only room with those in `due`. A head up to `reached` has been tried.
            head, bucket, tried = next_head(retry.reached) if next_head else None, None, True
            if due and (head is None or due[0][0] < head):
                head, tried, bucket = heapq.heappop(due)
            if head is None:
                break
            if bucket is None or (bucket and bucket[0] == head and not (tried and head <= (retry.reached or ()))):
                retry.reached = max(head, retry.reached or head)
                yield self._places[head[-1]].info
            if bucket and bucket[0] != head:
                heapq.heappush(due, (bucket[0], tried, bucket))
        self.retry = Retry(pod_arrived=retry.pod_reserved)

    def _start_over(self) -> None:
        self.retry.reached, self.sweep_is_stale = None, True
        self.retry.neighbours, self.retry.passed = None, []

    def _woken(self) -> tuple[Buckets, ...]:
        """The sets of which every bucket is to be tried again."""
        retry = self.retry
        if retry.nodes or retry.object_changed or retry.gangs_or_victims_changed or retry.quotas_changed:
            return self._needing_more, self._gangs_and_holds
        return (self._needing_more,) if retry.pod_arrived else ()

    def _note_added(self, place: QueuePlace, old_head: Position | None) -> None:
        info, buckets, key, position = place
        if buckets is not self._lacking_room:
            is_new_head_ahead = buckets[key][0] is position and position > (self.retry.reached or ())
            self.sweep_is_stale |= not info.tried or is_new_head_ahead
        elif buckets[key][0] is position:
            self._unschedulable.move_head(key, old_head, position)

    def _note_removed(self, place: QueuePlace, was_head: bool) -> None:
        _, buckets, key, position = place
        if was_head and buckets is self._lacking_room:
            self._unschedulable.move_head(key, position, buckets[key][0] if buckets[key] else None)

    def _bucket_for(self, info: PodInfo, has_hold: bool) -> tuple[Buckets, Any]:
        pod, gang = info.pod, info.starts_with
        if not info.tried:
            return self._active, gang or pod.shape
        if has_hold and info.nominated_node and _waits_only_for_victims(info):
            nominee = pod.uid, info.nominated_node
            return self._lacking_room, BucketKey(pod.shape, _HELD_ROOM, hears_causes=False, nominee=nominee)
        if gang or has_hold or info.mode is MemberMode.REPAIR_ALONE:
            return self._needing_more if info.needs_more_than_room else self._gangs_and_holds, gang or (pod.uid,)
        if info.needs_more_than_room:
            return self._needing_more, (pod.shape, info.causes, pod.plugin_inputs)
        return self._lacking_room, BucketKey(pod.shape, info.causes or _NO_CAUSES)


def _waits_only_for_victims(info: PodInfo) -> bool:
    pod = info.pod
    return info.causes == _HELD_ROOM and not (info.needs_more_than_room or pod.gang or pod.mounts or pod.resolution)
