"""The account of every team, kept in step with the engine's tree of teams."""

from collections import Counter

from streams.allocation import State
from streams.model import Pod
from streams.model.quota_resources import is_of_gpus
from streams.replay.metering.account import TeamAccount


class TeamAccounts:
    def __init__(self, start: int, with_trends: bool) -> None:
        self.by_name: dict[tuple[str, str], TeamAccount] = {}  # by pool and name; it keeps the teams that have gone
        self._start, self._with_trends = start, with_trends
        self._tree: object = None
        self._capacity_version = 0

    def path_of(self, state: State, pod: Pod, node: str = "") -> tuple[TeamAccount, ...]:
        """The account of the pod's team, and then those of its ancestors."""
        return tuple(self._account(level.pool, level.name) for level in state.teams.of(pod, node).path[:-1])

    def follow(self, state: State, now: int) -> bool:
        """Returns whether any pod may have a new team. It goes over all teams only when the engine has had to."""
        teams = state.teams
        is_new = teams.tree is not self._tree
        if not is_new and teams.capacity.version == self._capacity_version:
            return False
        self._tree, self._capacity_version = teams.tree, teams.capacity.version
        with_quotas = {self._account(each.pool, each.name): each for each in teams.tree.teams.values() if each.quota}
        for account in [each for each in self.by_name.values() if each.has_quota and each not in with_quotas]:
            account.has_quota = False
            account.set_guarantee(now, {})
        for account, team in with_quotas.items():
            # An unlimited guarantee counts as the whole pool.
            of_gpus, pool = filter(is_of_gpus, team.guarantee), team.root.guarantee
            own = Counter({name: min(team.guarantee[name], pool.get(name, 0)) for name in of_gpus})
            for child in team.children:
                own.subtract({name: child.guarantee.get(name, 0) for name in own})
            account.has_quota, account.parent = True, team.path[1].name
            account.set_guarantee(now, +own)
        return is_new

    def _account(self, pool: str, name: str) -> TeamAccount:
        if not (account := self.by_name.get((pool, name))):
            account = self.by_name[pool, name] = TeamAccount(pool, name, self._start, self._with_trends)
        return account
