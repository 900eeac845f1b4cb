"""A hold: a node and devices that are kept for one pod.

It counts in the ledger on top of the pods that are still there, so every filter respects it, and the room that those
pods leave stays free.

| Purpose         | Held for                           | Made in          | Lasts until                              |
|-----------------|------------------------------------|------------------|------------------------------------------|
| PREEMPTION      | a pod that preempts or reclaims    | preemption/      | it starts, or a victim stays too long    |
| STARVATION      | a pod or gang that has waited long | starvation.py    | it starts, or the hold lapses            |
| REPAIR          | a gang's lost or unbound member    | gangs/tracker.py | a member uses it, or the gang gives up   |
| REPLACEMENT     | the successor of a moved pod       | moves.py         | the successor starts, or `moveTimeout`   |
| DEFRAGMENTATION | the pod that a move makes room for | moves.py         | it starts, or `moveTimeout`              |

A gang that the descheduler makes room for is nominated like a preemptor, since its members must start in one cycle.

With the first three, the pod stays in the queue. The last two are planned holds, which come from the descheduler's
plans. The pod that is to get one is its recipient. It leaves the queue, and is served before the pods that are in it.
"""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum
from itertools import chain
from typing import NamedTuple

from streams.allocation.cache.resident import Resident, resident_of, stand_in_for
from streams.allocation.filters.cause import Cause, Hint
from streams.model import Assignment, Grant, Pod

HELD_ROOM = Cause("held room not yet free", Hint.NODE_CHANGE)


class Purpose(Enum):
    """The first three values are stored in the state's rows."""

    PREEMPTION = "preempt"
    STARVATION = "starving"
    REPAIR = "repair"
    REPLACEMENT = "replacement"
    DEFRAGMENTATION = "defragmentation"

    @property
    def is_planned(self) -> bool:
        return self is Purpose.REPLACEMENT or self is Purpose.DEFRAGMENTATION


class Hold(NamedTuple):
    pod: Pod  # for a repair or a replacement, this may be the pod that has ended
    grant: Grant
    purpose: Purpose
    until: int | None = None
    blockers: tuple[str, ...] = ()  # the UIDs of the pods that must end before the room is free
    order: int = 0  # a gang's members must be placed again in this order
    since: int = 0
    plan: str = ""  # the id of the descheduler's plan
    recipient: str = ""  # a UID, for a planned hold; empty until the pod is known
    owner: str = ""  # of the unit, for a hold against starvation
    is_reclaimed: bool = False  # it was cleared for a team's guarantee, so no priority takes it over
    due: int = 0  # the time first known for a hold against starvation; its room is not lent beyond that

    @property
    def key(self) -> str:
        """The key of its row, which is also the UID under which the room counts in the ledger.

        Format version 1 stores planned holds under `hold/`, and the others under `earmark/`.
        """
        return f"hold/{self.pod.uid}" if self.purpose.is_planned else f"earmark/{self.pod.uid}"

    @property
    def belongs_to_gang(self) -> bool:
        """Any member may use a repair's room, so it outlives its pod. Other holds are for their pod alone."""
        return self.purpose is Purpose.REPAIR

    def resident(self) -> Resident:
        return resident_of(stand_in_for(self.pod, self.key), self.grant, held=True)


def held_for(resident: Resident) -> str:
    """The UID of the pod whose hold this resident is, or ""."""
    table, _, uid = resident.pod.uid.partition("/")
    return uid if resident.held and table in ("hold", "earmark") else ""


def holds_behind(
    blockers: Iterable[Resident], assignments: Sequence[Assignment], purpose: Purpose, now: int, until: int | None
) -> Iterator[Hold]:
    """A hold for each assignment. A blocker on a node that none of them uses goes with the first hold."""
    nodes, by_node = {grant.node for _, grant in assignments}, defaultdict(list)
    for each in blockers:
        if not each.held:
            by_node[each.node if each.node in nodes else assignments[0].grant.node].append(each.pod.uid)
    for order, (pod, grant) in enumerate(assignments):
        yield Hold(pod, grant, purpose, until, tuple(sorted(by_node.pop(grant.node, ()))), order, now)


class Holds:
    """All holds, by the UID of their pod. A pod may have one in each table."""

    def __init__(self) -> None:
        self.queued: dict[str, Hold] = {}
        self.planned: dict[str, Hold] = {}
        self._by_purpose: dict[Purpose, dict[str, Hold]] = {purpose: {} for purpose in Purpose}
        self._priorities = Counter[int]()
        self._ends: list[int] = []  # each `until`, sorted

    def __len__(self) -> int:
        return len(self.queued) + len(self.planned)

    def __iter__(self) -> Iterator[Hold]:
        return chain(self.planned.values(), self.queued.values())

    def add(self, hold: Hold) -> None:
        table, uid = self._table_of(hold), hold.pod.uid
        if old := table.get(uid):
            self.remove(old)
        table[uid] = self._by_purpose[hold.purpose][uid] = hold
        self._priorities[hold.pod.priority] += 1
        if hold.until is not None:
            insort(self._ends, hold.until)

    def remove(self, hold: Hold) -> None:
        old = self._table_of(hold).pop(hold.pod.uid)
        del self._by_purpose[old.purpose][old.pod.uid]
        self._priorities -= Counter([old.pod.priority])
        if old.until is not None:
            del self._ends[bisect_left(self._ends, old.until)]

    @property
    def first_end(self) -> int | None:
        """The earliest `until`."""
        return self._ends[0] if self._ends else None

    def has_any_below(self, priority: int) -> bool:
        return min(self._priorities, default=priority) < priority

    def find(self, uid: str, purpose: Purpose) -> Hold | None:
        return self._by_purpose[purpose].get(uid)

    def own(self, uid: str) -> Hold | None:
        """The room that is held for this very pod while it is in the queue."""
        hold = self.queued.get(uid)
        return hold if hold and not hold.belongs_to_gang else None

    def with_purpose(self, purpose: Purpose) -> list[Hold]:
        return list(self._by_purpose[purpose].values())

    def against_starvation(self) -> dict[str, list[Hold]]:
        """By owner, and each owner's in their order."""
        found: dict[str, list[Hold]] = {}
        for hold in sorted(self.with_purpose(Purpose.STARVATION), key=lambda hold: (hold.owner, hold.order)):
            found.setdefault(hold.owner, []).append(hold)
        return found

    def repairs_of(self, gangs: Collection[str]) -> list[Hold]:
        return [hold for hold in self.with_purpose(Purpose.REPAIR) if hold.pod.gang and hold.pod.gang.name in gangs]

    def received_by(self, uid: str) -> Hold | None:
        return next((hold for hold in self.planned.values() if hold.recipient == uid), None)

    def nominated_node(self, uid: str) -> str:
        """The node on which evictions are clearing room for the pod, or "".

        Autoscalers add no node for a nominated pod. So a hold against starvation, which may wait for hours, does not
        count. Nor does a repair: its room is free already, so a member that still waits needs more than that.
        """
        hold = self.find(uid, Purpose.PREEMPTION) or (self.received_by(uid) if self.planned else None)
        return hold.grant.node if hold else ""

    def _table_of(self, hold: Hold) -> dict[str, Hold]:
        return self.planned if hold.purpose.is_planned else self.queued


class StarvationScan(NamedTuple):
    """How far the search for a starving pod has got. starvation.py uses it."""

    checked_up_to: int | None = None  # no room can be cleared for a pod that has waited since this time or longer
    reviewed_at: int | None = None  # when those pods, and the room that is held, were last looked at again
    nodes_changed: bool = False  # since that review
    cluster_changed: bool = False  # since that review; if not, the next one can be skipped
    timed_up_to: int | None = None  # like the first, for room that declared limits will free
    is_blocked: bool = False  # the next pod needs room that is held for others, so no later one gets a hold
    timed_rests_until: int = 0  # after a search for such room has failed

    def after_a_start(self) -> "StarvationScan":
        """Those that found no room to hold may find the room that is no longer held."""
        checked_up_to = None if self.is_blocked else self.checked_up_to
        return self._replace(checked_up_to=checked_up_to, timed_up_to=None, is_blocked=False)


class SurveyClock(NamedTuple):
    """When survey.py last looked at the held room, and may look again."""

    made_at: int = 0
    due: int = 0
    is_outdated: bool = False  # the cluster may have changed since
