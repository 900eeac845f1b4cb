"""Where the pods of tests/support/team_workloads.py fit, from plain JSON. It uses none of topostream's own code."""

from collections import Counter
from dataclasses import dataclass

from tests.support.objects import GPU, JOINT_ALLOCATE, MODEL, PERCENT, RATIO, RDMA
from tests.support.promises import GANG, annotation
from tests.support.team_oracle import OF_MODEL, QUOTA, Use, counted

POOL = "pool"
_PLUGIN = "any"  # stands for the GPU's name on a node that has only a device plugin


def pool_of(item):
    labels = item["spec"].get("nodeSelector", {}) if item["kind"] == "Pod" else item["metadata"]["labels"]
    return labels.get(POOL)


def full_name(item):
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"


@dataclass(eq=False)
class Job:
    """One pod, from its creation to its end. A claim or a template is named like `gpus-2`, for its number of GPUs."""

    item: dict
    created: float
    node: str | None = None
    devices: Counter | None = None
    started: float = 0
    leaves_at: float | None = None

    def __post_init__(self):
        metadata, spec = self.item["metadata"], self.item["spec"]
        self.name, self.team, self.pool = full_name(self.item), metadata["namespace"], pool_of(self.item)
        self.asked, self.priority = spec["containers"][0]["resources"]["limits"], spec.get("priority", 0)
        self.gang, self.minimum = (
            annotation(self.item, GANG + "name"),
            int(annotation(self.item, GANG + "min-available", 1)),
        )
        self.is_preemptible = metadata["labels"].get(QUOTA + "preemptible") != "false"
        (claim,) = spec.get("resourceClaims") or [{}]
        self.shared_claim = claim.get("resourceClaimName")
        self.claimed = int((self.shared_claim or claim.get("resourceClaimTemplateName") or "-0").rpartition("-")[2])
        self.amounts = counted(self.asked)
        self.gpus = self.amounts.get(GPU, 0) + 100 * self.claimed

    def use(self, model=None):
        gpus = dict.fromkeys((GPU, *([OF_MODEL + model] if model else ())), self.gpus) if self.gpus else {}
        if self.shared_claim:
            return Use(self.team, self.amounts, (self.shared_claim, gpus), self.is_preemptible)
        return Use(self.team, self.amounts | gpus, None, self.is_preemptible)


def devices_in(grant, job):
    """The per cent that a decision or a hold takes of each device of its node."""
    taken = Counter()
    for kind, entries in (grant.get("devices") or {}).items():
        for entry in entries:
            taken[kind, entry["minor"]] += int(entry["resources"][RATIO if kind == "gpu" else RDMA])
    for allocation in (grant.get("claims") or {}).values():
        taken.update({("claimed", each["device"]): 100 for each in allocation["devices"]["results"]})
    return taken or Counter({("gpu", _PLUGIN): job.amounts.get(GPU, 0)})


class Server:
    """A node, with its Device or its slice of GPUs if it has one."""

    def __init__(self, node, device, gpu_slice):
        self.name, self.pool, self.model = node["metadata"]["name"], pool_of(node), node["metadata"]["labels"][MODEL]
        self.is_open = not node["spec"].get("unschedulable")
        self.plugin_gpus = int(node["status"]["allocatable"].get(GPU, 0))
        self.units = [each for each in device["spec"]["devices"] if each["health"]] if device else []
        listed = gpu_slice["spec"]["devices"] if gpu_slice else ()
        self.claimable = [each["name"] for each in listed if not each.get("taints")]
        # A GPU of a slice is part of the pool for as long as it is listed, even with a taint.
        self.gpus = self.plugin_gpus + len(listed) + sum(each["type"] == "gpu" for each in self.units)

    def seats(self, job, taken):
        """How many such pods it could take. The CPUs never run out."""
        if not self.is_open:
            return 0
        if job.claimed:
            return sum(not taken["claimed", name] for name in self.claimable) // job.claimed
        if not job.gpus:
            return 100
        free = [
            (each["type"], each["topology"]["pcieID"], 100 - taken[each["type"], each["minor"]]) for each in self.units
        ]
        if PERCENT in job.asked:
            return sum(max(0, left) // job.gpus for kind, _, left in free if kind == "gpu")
        gpus, nics = (Counter(at for kind, at, left in free if (kind, left) == (each, 100)) for each in ("gpu", "rdma"))
        if annotation(job.item, JOINT_ALLOCATE):
            return (gpus & nics).total()
        return max(0, 100 * (gpus.total() + self.plugin_gpus) - taken["gpu", _PLUGIN]) // job.gpus
