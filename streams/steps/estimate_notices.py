"""Which waiting pods are told their expected starts in an Event, and when a forecast is due. No I/O."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from streams.inspection.estimates.estimate import TOO_FAR, Estimate
from streams.inspection.estimates.wording import in_words
from streams.model.instants import SECOND, read_time

MOST_FOR_A_POD = 4

_MOST_AT_ONCE = 500  # More would push other Events out of their queue.
_LARGE_CHANGE = 600 * SECOND  # and at least half of the time that was left
_SHORTEST_REST, _REFRESH = 10 * SECOND, 600 * SECOND
_REST = 9  # times as long as the last forecast took


class StartNotice(NamedTuple):
    start: int | None
    unknown: str | None
    words: str


class _Told(NamedTuple):
    notice: StartNotice | None = None
    times: int = 0


def notice_of(estimate: Estimate) -> StartNotice:
    start = read_time(estimate.start, "start") if estimate.start else None
    return StartNotice(start, estimate.unknown, in_words(estimate, stays_true=True))


class EstimateNotices:
    def __init__(self) -> None:
        self.rests_until = 0
        self._told: dict[str, _Told] = {}  # by UID, for each pod that a forecast has been made for
        self._refresh_at = 0

    def is_due(self, waiting: Collection[str], now: int) -> bool:
        """It also forgets the pods that no longer wait."""
        told = self._told = {uid: self._told[uid] for uid in waiting if uid in self._told}
        may_have_news = now >= self._refresh_at and any(each.times < MOST_FOR_A_POD for each in told.values())
        return now >= self.rests_until and (may_have_news or len(told) < len(waiting))

    def rest(self, began: int, now: int, has_failed: bool = False) -> None:
        self.rests_until = now + max(_REFRESH if has_failed else _SHORTEST_REST, _REST * (now - began))

    def take(self, notices: Mapping[str, StartNotice], waiting: Collection[str], now: int) -> list[str]:
        """Gives the UIDs of the pods that are to get an Event. `notices` are in queue order."""
        self._refresh_at = now + _REFRESH
        news = [uid for uid, notice in notices.items() if uid in waiting and self._is_news(uid, notice, now)]
        for uid in set(waiting).difference(news[_MOST_AT_ONCE:]):
            self._told.setdefault(uid, _Told())
        for uid in news[:_MOST_AT_ONCE]:
            self._told[uid] = _Told(notices[uid], self._told[uid].times + 1)
        return news[:_MOST_AT_ONCE]

    def words_for(self, uid: str, now: int) -> str:
        """What the pod was last told, unless that time has passed or may no longer be kept up to date."""
        notice, times = self._told.get(uid, _Told())
        return notice.words if notice and times < MOST_FOR_A_POD and (notice.start or now) >= now else ""

    def _is_news(self, uid: str, new: StartNotice, now: int) -> bool:
        old, times = self._told.get(uid, _Told())
        if times >= MOST_FOR_A_POD:
            return False
        if not old or old.start is None:
            return new.start is not None and new.start > now
        if new.start is None:  # A forecast that stopped short says nothing against an earlier one.
            return new.unknown != TOO_FAR or old.start < now
        return abs(new.start - old.start) >= max(_LARGE_CHANGE, (old.start - now) // 2)
