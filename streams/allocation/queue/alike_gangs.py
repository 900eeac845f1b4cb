"""With teams, the parked gangs of one team that would all get the same answer take one turn together."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import NamedTuple

from streams.allocation.queue.lanes import Lane, LaneHead
from streams.allocation.queue.order import Position
from streams.allocation.teams.team import Team
from streams.model import Pod


class GangWatch(NamedTuple):
    likeness: Hashable  # gangs of one team for which this is equal get the same answer
    is_as_before: Callable[[], bool]


class ParkedGang(NamedTuple):
    name: str
    lane: Lane
    watch: GangWatch


class AlikeGangs:
    """A sweep asks about the next of them. If that one stays, so do all that come up before another pod's turn."""

    def __init__(self, lane: Lane, likeness: Hashable) -> None:
        assert lane.head
        self.team, self.buckets, self.likeness = lane.team, lane.bucket.buckets, likeness
        self.place: LaneHead = lane.head  # all but its position holds for each of them
        self.has_moved = False  # since their own lanes were last sorted
        self.gangs: list[ParkedGang] = []  # in queue order, like the next two
        self._positions: list[Position] = []
        self._uids: list[str] = []
        # These are for the sweep under way.
        self.passed = 0  # how many have had their turn
        self.is_waiting = False  # the next has been found to stay, so they wait for another pod's turn

    @property
    def head(self) -> LaneHead | None:
        if self.is_waiting or self.passed == len(self.gangs):
            return None
        parent, tier, rank, _ = self.place
        return LaneHead(parent, tier, rank, self._positions[self.passed])

    def move_to(self, place: LaneHead | None) -> bool:
        """Returns whether that is in a better tier."""
        assert place
        old, self.place = self.place, place
        self.has_moved |= place[:3] != old[:3]
        return place.tier < old.tier

    def add(self, gang: ParkedGang) -> None:
        index = bisect_left(self._positions, position := gang.lane.positions[0])
        self.gangs.insert(index, gang)
        self._positions.insert(index, position)
        self._uids.insert(index, position[-1])

    def remove(self, position: Position) -> tuple[Lane, bool]:
        """Gives the lane that begins there, and whether it has had its turn."""
        index = bisect_left(self._positions, position)
        del self._positions[index], self._uids[index]
        has_passed = index < self.passed
        self.passed -= has_passed
        return self.gangs.pop(index).lane, has_passed

    def pass_up_to(self, position: Position | None) -> list[str]:
        """None passes them all. Gives the UID of the first pod of each that had not been passed yet."""
        first = self.passed
        self.passed = max(first, bisect_right(self._positions, position) if position else len(self.gangs))
        return self._uids[first : self.passed]


class ParkedGangs:
    def __init__(self) -> None:
        self.by_team: dict[Team, dict[Hashable, AlikeGangs]] = {}
        self.by_name: dict[str | None, AlikeGangs] = {}  # by the name of each gang

    def __iter__(self) -> Iterator[AlikeGangs]:
        return (alike for of_team in self.by_team.values() for alike in of_team.values())

    def of(self, team: Team) -> Collection[AlikeGangs]:
        return self.by_team[team].values() if team in self.by_team else ()

    def add(self, gang: ParkedGang, first: Pod) -> None:
        """Its first pod and the length of its lane decide its tier."""
        lane, of_team = gang.lane, self.by_team.setdefault(gang.lane.team, {})
        likeness = gang.watch.likeness, first.shape, first.priority, len(lane.positions), id(lane.bucket.buckets)
        if likeness not in of_team:
            of_team[likeness] = AlikeGangs(lane, likeness)
        self.by_name[gang.name] = alike = of_team[likeness]
        alike.add(gang)

    def remove(self, name: str, first: Position) -> tuple[Lane, bool]:
        """Gives its lane, and whether it has had its turn."""
        removed = (alike := self.by_name.pop(name)).remove(first)
        if not alike.gangs:
            del self.by_team[alike.team][alike.likeness]
            if not self.by_team[alike.team]:
                del self.by_team[alike.team]
        return removed
