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
from streams.allocation.cache.node_table import NodeTable
from streams.allocation.cache.room import Room
from streams.allocation.filters.fences import fence_against
from streams.allocation.filters.node_resources import insufficient
from streams.allocation.queue.bucket_key import BucketKey
from streams.allocation.queue.memory_steps import in_steps
from streams.allocation.queue.numbering import SharedValues
from streams.allocation.queue.order import Position
from streams.allocation.queue.rule_matches import NodesFor, RuleMatches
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
        self._families = SharedValues[BucketKey]()
        self._rules_of: Integers = np.zeros(0, np.int64)  # likewise for its node rules
        self._rules = RuleMatches()
        self._gpu_bytes: Integers = np.zeros(0, np.int64)
        self._asking_bytes = 0  # how many buckets do
        self._wants_room: Mask = np.zeros(0, np.bool_)
        self._seeks_victims: Mask = np.zeros(0, np.bool_)  # it is no gang, and has not been nominated yet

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

    def admitted_by(self, slot: int, table: NodeTable, nodes_for: NodesFor, among: Mask) -> Mask:
        """Those of the buckets whose node filters the node passes."""
        if not among.any():
            return among
        if rules := self._rules.only:
            return among if nodes_for(rules)[slot] else np.zeros_like(among)
        (indices,), admitted = among.nonzero(), np.zeros_like(among)
        admitted[indices] = self._rules.passed_by(slot, self._rules_of[indices], table, nodes_for)
        return admitted

    def by_totals(self, room: Room) -> tuple[Mask, Mask]:
        """The buckets whose totals fit in the room, and those that it rejects for a cause they have not been told."""
        passed = self._wants_room.copy()
        new_cause = np.zeros_like(passed)
        if room.fences:
            fenced = self._where(passed, lambda key: bool(fence_against(room, key.shape.demand)))
            new_cause = self._where(fenced, lambda key: key.is_news(fence_against(room, key.shape.demand)))
            passed = passed ^ fenced
        for name, (amounts, unreported) in self._resources.items():
            short = passed & (amounts > room.free(name))
            new_cause |= short & unreported
            passed ^= short
        return passed, new_cause

    def where_on(self, room: Room, buckets: Mask, test: BucketTest) -> Mask:
        """Those of the buckets that pass a test about this room. It is given their families, with GPU bytes."""
        if not (self._asking_bytes and buckets.any()):
            return self._where(buckets, test)
        amounts, steps = in_steps(self._gpu_bytes, room)

        def test_pair(pair: int) -> bool:
            family, amount = self._families.by_number[pair // len(amounts)], amounts[pair % len(amounts)]
            return test(family.with_gpu_bytes(amount) if amount else family)

        return _once_for_each(self._family_of * len(amounts) + steps, buckets, test_pair)

    def where(self, test: BucketTest) -> Mask:
        """The buckets whose family passes the test."""
        return self._where(self._family_of > 0, test)

    def nominated_to(self, node: str) -> list[int]:
        return list(self._nominated_to.get(node, ()))

    def could_preempt(self, room: Room, lowest: int) -> Mask:
        """The buckets whose first pod has a priority above `lowest`, and whose totals would fit in this room."""
        return self._fitting(self._above(lowest), room)

    def could_take_over(self, room: Room, gpus: int) -> Mask:
        """Likewise for room that is held for a pod with so many GPUs. Only the order of teams lets a pod take that."""
        return np.zeros(self.size, np.bool_)

    def _above(self, priority: int) -> Mask:
        above = np.zeros(self.size, np.bool_)
        above[self._order[: bisect_left(self._heads, (-priority,))]] = True
        return above

    def _fitting(self, buckets: Mask, room: Room) -> Mask:
        buckets &= self._seeks_victims
        for name, (amounts, _) in self._resources.items():
            buckets &= amounts <= room.free(name)
        return buckets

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
        self._family_of[index], _ = self._families.add(key.family())
        self._rules_of[index] = self._rules.add(key.shape.rules)
        self._gpu_bytes[index] = gpu_bytes = min(key.gpu_bytes, LARGEST)
        self._asking_bytes += bool(gpu_bytes)
        self._wants_room[index] = wants_room = not key.is_hopeless
        self._seeks_victims[index] = wants_room and not (key.shortage or key.nominated_to)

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
        self._families.remove(int(self._family_of[index]))
        self._rules.remove(int(self._rules_of[index]))
        self._asking_bytes -= bool(self._gpu_bytes[index])
        self._family_of[index], self._wants_room[index], self._seeks_victims[index] = 0, False, False
        self._vacant.append(index)

    def _where(self, buckets: Mask, test: BucketTest) -> Mask:
        """Those of the buckets whose family passes the test. Each family is tested once."""
        if not np.count_nonzero(buckets):
            return buckets
        return _once_for_each(self._family_of, buckets, lambda number: test(self._families.by_number[number]))

    def _grow(self, more: int) -> None:
        self._vacant += reversed(range(self.size, self.size + more))
        self._family_of, self._rules_of, self._gpu_bytes = (
            np.pad(each, (0, more)) for each in (self._family_of, self._rules_of, self._gpu_bytes)
        )
        self._wants_room = np.pad(self._wants_room, (0, more))
        self._seeks_victims = np.pad(self._seeks_victims, (0, more))
        for name, (amounts, unreported) in self._resources.items():
            self._resources[name] = _Requests(np.pad(amounts, (0, more)), np.pad(unreported, (0, more)))


def _once_for_each(number_of: Integers, buckets: Mask, test: Callable[[int], bool]) -> Mask:
    """Those of the buckets whose number passes the test."""
    verdicts = np.bincount(number_of[buckets]) > 0
    (numbers,) = verdicts.nonzero()
    verdicts[numbers] = [test(number) for number in numbers.tolist()]
    return buckets & verdicts.take(number_of, mode="clip")
