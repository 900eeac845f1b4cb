"""The JSON of the page's Teams view."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict

from streams.allocation import State, TeamStatus, fair_shares_by_team, in_fair_order, team_statuses
from streams.inspection.quota_figures import quota_figures, wrong_quotas
from streams.model import Json
from streams.model.quota_resources import unit_of_resource

_PODS_NAMED = 3
_MOST_PROBLEMS = 100


def has_teams(state: State) -> bool:
    """Whether there are teams, or else several namespaces with GPUs."""
    if state.teams.active:
        return True
    first = None
    for each in state.ledger.residents.values():
        if each.pod.namespace != first and not each.held and state.accelerators_of(each):
            if first is not None:
                return True
            first = each.pod.namespace
    return False


def teams_in(state: State, finds: Callable[[str], bool], page: slice) -> Json:
    """A search finds a team by its own name, or by that of an ancestor."""
    statuses, shares, paths = team_statuses(state), fair_shares_by_team(state), dict[tuple[str, str], list[str]]()
    for team in statuses:
        paths[team.pool, team.name] = [*paths.get((team.pool, team.parent), ()), team.name]
    found = [team for team in statuses if finds(_words(team.pool, paths[team.pool, team.name]))]
    waiting = defaultdict(list)
    for info in in_fair_order(state):
        own = state.teams.of(info.pod)
        waiting[own.pool, own.name].append(info.pod.full_name)
    wrong = [{"quota": quota.title, "message": message} for quota, message in wrong_quotas(state)]
    wrong = [each for each in wrong if finds(each["quota"].lower())]

    def described(team: TeamStatus) -> Json:
        key, unit = (team.pool, team.name), unit_of_resource(team.resource)
        return asdict(quota_figures(team, team.resource, shares[key])) | {
            "pool": team.pool,
            "active": state.teams.active and state.teams.order.applies_in(team.pool),
            "parent": team.parent or None,
            "depth": len(paths[key]) - 1,
            "lends": team.lends,
            "weight": team.weight,
            "past_borrowed": team.past_borrowed / unit,
            "waiting": team.waiting / unit,
            "waiting_pods": team.waiting_pods,
            "first_waiting": waiting[key][:_PODS_NAMED],
        }

    return {
        "active": state.teams.active,
        "pools": len({team.pool for team in statuses}),
        "total": len(found),
        "teams": list(map(described, found[page])),
        "problem_count": len(wrong),
        "problems": wrong[:_MOST_PROBLEMS],
    }


def _words(pool: str, path: list[str]) -> str:
    return "\n".join([f"pool={pool}", *(f"team={name}" for name in path)]).lower()
