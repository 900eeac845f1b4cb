"""Seeded logs of teams that want more than a small, mixed cluster has. In the end nothing comes or goes."""

from datetime import timedelta
from random import Random

from tests.support import dra
from tests.support.jobs import gang_settings
from tests.support.moves import settings
from tests.support.objects import GPU, MODEL, PERCENT, RDMA, SAME_PCIE, budget, changed, device, event, node, owned
from tests.support.team_oracle import OF_MODEL
from tests.support.team_room import POOL
from tests.support.teams import NON_PREEMPTIBLE, amounts, job, quota

STEP = 20  # seconds between instants
CALM = 900  # seconds after the last change
MODELS = "A100", "H100"
_TREES = (
    {"a": None, "b": None},
    {"a": None, "b": None, "c": None},
    {"a": None, "b": None, "c": None, "d": None},
    {"p": None, "a": "p", "b": "p", "c": None},
    {"p": None, "q": None, "a": "p", "b": "p", "c": "q", "d": "q"},
    {"p": None, "q": "p", "a": "q", "b": "q", "c": "p", "d": None},
)
_FEATURES = {
    "priorities": 0.5,
    "gangs": 0.6,
    "non-lenders": 0.3,
    "non-preemptible": 0.3,
    "model limits": 0.25,
    "model guarantees": 0.08,
    "cpu limits": 0.15,
    "pools": 0.2,
    "edits": 0.4,
    "upsets": 0.4,
    "budgets": 0.3,
    "holds": 0.6,
    "descheduler": 0.2,
    "min runtime": 0.25,
    "fair share": 0.2,
    "past use": 0.4,
    "pods in parents": 0.1,
}


class TeamLog:
    """`instants` are lists of events, in none of which an object appears twice. `policy` is a plain dict."""

    def __init__(self, seed, length=32, calm=CALM):
        self._rng = rng = Random(seed)
        self.features = has = {name for name, chance in _FEATURES.items() if rng.random() < chance}
        self._kinds = rng.choice([["plugin"], ["device"], ["device"], ["dra"], ["plugin", "device", "dra"]])
        self._pools = [None, "red"] if "pools" in has else [None]
        self._changes = [{} for _ in range(length)]
        self._servers = [self._server(f"n{number}") for number in range(rng.randint(2, 3) + len(self._pools) - 1)]
        self._tree = rng.choice(_TREES)
        self._homes = {}
        for name, parent in self._tree.items():
            self._homes[name] = self._homes[parent] if parent else rng.choice([None, *self._pools])
        parents = set() if "pods in parents" in has else set(self._tree.values())
        self._teams = [name for name in (*self._tree, "bare") if name not in parents]
        self._open()
        for number in range(1, length):
            self._step(number)
        self.policy, self.calm_from = self._policy(), length * STEP
        self.instants = [
            [event(item, event_type, number * STEP) for item, event_type in changes.values()]
            or [event(None, "TICK", number * STEP)]
            for number, changes in enumerate(self._changes)
        ] + [[event(None, "TICK", self.calm_from + calm)]]

    def _policy(self):
        rng, has = self._rng, self.features
        teams = {
            "reclaim": "fairShare" if "fair share" in has else "guarantee",
            "half_life": timedelta(seconds=rng.choice([60, 600]) if "past use" in has else 0),
            "min_runtime": timedelta(seconds=70 if "min runtime" in has else 0),
        }
        moves = settings(interval=timedelta(seconds=30), cooldown=timedelta(seconds=30))
        return {
            "teams": teams,
            "pool_label": POOL if "pools" in has else None,
            "hold_after": timedelta(seconds=rng.choice([30, 90])) if "holds" in has else None,
            "descheduler": moves if "descheduler" in has else {},
            "packing": rng.choice(["fragmentation", "binpack", "spread"]),
        }

    def _at(self, number, item, event_type="ADDED"):
        if number < len(self._changes):
            key = item["kind"], item["metadata"].get("namespace"), item["metadata"]["name"]
            self._changes[number][key] = item, event_type

    def _server(self, name):
        kind, labels = self._rng.choice(self._kinds), {MODEL: self._rng.choice(MODELS)}
        labels |= _in_pool(self._rng.choice(self._pools))
        if kind == "plugin":
            return [node(name, labels=labels, room={GPU: 4, "cpu": 500})]
        layout = self._rng.choice(["gn gn | gn gn", "ggn | ggn"])
        return [
            node(name, labels=labels, room={"cpu": 500}),
            device(name, layout, vfs=0) if kind == "device" else dra.slices(name, layout)[0],
        ]

    def _quota(self, name):
        rng, has = self._rng, self.features
        is_parent = name in self._tree.values()
        least = amounts(rng.choice([None, 4, 6, 8] if is_parent else [None, 0, 1, 2, 2, 3, 4, 4, 6, 8]))
        most = amounts(rng.choice([None, None, int(least.get(GPU, 2)) + rng.choice([0, 1, 2, 4, 8])]))
        if "model guarantees" in has:
            least |= {OF_MODEL + MODELS[0]: min(int(least.get(GPU, 0)), rng.choice([0, 1, 2, 4]))}
        if "model limits" in has and rng.random() < 0.6:
            most |= {OF_MODEL + MODELS[1]: rng.choice([0, 1, 2, 4])}
        if "cpu limits" in has and rng.random() < 0.6:
            most |= {"cpu": rng.choice([4, 8])}
        lends = not ("non-lenders" in has and rng.random() < 0.4)
        options = {"parent": self._tree[name], "lends": lends, "weight": rng.choice([None, 1, 2, 5])}
        return quota(name, least, most, labels=_in_pool(self._homes[name]), **options)

    def _open(self):
        items = [*(each for server in self._servers for each in server), *map(self._quota, self._tree)]
        for team in self._teams:
            if "dra" in self._kinds:
                items += (dra.claim_template(f"gpus-{n}", dra.gpus(n), namespace=team) for n in (1, 2, 4))
            if "budgets" in self.features:
                items.append(budget(f"guard-{team}", {"app": "guarded"}, maxUnavailable=self._rng.choice([0, 1])))
                items[-1]["metadata"]["namespace"] = team
        for item in (*items, *(dra.CLASSES[:1] if "dra" in self._kinds else ())):
            self._at(0, _with_own_uid(item))

    def _step(self, number):
        rng, has = self._rng, self.features
        if number % 8 == 1:  # Teams take turns to be busy, so that there is something to borrow.
            self._busy = rng.sample(self._teams, rng.choice([1, 2, 2, len(self._teams)]))
        for index in range(rng.choice([0, 0, 1, 1, 2, 3])):
            self._submit(number, rng.choice(self._busy), f"j{number}x{index}")
        if "edits" in has and rng.random() < 0.12:
            self._at(number, self._quota(rng.choice(list(self._tree))), rng.choice(["MODIFIED"] * 3 + ["DELETED"]))
        if "upsets" in has and number % 4 == 0 and rng.random() < 0.4:
            its_node, *more = rng.choice(self._servers)
            upsets = [
                (its_node, its_node, "DELETED"),
                (its_node, changed(its_node, "spec.unschedulable", True), "MODIFIED"),
            ]
            upsets += [(each, _with_a_failed_gpu(each), "MODIFIED") for each in more]
            healthy, *upset = rng.choice(upsets)
            self._at(number, *upset)
            self._at(number + rng.choice([1, 3, 7]), healthy, "MODIFIED")

    def _submit(self, number, team, name):
        rng, has = self._rng, self.features
        kind, gpus, annotations = rng.choice(self._kinds), rng.choice([1, 1, 1, 2, 2, 4]), {}
        asked, claims, size = {GPU: gpus}, {}, rng.choice([2, 2, 3, 4]) if "gangs" in has and rng.random() < 0.25 else 1
        if size > 1:
            annotations = gang_settings(rng.choice([size, size, max(2, size - 2)]), name=name)
        if rng.random() < 0.04:
            asked = {}
        elif kind == "device" and rng.random() < 0.5:
            asked, more = rng.choice([({PERCENT: 30}, {}), ({PERCENT: 50}, {}), ({GPU: 1, RDMA: 100}, SAME_PCIE)])
            annotations |= more
        elif kind == "dra" and rng.random() < 0.25:
            asked, claim, size = {}, f"{name}-{gpus}", max(size, 2)
            claims = {"resourceClaims": [{"name": "gpus", "resourceClaimName": claim}]}
            self._at(number, dra.resource_claim(claim, dra.gpus(gpus), namespace=team))
        elif kind == "dra":
            asked, claims = {}, {"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": f"gpus-{gpus}"}]}
        labels = {"app": rng.choice(["guarded", "other"])}
        labels |= NON_PREEMPTIBLE if "non-preemptible" in has and rng.random() < 0.15 else {}
        pool = self._homes.get(team) if rng.random() < 0.85 else rng.choice(self._pools)
        options = {"labels": labels, "nodeSelector": _in_pool(pool), **claims}
        options |= {"priority": rng.choice([0, 0, 5, 9]) if "priorities" in has else 0}
        options |= {"terminationGracePeriodSeconds": rng.choice([0, 5, 30])}
        owner, end = rng.choice([None, "ReplicaSet", "Job", "Job"]), number + rng.choice([2, 4, 6, 9, 14, 32])
        for rank in range(size):
            item = job(
                team, f"{name}-{rank}", asked | {"cpu": rng.choice([1, 2]) if size == 1 else 1}, annotations, **options
            )
            self._at(number, item := owned(item, name, owner) if owner else item)
            self._at(end, item, "DELETED")


def _in_pool(pool):
    return {POOL: pool} if pool else {}


def _with_own_uid(item):
    metadata = item["metadata"]
    return (
        changed(item, "metadata.uid", f"{metadata['uid']}-{metadata['namespace']}")
        if item["kind"] == "ResourceClaimTemplate"
        else item
    )


def _with_a_failed_gpu(item):
    if item["kind"] == "Device":
        return changed(item, "spec.devices.0.health", False)
    return changed(item, "spec.devices.0.taints", [{"key": "unhealthy", "effect": "NoExecute"}])
