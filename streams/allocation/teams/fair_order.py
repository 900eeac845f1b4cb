"""The one measure by which teams are compared: to go first in the queue, and to lose pods to a reclaim."""

from collections.abc import Iterable, Mapping
from struct import pack, unpack

from streams.allocation.teams.records import PastUse
from streams.allocation.teams.team import Team
from streams.allocation.teams.tree import TeamTree
from streams.model.quota_resources import GPUS, unit_of_resource

# Lower goes first. The first element is one of the three below.
TeamRank = tuple[int, float]
_BELOW_GUARANTEE, _BORROWS, _NO_WEIGHT = range(3)
_LARGEST_SCORE = 1e38


class FairOrder:
    def __init__(self, tree: TeamTree, past: Mapping[str, PastUse], in_every_pool: bool) -> None:
        self._tree, self._past, self._in_every_pool = tree, past, in_every_pool
        self._ranks: dict[Team, TeamRank] = {}  # cached
        self._borrowers: dict[Team, int] = {}
        self._borrowing: frozenset[Team] | None = None  # cached
        # The teams that have changed, since each reader last looked.
        self.unrecorded: set[Team] = set()
        self.unsorted: set[Team] = set()
        self._unrated: set[Team] = set()

    def note_change(self, teams: Iterable[Team]) -> None:
        for team in teams:
            if team.parent:
                self._ranks.pop(team, None)
                self.unrecorded.add(team)
                self.unsorted.add(team)
                self._unrated.add(team)

    def applies_in(self, pool: str) -> bool:
        return self._in_every_pool or pool in self._tree.pools_with_quotas

    def rank(self, team: Team) -> TeamRank:
        """It compares with those of the team's siblings."""
        if (rank := self._ranks.get(team)) is None:
            rank = self._ranks[team] = self._rank(team)
        return rank

    def ranks(self, team: Team) -> tuple[TeamRank, ...]:
        """Those of its ancestors from the top, and then its own. This compares with that of any team."""
        return tuple(map(self.rank, team.path[-2::-1]))

    def borrowers(self) -> dict[Team, int]:
        """The teams that may be above a guarantee. A higher number is further back in the order. It has 27 bits."""
        while self._unrated:
            borrowed = self._borrowers.pop(team := self._unrated.pop(), None) is not None
            resources = (GPUS, *self._tree.guaranteed)
            if any(team.staying[each] > team.guarantee.get(each, 0) for each in resources):
                tier, score = self.rank(team)
                # The bits of a positive float sort as it does.
                (bits,) = unpack(">i", pack(">f", (0.0, min(score, _LARGEST_SCORE), _LARGEST_SCORE)[tier]))
                self._borrowers[team] = bits >> 4
            if borrowed != (team in self._borrowers):
                self._borrowing = None
        return self._borrowers

    def borrowing(self) -> frozenset[Team]:
        """Those teams, as one object for as long as they are the same."""
        borrowers = self.borrowers()
        if self._borrowing is None:
            self._borrowing = frozenset(borrowers)
        return self._borrowing

    def _rank(self, team: Team) -> TeamRank:
        if not self.applies_in(team.pool):
            return _BORROWS, 0.0
        resource, guarantee = team.main_resource, team.main_guarantee
        if (use := team.staying[resource] + team.promised[resource]) < guarantee:
            return _BELOW_GUARANTEE, use / guarantee
        past = self._past.get(team.key)
        # Half a unit more makes the shares round to the nearest whole unit, as in Webster's method of apportionment.
        load = (use - guarantee + (past.average if past else 0)) / unit_of_resource(resource) + 0.5
        return (_BORROWS, load / weight) if (weight := self._tree.weight_of(team)) else (_NO_WEIGHT, load)
