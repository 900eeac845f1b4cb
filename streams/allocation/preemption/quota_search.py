"""Finds victims for a pod or gang that may need quota as well as room. Those that free quota may be on any node."""

from collections.abc import Iterator

from streams.allocation.cache.arrays import Mask
from streams.allocation.cache.resident import Resident
from streams.allocation.cache.trial import Trial
from streams.allocation.cycle.pod_placer import PodPlacer
from streams.allocation.cycle.unit import SchedulingUnit
from streams.allocation.preemption.team_policies import TeamVictims
from streams.allocation.preemption.victim_search import VictimSearch, VictimSet
from streams.allocation.queue.order import queue_order
from streams.allocation.teams.limits import Excess


class QuotaSearch:
    def __init__(self, search: VictimSearch, pods: PodPlacer) -> None:
        self._search, self._limits, self._state = search, pods.limits, pods.state

    def run(self, unit: SchedulingUnit, policy: TeamVictims, within: Mask | None) -> VictimSet | None:
        """Call it in `without_its_holds`."""
        search = self._search
        if not (over := self._limits.least_excess(unit.pods, unit.needed)):
            # A limit may still apply on some nodes only, or once a victim has left its team's unlent guarantee idle.
            found = search.run(unit, policy, within)
            if found or not (search.blocked_by_plugin or self._state.teams.tree.unlent):
                return found
            return self._room_then_quota(unit, policy, within) if self._state.teams.tree.has_limits else None
        if not any(self._candidates(over[1], policy)):
            return None
        # Victims under the team whose limit it is free both room and quota, so fewer are needed.
        policy.only_under = over[1].team if over[1].team.parent else None
        found, was_narrowed, policy.only_under = self._room_then_quota(unit, policy, within), policy.only_under, None
        return found or (self._room_then_quota(unit, policy, within) if was_narrowed else None)

    def _room_then_quota(self, unit: SchedulingUnit, policy: TeamVictims, within: Mask | None) -> VictimSet | None:
        with self._state.teams.without_limits():
            if not (room := self._search.run(unit, policy, within)):
                return None
        victims, leaving, ledger = list(room.victims), list(room.leaving), self._state.ledger
        candidates: dict[object, Iterator[Resident]] = {}
        with Trial(ledger, without=[each.pod.uid for each in (*victims, *leaving)]) as trial:
            while over := self._limits.excess_of(room.assignments):
                excess = over[1]
                if not (each := next(candidates.setdefault(excess[:2], self._candidates(excess, policy)), None)):
                    return None
                is_free = _is_free(each, policy)
                gone = [each] if is_free else [one for group in policy.in_groups([each]) or () for one in group]
                (leaving if is_free else victims).extend(gone)
                trial.remove(one.pod.uid for one in gone)
        return self._search.with_fewest(unit, room.assignments, victims, leaving, policy, runs_plugins=True)

    def _candidates(self, excess: Excess, policy: TeamVictims) -> Iterator[Resident]:
        """From the cheapest. Quota that is held for another pod is not theirs to free."""
        residents, charges = self._state.ledger.residents, self._state.teams.charges
        uids = () if excess.held_for else excess.team.residents
        users = [residents[uid] for uid in uids if excess.resource in charges[uid].amounts or residents[uid].claims]
        yield from sorted(
            (each for each in users if _is_free(each, policy)), key=lambda each: (not each.held, each.pod.uid)
        )
        others = [each for each in users if not _is_free(each, policy) and policy.could_go(each)]
        others.sort(key=lambda each: (policy.violations([each]), policy.price(each), queue_order(each.pod)))
        yield from (each for each in others if each.pod.uid in residents and policy.may_go(each))


def _is_free(resident: Resident, policy: TeamVictims) -> bool:
    return resident.pod.uid in policy.free.get(resident.node, ())
