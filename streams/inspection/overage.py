"""Whether a quota is in the way of a waiting pod or gang, and whose it is."""

from collections.abc import Sequence
from typing import NamedTuple

from streams.allocation import Engine, SchedulingUnit, VictimSet
from streams.model import Assignment
from streams.model.quota import Quota
from streams.model.quota_resources import QuotaAmounts


class Overage(NamedTuple):
    team: str  # the key of the pod's own team, of an ancestor or of the pool
    name: str  # that team's; "" for the pool
    quota: Quota | None
    resource: str
    asked: QuotaAmounts
    lacking: int  # of that resource
    is_unlent: bool  # it would fit but for what other teams keep idle
    held_for: str  # a UID; it would fit but for the quota that is held for that pod


def waits_for_quota(engine: Engine, unit: SchedulingUnit) -> bool:
    """Whether a quota keeps it off all nodes."""
    if not engine.state.teams.active:
        return False
    with unit.without_its_holds(engine.state):
        return engine.unit_placer.over_quota(unit) is not None


def overage_of(engine: Engine, unit: SchedulingUnit, places: Sequence[Assignment] = ()) -> Overage | None:
    """On all nodes, or else in these places. A limit on one model of GPU holds on some nodes only."""
    limits, teams = engine.pod_placer.limits, engine.state.teams
    with unit.without_its_holds(engine.state):
        teams.refresh()
        if found := limits.least_excess(unit.pods, unit.needed):
            asked = limits.least_asked(unit.pods, unit.needed)[found[0]]
        elif places and (found := limits.excess_of(places)):
            asked = limits.asked_on(places)[found[0]]
        else:
            return None
    excess, team = found[1], found[1].team
    held = teams.quota_holds[excess.held_for].amount if excess.held_for else 0
    lacking = excess.counted + excess.asked + excess.unlent + held - excess.limit
    unlent = bool(excess.unlent)
    return Overage(team.key, team.name, team.quota, excess.resource, asked, lacking, unlent, excess.held_for)


def room_without_limits(engine: Engine, unit: SchedulingUnit) -> VictimSet | None:
    """Where it would go if no quota applied, with any pods that would have to end first."""
    with engine.state.teams.without_limits():
        return engine.victim_search.pods_to_wait_for(unit)
