"""Looks for the smallest number of nodes that meets a goal, in few replays."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from streams.replay.resizing.attempt import Goal, SizeAttempt, Waited

MARGIN = 3  # waits do not always fall as nodes are added, so this many sizes below the answer must fail

_FIRST_STEP = 32  # the first step above the floor is this part of it, since packing seldom loses much more
_MOST_GUESSES = 256


class Probe(NamedTuple):
    size: int
    may_excuse: bool  # no size has passed yet, so late pods may be found to wait at any size


class Search:
    def __init__(
        self,
        goal: Goal,
        replay: Callable[[Probe, Iterable[Probe]], SizeAttempt],
        floor: Callable[[Collection[str]], int],
        pods_of_other_nodes: set[str],
        on_tried: Callable[[int], object],
    ) -> None:
        """`replay` also gets the probes that may follow, the likeliest first. `floor` gets the pods not to count."""
        self.goal, self.floor = goal, floor(())
        self.attempts: dict[int, SizeAttempt] = {}
        self.unhelped: dict[str, Waited] = {}  # by UID: the pods that wait too long with nodes to spare
        self.has_left_out_others = False
        self._replay, self._floor, self._others = replay, floor, pods_of_other_nodes
        self._on_tried, self._has_passed = on_tried, False

    def verdict(self, size: int) -> bool | None:
        """None if the size was not tried, or if its replay was stopped for a pod that has since been excused."""
        if not (attempt := self.attempts.get(size)):
            return None
        return False if self.goal.late_in(attempt) else True if attempt.stopped_at is None else None

    def fewest(self, most: int) -> int | None:
        """None if even `most` are too few. Called again, it takes in the sizes that were tried meanwhile."""
        rising = list(_rising(self.floor, most))
        while (size := self._next(verdicts := self._verdicts(), rising)) is not None:
            self._try(size, islice(self._guesses(size, verdicts, rising), _MOST_GUESSES))
        return min(filter(self.verdict, self.attempts), default=None)

    def also_try(self, sizes: Iterable[int]) -> None:
        """Call it once a size has passed."""
        untried = [size for size in sizes if self.verdict(size) is None]
        for index, size in enumerate(untried):
            self._try(size, (Probe(later, False) for later in untried[index + 1 :]))

    def _verdicts(self) -> dict[int, bool]:
        return {size: verdict for size in self.attempts if (verdict := self.verdict(size)) is not None}

    def _try(self, size: int, likely: Iterable[Probe]) -> None:
        attempt = self.attempts[size] = self._replay(Probe(size, not self._has_passed), likely)
        news = [size]
        if attempt.has_nodes_to_spare and attempt.stopped_at is None and not self._has_passed:
            self._excuse(attempt)
            news += (each for each in self.attempts if each != size and self.verdict(each))  # They had failed.
        for each in news:
            self._on_tried(each)
        self._has_passed |= bool(self.verdict(size))

    def _guesses(self, size: int, verdicts: dict[int, bool], rising: Sequence[int]) -> Iterator[Probe]:
        """What would be tried after this size, for each of the verdicts that it and those after it may get."""
        futures = deque([(size, verdicts)])
        while futures:
            size, verdicts = futures.popleft()
            # A size that passes is replayed to the end, so its successor gains most from an early start. But a size
            # seldom passes on the way up, or below one that has failed.
            is_halving = any(verdicts.values()) and all(each < size for each in verdicts if not verdicts[each])
            for verdict in (is_halving, not is_halving):
                if (following := self._next(then := verdicts | {size: verdict}, rising)) is not None:
                    yield Probe(following, not any(then.values()))
                    futures.append((following, then))

    def _next(self, verdicts: Mapping[int, bool], rising: Sequence[int]) -> int | None:
        if (best := min((size for size, passed in verdicts.items() if passed), default=None)) is None:
            return next((size for size in rising if size not in verdicts), None)
        failed = [size for size in verdicts if size < best]
        if not failed:
            # The floor is not taken on trust, since it does not allow for evictions.
            below = self.floor if self.floor < best else max(0, 2 * best - self.floor - 1)
            return below if below < best else None
        if max(failed) < best - 1:
            return (max(failed) + best) // 2
        least = self.floor if self.floor <= best else 0
        near = range(best - 1, max(least, best - MARGIN) - 1, -1)
        return next((size for size in near if size not in failed), None)

    def _excuse(self, ample: SizeAttempt) -> None:
        """A pod that does start may still wait only so much longer than it does with nodes to spare."""
        self.unhelped = {uid: ample.waits[uid] for uid in self.goal.late_in(ample)}
        for uid, wait in self.unhelped.items():
            self.goal.excused[uid] = wait.length + self.goal.max_wait if wait.started and not wait.is_waiting else None
        # Where other nodes are short, which of their pods is late changes with any small thing.
        if not self._others.isdisjoint(self.unhelped):
            self.has_left_out_others = True
            self.goal.excused |= dict.fromkeys(self._others)
        if self.unhelped:
            self.floor = self._floor(self.goal.excused)


def _rising(floor: int, most: int) -> Iterator[int]:
    """The sizes to try until one passes."""
    size, step = floor, max(1, floor // _FIRST_STEP)
    while size < most:
        yield size
        size, step = size + step, 2 * step
    yield most
