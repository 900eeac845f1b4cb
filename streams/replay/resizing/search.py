"""Looks for the smallest number of nodes that meets a goal, in few replays."""

from collections.abc import Callable, Collection

from streams.replay.resizing.attempt import Goal, SizeAttempt, Waited

MARGIN = 3  # waits do not always fall as nodes are added, so this many sizes below the answer must fail

_FIRST_STEP = 32  # the first step above the floor is this part of it, since packing seldom loses much more


class Search:
    def __init__(
        self,
        goal: Goal,
        replay: Callable[[int, bool], SizeAttempt],
        floor: Callable[[Collection[str]], int],
        pods_of_other_nodes: set[str],
        on_tried: Callable[[int], object],
    ) -> None:
        """`replay` gets a size, and whether late pods may yet be excused. `floor` gets the pods not to count."""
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

    def passes(self, size: int) -> bool:
        if self.verdict(size) is None:
            attempt = self.attempts[size] = self._replay(size, not self._has_passed)
            news = [size]
            if attempt.has_nodes_to_spare and attempt.stopped_at is None and not self._has_passed:
                self._excuse(attempt)
                news += (each for each in self.attempts if each != size and self.verdict(each))  # They had failed.
            for each in news:
                self._on_tried(each)
        self._has_passed |= bool(verdict := self.verdict(size))
        return bool(verdict)

    def fewest(self, most: int) -> int | None:
        """None if even `most` are too few. Called again, it takes in the sizes that were tried meanwhile."""
        size, step = min(most, self.floor), max(1, self.floor // _FIRST_STEP)
        while not self._has_passed and not self.passes(size):
            if size == most:
                return None
            size, step = min(most, size + step), 2 * step
        while (size_to_try := self._next(best := min(filter(self.verdict, self.attempts)))) is not None:
            self.passes(size_to_try)
        return best

    def _next(self, best: int) -> int | None:
        failed = [size for size in self.attempts if size < best and self.verdict(size) is False]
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
