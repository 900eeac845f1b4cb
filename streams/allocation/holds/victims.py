"""The pods that we have decided to evict. A burst makes thousands, so no event may have to look at them all."""

from bisect import bisect_left, insort

from streams.allocation.holds.plan import Victim


class Victims(dict[str, Victim]):
    """By UID. Change the entries only with `add` and `remove`. The state keeps `ended` up to date."""

    def __init__(self) -> None:
        self.ended: set[str] = set()  # the UIDs of those that are no longer among the state's pods
        self._deadlines: list[tuple[int, str]] = []  # each `until` and UID, sorted

    @property
    def first_deadline(self) -> int | None:
        """The earliest time by which one should have gone."""
        return self._deadlines[0][0] if self._deadlines else None

    def overdue(self, now: int) -> list[str]:
        return [uid for _, uid in self._deadlines[: bisect_left(self._deadlines, (now + 1,))]]

    def add(self, victim: Victim) -> None:
        self[victim.pod.uid] = victim
        insort(self._deadlines, (victim.until, victim.pod.uid))

    def remove(self, uid: str) -> Victim | None:
        if victim := self.pop(uid, None):
            del self._deadlines[bisect_left(self._deadlines, (victim.until, uid))]
            self.ended.discard(uid)
        return victim
