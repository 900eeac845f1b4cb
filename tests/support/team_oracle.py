"""The arithmetic of docs/teams.md, worked out afresh from plain JSON each time. It uses none of topostream's own code.

GPUs are counted in per cent. A team is named like its namespace, and the pool as a whole is the team POOL_ROOT.
"""

import json
from collections import Counter, defaultdict
from fractions import Fraction
from typing import NamedTuple

from tests.support.objects import GPU, PERCENT

QUOTA = "quota.scheduling.koordinator.sh/"
OF_MODEL = "gpu.topostream/"
POOL_ROOT = ""
ROUNDING = 2  # How far a guarantee that has shrunk may be from its exact value.


class Use(NamedTuple):
    """What a pod takes of its team's quota."""

    team: str
    amounts: dict
    claim: tuple | None = None  # the name and the amounts of a claim that it shares
    is_preemptible: bool = True


def counted(quantities):
    scale = {PERCENT: 1, "cpu": 1}
    return {
        GPU if name == PERCENT else name: int(amount) * scale.get(name, 100)
        for name, amount in quantities.items()
        if name in (GPU, PERCENT, "cpu") or name.startswith(OF_MODEL)
    }


class Quotas:
    """The teams of one pool."""

    def __init__(self, quotas, capacity):
        self.capacity, self.objects = capacity, {each["metadata"]["name"]: each for each in quotas}
        self.parents, self.limits, self.written, self.non_lenders = {}, {}, {}, set()
        for name, item in self.objects.items():
            labels = item["metadata"]["labels"]
            self.parents[name] = parent if (parent := labels.get(QUOTA + "parent")) in self.objects else POOL_ROOT
            self.limits[name] = limit = counted(item["spec"]["max"])
            least = counted(item["spec"]["min"])
            self.written[name] = {key: min(amount, limit.get(key, amount)) for key, amount in least.items()}
            if labels.get(QUOTA + "allow-lent-resource") == "false":
                self.non_lenders.add(name)
        self.guaranteed = sorted({key for each in self.written.values() for key in each})
        self.guarantees, self.shrunk = defaultdict(int), set()
        for resource in self.guaranteed:
            self._divide(POOL_ROOT, resource, capacity[resource])

    def children(self, team):
        return [name for name, parent in self.parents.items() if parent == team]

    def path(self, team):
        """The team and its ancestors, without the pool."""
        return [team, *self.path(self.parents.get(team, POOL_ROOT))] if team != POOL_ROOT else []

    def apart(self, team, other):
        """The part of the team's path that is below the first team that both are under."""
        return [each for each in self.path(team) if each not in self.path(other)]

    def _wanted(self, team, resource):
        if self.written[team].get(resource):
            return self.written[team][resource]
        total = sum(self._wanted(child, resource) for child in self.children(team))
        return min(total, self.limits[team].get(resource, total))

    def _divide(self, parent, resource, there_is):
        wanted = {child: self._wanted(child, resource) for child in self.children(parent)}
        total = sum(wanted.values())
        for child, amount in wanted.items():
            self.guarantees[child, resource] = Fraction(amount * there_is, total) if total > there_is else amount
            if total > there_is or (parent, resource) in self.shrunk:
                self.shrunk.add((child, resource))
            self._divide(child, resource, self.guarantees[child, resource])

    def guarantee(self, team, resource, doubt=0):
        """`doubt` is 1 for the most that it may be, and -1 for the least."""
        exact = self.guarantees[team, resource]
        return max(0, exact + doubt * ROUNDING * ((team, resource) in self.shrunk))

    def weight(self, team):
        """None if it has none of its own."""
        if team not in self.objects:
            return None
        given = json.loads(self.objects[team]["metadata"]["annotations"].get(QUOTA + "shared-weight", "{}"))
        return counted(given).get(GPU) or self.limits[team].get(GPU)

    def used(self, uses):
        """By team and resource, with those of its descendants."""
        totals, seen = Counter(), set()
        for use in uses:
            parts = [use.amounts]
            if use.claim and (use.team, use.claim[0]) not in seen:
                seen.add((use.team, use.claim[0]))
                parts.append(use.claim[1])
            for team in (*self.path(use.team), POOL_ROOT):
                for part in parts:
                    for resource, amount in part.items():
                        totals[team, resource] += amount
        return totals

    def _kept_idle(self, team, resource, used, doubt):
        """The guarantees below this team that are neither used nor lent."""
        total = 0
        for child in self.children(team):
            idle = self._kept_idle(child, resource, used, doubt)
            if child in self.non_lenders and resource in self.written[child]:
                idle = max(idle, self.guarantee(child, resource, doubt) - used[child, resource])
            total += idle
        return total

    def breaches(self, present, new, doubt=-1, held=()):
        """The limits that keep these new uses, which are of one team, from joining those that are present.

        `held` has the team, resource and amount of each quota that is held for another pod.
        """
        team, before, after = new[0].team, self.used(present), self.used([*present, *new])
        grown = [
            resource for (name, resource), amount in after.items() if name == team and amount > before[name, resource]
        ]
        for resource in grown:
            for level in (*self.path(team), POOL_ROOT):
                most = self.limits.get(level, {}).get(resource) if level else self.capacity.get(resource)
                if most is None:
                    continue
                total = after[level, resource]
                idle, was_idle = (self._kept_idle(level, resource, each, doubt) for each in (after, before))
                kept = sum(amount for *key, amount in held if key == [level, resource])
                if level and total > most:
                    kind = "model limit" if resource.startswith(OF_MODEL) else "limit"
                    yield kind if level == team else "ancestor's limit", level, resource
                elif idle and total + idle > most and (doubt > 0 or total + idle > before[level, resource] + was_idle):
                    yield "unlent guarantee", level, resource
                elif kept and total + idle + kept > most:
                    yield "held quota", level, resource
            if not new[0].is_preemptible:
                fixed = self.used(each for each in (*present, *new) if not each.is_preemptible)
                for level in self.path(team):
                    least = self._least_as_written(level).get(resource)
                    if least is not None and fixed[level, resource] > least:
                        yield "non-preemptible", level, resource

    def _least_as_written(self, team):
        """A team without children that names GPUs and guarantees none has a guarantee of 0."""
        if team not in self.objects:
            return {}
        is_contested = any(resource != "cpu" for each in self.objects for resource in +Counter(self.written[each]))
        names_gpus = any(each != "cpu" for each in (*self.written[team], *(self.limits[team] if is_contested else ())))
        return +Counter(self.written[team]) or ({GPU: 0} if names_gpus and not self.children(team) else {})

    def is_within(self, team, used, doubt, resource=GPU):
        return used[team, resource] <= self.guarantee(team, resource, doubt)

    def may_lose(self, victim_team, gainer_team, used, doubt, resource=GPU):
        levels = self.apart(victim_team, gainer_team)
        return not any(self.is_within(each, used, doubt, resource) for each in levels)
