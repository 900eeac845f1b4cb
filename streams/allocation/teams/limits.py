"""Whether a team may have more. Only a limit, a guarantee that is not lent, and held quota can forbid it."""

from collections.abc import Callable
from typing import NamedTuple

from streams.allocation.teams.records import QuotaHold
from streams.allocation.teams.team import Team
from streams.model.quota_resources import QuotaAmounts

# Gives the hold on a team's quota that a pod must respect, with the UID of the pod that it is for.
HoldOn = Callable[[Team], tuple[str, QuotaHold] | None]
# Gives how much of a resource the nominated pods under a team need besides what their own victims will free.
Owed = Callable[[Team, str], int]


class Excess(NamedTuple):
    team: Team  # the pod's own, an ancestor, or the pool
    resource: str
    asked: int
    limit: int
    counted: int
    unlent: int = 0  # set if the pod would fit but for what other teams keep idle
    held_for: str = ""  # a UID; set if it would fit but for the quota that is held for that pod


def first_excess(
    team: Team, asked: QuotaAmounts, has_unlent: bool, owed: Owed, hold_on: HoldOn | None = None
) -> Excess | None:
    """Checks from the team upwards."""
    own_idle: dict[str, int] = {}  # what the pod would take out of the idle guarantees on its own path
    for level in team.path:
        if not (level.limit or has_unlent):
            continue
        hold = hold_on(level) if hold_on else None
        for resource, amount in asked.items():
            own = own_idle.get(resource, 0)
            others = level.idle_below[resource] - own if has_unlent else 0
            if found := _excess_at(level, resource, amount, others if own < amount else 0, owed, hold):
                return found
            if has_unlent and own < amount and (found := _excess_soon(level, team, resource, amount, others)):
                return found
            if has_unlent:
                after = max(level.unlent(resource) - level.occupied(resource) - amount, others)
                own_idle[resource] = level.idle(resource) - after
    return None


def _excess_soon(level: Team, team: Team, resource: str, amount: int, idle: int) -> Excess | None:
    """Pods that are leaving may leave an unlent guarantee idle. There must then still be enough for the nominees."""
    limit = (level.limit if level.parent else level.guarantee).get(resource)
    if limit is None or not level.promised[resource] or not (more := _falls_idle(level, team, resource)):
        return None
    counted = level.staying[resource] + level.promised[resource]
    is_over = counted + amount + idle + more > limit
    return Excess(level, resource, amount, limit, counted, unlent=idle + more) if is_over else None


def _falls_idle(level: Team, team: Team, resource: str) -> int:
    """How much more the teams below this level will keep from `team` once their pods have left."""
    total = 0
    for child in (each for each in level.children if each.used[resource] > each.staying[resource]):
        below, own = _falls_idle(child, team, resource), child.staying[resource] + child.promised[resource]
        idle = max(child.unlent(resource) - own, child.idle_below[resource] + below)
        total += below if child in team.path else idle - child.idle(resource)
    return total


def _excess_at(
    team: Team, resource: str, amount: int, idle: int, owed: Owed, hold: tuple[str, QuotaHold] | None
) -> Excess | None:
    # The size of the pool is a limit only while some of it is kept idle. Otherwise the nodes decide.
    limit = team.limit.get(resource) if team.parent else team.guarantee.get(resource, 0) if idle else None
    if limit is None:
        return None
    counted, used = team.occupied(resource), team.used[resource]
    if team.promised[resource] and used > team.staying[resource]:
        counted = max(counted, used + owed(team, resource))
    counted += team.starving[resource] if team.parent else 0
    if (left := limit - counted - amount) < 0 and team.parent:
        return Excess(team, resource, amount, limit, counted)
    if left < idle:
        return Excess(team, resource, amount, limit, counted, unlent=idle)
    if hold and hold[1].resource == resource and amount < hold[1].amount and left - idle < hold[1].amount:
        return Excess(team, resource, amount, limit, counted, held_for=hold[0])
    return None
