"""With teams, the pods of a bucket stand in one lane for each team. A change in a team's rank moves only its lanes."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.room import Room
from streams.allocation.queue.bucket_key import BucketKey
from streams.allocation.queue.order import Position
from streams.allocation.queue.unschedulable import UnschedulableBuckets
from streams.allocation.teams.fair_order import TeamRank
from streams.allocation.teams.team import Team


class LaneHead(NamedTuple):
    """The first pod of a lane. Heads with the same parent sort in the order in which they are tried."""

    parent: str  # the key of its team's parent
    tier: int
    rank: TeamRank
    position: Position

    @property
    def uid(self) -> str:
        return self.position[-1]


class Standing(NamedTuple):
    """What pods of several teams must have in common, besides their shape, for one's failure to be that of all."""

    parent: str  # or the team itself, if it does not lend or its pods wait for related ones
    priority: int
    is_non_preemptible: bool
    gpus: int


class Lane:
    def __init__(self, bucket: "LanedBucket", team: Team) -> None:
        self.bucket, self.team = bucket, team
        self.positions: list[Position] = []
        self.head: LaneHead | None = None  # as it was last sorted


class LanedBucket:
    def __init__(self, buckets: dict[Any, list[Position]], key: Any) -> None:
        self.buckets, self.key = buckets, key
        self.lanes: dict[Team, Lane] = {}
        self.heads: list[LaneHead] = []  # sorted

    @property
    def head(self) -> LaneHead | None:
        return self.heads[0] if self.heads else None


def replace_head(heads: list[LaneHead], old: LaneHead | None, new: LaneHead | None) -> None:
    if old:
        del heads[bisect_left(heads, old)]
    if new:
        insort(heads, new)


def spans_by_parent(heads: list[LaneHead]) -> Iterator[range]:
    start = 0
    while start < len(heads):
        yield range(start, stop := bisect_left(heads, (heads[start].parent + "\0",), start))
        start = stop


class FairBuckets(UnschedulableBuckets):
    """Its heads are `LaneHead`s. The order changes during a sweep, so each bucket that has been tried is marked."""

    def __init__(self, order: Callable[[LaneHead], Any]) -> None:
        super().__init__()
        self._order_of = order
        self._priorities: Integers = np.zeros(0, np.int64)
        self._gpus: Integers = np.zeros(0, np.int64)
        self._untried: Mask = np.zeros(0, np.bool_)

    @property
    def top_priority(self) -> int:
        return int(self._priorities[self._family_of > 0].max())

    def begin_sweep(self) -> None:
        self._untried[:] = True

    def mark_tried(self, key: BucketKey) -> None:
        self._untried[self._indices[key]] = False

    def has_any_after(self, reached: Position | None) -> bool:
        return bool((self._untried & (self._family_of > 0)).any())

    def first_after(self, reached: Position | None, among: Mask | None = None) -> Position | None:
        order = np.frombuffer(self._order, np.int64)
        wanted = self._untried.take(order)
        (places,) = (wanted if among is None else wanted & among.take(order, mode="clip")).nonzero()
        firsts, at = [], 0
        while at < len(places):
            firsts.append(head := self._heads[places[at]])
            at = int(places.searchsorted(bisect_left(self._heads, (head.parent + "\0",))))
        tier = min((head.tier for head in firsts), default=None)
        firsts = [head for head in firsts if head.tier == tier]
        first: LaneHead | None = min(firsts, key=self._order_of) if len(firsts) > 1 else next(iter(firsts), None)
        return first.position if first else None

    def could_take_over(self, room: Room, gpus: int) -> Mask:
        return self._fitting(self._gpus >= gpus, room)

    def _above(self, priority: int) -> Mask:
        return self._priorities > priority

    def _add(self, key: BucketKey) -> None:
        super()._add(key)
        index, standing = self._indices[key], key.standing
        assert isinstance(standing, Standing)
        self._priorities[index], self._gpus[index], self._untried[index] = standing.priority, standing.gpus, False

    def _grow(self, more: int) -> None:
        super()._grow(more)
        self._priorities, self._gpus = np.pad(self._priorities, (0, more)), np.pad(self._gpus, (0, more))
        self._untried = np.pad(self._untried, (0, more))
