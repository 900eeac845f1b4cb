"""An index of the buckets of pods that wait for room.

Their requests are kept in arrays. When a node gains room, a few array operations find the buckets that could now fit
there, so a long queue costs little.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.room import Room
from streams.allocation.filters.fences import fence_against
from streams.allocation.filters.node_resources import insufficient
from streams.allocation.queue.bucket_key import BucketKey
from streams.allocation.queue.order import Position
from streams.model.quantity import LARGEST
from streams.model.resources import in_checking_order

# Given how far a sweep has got, returns the head of the next bucket to try.
NextBucket = Callable[[Position | None], Position | None]


BucketTest = Callable[[BucketKey], bool]


class _Requests(NamedTuple):
    """What each bucket asks of one resource."""

    amounts: Integers
    unreported: Mask  # its pods have not been told of a shortage of this resource


class UnschedulableBuckets:
    """Here an array has one element for each bucket, and not for each node."""

    def __init__(self) -> None:
        self.gangs = 0
        self.nominees: dict[Hashable, str] = {}  # the node of each, by UID
        self._nominated_to: dict[str, set[int]] = {}  # indices, by node
        self._heads: list[Any] = []  # the first pod of each bucket, in queue order
        self._order = array("q")  # the index of each of those buckets in the arrays
        self._indices: dict[BucketKey, int] = {}
        self._vacant: list[int] = []
        self._resources: dict[str, _Requests] = {}  # in the order in which the resources are checked
        self._askers: Counter[str] = Counter()  # how many buckets ask for each resource
        self._family_of: Integers = np.zeros(0, np.int64)  # the number of each bucket's family; 0 if it is vacant
        self._numbers: dict[BucketKey, int] = {}
        self._families: dict[int, BucketKey] = {}
        self._sizes: Counter[int] = Counter()  # how many buckets each family has

    def __bool__(self) -> bool:
        return bool(self._indices)

    @property
    def size(self) -> int:
        """The length of the arrays, which includes vacant elements."""
        return len(self._family_of)

    @property
    def top_priority(self) -> int:
        head: Position = self._heads[0]
        return -head[0]

    def move_head(self, key: BucketKey, old: Any, new: Any) -> None:
        """Notes that the bucket has a new first pod. `old` is None for a new bucket, and `new` for an emptied one."""
        if old is None:
            self._add(key)
        else:
            # With teams the index is updated late, so a pod that has moved may be the head of two buckets just now.
            place = self._order.index(self._indices[key], bisect_left(self._heads, old))
            del self._heads[place], self._order[place]
        if new is None:
            self._remove(key)
        else:
            place = bisect_left(self._heads, new)
            self._heads.insert(place, new)
            self._order.insert(place, self._indices[key])

    def has_any_after(self, reached: Position | None) -> bool:
        return bool(self._heads) and (not reached or self._heads[-1] > reached)

    def first_after(self, reached: Position | None, among: Mask | None = None) -> Position | None:
        """The next head in queue order. `among` need not cover the buckets whose heads are up to `reached`."""
        place = bisect_right(self._heads, reached) if reached else 0
        if place == len(self._heads):
            return None
        heads: list[Position] = self._heads
        if among is None:
            return heads[place]
        wanted = among.take(np.frombuffer(self._order, np.int64)[place:])
        first = int(wanted.argmax())
        return heads[place + first] if wanted[first] else None

    def affected_by(self, room: Room, matches: BucketTest, has_new_result: BucketTest) -> Mask:
        """The buckets that a node would now take, or would reject for a cause that they have not been told.

        Both tests are asked of families. `matches` says whether the node passes their node filters. If their totals
        fit, `has_new_result` says whether the remaining checks pass or give a new cause.
        """
        passed: Mask = self._family_of > 0
        new_cause = np.zeros_like(passed)
        if room.fences:
            fenced = self._where(passed, lambda key: bool(fence_against(room, key.shape.demand)))
            new_cause = self._where(fenced, lambda key: key.is_news(fence_against(room, key.shape.demand)))
            passed = passed ^ fenced
        for name, (amounts, unreported) in self._resources.items():
            short = passed & (amounts > room.free(name))
            new_cause |= short & unreported
            passed ^= short
        return self._where(new_cause, matches) | self._where(passed, lambda key: matches(key) and has_new_result(key))

    def where(self, test: BucketTest) -> Mask:
        """The buckets whose family passes the test."""
        return self._where(self._family_of > 0, test)

    def nominated_to(self, node: str) -> list[int]:
        return list(self._nominated_to.get(node, ()))

    def could_preempt(self, room: Room, lowest: int, matches: BucketTest) -> Mask:
        """The buckets whose first pod has a priority above `lowest`, and whose totals would fit in this room."""
        return self._fitting(self._above(lowest), room, matches)

    def could_take_over(self, room: Room, gpus: int, matches: BucketTest) -> Mask:
        """Likewise for room that is held for a pod with so many GPUs. Only the order of teams lets a pod take that."""
        return np.zeros(self.size, np.bool_)

    def _above(self, priority: int) -> Mask:
        above = np.zeros(self.size, np.bool_)
        above[self._order[: bisect_left(self._heads, (-priority,))]] = True
        return above

    def _fitting(self, buckets: Mask, room: Room, matches: BucketTest) -> Mask:
        for name, (amounts, _) in self._resources.items():
            buckets &= amounts <= room.free(name)
        return self._where(buckets, matches)

    def _add(self, key: BucketKey) -> None:
        if not self._vacant:
            self._grow(max(16, self.size))
        index = self._indices[key] = self._vacant.pop()
        self.gangs += bool(key.shortage)
        if node := key.nominated_to:
            self.nominees[key.own] = node
            self._nominated_to.setdefault(node, set()).add(index)
        for name, amount in key.shape.demand.totals:
            if name not in self._resources:
                self._resources[name] = _Requests(np.zeros(self.size, np.int64), np.zeros(self.size, np.bool_))
                self._resources = {name: self._resources[name] for name in in_checking_order(self._resources)}
            self._askers[name] += 1
            amounts, unreported = self._resources[name]
            amounts[index], unreported[index] = min(amount, LARGEST), key.is_news(insufficient(name))
        if (number := self._numbers.get(family := key.family())) is None:
            number = next(free for free in range(len(self._families) + 1, 0, -1) if free not in self._families)
            self._numbers[family], self._families[number] = number, family
        self._family_of[index] = number
        self._sizes[number] += 1

    def _remove(self, key: BucketKey) -> None:
        index = self._indices.pop(key)
        self.gangs -= bool(key.shortage)
        if node := key.nominated_to:
            del self.nominees[key.own]
            self._nominated_to[node].remove(index)
            if not self._nominated_to[node]:
                del self._nominated_to[node]
        for name, _ in key.shape.demand.totals:
            self._resources[name].amounts[index] = 0
            self._askers[name] -= 1
            if not self._askers[name]:
                del self._askers[name], self._resources[name]
        number, self._family_of[index] = int(self._family_of[index]), 0
        self._sizes[number] -= 1
        if not self._sizes[number]:
            del self._sizes[number], self._numbers[self._families.pop(number)]
        self._vacant.append(index)

    def _where(self, buckets: Mask, test: BucketTest) -> Mask:
        """Those of the buckets whose family passes the test. Each family is tested once."""
        if not np.count_nonzero(buckets):
            return buckets
        verdicts = np.bincount(self._family_of[buckets]) > 0
        (numbers,) = verdicts.nonzero()
        verdicts[numbers] = [test(self._families[number]) for number in numbers.tolist()]
        return buckets & verdicts.take(self._family_of, mode="clip")

    def _grow(self, more: int) -> None:
        self._vacant += reversed(range(self.size, self.size + more))
        self._family_of = np.pad(self._family_of, (0, more))
        for name, (amounts, unreported) in self._resources.items():
            self._resources[name] = _Requests(np.pad(amounts, (0, more)), np.pad(unreported, (0, more)))
