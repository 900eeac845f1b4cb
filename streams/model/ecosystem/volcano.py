"""Volcano's PodGroup and Queue, and the controllers that create no pods until a scheduler has admitted it."""

import re

from streams.model.ecosystem.declaration import Declaration, PodFields, by_pod_group
from streams.model.fields import Json, dig, flag, mapping, mappings, one_of, text
from streams.model.gang import GangSpec, read_minimum
from streams.model.quota import read_quantities, read_quota_weight

POD_GROUP = "PodGroup.scheduling.volcano.sh"
QUEUE = "Queue.scheduling.volcano.sh"
QUEUE_ANNOTATION = "scheduling.volcano.sh/queue-name"
GROUP_ANNOTATION = "scheduling.k8s.io/group-name"
TASK = "volcano.sh/task-spec"  # an annotation or a label
TASK_INDEX = "volcano.sh/task-index"
ADMITTED = "Inqueue"

_WAITING_CREATORS = re.compile(r"batch\.volcano\.sh/\w+ Job|kubeflow\.org/v1 [A-Za-z]+Job")
_USUAL_SCHEDULER = "volcano"
_ROOT_QUEUE, _DEFAULT_QUEUE = "root", "default"


def declaration(pod: PodFields) -> Declaration | None:
    task = pod.annotations.get(TASK) or pod.labels.get(TASK, "")
    return by_pod_group(pod, POD_GROUP, pod.annotations.get(GROUP_ANNOTATION), task)


def group_spec(spec: Json) -> GangSpec:
    minimum = read_minimum(spec.get("minMember"), "spec.minMember")
    listed = mapping(spec.get("minTaskMember"), "spec.minTaskMember")
    tasks = {task: read_minimum(count, f"spec.minTaskMember[{task}]") for task, count in listed.items()}
    # Its controller lists every task in full, even for an elastic job. So Volcano lets a lower total overrule them.
    kept = tuple(sorted(tasks.items())) if sum(tasks.values()) <= minimum else ()
    refused = ["spec.subGroupPolicy"] if mappings(spec.get("subGroupPolicy"), "spec.subGroupPolicy") else []
    found = GangSpec.of(minimum=minimum, task_minimums=kept)
    if network := mapping(spec.get("networkTopology"), "spec.networkTopology"):
        if one_of(network.get("mode"), "spec.networkTopology.mode", ("hard", "soft")) == "soft":
            found = GangSpec.merged((found, GangSpec.of(gather_rules=())))
        else:  # Its tiers are those of HyperNode objects, and need not be our layers.
            refused.append("a hard spec.networkTopology")
    return found._replace(refused=tuple(f"{each} of its PodGroup" for each in refused))


def queue_fields(item: Json) -> Json:
    """Its `guarantee` is never lent, and its `deserved` is."""
    spec, name = mapping(item.get("spec"), "spec"), dig(item, "metadata", "name")
    unlent = read_quantities(
        mapping(spec.get("guarantee"), "spec.guarantee").get("resource"), "spec.guarantee.resource"
    )
    deserved, limit = (read_quantities(spec.get(key), f"spec.{key}") for key in ("deserved", "capability"))
    guarantee = dict(sorted((*deserved, *unlent)))  # The larger amount of a resource comes last.
    parent = text(spec.get("parent"), "spec.parent")
    return {
        "parent": "" if parent == _ROOT_QUEUE else parent,
        "guarantee": tuple(guarantee.items()),
        "limit": limit,
        "unlent": unlent,
        "weight": read_quota_weight(spec.get("weight"), "spec.weight", 1),
        "reclaimable": spec.get("reclaimable") is None or flag(spec["reclaimable"], "spec.reclaimable"),
        "is_built_in": name == _ROOT_QUEUE or (name == _DEFAULT_QUEUE and not (guarantee or limit)),
    }


def waiting_creator(group: Json) -> Json | None:
    """The reference to the group's controller, if that waits for the group to be admitted."""
    if dig(group, "status", "phase") not in (None, "", "Pending") or dig(group, "metadata", "deletionTimestamp"):
        return None
    owners = (each for each in dig(group, "metadata", "ownerReferences") or () if each.get("controller"))
    return next((each for each in owners if _WAITING_CREATORS.fullmatch(f"{each['apiVersion']} {each['kind']}")), None)


def schedulers_of(job: Json) -> set[str]:
    """Those that the pods of a Volcano Job or a Kubeflow job will ask for."""
    spec = mapping(job.get("spec"), "spec")
    # Each Kubeflow kind has its own field, such as pytorchReplicaSpecs.
    replicas = [each for key in spec if key.endswith("ReplicaSpecs") for each in mapping(spec[key], key).values()]
    named = (
        dig(each, "template", "spec", "schedulerName")
        for each in (*mappings(spec.get("tasks"), "spec.tasks"), *replicas)
    )
    return {str(name or spec.get("schedulerName") or _USUAL_SCHEDULER) for name in named}
