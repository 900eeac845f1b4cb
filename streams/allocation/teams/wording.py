"""The messages of pods that a quota keeps waiting."""

from streams.allocation.filters.cause import Cause, Unresolvable
from streams.allocation.teams import causes
from streams.allocation.teams.limits import Excess
from streams.allocation.teams.team import Team
from streams.model.decision import OVER_QUOTA
from streams.model.quota import Quota
from streams.model.quota_resources import NON_PREEMPTIBLE, describe_amount
from streams.model.wording import lowered, some_of


def cause_of(excess: Excess) -> Cause:
    summary = causes.NON_PREEMPTIBLE_LIMIT if excess.resource.startswith(NON_PREEMPTIBLE) else causes.TEAM_LIMIT
    summary = causes.QUOTA_HELD if excess.held_for else causes.NOT_LENT if excess.unlent else summary
    return Cause(summary, detail=excess.team.name)


def over_quota(subject: str, own: Team, excess: Excess, holder: str) -> Unresolvable:
    """`holder` is the name of the pod for which quota is held."""
    team, resource, cause = excess.team, excess.resource, cause_of(excess)
    asked, limit, left, unlent = (
        describe_amount(resource, amount)
        for amount in (excess.asked, excess.limit, max(0, excess.limit - excess.counted), excess.unlent)
    )
    whose = f"its team {own.name}" if team is own else f"the team {team.name}, which its team {own.name} is under,"
    has = f"{whose} has {left} left of its limit of {limit}" if team.parent else f"the pool has {left} left"
    advice = f"Raise the max of {team.name}, or wait until some of that team's pods have ended."
    if excess.held_for:
        has, advice = f"{has}, and quota is held for {holder}, which has waited longer", f"Wait until {holder} starts."
    elif excess.unlent:
        keepers = some_of(sorted(_keepers(team, resource, own)))
        has, advice = f"{has}, and {unlent} must stay idle for {keepers}", f"Let {keepers} lend, or lower their min."
    elif cause.summary == causes.NON_PREEMPTIBLE_LIMIT:
        has = f"the non-preemptible pods of {whose} have {left} left of its min of {limit}"
        advice = f"Make it preemptible, so that it may borrow, or raise the min of {team.name}."
    elif excess.asked > excess.limit:
        has, advice = f"{whose} has a limit of {limit}", f"Raise the max of {team.name}, or ask for less."
    # A new node would help a pod that waits for the pool as a whole.
    return Unresolvable(cause, f"{subject} asks for {asked}, but {has}.", advice, OVER_QUOTA if team.parent else "")


def invalid_quota(team: Team, quota: Quota) -> Unresolvable:
    message = f"The quota of the team {team.name}, {quota.title}, cannot be read: {lowered(quota.error)}."
    return Unresolvable(Cause(causes.INVALID_QUOTA, detail=team.name), message, "Correct the quota.", OVER_QUOTA)


def _keepers(parent: Team, resource: str, own: Team) -> list[str]:
    found, teams = [], [parent]
    for team in teams:
        if team not in own.path and team.unlent(resource) > team.occupied(resource):
            found.append(team.name)
        else:
            teams += (child for child in team.children if child.idle(resource))
    return found or [team.name for team in own.path if team.unlent(resource)]
