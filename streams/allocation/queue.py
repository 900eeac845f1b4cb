"""The pods that wait, and which of them are worth another try."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

from streams.allocation.backlog import Backlog, Likeness, Position
from streams.allocation.entry import Entry, Role
from streams.allocation.sieve import Sieve
from streams.model.pod import Pod

_UNTOLD: frozenset[str] = frozenset()
_AHEAD_OF_ALL = 2**62

_Lines = dict[Any, list[Position]]


def position(pod: Pod) -> Position:
    return -pod.priority, pod.created, pod.namespace, pod.name, pod.uid


@dataclass(slots=True)
class Retry:
    """What has changed since the pods that were refused were last looked at."""

    nodes: set[str] = field(default_factory=set)  # these may have gained room
    review: bool = False  # a cause may have gone without any node gaining room
    reached: Position | None = None  # how far a sweep got before its tick ran out
    stirred: bool = False  # a gang, a volume or the like has changed
    placed: bool = False  # a pod has come to a node
    again: bool = False  # that happened during this sweep


class _Place(NamedTuple):
    entry: Entry
    lines: _Lines
    key: Any
    position: Position


class Queue:
    """Pods that would get the same answer stand in one line.

    If the first of a line stays as it is, so do the rest, and they cost nothing. Most lines wait for room on
    one node, and a sieve tells which of those to try. The others are tried at every change that may concern them.
    """

    def __init__(self) -> None:
        self.retry = Retry()
        self.upset = False  # the sweep under way is out of date
        self._places: dict[str, _Place] = {}
        self._untried: _Lines = {}
        self._refused: _Lines = {}
        self._apart: _Lines = {}  # gangs, and pods for which room is held
        self._restless: _Lines = {}  # a pod that is placed may be what they wait for
        self._backlog = Backlog()
        self._ages: list[tuple[int, Position]] = []  # since when each has waited, in order

    @property
    def busy(self) -> bool:
        retry = self.retry
        return bool(self._untried or retry.nodes or retry.reached or retry.stirred or retry.placed or retry.again)

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, uid: str) -> bool:
        return uid in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def pods(self) -> list[Pod]:
        return sorted((place.entry.pod for place in self._places.values()), key=position)

    def is_sieved(self, uid: str) -> bool:
        return self._places[uid].lines is self._refused

    def oldest_after(self, time: int | None) -> Iterator[tuple[int, Entry]]:
        """The pods that were first refused later than this, and when. The queue must not change meanwhile."""
        for index in range(0 if time is None else bisect_left(self._ages, (time, (inf,))), len(self._ages)):
            since, where = self._ages[index]
            yield since, self._places[where[-1]].entry

    def add(self, entry: Entry, has_room_held: bool) -> None:
        where = position(entry.pod)
        if entry.pod.gang and entry.role.repairs:
            where = where[0] - _AHEAD_OF_ALL, *where[1:]
        lines, key = self._line_of(entry, has_room_held)
        self._places[entry.pod.uid] = _Place(entry, lines, key, where)
        line = lines.setdefault(key, [])
        head = line[0] if line else None
        insort(line, where)
        if lines is not self._refused:
            self.upset |= not entry.tried or (line[0] is where and not (self.retry.reached or ()) >= where)
        elif line[0] is not head:
            self._backlog.move_head(key, head, line[0])
        if entry.waiting_since is not None:
            insort(self._ages, (entry.waiting_since, where))

    def discard(self, uid: str) -> None:
        if not (place := self._places.pop(uid, None)):
            return
        entry, lines, key, where = place
        line = lines[key]
        del line[index := bisect_left(line, where)]
        if lines is self._refused and not index:
            self._backlog.move_head(key, where, line[0] if line else None)
        if not line:
            del lines[key]
        if entry.waiting_since is not None:
            del self._ages[bisect_left(self._ages, (entry.waiting_since, where))]

    def note_room(self, node: str, review: bool) -> None:
        self.retry.nodes.add(node)
        self.retry.review |= review
        self._start_over()

    def stir(self) -> None:
        if self._apart or self._restless:
            self.retry.stirred = True
            self._start_over()

    def note_arrival(self) -> None:
        """Of a pod on a node, or a change in one that is there."""
        if self._restless:
            self.retry.placed = True
            self._start_over()

    def note_reserve(self) -> None:
        """Starting over at each one would make a burst quadratic, so the sweep is finished first."""
        self.retry.again |= bool(self._restless)

    def sweep(self, sieve_for: Callable[[Backlog, set[str]], Sieve]) -> Iterator[Entry]:
        """The pods to try, in order. The caller moves or removes each, or leaves it to skip its line.

        A sweep that is abandoned, as it must be once it is `upset`, goes on from the same place next time.
        """
        retry, backlog, self.upset = self.retry, self._backlog, False
        due = [(line[0], False, line) for line in self._untried.values()]
        if retry.nodes or retry.stirred or retry.placed:
            lines = *self._restless.values(), *(self._apart.values() if retry.nodes or retry.stirred else ())
            due += ((line[0], True, line) for line in lines)
        heapq.heapify(due)
        retried: Backlog | Sieve | None = None
        if retry.nodes and backlog:
            retried = backlog if retry.review else sieve_for(backlog, retry.nodes)
        while True:
            # A line that starts with a pod of this sweep has had its answer.
            head, line, tried = retried.first_after(retry.reached) if retried else None, None, True
            if due and (head is None or due[0][0] < head):
                head, tried, line = heapq.heappop(due)
            if head is None:
                break
            if line is None or (line and line[0] == head and not (tried and head <= (retry.reached or ()))):
                retry.reached = max(head, retry.reached or head)
                yield self._places[head[-1]].entry
            if line and line[0] != head:
                heapq.heappush(due, (line[0], tried, line))
        self.retry = Retry(placed=retry.again)

    def _start_over(self) -> None:
        self.retry.reached, self.upset = None, True

    def _line_of(self, entry: Entry, has_room_held: bool) -> tuple[_Lines, Any]:
        pod = entry.pod
        gang = pod.gang.name if pod.gang and entry.role.together else None
        if not entry.tried:
            return self._untried, gang or pod.shape
        if gang or has_room_held or entry.role is Role.REPAIR_ALONE:
            return self._restless if entry.restless else self._apart, gang or (pod.uid,)
        if entry.restless:
            ties = pod.relations, pod.mounts, pod.gang and pod.gang.name, pod.namespace, frozenset(pod.labels.items())
            return self._restless, (pod.shape, entry.causes, ties)
        return self._refused, Likeness(pod.shape, entry.causes or _UNTOLD)
