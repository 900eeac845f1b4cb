"""The lines of refused pods as arrays, so that one node's new room is put to all of them at once."""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streams.allocation import causes
from streams.allocation.capacity import Integers, Mask
from streams.allocation.gates import fence_objection
from streams.allocation.room import Room
from streams.model.pod import Shape
from streams.model.quantity import LARGEST
from streams.model.resources import in_checking_order

Position = tuple[int, int, str, str, str]


class Likeness(NamedTuple):
    shape: Shape
    told: frozenset[str]  # the causes of their latest `unschedulable`

    @property
    def family(self) -> "Likeness":
        """Lines that differ only in their totals share the other checks."""
        return Likeness(self.shape._replace(demand=self.shape.demand._replace(totals=())), self.told)


_Test = Callable[[Likeness], bool]


class _Resource(NamedTuple):
    amounts: Integers
    untold: Mask  # a shortage of it would be news


class Backlog:
    def __init__(self) -> None:
        self._heads: list[Position] = []  # of the lines, in order
        self._order = array("q")  # the index of each of those
        self._indices: dict[Likeness, int] = {}
        self._vacant: list[int] = []
        self._resources: dict[str, _Resource] = {}  # in checking order
        self._askers: Counter[str] = Counter()  # lines, by resource
        self._family_of: Integers = np.zeros(0, np.int64)  # by index; 0 where it is vacant
        self._numbers: dict[Likeness, int] = {}
        self._families: dict[int, Likeness] = {}
        self._sizes: Counter[int] = Counter()

    def __bool__(self) -> bool:
        return bool(self._indices)

    @property
    def size(self) -> int:
        """Of the arrays, which have vacancies."""
        return len(self._family_of)

    @property
    def top_priority(self) -> int:
        return -self._heads[0][0]

    def move_head(self, likeness: Likeness, old: Position | None, new: Position | None) -> None:
        """A line begins when `old` is None, and ends when `new` is."""
        if old is None:
            self._add(likeness)
        else:
            place = bisect_left(self._heads, old)
            del self._heads[place], self._order[place]
        if new is None:
            self._remove(likeness)
        else:
            place = bisect_left(self._heads, new)
            self._heads.insert(place, new)
            self._order.insert(place, self._indices[likeness])

    def first_after(self, reached: Position | None, among: Mask | None = None) -> Position | None:
        """The next head. `among` may be older than the lines whose heads are not after `reached`."""
        place = bisect_right(self._heads, reached) if reached else 0
        if place == len(self._heads):
            return None
        if among is None:
            return self._heads[place]
        wanted = among.take(np.frombuffer(self._order, np.int64)[place:])
        first = int(wanted.argmax())
        return self._heads[place + first] if wanted[first] else None

    def stirred_by(self, room: Room, concerns: _Test, is_news: _Test) -> Mask:
        """The lines that a node would take, or refuse for a cause that they have not been told.

        The tests are put to families: whether the node `concerns` them at all, and where their totals fit,
        whether the other checks give an answer that `is_news`.
        """
        passed: Mask = self._family_of > 0
        news = np.zeros_like(passed)
        if room.fences:
            fenced = self._where(passed, lambda family: bool(fence_objection(room, family.shape.demand)))
            news = self._where(fenced, lambda family: fence_objection(room, family.shape.demand) not in family.told)
            passed = passed ^ fenced
        for name, (amounts, untold) in self._resources.items():
            short = passed & (amounts > room.free(name))
            news |= short & untold
            passed ^= short
        return self._where(news, concerns) | self._where(passed, lambda family: concerns(family) and is_news(family))

    def could_preempt(self, room: Room, lowest: int, concerns: _Test) -> Mask:
        """The lines that start with a pod above this priority, and whose totals this room has."""
        above = np.zeros(self.size, np.bool_)
        above[self._order[: bisect_left(self._heads, (-lowest,))]] = True
        for name, (amounts, _) in self._resources.items():
            above &= amounts <= room.free(name)
        return self._where(above, concerns)

    def _add(self, likeness: Likeness) -> None:
        if not self._vacant:
            self._grow(max(16, self.size))
        index = self._indices[likeness] = self._vacant.pop()
        for name, amount in likeness.shape.demand.totals:
            if name not in self._resources:
                self._resources[name] = _Resource(np.zeros(self.size, np.int64), np.zeros(self.size, np.bool_))
                self._resources = {name: self._resources[name] for name in in_checking_order(self._resources)}
            self._askers[name] += 1
            amounts, untold = self._resources[name]
            amounts[index] = min(amount, LARGEST)
            untold[index] = causes.insufficient(name) not in likeness.told
        if (number := self._numbers.get(family := likeness.family)) is None:
            number = next(free for free in range(len(self._families) + 1, 0, -1) if free not in self._families)
            self._numbers[family], self._families[number] = number, family
        self._family_of[index] = number
        self._sizes[number] += 1

    def _remove(self, likeness: Likeness) -> None:
        index = self._indices.pop(likeness)
        for name, _ in likeness.shape.demand.totals:
            self._resources[name].amounts[index] = 0
            self._askers[name] -= 1
            if not self._askers[name]:
                del self._askers[name], self._resources[name]
        number, self._family_of[index] = int(self._family_of[index]), 0
        self._sizes[number] -= 1
        if not self._sizes[number]:
            del self._sizes[number], self._numbers[self._families.pop(number)]
        self._vacant.append(index)

    def _where(self, lines: Mask, test: _Test) -> Mask:
        if not np.count_nonzero(lines):
            return lines
        verdicts = np.bincount(self._family_of[lines]) > 0
        (numbers,) = verdicts.nonzero()
        verdicts[numbers] = [test(self._families[number]) for number in numbers.tolist()]
        return lines & verdicts.take(self._family_of, mode="clip")

    def _grow(self, more: int) -> None:
        self._vacant += reversed(range(self.size, self.size + more))
        self._family_of = np.pad(self._family_of, (0, more))
        for name, arrays in self._resources.items():
            self._resources[name] = _Resource(np.pad(arrays.amounts, (0, more)), np.pad(arrays.untold, (0, more)))
