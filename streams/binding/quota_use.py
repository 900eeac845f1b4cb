"""Decides which quota's `status.used` to write next, and gives way to another program that writes it too."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from streams.model import Invalid, Json
from streams.model.instants import SECOND
from streams.model.quota import read_quantities

BETWEEN_WRITES = 5 * SECOND  # of one quota
GIVING_WAY = 600 * SECOND


@dataclass(slots=True)
class _Watched:
    version: str
    used: Json
    sent: Mapping[str, str] = field(default_factory=dict)  # our latest write
    spent_version: str = ""  # A write has shown that there is a later one, which the watch has yet to bring.
    not_before: int = 0
    overwritten_at: int | None = None


class QuotaUse:
    """For the quotas of one kind, by UID."""

    def __init__(self) -> None:
        self.wanted: dict[str, Mapping[str, str]] = {}
        self._watched: dict[str, _Watched] = {}
        self._outdated: dict[str, None] = {}  # the longest outdated first

    def want(self, uid: str, used: Mapping[str, str] | None) -> None:
        if used is None:
            self.wanted.pop(uid, None)
        else:
            self.wanted[uid] = used
        self._compare(uid)

    def observe(self, uid: str, version: str, used: Json, now: int) -> bool:
        """Returns whether we give way. One change by another is mended, as `kubectl replace` drops the status too."""
        known = self._watched.setdefault(uid, _Watched(version, used))
        is_theirs = not (_same(used, known.used) or (known.sent and _same(used, known.sent)))
        known.version, known.used = version, used
        gives_way = is_theirs and known.overwritten_at is not None and now - known.overwritten_at < 2 * GIVING_WAY
        if is_theirs:
            known.overwritten_at = now
        if gives_way:
            known.not_before = now + GIVING_WAY
        self._compare(uid)
        return gives_way and uid in self.wanted

    def forget(self, uid: str) -> None:
        self._watched.pop(uid, None)
        self._compare(uid)

    def take_turn(self, now: int) -> str | None:
        """The quota to write now. It goes to the back, so that the busiest do not keep the others waiting."""
        for uid in self._outdated:
            if (known := self._watched[uid]).not_before <= now and known.version != known.spent_version:
                known.sent, known.not_before = self.wanted[uid], now + BETWEEN_WRITES
                self._outdated[uid] = self._outdated.pop(uid)
                return uid
        return None

    def note_written(self, uid: str, over_version: str) -> None:
        if known := self._watched.get(uid):
            known.spent_version = over_version

    def put_off(self, uid: str, until: int) -> None:
        if known := self._watched.get(uid):
            known.not_before = max(known.not_before, until)

    def _compare(self, uid: str) -> None:
        if uid in self.wanted and uid in self._watched and not _same(self.wanted[uid], self._watched[uid].used):
            self._outdated.setdefault(uid)
        else:
            self._outdated.pop(uid, None)


def _same(first: Mapping[str, object], second: Mapping[str, object]) -> bool:
    """Another writer may spell a quantity otherwise."""
    with suppress(Invalid):
        return first == second or read_quantities(first, "used") == read_quantities(second, "used")
    return False
