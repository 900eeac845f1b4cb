"""What users, controllers, hardware and another scheduler do to the simulated cluster."""

from collections import Counter
from contextvars import Context
from itertools import count

from connectors.trouble import log
from streams.model.instants import SECOND, format_time, read_time
from tests.simulation.api import DENIED, ApiServer, copied, is_denied
from tests.support.jobs import gang_settings
from tests.support.objects import GPU, PERCENT, RDMA, SAME_PCIE, device, node, owned, pod, running
from tests.support.promises import (
    GANG,
    annotation,
    granted_twice,
    hold_taints,
    is_alive,
    is_ours,
    name_of,
    needless_waits,
    node_of,
    shares_of,
    shares_taken,
)

POOL = "pool"
MOST_PLANS_AT_REST = 2  # for one pod; a second may follow if another scheduler took the room of the first

_REQUESTS = (({GPU: 1}, {}), ({GPU: 1}, {}), ({GPU: 2}, {}), ({PERCENT: 50}, {}), ({GPU: 1, RDMA: 100}, SAME_PCIE))


class Cluster:
    declares_limits = False

    def __init__(self, loop, weather, pools):
        self.api = ApiServer(loop, weather, self._check_bind, self._evict)
        self.pods, self.nodes, self.devices = (self.api.objects[each] for each in ("pods", "nodes", "devices"))
        self.faults, self.counts, self.evictions = [], Counter(), {}  # the last by UID: the decisions that allow each
        self.sizes = {}  # of gangs
        self.plans_at_rest = None  # once faults and users have stopped: the plans that evicted for each pod
        self._orphans = set()  # UIDs
        self._rival_heeds_taints = weather.rng.random() < 0.5
        self._loop, self._rng, self._pools, self._numbers, self._away = loop, weather.rng, pools, count(), {}
        for name in "abcd"[: self._rng.randint(2, 4)]:
            self.api.put("nodes", node(name, labels=self._some_pool()))
            self._equip(name, self._rng.choice(("gn gn gn", "ggn | gn", "gggg", "gg")))

    def _equip(self, name, layout):
        self.api.put("devices", device(name, layout, vfs=0))

    def needless_waits(self, pods):
        return needless_waits(pods, self.nodes, self.devices, POOL)

    def missed_reclaims(self, pods, restrained):
        return ()

    def note_pools_merged(self):
        """The policy has no pool label for a while."""

    def unrest(self):
        """What else must come right in the end."""
        return ()

    def actions(self):
        users = [self.submit] * self._rng.choice((3, 4, 6)) + [self.submit_gang] + [self.end_pod] * 3
        rare = [
            self.flip_device,
            self.flip_device,
            self.flip_node,
            self.remove_or_return_node,
            self.squat,
            self.squat,
            self.change_pool,
            self.submit_large_gang,
        ]
        return users + self._rng.sample(rare, self._rng.randint(1, len(rare)))

    def submit(self, size=1, request=None, **more):
        (asked, annotations), name = request or self._rng.choice(_REQUESTS), f"p{next(self._numbers)}"
        annotations = annotations | (gang_settings(size, name=name, waiting_time="20s") if size > 1 else {})
        spec = {"priority": self._rng.choice((0, 0, 0, 5)), "nodeSelector": self._some_pool(), **more}
        self.sizes[f"default/{name}"] = size
        owner = name if self._rng.random() < 0.7 else None
        if size == 1 and self._rng.random() < 0.05:
            spec["labels"] = {DENIED: "always"}
        elif size == 1 and self._rng.random() < 0.2:
            spec["labels"] = {"pod-template-hash": (revision := self._rng.choice(("v1", "v2")))}
            owner = f"web-{revision}"
        if self.declares_limits and (limit := self._rng.choice((None, 1, 10, 100, 100))):
            spec["activeDeadlineSeconds"] = limit  # No kubelet enforces it, so many pods overrun.
        for rank in range(size):
            item = pod(f"{name}-{rank}", asked, annotations, terminationGracePeriodSeconds=2, **spec)
            self._create(owned(item, owner) if owner else item)

    def submit_gang(self):
        self.submit(self._rng.randint(2, 3))

    def submit_large_gang(self):
        """It wants two GPUs for each node, so it is likely to need a hold."""
        self.submit(len(self.devices), ({GPU: 2}, {}))

    def end_pod(self):
        if not (item := self._any(self.pods)):
            return
        if node_of(item) and is_alive(item) and self._rng.random() < 0.3:
            item["status"] |= {"phase": self._rng.choice(("Succeeded", "Failed")), "conditions": []}
            self.api.put("pods", item)
        else:
            self.api.remove("pods", name_of(item))

    def flip_device(self):
        """As a rule one that is in use, since that is what the descheduler is for."""
        taken = +shares_taken(self.pods.values())
        units = [(item, unit) for item in self.devices.values() for unit in item["spec"]["devices"]]
        weights = [1 + 9 * ((name_of(item), unit["type"], unit["minor"]) in taken) for item, unit in units]
        for item, unit in self._rng.choices(units, weights):
            unit["health"] = not unit["health"]
            self.api.put("devices", item)

    def flip_node(self):
        if item := self._any(self.nodes):
            ready = item["status"]["conditions"][0]
            ready["status"] = "Unknown" if ready["status"] == "True" else "True"
            self.api.put("nodes", item)

    def remove_or_return_node(self):
        """Its pods stay, as when a kubelet registers again."""
        if self._away:
            item = self._away.popitem()[1]
            del item["metadata"]["uid"]
            self.api.put("nodes", item)
        elif item := self._any(self.nodes):
            self._away[name_of(item)] = item
            self.api.remove("nodes", name_of(item))

    def change_pool(self):
        if self._pools and (item := self._any(self.nodes)):
            item["metadata"]["labels"].pop(POOL, None)
            item["metadata"]["labels"] |= self._some_pool()
            self.api.put("nodes", item)

    def squat(self):
        """Another scheduler is given a pod: a bare one, a daemon, or one that comes back if it is evicted."""
        item = running(name := f"theirs{next(self._numbers)}", gpus=[0], priority=0, terminationGracePeriodSeconds=2)
        kind = self._rng.choice((None, "DaemonSet", "ReplicaSet", "ReplicaSet"))
        self._create(_unbound(owned(item, name, kind) if kind else item))
        self._run_rival()

    def _run_rival(self):
        """It binds its pods to GPUs that are free by the API server, and is always quicker than we are."""
        for item in [each for each in self.pods.values() if not (node_of(each) or is_ours(each))]:
            taken = shares_taken(self.pods.values())
            tainted = {name for name, each in self.nodes.items() if hold_taints(each) and self._rival_heeds_taints}
            units = ((name, unit) for name, each in self.devices.items() for unit in each["spec"]["devices"])
            gpus = [(name, unit["minor"]) for name, unit in units if unit["type"] == "gpu" and name not in tainted]
            if free := [(name, minor) for name, minor in gpus if not taken[name, "gpu", minor]]:
                name, minor = self._rng.choice(free)
                bound = running("", name, gpus=[minor])
                item["metadata"]["annotations"], item["status"] = bound["metadata"]["annotations"], bound["status"]
                item["spec"]["nodeName"] = name
                self.api.put("pods", item)

    def lose_decisions(self):
        """The engine may learn too late of the Bindings that are under way now, to count them in a team's limit."""
        self._orphans |= {uid for uid, lands_at in self.api.late_bindings.items() if lands_at > self._loop.now}

    def _create(self, item):
        item["metadata"] |= {"creationTimestamp": self._time(), "uid": f"uid-{name_of(item)}-{next(self._numbers)}"}
        self.api.put("pods", item)

    def _check_bind(self, item, known):
        """Another scheduler's pod counts once the binder has been shown it. No scheduler can avoid the others."""
        log.info("bound %s to %s", name_of(item), list(shares_of(item)))
        self.counts["binds"] += 1
        if self.plans_at_rest and (gang := annotation(item, GANG + "name")):  # Its plans so far were not in vain.
            for rank in range(self.sizes[f"default/{gang}"]):
                self.plans_at_rest.pop(f"{gang}-{rank}", None)
        counted = [each for each in self.pods.values() if is_ours(each) or each["metadata"]["uid"] in known]
        if twice := shares_of(item).keys() & set(granted_twice(counted)):
            self.faults.append(f"{name_of(item)} was bound to {sorted(twice)}, which is taken")

    def _evict(self, item, is_preempted):
        uid = item["metadata"]["uid"]
        decisions = self.evictions.get(uid, ())
        if not any(self._allows(each, item, is_preempted) or _has_overrun(each, item) for each in decisions):
            self.faults.append(f"{name_of(item)} was evicted without cause")
            return
        if not item["metadata"].get("deletionTimestamp"):
            self._check_gain(item, self.evictions[uid][-1])
            self.counts["preemptions" if is_preempted else "moves"] += 1
            self.counts["of which reclaims"] += self.evictions[uid][-1]["reason"] == "reclaim"
            self.counts["of which overruns"] += self.evictions[uid][-1]["reason"] == "overrun"
            item["metadata"]["deletionTimestamp"] = self._time(2)
            self.api.put("pods", item)
            self._loop.call_later(self._rng.uniform(0, 2), self._replace, item, context=Context())

    def _check_gain(self, victim, decision):
        gainer = decision["for"].partition("/")[2]
        if gainer != name_of(victim) and gainer in self.pods and is_denied(self.pods[gainer]):
            self.faults.append(f"{name_of(victim)} was evicted in vain, since {gainer} may never be bound")
        if self.plans_at_rest is not None and decision["reason"] in ("preempt", "reclaim"):
            self.plans_at_rest.setdefault(gainer, set()).add(decision["plan"])
            if len(self.plans_at_rest[gainer]) > MOST_PLANS_AT_REST:
                self.faults.append(f"pods are evicted for {gainer} again and again")

    def _allows(self, decision, item, is_preempted):
        if any(owner["kind"] == "DaemonSet" for owner in item["metadata"].get("ownerReferences", ())):
            return False
        if is_preempted:
            return decision["reason"] == "preempt" and item["spec"]["priority"] < 5
        return not decision["dryRun"] and "ownerReferences" in item["metadata"]

    def _replace(self, item):
        if self.pods.get(name_of(item)) is not item:
            return
        self.api.remove("pods", name_of(item))
        if "ownerReferences" in item["metadata"]:
            self._create(_unbound(item))
        self._run_rival()

    def _some_pool(self):
        pool = self._rng.choice((None, *self._pools))
        return {POOL: pool} if pool else {}

    def _any(self, objects):
        return self._rng.choice(list(objects.values())) if objects else None

    def _time(self, later=0):
        return format_time(self._loop.time_ns() // 1000 + later * 10**6)


def _has_overrun(decision, item):
    limit, created = item["spec"].get("activeDeadlineSeconds"), item["metadata"]["creationTimestamp"]
    age = read_time(decision["time"], "time") - read_time(created, "time")
    return decision["reason"] == "overrun" and limit and age > limit * SECOND


def _unbound(item):
    pending = copied(item) | {"status": {"phase": "Pending"}}
    pending["metadata"].pop("deletionTimestamp", None)
    pending["spec"].pop("nodeName", None)
    return pending
