"""The scheduling queue."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

from streams.allocation.cache.pod_info import MemberMode, PodInfo
from streams.allocation.filters.cause import Cause
from streams.allocation.queue.order import Position, position_of, queue_order
from streams.allocation.queue.unschedulable import BucketKey, NextBucket, UnschedulableBuckets
from streams.model import Pod

_NO_CAUSES: frozenset[Cause] = frozenset()
_Buckets = dict[Any, list[Position]]


@dataclass(slots=True)
class Retry:
    """What has happened since the unschedulable pods were last looked at."""

    nodes: set[str] = field(default_factory=set)  # these may have gained room
    everything: bool = False  # a cause may have ended although no node gained room, so every bucket is tried
    reached: Position | None = None  # how far the sweep got before its tick ran out
    object_changed: bool = False  # a gang, a volume or the like
    pod_arrived: bool = False  # on a node
    pod_reserved: bool = False  # during this sweep, so it counts as an arrival in the next


class _Place(NamedTuple):
    info: PodInfo
    buckets: _Buckets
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
        self.retry = Retry()
        self.sweep_is_stale = False  # the sweep under way must be abandoned
        self._places: dict[str, _Place] = {}  # by UID
        self._active: _Buckets = {}
        self._lacking_room: _Buckets = {}
        self._gangs_and_holds: _Buckets = {}
        self._needing_more: _Buckets = {}
        self._unschedulable = UnschedulableBuckets()  # an index of `_lacking_room`
        self._ages: list[tuple[int, Position]] = []  # since when each pod has waited, from the oldest

    @property
    def busy(self) -> bool:
        retry = self.retry
        has_events = retry.nodes or retry.object_changed or retry.pod_arrived or retry.pod_reserved
        return bool(self._active or retry.reached or has_events)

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

    def lacks_only_room(self, uid: str) -> bool:
        return self._places[uid].buckets is self._lacking_room

    def oldest_after(self, time: int | None) -> Iterator[tuple[int, PodInfo]]:
        """The pods that began to wait after this time, and when they did. The queue must not change meanwhile."""
        for index in range(0 if time is None else bisect_left(self._ages, (time, (inf,))), len(self._ages)):
            since, position = self._ages[index]
            yield since, self._places[position[-1]].info

    def add(self, info: PodInfo, has_hold: bool) -> None:
        position, (buckets, key) = position_of(info), self._bucket_for(info, has_hold)
        self._places[info.pod.uid] = _Place(info, buckets, key, position)
        bucket = buckets.setdefault(key, [])
        head = bucket[0] if bucket else None
        insort(bucket, position)
        if buckets is not self._lacking_room:
            is_new_head_ahead = bucket[0] is position and position > (self.retry.reached or ())
            self.sweep_is_stale |= not info.tried or is_new_head_ahead
        elif bucket[0] is not head:
            self._unschedulable.move_head(key, head, bucket[0])
        if info.waiting_since is not None:
            insort(self._ages, (info.waiting_since, position))

    def discard(self, uid: str) -> None:
        if not (place := self._places.pop(uid, None)):
            return
        info, buckets, key, position = place
        bucket = buckets[key]
        del bucket[index := bisect_left(bucket, position)]
        if buckets is self._lacking_room and not index:
            self._unschedulable.move_head(key, position, bucket[0] if bucket else None)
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

    def note_arrival(self) -> None:
        """For Hint.POD_ARRIVES, and for a change in a pod that is on a node."""
        if self._needing_more:
            self.retry.pod_arrived = True
            self._start_over()

    def note_reserve(self) -> None:
        """An arrival of our own making. Starting over at each would make a burst quadratic, so the sweep ends first."""
        self.retry.pod_reserved |= bool(self._needing_more)

    def sweep(self, hints_for: Callable[[UnschedulableBuckets, set[str]], "NextBucket"]) -> Iterator[PodInfo]:
        """Yields the pods to try. The caller places or updates each one, or leaves it as it is to skip its bucket.

        The caller must abandon a sweep that has become stale. The next one goes on from `retry.reached`.
        """
        retry, unschedulable, self.sweep_is_stale = self.retry, self._unschedulable, False
        due = [(bucket[0], False, bucket) for bucket in self._active.values()]
        if retry.nodes or retry.object_changed or retry.pod_arrived:
            gangs_and_holds = self._gangs_and_holds.values() if retry.nodes or retry.object_changed else ()
            due += ((bucket[0], True, bucket) for bucket in (*self._needing_more.values(), *gangs_and_holds))
        heapq.heapify(due)
        next_head: NextBucket | None = None
        if retry.nodes and unschedulable:
            next_head = unschedulable.first_after if retry.everything else hints_for(unschedulable, retry.nodes)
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

    def _bucket_for(self, info: PodInfo, has_hold: bool) -> tuple[_Buckets, Any]:
        pod, gang = info.pod, info.starts_with
        if not info.tried:
            return self._active, gang or pod.shape
        if gang or has_hold or info.mode is MemberMode.REPAIR_ALONE:
            return self._needing_more if info.needs_more_than_room else self._gangs_and_holds, gang or (pod.uid,)
        if info.needs_more_than_room:
            return self._needing_more, (pod.shape, info.causes, pod.plugin_inputs)
        return self._lacking_room, BucketKey(pod.shape, info.causes or _NO_CAUSES)
