"""What users, controllers, hardware and another scheduler do to the simulated cluster."""

from collections import Counter
from contextvars import Context
from itertools import count

from connectors.trouble import log
from streams.model.instants import format_time
from tests.simulation.api import ApiServer, copied
from tests.support.jobs import gang_settings
from tests.support.objects import GPU, PERCENT, RDMA, SAME_PCIE, device, node, owned, pod, running
from tests.support.promises import granted_twice, is_alive, name_of, node_of, shares_of, shares_taken

POOL = "pool"

_REQUESTS = (({GPU: 1}, {}), ({GPU: 1}, {}), ({GPU: 2}, {}), ({PERCENT: 50}, {}), ({GPU: 1, RDMA: 100}, SAME_PCIE))


class Cluster:
    def __init__(self, loop, weather, pools):
        self.api = ApiServer(loop, weather, self._check_bind, self._evict)
        self.pods, self.nodes, self.devices = (self.api.objects[each] for each in ("pods", "nodes", "devices"))
        self.faults, self.counts, self.evictions = [], Counter(), {}  # the last by UID: the decisions that allow each
        self.sizes = {}  # of gangs
        self._loop, self._rng, self._pools, self._numbers, self._away = loop, weather.rng, pools, count(), {}
        for name in "abcd"[: self._rng.randint(2, 4)]:
            self.api.put("nodes", node(name, labels=self._some_pool()))
            self.api.put("devices", device(name, self._rng.choice(("gn gn gn", "ggn | gn", "gggg", "gg")), vfs=0))

    def actions(self):
        users = [self.submit] * self._rng.choice((3, 4, 6)) + [self.submit_gang] + [self.end_pod] * 3
        rare = [
            self.flip_device,
            self.flip_device,
            self.flip_node,
            self.remove_or_return_node,
            self.squat,
            self.change_pool,
        ]
        return users + self._rng.sample(rare, self._rng.randint(1, len(rare)))

    def submit(self, size=1):
        (asked, annotations), name = self._rng.choice(_REQUESTS), f"p{next(self._numbers)}"
        annotations = annotations | (gang_settings(size, name=name, waiting_time="20s") if size > 1 else {})
        spec = {"priority": self._rng.choice((0, 0, 0, 5)), "nodeSelector": self._some_pool()}
        self.sizes[f"default/{name}"] = size
        has_controller = self._rng.random() < 0.7
        for rank in range(size):
            item = pod(f"{name}-{rank}", asked, annotations, terminationGracePeriodSeconds=2, **spec)
            self._create(owned(item, name) if has_controller else item)

    def submit_gang(self):
        self.submit(self._rng.randint(2, 3))

    def end_pod(self):
        if not (item := self._any(self.pods)):
            return
        if node_of(item) and is_alive(item) and self._rng.random() < 0.3:
            item["status"] = {"phase": self._rng.choice(("Succeeded", "Failed"))}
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
        """Another scheduler binds a pod to a GPU that is free by the API server."""
        taken = shares_taken(self.pods.values())
        units = ((name, unit) for name, item in self.devices.items() for unit in item["spec"]["devices"])
        if free := [
            (name, unit["minor"])
            for name, unit in units
            if unit["type"] == "gpu" and not taken[name, "gpu", unit["minor"]]
        ]:
            name, minor = self._rng.choice(free)
            self._create(
                running(f"theirs{next(self._numbers)}", name, gpus=[minor], priority=0, terminationGracePeriodSeconds=2)
            )

    def _create(self, item):
        item["metadata"] |= {"creationTimestamp": self._time(), "uid": f"uid-{name_of(item)}-{next(self._numbers)}"}
        self.api.put("pods", item)

    def _check_bind(self, item, known):
        """Another scheduler's pod counts once the binder has been shown it. No scheduler can avoid the others."""
        log.info("bound %s to %s", name_of(item), list(shares_of(item)))
        self.counts["binds"] += 1
        counted = [
            each
            for each in self.pods.values()
            if each["spec"]["schedulerName"] == "topostream" or each["metadata"]["uid"] in known
        ]
        if twice := shares_of(item).keys() & set(granted_twice(counted)):
            self.faults.append(f"{name_of(item)} was bound to {sorted(twice)}, which is taken")

    def _evict(self, item, is_preempted):
        uid = item["metadata"]["uid"]
        if not any(self._allows(each, item, is_preempted) for each in self.evictions.get(uid, ())):
            self.faults.append(f"{name_of(item)} was evicted without cause")
        if not item["metadata"].get("deletionTimestamp"):
            self.counts["preemptions" if is_preempted else "moves"] += 1
            item["metadata"]["deletionTimestamp"] = self._time(2)
            self.api.put("pods", item)
            self._loop.call_later(self._rng.uniform(0, 2), self._replace, item, context=Context())

    @staticmethod
    def _allows(decision, item, is_preempted):
        if is_preempted:
            return decision["reason"] == "preempt" and item["spec"]["priority"] < 5
        return not decision["dryRun"] and "ownerReferences" in item["metadata"]

    def _replace(self, item):
        if self.pods.get(name_of(item)) is not item:
            return
        self.api.remove("pods", name_of(item))
        if "ownerReferences" in item["metadata"]:
            successor = copied(item) | {"status": {"phase": "Pending"}}
            del successor["metadata"]["deletionTimestamp"]
            successor["spec"].pop("nodeName", None)
            self._create(successor)

    def _some_pool(self):
        pool = self._rng.choice((None, *self._pools))
        return {POOL: pool} if pool else {}

    def _any(self, objects):
        return self._rng.choice(list(objects.values())) if objects else None

    def _time(self, later=0):
        return format_time(self._loop.time_ns() // 1000 + later * 10**6)
