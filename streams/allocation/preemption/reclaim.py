"""Takes back what other teams have borrowed, for a pod or gang that leaves its own team within its guarantee.

It differs from preemption only in who may be a victim. The search and the nomination are the same.
"""

from collections.abc import Iterator
from typing import NamedTuple

from streams.allocation.cache.arrays import Mask
from streams.allocation.cache.state import State
from streams.allocation.cycle.pod_placer import PodPlacer
from streams.allocation.cycle.unit import SchedulingUnit
from streams.allocation.holds.hold import Purpose
from streams.allocation.preemption.preemption import Preemption
from streams.allocation.preemption.team_policies import ReclaimBorrowed, Reclamation
from streams.allocation.preemption.victim_policies import Reach
from streams.allocation.preemption.victim_search import VictimSearch, VictimSet
from streams.allocation.teams.guarantees import Entitlement, guarantee_of, guarantor
from streams.allocation.teams.requests import shares_in
from streams.allocation.teams.team import Team
from streams.model import Policy
from streams.model.pod import SYSTEM_CRITICAL
from streams.model.quota_resources import QuotaAmounts


class Reclaimed(NamedTuple):
    found: VictimSet | None
    matures_at: int | None = None  # when a pod that was passed over for its youth may be a victim


class Reclaim:
    """It changes no state."""

    def __init__(self, preemption: Preemption, search: VictimSearch, pods: PodPlacer, policy: Policy) -> None:
        self._preemption, self._search, self._limits = preemption, search, pods.limits
        self._state: State = pods.state
        self._mode = policy.teams.reclaim if policy.preemption else "never"

    def is_entitled(self, unit: SchedulingUnit) -> bool:
        if self._mode == "never" or not all(pod.shape.preempts for pod in unit.pods):
            return False
        # A hold against starvation does not count towards a guarantee, so most units need no trial.
        is_promised = any(hold.purpose is not Purpose.STARVATION for hold in unit.holds(self._state))
        if not (is_promised or self._has_grounds(unit)):
            return False
        with unit.without_its_holds(self._state):
            if is_promised and not self._has_grounds(unit):
                return False
            over = self._limits.least_excess(unit.pods, unit.needed)
        # No other team's pod frees its own limit, nor quota that is held.
        return not over or not (over[1].team is over[0] or over[1].held_for)

    def find(self, unit: SchedulingUnit, now: int) -> Reclaimed:
        """The unit must have passed its prefilter."""
        state, matures_at = self._state, list[int]()
        state.teams.refresh()
        if not state.teams.order.borrowers():
            return Reclaimed(None)
        with self._preemption.clearing(unit, now) as (free, reach):
            for claim, within in self._claims(unit, now) if reach != Reach() else ():
                beyond_priority = reach._replace(below=SYSTEM_CRITICAL)
                policy = ReclaimBorrowed(state, unit, free, beyond_priority, self._search.lost_work(now), claim)
                if found := self._search_by(policy, unit, within, claim):
                    if policy.takes_a_team_below(found.victims):
                        policy.spares_guarantees = True
                        found = self._milder(found, self._search_by(policy, unit, within, claim))
                    victims = [each for batch in policy.in_order(found.victims) for each in batch]
                    return Reclaimed(found._replace(victims=victims))
                matures_at += [policy.matures_at] if policy.matures_at else []
        return Reclaimed(None, min(matures_at, default=None))

    def _has_grounds(self, unit: SchedulingUnit) -> bool:
        return self._mode == "fairShare" or any(self._grounds(unit, guarantee_of, 0))

    def _search_by(
        self, policy: ReclaimBorrowed, unit: SchedulingUnit, within: Mask | None, claim: Reclamation
    ) -> VictimSet | None:
        found = self._preemption.search(unit, policy, within)
        return found if found and self._is_justified(found, claim) else None

    def _milder(self, cheapest: VictimSet, sparing: VictimSet | None) -> VictimSet:
        """Victims that leave every team its guarantee are better, unless they have more GPUs or breach more budgets."""
        if not sparing or sparing.cost.violations > cheapest.cost.violations:
            return cheapest
        return min(sparing, cheapest, key=lambda each: sum(map(self._state.accelerators_of, each.victims)))

    def _claims(self, unit: SchedulingUnit, now: int) -> Iterator[tuple[Reclamation, Mask | None]]:
        yield from list(self._grounds(unit, guarantee_of, now))
        if self._mode == "fairShare":
            yield from list(self._grounds(unit, self._by_shares(self._state.teams.of(unit.pods[0]).root), now))

    def _grounds(
        self, unit: SchedulingUnit, entitlement: Entitlement, now: int
    ) -> Iterator[tuple[Reclamation, Mask | None]]:
        """One for each model of GPU that makes a difference. A gang of several teams has none."""
        (team, least), *others = self._limits.least_asked(unit.pods, unit.needed).items()
        asks = [] if others else self._limits.asks(self._state.gangs.workers_of(unit.pods)[0], team)
        for one, kinds in asks:
            # A gang's size is known from below only. The pods that the search finds are checked again.
            asked = one if unit.needed == len(unit.pods) == 1 else {**one, **least}
            if level := guarantor(team, asked, entitlement):
                claim = Reclamation(level, [each for each in asked if each in entitlement(level)], entitlement, now)
                yield claim, self._limits.nodes_with(team.pool, kinds) if len(asks) > 1 else None

    def _is_justified(self, found: VictimSet, claim: Reclamation) -> bool:
        ((team, asked),) = self._limits.asked_on(found.assignments).items()
        return bool((level := guarantor(team, asked, claim.entitlement)) and claim.guarantor in level.path)

    def _by_shares(self, root: Team) -> Entitlement:
        shares = shares_in(root, self._state)

        def entitlement(team: Team) -> QuotaAmounts:
            amount = max(team.guarantee.get(resource := team.main_resource, 0), shares.get(team, 0))
            return team.guarantee | {resource: amount} if amount else team.guarantee

        return entitlement
