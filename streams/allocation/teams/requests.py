"""What the waiting pods ask of each team, and the fair shares that follow from that."""

from collections import Counter

from streams.allocation.cache.state import State
from streams.allocation.teams.fair_shares import fair_shares
from streams.allocation.teams.team import Team


def waiting_by_team(state: State) -> tuple[Counter[Team], Counter[Team]]:
    """How many of each team's own pods wait, and what they ask of the main resource."""
    teams, pods, amounts = state.teams, Counter[Team](), Counter[Team]()
    teams.refresh()
    for info in state.pending():
        pods[team := teams.of(info.pod)] += 1
        amounts[team] += max(asked.get(team.main_resource, 0) for asked, _ in teams.asks(info.pod, team))
    return pods, amounts


def shares_in(root: Team, state: State) -> dict[Team, int]:
    _, asked = waiting_by_team(state)
    resource = root.main_resource
    for team in state.teams.tree.teams.values():
        asked[team] += team.used[resource] - sum(child.used[resource] for child in team.children)
    return fair_shares(root, asked, state.teams.tree.weight_of)
