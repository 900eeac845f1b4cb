"""The pods that wait, and which of them are worth another try."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from streams.allocation.backlog import Backlog, Likeness, Position
from streams.allocation.entry import Entry
from streams.allocation.sieve import Sieve
from streams.model.pod import Pod

_UNTOLD: frozenset[str] = frozenset()


def position(pod: Pod) -> Position:
    return -pod.priority, pod.created, pod.namespace, pod.name, pod.uid


@dataclass(slots=True)
class Retry:
    """What has changed since the pods that were refused were last looked at."""

    nodes: set[str] = field(default_factory=set)  # these may have gained room
    review: bool = False  # a cause may have gone without any node gaining room
    reached: Position | None = None  # how far a sweep got before its tick ran out


class Queue:
    """Pods of one shape that were refused for the same causes stand in one line.

    If the first of a line stays as it is, so do the rest, and they cost nothing.
    """

    def __init__(self) -> None:
        self.retry = Retry()
        self._entries: dict[str, Entry] = {}
        self._untried: dict[Likeness, list[Position]] = {}
        self._refused: dict[Likeness, list[Position]] = {}
        self._backlog = Backlog()

    @property
    def busy(self) -> bool:
        return bool(self._untried or self.retry.nodes or self.retry.reached)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, uid: str) -> bool:
        return uid in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def pods(self) -> list[Pod]:
        return sorted((entry.pod for entry in self._entries.values()), key=position)

    def add(self, entry: Entry) -> None:
        self._entries[entry.pod.uid] = entry
        lines, likeness = self._line_of(entry)
        line = lines.setdefault(likeness, [])
        head = line[0] if line else None
        insort(line, position(entry.pod))
        if entry.tried and line[0] is not head:
            self._backlog.move_head(likeness, head, line[0])

    def discard(self, uid: str) -> None:
        if entry := self._entries.pop(uid, None):
            lines, likeness = self._line_of(entry)
            line = lines[likeness]
            left = line.pop(place := bisect_left(line, position(entry.pod)))
            if entry.tried and not place:
                self._backlog.move_head(likeness, left, line[0] if line else None)
            if not line:
                del lines[likeness]

    def note_room(self, node: str, review: bool) -> None:
        self.retry.nodes.add(node)
        self.retry.review |= review
        self.retry.reached = None

    def sweep(self, sieve_for: Callable[[Backlog, set[str]], Sieve]) -> Iterator[Entry]:
        """The pods to try, in order. The caller moves or removes each, or leaves it to skip its line.

        A sweep that is abandoned goes on from the same place next time.
        """
        retry, backlog = self.retry, self._backlog
        untried = [(line[0], line) for line in self._untried.values()]
        heapq.heapify(untried)
        retried: Backlog | Sieve | None = None
        if retry.nodes and backlog:
            retried = backlog if retry.review else sieve_for(backlog, retry.nodes)
        while True:
            # A line that starts with a pod of this sweep has had its answer.
            head, line = retried.first_after(retry.reached) if retried else None, None
            if untried and (head is None or untried[0][0] < head):
                head, line = heapq.heappop(untried)
            if head is None:
                break
            retry.reached = max(head, retry.reached or head)
            yield self._entries[head[-1]]
            if line and line[0] != head:
                heapq.heappush(untried, (line[0], line))
        self.retry = Retry()

    def _line_of(self, entry: Entry) -> tuple[dict[Likeness, list[Position]], Likeness]:
        if entry.tried:
            return self._refused, Likeness(entry.pod.shape, entry.causes or _UNTOLD)
        return self._untried, Likeness(entry.pod.shape, _UNTOLD)
