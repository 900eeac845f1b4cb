"""Kubernetes' own gangs: the Workload of 1.35, and the PodGroup of later releases."""

from streams.model.ecosystem.declaration import Declaration, PodFields, by_pod_group
from streams.model.fields import Invalid, Json, dig, mapping, mappings, text
from streams.model.gang import GangSpec, GroupRef, read_minimum
from streams.model.network import GatherRule

POD_GROUP, WORKLOAD = "PodGroup.scheduling.k8s.io", "Workload.scheduling.k8s.io"
SPEC_FIELDS = ("schedulingGroup", "workloadRef")


def declaration(pod: PodFields) -> Declaration | None:
    group = mapping(pod.spec.get("schedulingGroup"), "spec.schedulingGroup")
    if name := text(group.get("podGroupName"), "spec.schedulingGroup.podGroupName"):
        return by_pod_group(pod, POD_GROUP, name)
    ref = mapping(pod.spec.get("workloadRef"), "spec.workloadRef")
    name, entry, replica = (
        text(ref.get(key), f"spec.workloadRef.{key}") for key in ("name", "podGroup", "podGroupReplicaKey")
    )
    gang = "/".join(filter(None, (name, entry, replica)))
    return Declaration(gang, GroupRef(WORKLOAD, f"{pod.namespace}/{name}", entry)) if name else None


def group_spec(spec: Json) -> GangSpec:
    mode = spec.get("disruptionMode")  # a word in v1alpha2, and an object since
    found = GangSpec.of(
        minimum=_minimum(spec.get("schedulingPolicy"), "spec.schedulingPolicy"),
        goes_whole=mode == "PodGroup" or dig(mode, "all") is not None,
        preempts=spec.get("preemptionPolicy") != "Never",
    )
    field = "spec.schedulingConstraints"
    keys = (
        text(each.get("key"), f"{field}: key")
        for each in mappings(mapping(spec.get("schedulingConstraints"), field).get("topology"), field)
    )
    return found._replace(
        rules=tuple(GatherRule(key, must=True, is_label=True) for key in keys),
        refused=("a CompositePodGroup",) if spec.get("parentCompositePodGroupName") else (),
    )


def workload_specs(spec: Json) -> dict[str, GangSpec]:
    return {
        text(each.get("name"), "a pod group's name"): GangSpec.of(
            minimum=_minimum(each.get("policy"), "a pod group's policy")
        )
        for each in mappings(spec.get("podGroups"), "spec.podGroups")
    }


def _minimum(policy: object, field: str) -> int:
    if "basic" in (given := mapping(policy, field)) and not given.get("gang"):
        return 1
    if (count := dig(given, "gang", "minCount")) is None:
        raise Invalid(f"{field} must have basic or gang.minCount")
    return read_minimum(count, f"{field}: minCount")
