"""Which pods may be evicted where there are teams: by a higher priority, and to reclaim a guarantee."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from operator import ge
from typing import Any, NamedTuple

from streams.allocation.cache.resident import Resident
from streams.allocation.cache.state import State
from streams.allocation.cycle.unit import SchedulingUnit
from streams.allocation.preemption.lost_work import LostWork
from streams.allocation.preemption.victim_policies import EvictLowerPriority, LeastPrice, Reach
from streams.allocation.teams.guarantees import Entitlement, deciding_resources, is_borrowed, keeps_guarantee
from streams.allocation.teams.overtaking import room_needed_by
from streams.allocation.teams.team import Charge, Team
from streams.model import Pod
from streams.model.ecosystem.quotas import is_of_the_system
from streams.model.instants import microseconds
from streams.model.quantity import LARGEST
from streams.model.quota_resources import GPUS, QuotaAmounts, is_of_gpus

_PRIORITY_BITS = 33
_BORROWING, _TEAM, _SINCE = "borrowing", "team", "since"
_Gone = Mapping[Team, QuotaAmounts]


class TeamVictims(EvictLowerPriority):
    """Whether a pod may go depends on which others of its team do."""

    def __init__(
        self, state: State, unit: SchedulingUnit, free: Iterable[Resident], reach: Reach, lost_work: LostWork
    ) -> None:
        super().__init__(state, unit, free, reach, lost_work)
        self._teams, self._unit = state.teams, unit
        self._teams.refresh()
        self._team = self._teams.of(unit.pods[0])
        self.only_under: Team | None = None

    @abstractmethod
    def _may_take(self, charge: Charge, before: _Gone, after: _Gone) -> bool:
        """`before` and `after` are what each team has lost by then, without this victim and with it."""

    def _nodes_of(self, teams: Iterable[Team]) -> set[str]:
        residents = self.state.ledger.residents
        return {residents[uid].node for team in teams for uid in team.residents if uid in residents}

    def may_go(self, resident: Resident) -> bool:
        if not super().may_go(resident) or not (charge := self._charge(resident)):
            return False
        return (not self.only_under or self.only_under in charge.team.path) and self._may_all_go([resident])

    def in_groups(self, chosen: Sequence[Resident]) -> list[list[Resident]] | None:
        groups = super().in_groups(chosen)
        return groups if groups is not None and self._may_all_go([each for group in groups for each in group]) else None

    def go_singly(self, residents: Sequence[Resident]) -> bool:
        return super().go_singly(residents) and self._may_all_go(list(residents))

    def in_order(self, victims: Iterable[Resident]) -> list[list[Resident]]:
        """The order in which they count as being taken: the smallest first, and the members of a gang at once."""
        batches = defaultdict(list)
        for each in sorted(victims, key=lambda each: (each.pod.full_name, each.pod.uid)):
            batches[each.pod.gang.name if each.pod.gang else each.pod.uid].append(each)
        return sorted(batches.values(), key=self._size)

    def _size(self, batch: Iterable[Resident]) -> int:
        charges = filter(None, map(self._charge, batch))
        return sum(charge.amounts.get(charge.team.main_resource, 0) for charge in charges)

    def _charge(self, resident: Resident) -> Charge | None:
        """Only one of the pods that share a claim is charged for it, but each is judged as a pod with its GPUs."""
        self._teams.refresh()
        charge = self._teams.charges.get(resident.pod.uid)
        if not (charge and resident.claims and GPUS not in charge.amounts):
            return charge
        return charge._replace(amounts={**dict.fromkeys(self._teams.resources_of(resident), 0), **charge.amounts})

    def _may_all_go(self, victims: list[Resident]) -> bool:
        after: dict[Team, Counter[str]] = defaultdict(Counter)
        for batch in self.in_order(victims) if len(victims) > 1 else [victims]:
            charges = list(filter(None, map(self._charge, batch)))
            before = defaultdict(Counter, {team: amounts.copy() for team, amounts in after.items()})
            for charge in charges:
                for level in charge.team.path[:-1]:
                    after[level].update(charge.amounts)
            if not all(self._may_take(charge, before, after) for charge in charges):
                return False
        return True


class PreemptAboveGuarantees(TeamVictims):
    """A priority takes no other team below its guarantee.

    Nor does it evict a pod that the order of teams has let go first, into room that the preemptor could have had.
    """

    def __init__(
        self, state: State, unit: SchedulingUnit, free: Iterable[Resident], reach: Reach, lost_work: LostWork
    ) -> None:
        super().__init__(state, unit, free, reach, lost_work)
        self._since, self._needs = max(pod.created for pod in unit.pods), room_needed_by(unit, state)
        # The bounds are shared. So they know of the second rule only for new pods, which have much the same age.
        is_new = (info := state.pods.get(unit.pods[0].uid)) and not info.tried
        self.key = self.key, self._needs, self._teams.capacity, self._teams.capacity.resizes
        self._borrowing, self._known_since = self._teams.order.borrowing(), self._since if is_new else LARGEST
        self.terms = {_BORROWING: self._borrowing, _TEAM: self._team, _SINCE: self._known_since}

    def nodes_unlike(self, earlier: Mapping[Any, Any]) -> Iterable[str]:
        teams = set() if earlier[_BORROWING] is self._borrowing else set(earlier[_BORROWING] ^ self._borrowing)
        if earlier[_TEAM] is not self._team:
            teams.update((earlier[_TEAM], self._team), set(earlier[_TEAM].path) ^ set(self._team.path))
        first, last = sorted((earlier[_SINCE], self._known_since))
        return self._nodes_of(teams).union(self.state.overtakers.nodes_between(first, last))

    def could_go(self, resident: Resident) -> bool:
        if not (super().could_go(resident) and (charge := self._charge(resident))):
            return False
        if charge.team is not self._team and not self._teams.policy.preempt_other_teams:
            return False
        for level in charge.team.path:
            is_at_guarantee = level not in self._borrowing and level not in self._team.path
            if is_at_guarantee and deciding_resources(charge.amounts, level.guarantee):
                return False
        return not self._went_first(resident, self._known_since)

    def may_go(self, resident: Resident) -> bool:
        return super().may_go(resident) and not self._went_first(resident, self._since)

    def _may_take(self, charge: Charge, before: _Gone, after: _Gone) -> bool:
        levels = charge.team.levels_apart_from(self._team)
        return all(keeps_guarantee(level, charge.amounts, after[level]) for level in levels)

    def _went_first(self, resident: Resident, since: int) -> bool:
        info = self.state.pods.get(uid := resident.pod.uid)
        if not (info and info.overtaking and info.reserved_at >= since):
            return False
        # Within a team the higher priority goes first. Only a guarantee that covers the lower one changes that.
        is_entitled = info.overtaking.by_reclaim or self._teams.charges[uid].team is not self._team
        return is_entitled and all(map(ge, info.overtaking.room, self._needs))


class ReclaimBorrowed(TeamVictims):
    """Pods of any priority may go, from the team that is furthest back in the fair order."""

    def __init__(
        self,
        state: State,
        unit: SchedulingUnit,
        free: Iterable[Resident],
        reach: Reach,
        lost_work: LostWork,
        claim: "Reclamation",
    ) -> None:
        super().__init__(state, unit, free, reach, lost_work)
        self.matures_at: int | None = None  # the earliest time at which a pod that was too young may go
        self.spares_guarantees = False  # if set, not even the last victim may take its team below
        self._claim = claim
        self.key = self.key, claim.guarantor.parent
        self.terms = self._teams.order.borrowers().copy()
        self._levels = lru_cache(maxsize=None)(self._levels_at_stake)

    def nodes_unlike(self, earlier: Mapping[Any, Any]) -> Iterable[str]:
        return self._nodes_of({team for team, _ in earlier.items() ^ self.terms.items()})

    def least_price(self, resident: Resident) -> LeastPrice:
        price, charge = super().least_price(resident), self._charge(resident)
        standing = self.terms.get(levels[-1], 0) if charge and (levels := self._levels(charge.team)) else 0
        priority = min(max(price.priority, -(2**31)), 2**31)
        return price._replace(priority=priority - (standing << _PRIORITY_BITS))

    def exempts(self, pod: Pod) -> bool:
        return super().exempts(pod) or is_of_the_system(pod.quota)

    def could_go(self, resident: Resident) -> bool:
        charge = self._charge(resident)
        return bool(charge and all(each in self.terms for each in self._levels(charge.team))) and super().could_go(
            resident
        )

    def may_go(self, resident: Resident) -> bool:
        if not super().may_go(resident):
            return False
        team = self._teams.charges[resident.pod.uid].team
        quotas = [level.quota for level in team.path if level.quota]
        if team.unreadable or not all(quota.reclaimable for quota in quotas):
            return False
        least = next((each.min_runtime for each in quotas if each.min_runtime is not None), None)
        least = microseconds(self._teams.policy.min_runtime) if least is None else least
        if least and (matures_at := self.state.pods[resident.pod.uid].started_at + least) > self._claim.now:
            self.matures_at = min(matures_at, self.matures_at or matures_at)
            return False
        return True

    def takes_a_team_below(self, victims: Iterable[Resident]) -> bool:
        charges, gone = list(filter(None, map(self._charge, victims))), defaultdict[Team, Counter[str]](Counter)
        for charge in charges:
            for level in charge.team.path:
                gone[level].update(charge.amounts)
        return not all(self._leaves_guarantees(charge, gone) for charge in charges)

    def _leaves_guarantees(self, charge: Charge, gone: _Gone) -> bool:
        return all(keeps_guarantee(level, charge.amounts, gone[level]) for level in self._levels(charge.team))

    def _levels_at_stake(self, team: Team) -> tuple[Team, ...]:
        assert self._claim.guarantor.parent
        return team.levels_apart_from(self._claim.guarantor.parent)

    def _may_take(self, charge: Charge, before: _Gone, after: _Gone) -> bool:
        team, amounts, claim = charge.team, charge.amounts, self._claim
        if claim.guarantor in team.path or (self.spares_guarantees and not self._leaves_guarantees(charge, after)):
            return False
        if not all(is_borrowed(each, amounts, before[each], claim.entitlement(each)) for each in self._levels(team)):
            return False
        # What it has borrowed must be of a kind that the other team is owed.
        if GPUS in amounts and any(map(is_of_gpus, claim.resources)):
            return True
        left = {each: team.staying[each] - before[team].get(each, 0) for each in claim.resources if each in amounts}
        return any(amount > team.guarantee.get(each, 0) for each, amount in left.items())


class Reclamation(NamedTuple):
    """On what grounds a pod or gang reclaims."""

    guarantor: Team  # its own team, or an ancestor
    resources: Collection[str]  # those that it asks for and is guaranteed
    entitlement: Entitlement
    now: int
