"""Where each team stands, for people and programs outside the engine."""

from collections.abc import Iterator
from typing import NamedTuple

from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.cache.state import State
from streams.allocation.queue.order import FairPosition, position_of, tier_of
from streams.allocation.queue.priorities import WaitingPriorities
from streams.allocation.teams.requests import shares_in, waiting_by_team
from streams.allocation.teams.team import Team
from streams.allocation.teams.tree import QuotaProblem
from streams.model.quota import UNLIMITED, Quota
from streams.model.quota_resources import GPUS, MODEL_PREFIX, QuotaAmounts, is_of_gpus


class TeamStatus(NamedTuple):
    """Its figures include those of the teams below it. A single number is of `resource`."""

    pool: str
    name: str
    parent: str
    quota: Quota | None
    resource: str  # the one by which the teams of its pool are compared
    used: QuotaAmounts
    minimum: QuotaAmounts  # as its quota asks
    guarantee: QuotaAmounts  # as the pool can back it
    limit: QuotaAmounts
    lends: bool
    weight: float
    borrowed: int
    past_borrowed: int
    waiting_pods: int
    waiting: int


def team_statuses(state: State) -> list[TeamStatus]:
    """Every quota, and every namespace without one that has pods. A team comes just before those below it."""
    teams, (pods, asked) = state.teams, waiting_by_team(state)
    for team in reversed(teams.tree.teams.values()):
        if team.parent:
            pods[team.parent] += pods[team]
            asked[team.parent] += asked[team]
    listed = (
        team for team in teams.tree.teams.values() if team.parent and (team.quota or team.residents or pods[team])
    )
    return [
        TeamStatus(
            team.pool,
            team.name,
            team.path[1].name,
            team.quota,
            team.main_resource,
            +team.used,
            team.minimum,
            team.guarantee,
            team.limit,
            not team.keeps,
            teams.tree.weight_of(team),
            team.borrowed,
            past.average if (past := teams.past.get(team.key)) else 0,
            pods[team],
            asked[team],
        )
        for team in sorted(listed, key=lambda team: (team.pool, [level.name for level in reversed(team.path)]))
    ]


def fair_shares_by_team(state: State) -> dict[tuple[str, str], int]:
    """By pool and name."""
    state.teams.refresh()
    roots = [team for team in state.teams.tree.teams.values() if not team.parent]
    return {(team.pool, team.name): share for root in roots for team, share in shares_in(root, state).items()}


def quota_problems(state: State) -> list[QuotaProblem]:
    """What is wrong with the quotas that could be read. One that could not has an `error`, like any other object."""
    state.teams.refresh()
    tree = state.teams.tree
    doubts = (QuotaProblem(team.quota, why) for team in tree.teams.values() if team.quota for why in _doubts(team))
    return [*tree.problems, *doubts]


def in_fair_order(state: State) -> list[PodInfo]:
    """The waiting pods as they stand now. Each start moves its team back, so the later places may change."""
    teams = state.teams
    if not teams.active:
        return state.waiting()
    teams.refresh()
    pending, priorities = list(state.pending()), WaitingPriorities()
    for info in pending:
        priorities.add(teams.of(info.pod), info.pod.priority)

    def position(info: PodInfo) -> FairPosition:
        team, number = teams.of(info.pod), state.gangs[info.starts_with].count_waiting() if info.starts_with else 1
        tier = tier_of(info, teams.is_guaranteed(info.pod, team, number), priorities.top_of(team))
        return FairPosition(tier, teams.order.ranks(team), position_of(info))

    return sorted(pending, key=position)


def _doubts(team: Team) -> Iterator[str]:
    """What is valid, but unlikely to be meant."""
    assert team.quota
    assert team.parent
    own = dict(team.quota.guarantee + team.quota.limit)
    unknown = sorted(name for name in {**team.limit, **team.minimum} if name in own and name not in team.root.guarantee)
    if team.root.guarantee:
        if models := [name.removeprefix(MODEL_PREFIX) for name in unknown if name.startswith(MODEL_PREFIX)]:
            yield f"no node has GPUs of the model {' or '.join(models)}; that amount has no effect"
        if misspelt := [name for name in unknown if "gpu" in name.lower() and not is_of_gpus(name)]:
            yield f"no node has the resource {' or '.join(misspelt)}; that amount counts no other kind of GPU"
    is_unlimited = (GPUS, UNLIMITED) in team.quota.guarantee and team.minimum.get(GPUS) == UNLIMITED
    if is_unlimited and any(0 < each.minimum.get(GPUS, 0) < UNLIMITED for each in team.parent.children):
        yield "its guarantee of GPUs is unlimited, so the teams beside it cannot reclaim their own from it"
