"""What is wrong with the quotas, and which teams are above theirs."""

from collections.abc import Iterator

from streams.allocation import State, team_statuses
from streams.inspection.flaws import ABOVE_LIMIT, WRONG_QUOTA, Flaw
from streams.inspection.quota_figures import wrong_quotas
from streams.model.quota_resources import NON_PREEMPTIBLE, describe_amount


def quota_flaws(state: State) -> Iterator[Flaw]:
    for quota, message in wrong_quotas(state):
        yield Flaw(WRONG_QUOTA, quota.uid, (), (), f"{quota.title}: {message}.")
    for team in team_statuses(state) if state.teams.active else ():
        for resource, limit in sorted(team.limit.items()):
            if team.quota and (used := team.used.get(resource, 0)) > limit and not resource.startswith(NON_PREEMPTIBLE):
                has, most = describe_amount(resource, used), describe_amount(resource, limit)
                message = f"{team.quota.title} has a limit of {most}, and its team uses {has}."
                yield Flaw(ABOVE_LIMIT, team.quota.uid, (), (), message)
