"""The scheduling queue of a cluster with teams.

Pods of several teams share a bucket if the same room would do for them. So an event costs about the same however
many teams there are.
"""

import heapq
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any

from streams.allocation.cache.ledger import Ledger
from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.gangs.membership import Gang
from streams.allocation.queue.alike_gangs import AlikeGangs, GangWatch, ParkedGang, ParkedGangs
from streams.allocation.queue.bucket_key import BucketKey
from streams.allocation.queue.lanes import (
    FairBuckets,
    Lane,
    LanedBucket,
    LaneHead,
    Standing,
    replace_head,
    spans_by_parent,
)
from streams.allocation.queue.order import FairPosition, Position, tier_of
from streams.allocation.queue.priorities import WaitingPriorities
from streams.allocation.queue.queue import Buckets, HintsFor, ParkedBucket, Queue, QueuePlace
from streams.allocation.queue.turns import Turn, Turns
from streams.allocation.queue.unschedulable import NextBucket
from streams.allocation.teams.accounts import Teams
from streams.allocation.teams.causes import quota_cause
from streams.allocation.teams.guarantees import guarantor
from streams.allocation.teams.team import Team

_MOST_SORTED = 64  # starving pods; more are found by going through all lanes in order
_MOST_PASSED = 4096  # that are remembered from one tick to the next; any others are tried again


class FairQueue(Queue):
    """It has a further set of buckets, for the pods and gangs that wait for quota. They are tried when some is freed.

    The first pod of a bucket stands for the rest. But a lane gets a turn of its own if its team's use has dropped
    and it may now reclaim, or if a node that gained room has pods of its team that it may preempt.

    A parked gang keeps its lane, which is not sorted or offered until the gang is woken. See alike_gangs.py.
    """

    def __init__(self, teams: Teams, ledger: Ledger) -> None:
        super().__init__()
        self.tree, self._teams, self._order, self._ledger = teams.tree, teams, teams.order, ledger
        self._unschedulable = self._index = FairBuckets(self._fair_position)
        self._over_quota: dict[str, Buckets] = defaultdict(dict)  # by the key of the team whose limit it is
        self._laned: dict[int, LanedBucket] = {}  # by the identity of the bucket's list
        self._lane_of: dict[str, Lane] = {}  # by UID
        self._lanes: dict[Team, set[Lane]] = defaultdict(set)
        self._unsorted: set[Lane] = set()
        self._waiting_for_room: list[LaneHead] = []  # sorted
        self._priorities = WaitingPriorities()
        self._alike = ParkedGangs()
        self._to_park: dict[str, tuple[BucketKey, GangWatch]] = {}  # when the next sweep begins
        self._unparked: list[tuple[Lane, bool]] = []  # during this sweep, and whether each had had its turn

    @property
    def top_priority(self) -> int | None:
        return self._priorities.top

    @property
    def can_resume(self) -> bool:
        return len(self.retry.passed) < _MOST_PASSED

    def park(self, name: str, key: BucketKey | None, watch: GangWatch | None = None) -> None:
        self._unpark(name)
        if key and watch:
            self._to_park[name] = key, watch

    def note_gang_change(self, gang: Gang) -> None:
        """A gang that waits for quota may need less of it now."""
        infos = (self._places[uid].info for uids in gang.waiting.values() for uid in uids if uid in self._places)
        if (told := next((info for info in infos if info.causes), None)) and (cause := quota_cause(told.causes)):
            self.note_quota(f"{self._teams.of(told.pod).pool}/{cause.detail}")

    def needs_a_full_cycle(self, info: PodInfo) -> bool:
        retry, lane = self.retry, self._lane_of[info.pod.uid]
        if retry.everything or self._tries_every_lane or quota_cause(info.causes):
            return True
        return (retry.reclaims or lane.team.key in retry.teams) and self._may_reclaim(lane)

    def standing_of(self, info: PodInfo) -> tuple[Any, ...]:
        self._sort()
        lane = self._lane_of[info.pod.uid]
        head = self._head_of(lane) if info.starts_with in self._parked else lane.head
        assert head
        return *self._fair_position(head)[:2], *super().standing_of(info)

    def starving(self, after: int | None, latest: int) -> Iterator[tuple[int | None, PodInfo]]:
        """In the fair order. Otherwise a team with many old pods would get all the room that is freed."""
        if not (few := [info for _, info in islice(super().starving(after, latest), _MOST_SORTED + 1)]):
            return
        self._sort()
        for alike in (each for each in self._alike if each.has_moved):
            alike.has_moved = False
            self._unsorted.update(gang.lane for gang in alike.gangs)
        self._sort()
        for head in self._heads_of(few) if len(few) <= _MOST_SORTED else self._heads_in_order():
            since = (info := self._places[head.uid].info).waiting_since
            if since is not None and since <= latest and (after is None or after < since):
                yield after, info
                self._teams.refresh()

    def _heads_in_order(self) -> Iterable[LaneHead]:
        """Of the lanes that wait for room."""
        heads = self._waiting_for_room
        by_parent = (map(heads.__getitem__, span) for span in spans_by_parent(heads))
        return heapq.merge(*by_parent, key=self._fair_position)

    def _heads_of(self, infos: Iterable[PodInfo]) -> list[LaneHead]:
        """Likewise, for only these pods' lanes."""
        lanes = {self._lane_of[info.pod.uid] for info in infos}
        heads = (lane.head for lane in lanes if lane.head and self._waits_for_room(lane.bucket))
        return sorted(heads, key=self._fair_position)

    def _waits_for_room(self, bucket: LanedBucket) -> bool:
        return any(bucket.buckets is each for each in (self._lacking_room, self._gangs_and_holds, self._needing_more))

    def over_quota(self) -> Iterator[PodInfo]:
        sets = *self._over_quota.values(), self._needing_more
        lanes = (lane for each in sets for bucket in each.values() for lane in self._laned[id(bucket)].lanes.values())
        infos = (self._places[lane.positions[0][-1]].info for lane in lanes)
        return (info for info in infos if quota_cause(info.causes))

    def sweep(self, hints_for: HintsFor) -> Iterator[PodInfo]:
        retry, self.sweep_is_stale = self.retry, False
        # Without events only new pods are tried, and none of those twice. One UID then shows that a sweep is under way.
        most_passed = _MOST_PASSED if retry.has_events else 1
        self._sort()
        self._ready_parked_gangs()
        if retry.neighbours is None:
            retry.neighbours = self._teams_on(retry.nodes)
        turns, has_victims, due = Turns(self._fair_position, self._may_reclaim), False, self._due_sets()
        turns.offer(self._due(due))
        self._index.begin_sweep()
        for uid in retry.passed:
            self._note_tried(uid, turns)
        next_head: NextBucket | None = None
        if (retry.nodes or retry.selectors or retry.object_changed) and self._index:
            next_head = self._index.first_after if retry.everything else hints_for(self._index, retry)
        while True:
            if not has_victims and (has_victims := bool((retry.teams or retry.reclaims) and self._order.borrowers())):
                turns.offer_to_reclaim(self._reclaimers())
            if self._unparked:
                self._offer_unparked(turns, due)
            hinted = next_head(None) if next_head else None
            head = self._lane_of[hinted[-1]].head if hinted else None
            if not (first := self._next_turn(turns, self._fair_position(head) if head else None)):
                break
            uid = first.position[-1]
            if len(retry.passed) < most_passed:
                retry.passed.append(uid)
            yield self._places[uid].info
            if self._sort():
                turns.sort_again()
            self._note_tried(uid, turns)
        self.retry = retry.after_the_sweep()

    def _next_turn(self, turns: Turns, hinted: FairPosition | None) -> FairPosition | None:
        """It passes over the parked gangs that stay, as if each had been woken and dismissed."""
        staying: list[tuple[AlikeGangs, FairPosition]] = []
        while first := min(filter(None, (turns.first(), hinted)), default=None):
            info = self._places[first.position[-1]].info
            if not (alike := self._parked_with(info)):
                break
            if self.needs_a_full_cycle(info) or not alike.gangs[alike.passed].watch.is_as_before():
                self._unpark(info.starts_with)
                break
            alike.is_waiting = True
            staying.append((alike, first))
        if first and staying:
            self._pass(staying, first)
            turns.offer(alike for alike, _ in staying)
        return first

    def _parked_with(self, info: PodInfo) -> AlikeGangs | None:
        """A gang may have further members in a bucket that waits for quota. That one is not parked."""
        alike = self._alike.by_name.get(info.starts_with)
        return alike if alike and self._lane_of[info.pod.uid].bucket.buckets is alike.buckets else None

    def _pass(self, staying: list[tuple[AlikeGangs, FairPosition]], turn: FairPosition) -> None:
        """Notes that the gangs which come before this turn have had theirs."""
        uids: list[tuple[FairPosition, list[str]]] = []
        for alike, position in staying:
            alike.is_waiting = False
            uids.append((position, alike.pass_up_to(turn.position if position[:2] == turn[:2] else None)))
        passed = self.retry.passed
        if len(passed) + sum(len(some) for _, some in uids) <= _MOST_PASSED:
            for _, some in uids:
                passed += some
        elif len(passed) < _MOST_PASSED:
            in_order = sorted((*at[:2], self._places[uid].position) for at, some in uids for uid in some)
            passed += (position[-1] for *_, position in in_order[: _MOST_PASSED - len(passed)])

    def _ready_parked_gangs(self) -> None:
        """Gangs are parked only between sweeps, so that those which have had their turn are always the first."""
        if self._tries_every_lane:
            self._unpark_all(self._parked)
        elif self._to_park and not self.retry.passed:
            to_park, self._to_park = self._to_park, {}
            for name, (key, watch) in to_park.items():
                self._park_now(name, key, watch)
        self._unparked.clear()
        for alike in self._alike if self.retry.has_events else ():
            alike.passed, alike.is_waiting = 0, False

    def _park_now(self, name: str, key: BucketKey, watch: GangWatch) -> None:
        if not (first := self.first_of_gang(name)) or len((lane := self._lane_of[first.pod.uid]).bucket.lanes) > 1:
            return
        self._parked[name] = ParkedBucket(key, lane.bucket.buckets.pop(name), lane.bucket.buckets)
        self._forget_lane(lane)
        self._alike.add(ParkedGang(name, lane, watch), first.pod)

    def _unpark(self, name: str | None) -> None:
        if not name:
            return
        self._to_park.pop(name, None)
        if parked := self._parked.pop(name, None):
            parked.source[name] = parked.bucket
            lane, has_passed = self._alike.remove(name, parked.bucket[0])
            self._unparked.append((lane, has_passed))
            self._lanes[lane.team].add(lane)
            self._unsorted.add(lane)

    def _unpark_all(self, names: Iterable[str]) -> None:
        for name in list(names):
            self._unpark(name)
        self._sort()

    def _offer_unparked(self, turns: Turns, due: list[Buckets]) -> None:
        for lane, has_passed in self._unparked:
            if has_passed:
                turns.tried.update((lane, lane.bucket))
            elif any(lane.bucket.buckets is each for each in due):
                turns.offer([lane.bucket])
        self._unparked.clear()

    def _note_tried(self, uid: str, turns: Turns) -> None:
        if not (lane := self._lane_of.get(uid)) or not (info := self._places[uid].info).tried:
            return
        if self._parked and (alike := self._parked_with(info)):
            alike.pass_up_to(lane.positions[0])
        if (bucket := lane.bucket) not in turns.tried and bucket.buckets is self._lacking_room:
            self._index.mark_tried(bucket.key)
            keys = (key for key, lowest in (self.retry.neighbours or {}).items() if lowest < info.pod.priority)
            turns.offer(bucket.lanes[team] for team in self._teams_named(keys) if team in bucket.lanes)
        turns.tried.update((lane, bucket))

    def _due_sets(self) -> list[Buckets]:
        """Those of which every bucket is to be tried."""
        retry = self.retry
        freed = {level.key for team in self._teams_named(retry.teams) for level in team.path}
        sets = [self._over_quota.get(key, {}) for key in (self._over_quota if retry.everything else freed)]
        # A pod that has a hold is among those that need more than room, even if it waits for quota.
        return [*sets, self._active, *(self._woken() or ((self._needing_more,) if retry.teams else ()))]

    def _due(self, sets: list[Buckets]) -> Iterator[Turn]:
        if self._tries_every_lane:
            yield from (lane for lanes in self._lanes.values() for lane in lanes)
        yield from (self._laned[id(bucket)] for buckets in sets for bucket in buckets.values())
        if self._parked and self.retry.has_events:
            woken = set(map(id, sets))
            yield from (alike for alike in self._alike if id(alike.buckets) in woken)

    @property
    def _tries_every_lane(self) -> bool:
        return self.retry.quotas_changed or (self.retry.reclaims and self._teams.policy.reclaim == "fairShare")

    def _reclaimers(self) -> Iterator[Lane]:
        everyone = self._lanes.keys() | self._alike.by_team.keys() if self.retry.reclaims else ()
        for team in () if self._tries_every_lane else everyone or self._teams_named(self.retry.teams):
            if any(level.is_below_guarantee for level in team.path[:-1]):
                if entitled := [each for each in self._alike.of(team) if self._may_reclaim(each.gangs[0].lane)]:
                    self._unpark_all(gang.name for each in entitled for gang in each.gangs)
                # No victim frees a team's own limit.
                own = self._over_quota.get(team.key)
                lanes = self._lanes.get(team, ())
                yield from (
                    each for each in lanes if each.bucket.buckets is not self._active and each.bucket.buckets is not own
                )

    def _teams_named(self, keys: Iterable[str]) -> Iterable[Team]:
        return filter(None, map(self._teams.tree.teams.get, keys))

    def _teams_on(self, nodes: Collection[str]) -> dict[str, int]:
        """The lowest priority that each team has on these nodes, if any waiting pod has a higher one."""
        found: dict[str, int] = {}
        priorities = self._ledger.priorities
        if nodes and self._index and priorities and min(priorities) < (top := self._index.top_priority):
            for node in filter(None, map(self._ledger.nodes.get, nodes)):
                for uid, resident in node.residents.items():
                    if resident.pod.priority < top and (charge := self._teams.charges.get(uid)):
                        found[charge.team.key] = min(resident.pod.priority, found.get(charge.team.key, top))
        return dict(sorted(found.items()))

    def _may_reclaim(self, lane: Lane) -> bool:
        pod = self._places[lane.positions[0][-1]].info.pod
        return any(guarantor(lane.team, asked) for asked, _ in self._teams.asks(pod, lane.team))

    def _fair_position(self, head: LaneHead) -> FairPosition:
        return FairPosition(head.tier, self._order.ranks(self._lane_of[head.uid].team), head.position)

    def _sort(self) -> bool:
        """Moves the lanes whose first pod or whose team's rank has changed. Returns whether any got a better tier."""
        self._teams.refresh()
        has_risen = False
        while self._order.unsorted:
            self._unsorted.update(self._lanes.get(team := self._order.unsorted.pop(), ()))
            for alike in self._alike.of(team):
                has_risen |= alike.move_to(self._head_of(alike.gangs[0].lane))
        if not self._unsorted:
            return has_risen
        # Empty lanes go first, since a new bucket may have the key of one that is gone.
        for lane in sorted(self._unsorted, key=lambda lane: bool(lane.positions)):
            if (head := self._head_of(lane)) != lane.head:
                has_risen |= bool(head and lane.head and head.tier < lane.head.tier)
                self._move(lane, head)
        self._unsorted.clear()
        return has_risen

    def _head_of(self, lane: Lane) -> LaneHead | None:
        if not lane.positions:
            return None
        team, info = lane.team, self._places[lane.positions[0][-1]].info
        is_guaranteed = self._teams.is_guaranteed(info.pod, team, len(lane.positions) if info.starts_with else 1)
        assert team.parent
        tier = tier_of(info, is_guaranteed, self._priorities.top_of(team))
        return LaneHead(team.parent.key, tier, self._order.rank(team), lane.positions[0])

    def _move(self, lane: Lane, head: LaneHead | None) -> None:
        bucket, first = lane.bucket, lane.bucket.head
        replace_head(bucket.heads, lane.head, head)
        if bucket.buckets is self._lacking_room and bucket.head is not first:
            self._index.move_head(bucket.key, first, bucket.head)
        if self._waits_for_room(bucket):
            replace_head(self._waiting_for_room, lane.head, head)
        lane.head = head

    def _note_added(self, place: QueuePlace, old_head: Position | None) -> None:
        info, buckets, key, position = place
        if not (bucket := self._laned.get(id(buckets[key]))):
            bucket = self._laned[id(buckets[key])] = LanedBucket(buckets, key)
        if not (lane := bucket.lanes.get(team := self._teams.of(info.pod))):
            lane = bucket.lanes[team] = Lane(bucket, team)
            self._lanes[team].add(lane)
        insort(lane.positions, position)
        self._lane_of[info.pod.uid] = lane
        if self._priorities.add(team, info.pod.priority):
            self._order.unsorted.add(team)
        self._unsorted.add(lane)
        self.sweep_is_stale |= not info.tried

    def _note_removed(self, place: QueuePlace, was_head: bool) -> None:
        info, buckets, key, position = place
        lane = self._lane_of.pop(info.pod.uid)
        if self._priorities.remove(lane.team, info.pod.priority):
            self._order.unsorted.add(lane.team)
        del lane.positions[bisect_left(lane.positions, position)]
        self._unsorted.add(lane)
        if not lane.positions:
            if not lane.head:  # An engine that only answers questions never sorts, and must not keep it.
                self._unsorted.remove(lane)
            del lane.bucket.lanes[lane.team]
            self._forget_lane(lane)
        if not buckets[key]:
            del self._laned[id(buckets[key])]

    def _forget_lane(self, lane: Lane) -> None:
        self._lanes[lane.team].remove(lane)
        if not self._lanes[lane.team]:
            del self._lanes[lane.team]

    def _bucket_for(self, info: PodInfo, has_hold: bool) -> tuple[Buckets, Any]:
        (buckets, key), pod = super()._bucket_for(info, has_hold), info.pod
        if not (info.tried or info.starts_with):
            return buckets, (key, self._teams.of(pod).parent)  # Only the heads of siblings sort in the fair order.
        if buckets is not self._lacking_room and (not info.tried or has_hold or info.mode.repairs):
            return buckets, key
        team, cause = self._teams.of(pod), quota_cause(info.causes)
        if info.starts_with:
            return self._over_quota[f"{team.pool}/{cause.detail}"] if cause else buckets, key
        if buckets is self._needing_more and not cause:
            return buckets, (key, team, pod.priority)
        assert team.parent
        gpus = pod.shape.demand.gpu_percent or self._ledger.plugins.percent_in(pod.shape.demand)
        level = team if team.keeps or (isinstance(key, BucketKey) and key.related) else team.parent
        standing = Standing(level.key, pod.priority, self._teams.is_non_preemptible(pod), gpus)
        if cause:
            return self._over_quota[f"{team.pool}/{cause.detail}"], (pod.shape, cause, standing)
        return buckets, key._replace(standing=standing)
