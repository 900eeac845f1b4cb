"""Who is in each gang, and what the engine remembers of it."""

from collections import Counter, defaultdict
from typing import NamedTuple

from streams.allocation.catalog import Catalog
from streams.allocation.entry import Entry, Role
from streams.model.gang import PodGroup, Settings, Written
from streams.model.koordinator.gang import read_settings
from streams.model.pod import Pod


class History(NamedTuple):
    started: bool = False  # it has had its minimum
    succeeded: bool = False  # a member has run to its end, so the gang may shrink without being broken
    short_since: int | None = None  # it has been half bound since then
    overdue: bool = False  # and that has outlasted its waiting time
    due: int | None = None  # when it is to be looked at, even if nothing changes
    owner: str = ""  # the UID of the controller of a member that has succeeded
    partners: tuple[str, ...] = ()  # the gangs that it has started with


class Gang:
    def __init__(self, name: str, catalog: Catalog) -> None:
        self.name = name
        self.members: dict[str, Pod] = {}  # by UID
        self.placed: set[str] = set()  # bound or reserved, and not leaving
        self.failing: set[str] = set()  # not bound, and a bind has failed
        self.waiting: dict[Role, set[str]] = defaultdict(set)  # ours to place now
        self._catalog = catalog
        self._written: Counter[Written] = Counter()

    @property
    def settings(self) -> Settings:
        """Where members disagree, the oldest that gives a setting counts."""
        written = next(iter(self._written), ())
        if len(self._written) > 1:
            order = sorted(self.members.values(), key=lambda pod: (pod.terminating, pod.created, pod.name, pod.uid))
            merged = {key: value for pod in reversed(order) if pod.gang for key, value in pod.gang.written}
            written = tuple(sorted(merged.items()))
        return read_settings(self.name, written, self._catalog.find(PodGroup, self.name))

    def count_waiting(self) -> int:
        return sum(map(len, self.waiting.values()))

    def add(self, entry: Entry, placed: bool, waiting: bool) -> None:
        pod = entry.pod
        assert pod.gang
        self.members[pod.uid] = pod
        self._written[pod.gang.written] += 1
        if placed:
            self.placed.add(pod.uid)
        if waiting:
            self.waiting[entry.role].add(pod.uid)
        if entry.failures.total and not pod.node:
            self.failing.add(pod.uid)

    def remove(self, uid: str) -> None:
        pod = self.members.pop(uid)
        assert pod.gang
        self._written -= Counter([pod.gang.written])
        for uids in (self.placed, self.failing, *self.waiting.values()):
            uids.discard(uid)


class Roster:
    def __init__(self, catalog: Catalog) -> None:
        self.histories: dict[str, History] = {}
        self.timers: dict[str, int] = {}  # the histories that are due
        self.changed: set[str] = set()  # names
        self._catalog = catalog
        self._gangs: dict[str, Gang] = {}

    def __getitem__(self, name: str) -> Gang:
        """An empty one if it has no member."""
        return self._gangs.get(name) or Gang(name, self._catalog)

    def __bool__(self) -> bool:
        return bool(self._gangs)

    def gangs(self) -> list[Gang]:
        return list(self._gangs.values())

    def history(self, name: str) -> History:
        return self.histories.get(name, History())

    def set_history(self, name: str, history: History) -> None:
        self.histories.pop(name, None)
        self.timers.pop(name, None)
        if history != History():
            self.histories[name] = history
        if history.due is not None:
            self.timers[name] = history.due
        self.changed.add(name)

    def add(self, name: str, entry: Entry, placed: bool, waiting: bool) -> None:
        gang = self._gangs[name] = self[name]
        gang.add(entry, placed, waiting)
        self.changed.add(name)

    def remove(self, name: str, uid: str) -> None:
        self._gangs[name].remove(uid)
        if not self._gangs[name].members:
            del self._gangs[name]
        self.changed.add(name)

    def group_of(self, name: str) -> list[Gang]:
        """It, the gangs that it lists, and those that they list, by name."""
        found, unread = {}, [name]
        while unread:
            if (each := unread.pop()) not in found:
                found[each] = self[each]
                unread += found[each].settings.groups
        return [found[each] for each in sorted(found)]
