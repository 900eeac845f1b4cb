"""The pods that wait, and which of them are worth another try."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass, field

from streams.allocation.entry import Entry
from streams.model.pod import Pod, Shape

Position = tuple[int, int, str, str, str]
_Likeness = tuple[Shape, frozenset[str] | None]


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
        self._untried: dict[_Likeness, list[Position]] = {}
        self._refused: dict[_Likeness, list[Position]] = {}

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
        insort(lines.setdefault(likeness, []), position(entry.pod))

    def discard(self, uid: str) -> None:
        if entry := self._entries.pop(uid, None):
            lines, likeness = self._line_of(entry)
            line = lines[likeness]
            del line[bisect_left(line, position(entry.pod))]
            if not line:
                del lines[likeness]

    def note_room(self, node: str, review: bool) -> None:
        self.retry.nodes.add(node)
        self.retry.review |= review
        self.retry.reached = None

    def sweep(self) -> Iterator[Entry]:
        """The pods to try, in order. The caller moves or removes each, or leaves it to skip its line.

        A sweep that is abandoned goes on from the same place next time.
        """
        retry = self.retry
        heads = [(line[0], False, line) for line in self._untried.values()]
        if retry.nodes:
            heads += [(line[0], True, line) for line in self._refused.values()]
        heapq.heapify(heads)
        while heads:
            head, refused, line = heapq.heappop(heads)
            # A line that starts with a pod of this sweep has had its answer.
            if refused and retry.reached and line[0] <= retry.reached:
                continue
            retry.reached = max(head, retry.reached or head)
            yield self._entries[head[-1]]
            if line and line[0] != head:
                heapq.heappush(heads, (line[0], refused, line))
        self.retry = Retry()

    def _line_of(self, entry: Entry) -> tuple[dict[_Likeness, list[Position]], _Likeness]:
        if entry.tried:
            return self._refused, (entry.pod.shape, entry.causes)
        return self._untried, (entry.pod.shape, None)
