"""What each team would have if all got as much as they ask for, in a fair way. Koordinator calls that its runtime.

The order of the queue tends to these shares without them being worked out. They are shown to users, and with
`reclaim: fairShare` pods are evicted for them.
"""

from collections.abc import Callable, Mapping
from fractions import Fraction

from streams.allocation.teams.capacity import shrunk
from streams.allocation.teams.team import Team
from streams.model.quota import UNLIMITED
from streams.model.quota_resources import GPUS, ONE_GPU


def fair_shares(root: Team, asked: Mapping[Team, int], weight_of: Callable[[Team], float]) -> dict[Team, int]:
    """In the pool's main resource. `asked` has what each team's own pods ask for, whether they run or wait."""
    resource, requests = root.main_resource, dict[Team, int]()
    grain = ONE_GPU if resource == GPUS else 1

    def add_up(team: Team) -> int:
        total = -(-asked.get(team, 0) // grain) + sum(map(add_up, team.children))
        kept, limit = min(team.keeps.get(resource, 0), UNLIMITED), team.limit.get(resource, UNLIMITED)
        requests[team] = min(max(total, kept // grain), limit // grain)
        return requests[team]

    add_up(root)
    shares, parents = {root: root.guarantee.get(resource, 0) // grain}, [root]
    for parent in parents:
        asked_for = {child: child.minimum.get(resource, 0) for child in parent.children}
        wanted = sum(amount // grain for amount in asked_for.values() if amount != UNLIMITED)
        for child, amount in asked_for.items():
            minimum = UNLIMITED if amount == UNLIMITED else shrunk(amount // grain, wanted, shares[parent])
            shares[child] = min(minimum, requests[child], shares[parent])
        _share_out(
            shares[parent] - sum(map(shares.__getitem__, asked_for)), parent.children, shares, requests, weight_of
        )
        parents += (child for child in parent.children if child.children)
    return {team: share * grain for team, share in shares.items()}


def _share_out(
    spare: int,
    teams: list[Team],
    shares: dict[Team, int],
    requests: dict[Team, int],
    weight_of: Callable[[Team], float],
) -> None:
    """Splits by weight among those that want more, and splits again what some do not need."""
    while spare > 0 and (wanting := [team for team in teams if shares[team] < requests[team] and weight_of(team)]):
        weights = {team: Fraction(weight_of(team)) for team in wanting}
        total = sum(weights.values())
        parts = {team: divmod(spare * weight, total) for team, weight in weights.items()}
        left_over = spare - sum(whole for whole, _ in parts.values())
        for place, team in enumerate(sorted(wanting, key=lambda team: (-parts[team][1], team.name))):
            gain = min(parts[team][0] + (place < left_over), requests[team] - shares[team])
            shares[team] += gain
            spare -= gain
