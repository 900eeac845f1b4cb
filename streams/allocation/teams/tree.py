"""Arranges the quotas into one tree of teams for each pool, and finds a pod's team.

A wrong quota is mended as far as it can be and named in `problems`, so that it stops no other team.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from streams.allocation.teams.team import Team
from streams.model.device_plugins import DevicePlugins
from streams.model.pools import pool_in
from streams.model.quota import IN_THE_POLICY, UNLIMITED, Quota
from streams.model.quota_resources import (
    GPUS,
    NON_PREEMPTIBLE,
    describe_amount,
    is_of_gpus,
    quota_amounts,
    unit_of_resource,
)

_Name = tuple[str, str]  # a pool, and the name of a team or a namespace in it
_MOST_LEVELS = 16


class QuotaProblem(NamedTuple):
    quota: Quota
    message: str  # what is wrong, and what follows from that


class TeamTree:
    def __init__(self, quotas: Iterable[Quota], pool_label: str | None, plugins: DevicePlugins) -> None:
        self.teams: dict[str, Team] = {}  # by key, each after its parent; the roots are among them
        self.problems: list[QuotaProblem] = []
        self._plugins, self._pool_label = plugins, pool_label
        self._named: dict[_Name, Team] = {}
        self._of_namespace: dict[_Name, Team] = {}
        self._least_weights: dict[Team, dict[str, float]] = {}  # by parent, of its children

        # The policy's quotas come first and then the oldest, since the first gets a name or namespace that two want.
        ordered = sorted(quotas, key=lambda each: (each.kind != IN_THE_POLICY, each.created, each.full_name, each.uid))
        self._built_in = {each.name for each in ordered if each.is_built_in}
        self._quotas = self._by_name([each for each in ordered if not each.is_built_in])
        for name in self._quotas:
            self._add_with_ancestors(name)
        promised = (quota_amounts(each.guarantee, plugins) for each in self._quotas.values())
        self._guarantees_gpus = any(is_of_gpus(resource) for each in promised for resource in +Counter(each))
        for team in reversed(self.teams.values()):
            self._read_amounts(team)
        self._assign_namespaces()

        teams = self.teams.values()
        self.pools_with_quotas = {pool for pool, _ in self._quotas}
        self.guaranteed = {resource for team in teams for resource in team.minimum}
        self.unlent = {resource for team in teams for resource in team.keeps}
        self.has_limits = bool(self.unlent) or any(team.limit for team in teams)
        self.resources = {GPUS, "cpu", *self.guaranteed, *(resource for team in teams for resource in team.limit)}

    def root_of(self, pool: str) -> Team:
        return self.teams.get(f"{pool}/") or self._add(Team(pool, "", None))

    def find(self, pool: str, namespace: str, *named: str) -> Team:
        """The first of these names that is a quota's, or else the namespace's quota, or else the namespace itself."""
        for name in named:
            if name and (team := self._named.get((pool, name))):
                return team
        if not (team := self._of_namespace.get((pool, namespace))):
            name = f"namespace/{namespace}" if (pool, namespace) in self._named else namespace
            team = self._of_namespace[pool, namespace] = self._add(Team(pool, name or "default", self.root_of(pool)))
        return team

    def is_built_in(self, name: str) -> bool:
        return name in self._built_in

    def weight_of(self, team: Team) -> float:
        """A team without a weight gets the least that a sibling has, since projects differ in their scales."""
        resource, siblings = team.main_resource, self._least_weights.get(team.parent or team, {})
        return team.weights.get(resource, siblings.get(resource, 1.0))

    def _add(self, team: Team) -> Team:
        self.teams[team.key] = team
        return team

    def _by_name(self, quotas: list[Quota]) -> dict[_Name, Quota]:
        pools = {each.uid: pool_in(dict(each.labels), self._pool_label) for each in quotas}
        namesakes = Counter((pools[each.uid], each.name) for each in quotas if each.kind != IN_THE_POLICY)
        found: dict[_Name, Quota] = {}
        for quota in quotas:
            self.problems += (QuotaProblem(quota, why) for why in quota.ignored)
            name = pools[quota.uid], quota.name
            if quota.is_per_namespace and namesakes[name] > 1:
                name = name[0], quota.full_name
            first = found.setdefault(name, quota)
            replaces_it = first.kind == IN_THE_POLICY != quota.kind
            if first is not quota and not replaces_it:
                self.problems.append(QuotaProblem(quota, "an earlier quota has the same name; this one is ignored"))
        return found

    def _add_with_ancestors(self, name: _Name) -> None:
        chain = []
        while name not in self._named and name not in chain:
            chain.append(name)
            if (parent := (name[0], self._quotas[name].parent)) not in self._quotas:
                break
            name = parent
        else:
            if name in chain:
                for each in chain[chain.index(name) :]:
                    self._add_quota(each, "its parents form a circle")
        for each in reversed(chain):
            if each not in self._named:
                self._add_quota(each)

    def _add_quota(self, name: _Name, why_no_parent: str = "") -> None:
        quota, pool = self._quotas[name], name[0]
        parent = None if why_no_parent else self._named.get((pool, quota.parent))
        if parent and len(parent.path) > _MOST_LEVELS:
            parent, why_no_parent = None, f"it is more than {_MOST_LEVELS} levels deep"
        elif not (parent or why_no_parent) and quota.parent and quota.parent not in self._built_in:
            why_no_parent = f"its parent {quota.parent} is no quota" + " of its pool" * bool(self._pool_label)
        if why_no_parent:
            self.problems.append(QuotaProblem(quota, f"{why_no_parent}; it counts as having no parent"))
        self._named[name] = self._add(Team(*name, parent or self.root_of(pool), quota))

    def _read_amounts(self, team: Team) -> None:
        """Its children must have been read."""
        for child in team.children:
            least = self._least_weights.setdefault(team, {})
            least |= {name: min(weight, least.get(name, weight)) for name, weight in child.weights.items() if weight}
        if not (quota := team.quota):
            return
        own, team.limit, keeps, weights = (
            quota_amounts(each, self._plugins) for each in (quota.guarantee, quota.limit, quota.unlent, quota.weights)
        )
        team.keeps = {resource: amount for resource, amount in keeps.items() if amount}
        team.weights = {resource: weight / unit_of_resource(resource) for resource, weight in weights.items()}
        if quota.weight is not None:
            team.weights = dict.fromkeys((GPUS, "cpu"), float(quota.weight))
        self.problems += (QuotaProblem(quota, why) for why in _set_minimum(team, +Counter(own)))
        team.limit |= dict(_limits_for_non_preemptible_pods(team, own, self._guarantees_gpus))

    def _assign_namespaces(self) -> None:
        teams = [self._named[name] for name in self._quotas]
        wishes = [
            ((quota.kind != IN_THE_POLICY, namespace != quota.home), namespace, team, quota)
            for team in teams
            if (quota := team.quota)
            for namespace in dict.fromkeys(filter(None, (quota.home, *quota.namespaces)))
        ]
        for _, namespace, team, quota in sorted(wishes, key=lambda wish: wish[0]):
            first = self._of_namespace.setdefault((team.pool, namespace), team)
            assert first.quota
            if first is not team and not (first.quota.kind == IN_THE_POLICY != quota.kind):
                why = f"the namespace {namespace} belongs to the quota {first.name}; its pods must name this one"
                self.problems.append(QuotaProblem(quota, why))


def _set_minimum(team: Team, own: Counter[str]) -> Iterator[str]:
    """A parent that has no guarantee of a resource gets what its children have. Yields what is wrong."""
    below = sum((Counter(child.minimum) for child in team.children), Counter[str]())
    for resource in sorted(own | below):
        asked, most = min(UNLIMITED, own[resource] or below[resource]), team.limit.get(resource, UNLIMITED)
        if most < own[resource] < UNLIMITED:
            both = (
                f"its min of {describe_amount(resource, asked)} is above its max of {describe_amount(resource, most)}"
            )
            yield f"{both}; the max counts for both"
        if min(asked, most) < below[resource] < UNLIMITED:
            has, wanted = (describe_amount(resource, each) for each in (min(asked, most), below[resource]))
            yield f"it has {has} to guarantee, and its children's mins add up to {wanted}; theirs shrink in proportion"
        if most:
            team.minimum[resource] = min(asked, most)


def _limits_for_non_preemptible_pods(team: Team, own: dict[str, int], is_contested: bool) -> Iterator[tuple[str, int]]:
    """Such pods cannot give back what they borrow. So they get only the min, as it is written.

    `is_contested` says that some team is guaranteed GPUs. If none is, a max alone need not keep them out.
    """
    yield from ((NON_PREEMPTIBLE + resource, amount) for resource, amount in team.minimum.items() if own.get(resource))
    names_gpus = any(map(is_of_gpus, (*own, *team.limit) if is_contested else own))
    if names_gpus and not (team.children or any(map(is_of_gpus, team.minimum))):
        yield NON_PREEMPTIBLE + GPUS, 0
