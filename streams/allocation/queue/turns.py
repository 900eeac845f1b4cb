"""The buckets and lanes that one sweep of the fair queue has yet to try."""

import heapq
from collections.abc import Callable, Iterable
from itertools import count

from streams.allocation.queue.alike_gangs import AlikeGangs
from streams.allocation.queue.lanes import Lane, LanedBucket, LaneHead
from streams.allocation.queue.order import FairPosition

Turn = Lane | LanedBucket | AlikeGangs


class Turns:
    """Ranks only get worse during a sweep. So a turn is checked when it comes up, and put back if it has moved."""

    def __init__(self, position_of: Callable[[LaneHead], FairPosition], may_reclaim: Callable[[Lane], bool]) -> None:
        self.tried: set[Turn] = set()
        self._position_of, self._may_reclaim, self._numbers = position_of, may_reclaim, count()
        self._heap: list[tuple[FairPosition, int, Turn, bool]] = []

    def offer(self, turns: Iterable[Turn]) -> None:
        for turn in turns:
            self._push(turn, False)

    def offer_to_reclaim(self, lanes: Iterable[Lane]) -> None:
        """Such a turn lapses if the team reaches its guarantee, or another pod of the bucket fails."""
        for lane in lanes:
            if self._is_wanted(lane, True):
                self._push(lane, True)

    def sort_again(self) -> None:
        """For when a lane has risen to a better tier, since its team's higher priorities have started."""
        offered, self._heap = self._heap, []
        for _, _, turn, to_reclaim in offered:
            self._push(turn, to_reclaim)

    def first(self) -> FairPosition | None:
        while self._heap:
            position, _, turn, to_reclaim = self._heap[0]
            is_wanted = self._is_wanted(turn, to_reclaim)
            if is_wanted and (head := turn.head) and self._position_of(head) == position:
                return position
            heapq.heappop(self._heap)
            if is_wanted:
                self._push(turn, to_reclaim)
        return None

    def _push(self, turn: Turn, to_reclaim: bool) -> None:
        if head := turn.head:
            heapq.heappush(self._heap, (self._position_of(head), next(self._numbers), turn, to_reclaim))

    def _is_wanted(self, turn: Turn, to_reclaim: bool) -> bool:
        if not turn.head or turn in self.tried:
            return False
        return not (to_reclaim and isinstance(turn, Lane)) or (
            turn.bucket not in self.tried and self._may_reclaim(turn)
        )
