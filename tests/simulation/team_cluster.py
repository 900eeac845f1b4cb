"""The simulated clusters with ElasticQuotas. All pods are in one namespace, and name their team by a label."""

from collections import Counter
from math import inf

from tests.simulation.api import QUOTAS
from tests.simulation.claim_cluster import ClaimCluster
from tests.simulation.cluster import POOL, Cluster
from tests.support.dra import NVIDIA
from tests.support.objects import GPU, RATIO
from tests.support.objects import pod as new_pod
from tests.support.promises import (
    GANG,
    annotation,
    is_alive,
    members_needed,
    name_of,
    node_of,
    seats_for,
    shares_taken,
    waiting_pods,
)
from tests.support.team_oracle import QUOTA, Quotas, Use, counted
from tests.support.teams import quota

TEAM = QUOTA + "name"
_PARENTS = {"p": None, "a": "p", "b": "p", "c": None}
_GPUS_OF_TEMPLATE = {"gpu": 100, "two": 200, "pair": 100}


def team_of(pod):
    return pod["metadata"]["labels"].get(TEAM, "default")


def use_of(pod):
    templates = (each.get("resourceClaimTemplateName") for each in pod["spec"].get("resourceClaims", ()))
    limits = pod["spec"]["containers"][0]["resources"]["limits"]
    asked = counted(limits).get(GPU, 0) + int(limits.get(RATIO, 0))
    return Use(team_of(pod), {GPU: asked + sum(_GPUS_OF_TEMPLATE.get(each, 0) for each in templates)})


class TeamCluster(Cluster):
    """The quotas are all in one pool. Pods of the other scheduler, and those that share a claim, name none."""

    def __init__(self, loop, weather, pools):
        self._home = None
        super().__init__(loop, weather, pools)
        self.quotas, self._home = self.api.objects[QUOTAS], self._rng.choice(list(map(self._pool_of, self.nodes)))
        self._teams, self._has_moved, self._was_deleted = {}, set(), set()  # the first by the name of the job
        # The engine may have missed any edit, so a bind is judged by the highest limit that there has been.
        self._highest = Counter()
        self._parents = _PARENTS if self._rng.random() < 0.5 else dict.fromkeys("abc")
        for name in self._parents:
            self.set_quota(name, *self._some_amounts())

    def set_quota(self, name, least, most):
        self._highest[name] = max(self._highest[name], inf if most is None else 100 * most)
        item = quota(name, least, most, parent=self._parents[name], labels=dict(self._home))
        if old := self.quotas.get(name):
            item = old | {"spec": item["spec"]}
        else:
            del item["metadata"]["uid"]
        self.api.put(QUOTAS, item)

    def start_over(self, amounts):
        """For a script, before any worker has started. A team that is not listed has no guarantee and no limit."""
        self._highest.clear()
        for name in self._parents:
            self.set_quota(name, *amounts.get(name, (0, None)))

    def submit_for(self, team):
        self._teams[name := f"p{next(self._numbers)}"] = team
        self._create(
            new_pod(name, {GPU: 1}, priority=0, nodeSelector=dict(self._home), terminationGracePeriodSeconds=2)
        )

    def gpus(self):
        return sum(self._gpus_on(name) for name in self.nodes if self._pool_of(name) == self._home)

    def actions(self):
        return (
            super().actions()
            + [self.submit] * 2
            + self._rng.sample([self.edit_quota, self.delete_quota], self._rng.randint(0, 2))
        )

    def edit_quota(self):
        self.set_quota(self._rng.choice(list(self._parents)), *self._some_amounts())

    def delete_quota(self):
        if self._rng.random() < 0.3 and (item := self._any(self.quotas)):
            self._highest[name_of(item)] = inf
            self._was_deleted.add(name_of(item))
            self.api.remove(QUOTAS, name_of(item))

    def change_pool(self):
        before = {name: self._pool_of(name) for name in self.nodes}
        super().change_pool()
        self._has_moved |= {name for name, pool in before.items() if pool != self._pool_of(name)}

    def note_pools_merged(self):
        self._has_moved |= {name for name in self.nodes if self._pool_of(name) != self._home}

    def needless_waits(self, pods):
        quotas, present = self._arithmetic(), list(map(use_of, self._at_home() + self._moved_away()))

        def is_over_quota(pod):
            if (needed := members_needed(pod, pods)) == inf or not self._is_ruled(pod):
                return False
            return any(quotas.breaches(present, [use_of(pod)] * needed))

        over = {name_of(each) for each in waiting_pods(pods) if is_over_quota(each)}
        self.counts["waits at a limit"] = len(over)
        yield from (each for each in super().needless_waits(pods) if each.split()[0] not in over)

    def unrest(self):
        yield from super().unrest()
        quotas, pods = self._arithmetic(), self._at_home()
        least, most = (quotas.used(map(use_of, each)) for each in (pods, pods + self._moved_away()))
        has_nodes = any(self._pool_of(name) == self._home for name in self.nodes)  # If not, no partition owns the pool.
        for name, item in self.quotas.items() if has_nodes else ():
            written = item.get("status", {}).get("used", {}).get(GPU, "0")
            percent = int(written[:-1]) / 10 if written.endswith("m") else 100 * int(written)
            if not least[name, GPU] <= percent <= most[name, GPU]:
                yield f"the status of {name} says {written} GPUs, and it has {least[name, GPU] / 100}"

    def missed_reclaims(self, pods, restrained):
        """Single pods within their guarantee, for which taking single pods from one node would make room."""
        quotas, running = self._arithmetic(), self._at_home()
        for pod in waiting_pods(pods) if self.devices and not self._moved_away() else ():
            team, new = team_of(pod), [use_of(pod)]
            if annotation(pod, GANG + "name") or not self._is_ruled(pod) or pod["metadata"]["uid"] in restrained:
                continue
            used = quotas.used([*map(use_of, running), *new])
            if not all(quotas.is_within(each, used, -1) for each in quotas.path(team)):
                continue
            for name in sorted(self.nodes.keys() & self.devices.keys()):
                left = list(running)
                for each in (
                    each for each in running if node_of(each) == name and each["spec"]["schedulerName"] == "topostream"
                ):
                    is_simple = team_of(each) != team and not annotation(each, GANG + "name")
                    if is_simple and quotas.may_lose(team_of(each), team, quotas.used(map(use_of, left)), 1):
                        left.remove(each)
                has_room = seats_for(pod, self.nodes[name], self.devices[name], shares_taken(left), POOL)
                if has_room and not any(quotas.breaches(list(map(use_of, left)), new)):
                    yield f"{name_of(pod)} is within its guarantee, and does not reclaim {name}"

    def _some_amounts(self):
        least = self._rng.choice((0, 1, 2, 2, 3, 4))
        return least, self._rng.choice((None, None, least + 1, least + 2, least + 4))

    def _some_pool(self):
        return dict(self._home) if self._home is not None and self._rng.random() < 0.7 else super()._some_pool()

    def _create(self, item):
        claims = item["spec"].get("resourceClaims", ())
        if item["spec"]["schedulerName"] == "topostream" and not any("resourceClaimName" in each for each in claims):
            choices = "a-" if len(self._teams) < len(self.nodes) + 2 else "abbcc"  # The first to come borrow.
            team = self._teams.setdefault(name_of(item).partition("-")[0], self._rng.choice(choices))
            item["metadata"]["labels"] = ({} if team == "-" else {TEAM: team}) | item["metadata"]["labels"]
        super()._create(item)

    def _pool_of(self, name):
        return {key: value for key, value in self.nodes[name]["metadata"]["labels"].items() if key == POOL}

    def _is_ruled(self, pod):
        return pod["spec"].get("nodeSelector", {}) == self._home

    def _at_home(self):
        """A pod whose node has gone counts in the pool that it asked for."""
        bound = (each for each in self.pods.values() if is_alive(each) and node_of(each))
        return [
            each
            for each in bound
            if (self._pool_of(node_of(each)) == self._home if node_of(each) in self.nodes else self._is_ruled(each))
        ]

    def _moved_away(self):
        """The partition that a node has left cannot tell that from its deletion, so its pods may count there too."""
        at_home = self._at_home()
        moved = (each for each in self.pods.values() if is_alive(each) and node_of(each) in self._has_moved)
        return [each for each in moved if self._is_ruled(each) and each not in at_home]

    def _gpus_on(self, name):
        return sum(unit["type"] == "gpu" and unit["health"] for unit in self.devices[name]["spec"]["devices"])

    def _arithmetic(self):
        return Quotas(self.quotas.values(), Counter({GPU: 100 * self.gpus()}))

    def _check_bind(self, item, known):
        super()._check_bind(item, known)
        certain = [
            each
            for each in self._at_home()
            if node_of(each) in self.nodes and node_of(each) not in self._has_moved and self._is_ruled(each)
            if each["metadata"]["uid"] not in self._orphans
        ]
        quotas = self._arithmetic()
        used = quotas.used(use_of(each) for each in certain if team_of(each) not in self._was_deleted)
        for team in (
            quotas.path(team_of(item))
            if item in certain and team_of(item) not in self._was_deleted and use_of(item).amounts[GPU]
            else ()
        ):
            if team in self._parents and self._highest[team] < inf:
                self.counts["binds under a limit"] += 1
                if used[team, GPU] > self._highest[team]:
                    self.faults.append(f"{name_of(item)} was bound, and takes {team} above its limit")

    def _allows(self, decision, item, is_preempted):
        if decision["reason"] != "reclaim":
            return super()._allows(decision, item, is_preempted)
        as_the_lowest = item | {"spec": item["spec"] | {"priority": 0}}
        is_other_team = self._teams.get(decision["for"].partition("/")[2].partition("-")[0]) not in (team_of(item), "-")
        return is_other_team and super()._allows(decision | {"reason": "preempt"}, as_the_lowest, is_preempted)


class TeamClaimCluster(TeamCluster, ClaimCluster):
    def _gpus_on(self, name):
        specs = (each["spec"] for each in self.slices.values() if each["spec"].get("nodeName") == name)
        return sum(len(spec["devices"]) for spec in specs if spec["driver"] == NVIDIA)
