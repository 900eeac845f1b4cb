"""The pods that were reserved while a higher priority waited, by when. overtaking.py says why they matter."""

from bisect import bisect_left, insort
from collections.abc import Iterator

from streams.allocation.cache.pod_info import PodInfo


class Overtakers:
    def __init__(self) -> None:
        self._by_time: list[tuple[int, str, str]] = []  # each one's time, UID and node, sorted

    def add(self, info: PodInfo) -> None:
        insort(self._by_time, _entry(info))

    def remove(self, info: PodInfo) -> None:
        del self._by_time[bisect_left(self._by_time, _entry(info))]

    def nodes_between(self, first: int, last: int) -> Iterator[str]:
        """Of those that were reserved from the first time until before the last."""
        start, stop = (bisect_left(self._by_time, (time,)) for time in (first, last))
        return (node for *_, node in self._by_time[start:stop])


def _entry(info: PodInfo) -> tuple[int, str, str]:
    return info.reserved_at, info.pod.uid, info.grant.node if info.grant else ""
