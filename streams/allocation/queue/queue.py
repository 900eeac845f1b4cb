"""The scheduling queue."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from math import inf
from typing import Any, NamedTuple

from streams.allocation.cache.pod_info import MemberMode, PodInfo
from streams.allocation.filters.cause import Cause
from streams.allocation.filters.relation_causes import OF_RELATIONS
from streams.allocation.gangs.membership import Gang
from streams.allocation.holds.hold import HELD_ROOM
from streams.allocation.queue.alike_gangs import GangWatch
from streams.allocation.queue.bucket_key import BucketKey
from streams.allocation.queue.order import Position, position_of, queue_order
from streams.allocation.queue.related import REPELLING, Related, WaitingSelectors
from streams.allocation.queue.retry import Retry
from streams.allocation.queue.unschedulable import NextBucket, UnschedulableBuckets
from streams.allocation.teams.tree import TeamTree
from streams.model import Pod

_NO_CAUSES: frozenset[Cause] = frozenset()
_HELD_ROOM = frozenset([HELD_ROOM])
Buckets = dict[Any, list[Position]]
HintsFor = Callable[[UnschedulableBuckets, Retry], NextBucket]


class QueuePlace(NamedTuple):
    info: PodInfo
    buckets: Buckets
    key: Any
    position: Position


class ParkedBucket(NamedTuple):
    key: BucketKey
    bucket: list[Position]
    source: Buckets


class Queue:
    """Pods that would get the same result share a bucket. If the first of a bucket stays, the rest are skipped.

    A sweep is one pass, in queue order, over the buckets that are worth trying. There are five sets of buckets:

    | Buckets         | Pods                                       | Tried                                         |
    |-----------------|--------------------------------------------|-----------------------------------------------|
    | active          | new or changed                             | in the next sweep                             |
    | lacking room    | single pods that need room, their victims' | if hints.py finds that an event could matter  |
    |                 | end, or a change in related pods           |                                               |
    | parked          | gangs that counting shows cannot start     | likewise                                      |
    | gangs and holds | other gangs, and other pods with a hold    | at each gain of room or change of an object   |
    | needing more    | rejected for a volume, a claim or the like | likewise, and at each arrival of a pod        |

    No row says which gangs are parked. One that is not is woken more often, but gets no more cycles.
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
        self._parked: dict[str, ParkedBucket] = {}  # by the gang's name
        self._unschedulable = UnschedulableBuckets()  # an index of `_lacking_room` and `_parked`
        self._selectors = WaitingSelectors()
        self._pods_needing_more = 0  # including those that are parked
        self._ages: list[tuple[int, Position]] = []  # since when each pod has waited, from the oldest

    @property
    def busy(self) -> bool:
        retry = self.retry
        return bool(self._active or retry.is_under_way or retry.pod_reserved or retry.labels or retry.has_events)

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
        found = [*self._lacking_room.values(), *self._gangs_and_holds.values(), *self._needing_more.values()]
        return sorted(found + [each.bucket for each in self._parked.values()])

    def standing_of(self, info: PodInfo) -> tuple[Any, ...]:
        """Its place in the order, but for its age and name."""
        return self._places[info.pod.uid].position[:1]

    def lacks_only_room(self, uid: str) -> bool:
        return self._places[uid].buckets is self._lacking_room

    def may_wait_for(self, pod: Pod) -> bool:
        """Whether the pod's arrival on a node could let a waiting one start."""
        return bool(self._pods_needing_more or (self._selectors.pods and self._selectors.selecting(pod)))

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
        self._unpark(info.starts_with)
        position, (buckets, key) = position_of(info), self._bucket_for(info, has_hold)
        place = self._places[info.pod.uid] = QueuePlace(info, buckets, key, position)
        bucket = buckets.setdefault(key, [])
        head = bucket[0] if bucket else None
        insort(bucket, position)
        self._count(place, 1)
        self._note_added(place, head)
        if info.waiting_since is not None:
            insort(self._ages, (info.waiting_since, position))

    def discard(self, uid: str) -> None:
        if not (place := self._places.pop(uid, None)):
            return
        info, buckets, key, position = place
        self._unpark(info.starts_with)
        self._count(place, -1)
        bucket = buckets[key]
        del bucket[index := bisect_left(bucket, position)]
        self._note_removed(place, was_head=not index)
        if not bucket:
            del buckets[key]
        if info.waiting_since is not None:
            del self._ages[bisect_left(self._ages, (info.waiting_since, position))]

    def first_of_gang(self, name: str) -> PodInfo | None:
        """If the gang could be parked, since all of its waiting members have been tried with one result."""
        buckets = [each[name] for each in (self._gangs_and_holds, self._needing_more) if name in each]
        buckets += [self._parked[name].bucket] if name in self._parked else []
        return self._places[buckets[0][0][-1]].info if len(buckets) == 1 and name not in self._active else None

    def park(self, name: str, key: BucketKey | None, watch: GangWatch | None = None) -> None:
        """Has the gang woken only if this shortage may have ended. None undoes that. `watch` is needed with teams."""
        first = self.first_of_gang(name) if key else None
        if first and name in self._parked and self._parked[name].key == key:
            return
        self._unpark(name)
        if key and first:
            _, source, _, head = self._places[first.pod.uid]
            self._parked[name] = ParkedBucket(key, source.pop(name), source)
            self._move_gang(key, None, head)

    def note_room(self, node: str, retry_everything: bool = False) -> None:
        """For Hint.NODE_CHANGE and Hint.POD_LEAVES."""
        self.retry.nodes.add(node)
        self.retry.everything |= retry_everything
        self._start_over()

    def note_labels(self, node: str, keys: set[str]) -> None:
        """For a change in nothing but these labels. It becomes a Hint.NODE_CHANGE if anything selects by them."""
        self.retry.labels |= keys
        self.retry.relabelled.add(node)

    def note_object_change(self) -> None:
        """For Hint.OBJECT_CHANGE."""
        if self._gangs_and_holds or self._needing_more or self._parked or self._selectors.pods:
            self.retry.object_changed = True
            self._start_over()

    def note_gangs_or_victims(self) -> None:
        """A gang has changed, or there are new victims, whose room others may wait for too."""
        if self._gangs_and_holds or self._needing_more or self._parked:
            self.retry.gangs_or_victims_changed = True
            self._start_over()

    def note_arrival(self, *versions: Pod) -> None:
        """For Hint.POD_ARRIVES, and for a change in a pod that is on a node."""
        for pod in versions if self._selectors.pods else ():
            self._note_selectors(self._selectors.selecting(pod))
        if self._pods_needing_more:
            self.retry.pod_arrived = True
            self._start_over()

    def note_departure(self, pod: Pod) -> None:
        """For Hint.POD_LEAVES, where that concerns other nodes than the pod's own."""
        if self._selectors.pods:
            repelling = {REPELLING} if pod.relations and pod.relations.anti_affinity else set()
            self._note_selectors(self._selectors.selecting(pod) | repelling)

    def note_reserve(self, pod: Pod) -> None:
        """An arrival of our own making. Starting over at each would make a burst quadratic, so the sweep ends first."""
        retry = self.retry
        retry.pod_reserved |= bool(self._pods_needing_more)
        if self._selectors.pods and (selectors := self._selectors.selecting(pod)):
            retry.next_selectors |= selectors
            if retry.has_events and not selectors <= retry.selectors:  # The pods further back keep their turn.
                retry.selectors |= selectors
                self.sweep_is_stale = True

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

    def sweep(self, hints_for: HintsFor) -> Iterator[PodInfo]:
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
        elif retry.has_events and unschedulable:
            next_head = hints_for(unschedulable, retry)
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
        self.retry = retry.after_the_sweep()

    def _start_over(self) -> None:
        self.retry.reached, self.sweep_is_stale = None, True
        self.retry.neighbours, self.retry.passed = None, []

    def _note_selectors(self, selectors: set[int]) -> None:
        if selectors:
            self.retry.selectors |= selectors
            self._start_over()

    def _unpark(self, name: str | None) -> None:
        if name and (parked := self._parked.pop(name, None)):
            parked.source[name] = parked.bucket
            self._move_gang(parked.key, parked.bucket[0], None)

    def _move_gang(self, key: BucketKey, old: Position | None, new: Position | None) -> None:
        self._unschedulable.move_head(key, old, new)
        self.sweep_is_stale |= (old or new or ()) > (self.retry.reached or ())

    def _count(self, place: QueuePlace, sign: int) -> None:
        if place.buckets is self._needing_more:
            self._pods_needing_more += sign
        elif place.buckets is self._lacking_room and place.key.related:
            self._selectors.count(place.key.related, sign)

    def _woken(self) -> tuple[Buckets, ...]:
        """The sets of which every bucket is to be tried again."""
        retry = self.retry
        if retry.wakes_gangs:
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
            key = BucketKey(pod.shape, _HELD_ROOM, hears_causes=False, nominated_to=info.nominated_node, own=pod.uid)
            return self._lacking_room, key
        if gang or has_hold or info.mode is MemberMode.REPAIR_ALONE:
            return self._needing_more if info.needs_more_than_room else self._gangs_and_holds, gang or (pod.uid,)
        if info.needs_more_than_room and info.causes and _waits_only_for_related_pods(info.causes, pod):
            return self._lacking_room, BucketKey(pod.shape, info.causes, related=Related.of(pod), own=pod.plugin_inputs)
        if info.needs_more_than_room:
            return self._needing_more, (pod.shape, info.causes, pod.plugin_inputs)
        return self._lacking_room, BucketKey(pod.shape, info.causes or _NO_CAUSES)


def _waits_only_for_related_pods(causes: frozenset[Cause], pod: Pod) -> bool:
    beyond_room = {cause for cause in causes if cause.needs_more_than_room}
    return bool(beyond_room) and beyond_room <= OF_RELATIONS and not (pod.gang or pod.mounts or pod.resolution)


def _waits_only_for_victims(info: PodInfo) -> bool:
    pod = info.pod
    return info.causes == _HELD_ROOM and not (info.needs_more_than_room or pod.gang or pod.mounts or pod.resolution)
