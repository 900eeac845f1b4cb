"""When a pod or gang may take the room that is held for another."""

from collections import Counter

from streams.allocation.cache.state import State
from streams.allocation.cycle.unit import SchedulingUnit
from streams.allocation.filters.team_limits import TeamLimits
from streams.allocation.holds.hold import Hold, Purpose
from streams.allocation.teams.guarantees import deciding_resources, guarantor
from streams.allocation.teams.team import Charge, Team


def can_be_taken(hold: Hold, evicts: bool) -> bool:
    """A moved pod always keeps its new room. A pod that the descheduler made room for would only be preempted next."""
    return not hold.is_reclaimed and (
        not hold.purpose.is_planned or (evicts and hold.purpose is Purpose.DEFRAGMENTATION)
    )


def gives_way(hold: Hold, unit: SchedulingUnit, evicts: bool) -> bool:
    if unit.repairs and hold.purpose is Purpose.STARVATION:
        return True  # The starving pod may be waiting for the very gang that needs repair to finish.
    return hold.pod.priority < unit.priority and can_be_taken(hold, evicts) and (evicts or not hold.belongs_to_gang)


class TeamTakeover:
    """What teams add to that. It is valid until the state changes."""

    def __init__(self, state: State, limits: TeamLimits, unit: SchedulingUnit) -> None:
        self._state, self._teams, self._unit = state, state.teams, unit
        self._team, self._asked = next(iter(limits.least_asked(unit.pods, unit.needed).items()))
        self._is_guaranteed = bool(guarantor(self._team, self._asked))

    def gives_way(self, hold: Hold, evicts: bool) -> bool:
        if not (charge := self._teams.charges.get(hold.key)) or charge.team is self._team:
            return gives_way(hold, self._unit, evicts)
        team, is_starving = charge.team, hold.purpose is Purpose.STARVATION
        # Room that is promised is counted already.
        more = {resource: team.starving[resource] if is_starving else 0 for resource in charge.amounts}
        is_guaranteed = bool(guarantor(team, more))
        if is_guaranteed and not is_starving:
            return False
        may_outrank = self._teams.policy.preempt_other_teams or self._unit.repairs
        if may_outrank and gives_way(hold, self._unit, evicts) and (is_starving or self._is_all_borrowed(hold, charge)):
            return True
        if is_guaranteed or hold.belongs_to_gang or not can_be_taken(hold, evicts):
            return False
        return self._is_guaranteed or (is_starving and self._goes_before(team))

    def _is_all_borrowed(self, hold: Hold, charge: Charge) -> bool:
        """A priority takes no team below its guarantee. The team's evicted pods would only take the room back."""
        members = self._state.gangs[hold.pod.gang.name].members if hold.pod.gang else ()
        others = (each for uid in members if (each := self._state.holds.find(uid, hold.purpose)) and each is not hold)
        lost = Counter(charge.amounts)  # A gang gives up all its holds with one.
        for other in filter(None, (self._teams.charges.get(each.key) for each in others)):
            lost.update(other.amounts)
        return all(
            level.staying[each] + level.promised[each] - lost[each] >= level.guarantee[each]
            for level in charge.team.levels_apart_from(self._team)
            for each in deciding_resources(charge.amounts, level.guarantee)
        )

    def _goes_before(self, team: Team) -> bool:
        """A hold protects against smaller pods. It does not let a team go out of turn."""
        order, resource = self._teams.order, team.main_resource
        return self._asked.get(resource, 0) >= team.starving[resource] and order.ranks(self._team) < order.ranks(team)
