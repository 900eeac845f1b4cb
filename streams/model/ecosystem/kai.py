"""The PodGroup and the topology annotations of the KAI scheduler."""

from streams.model.ecosystem.declaration import Declaration, PodFields, by_pod_group
from streams.model.fields import Json, integer, mapping, mappings, text
from streams.model.gang import GangSpec, read_minimum
from streams.model.network import GatherRule

POD_GROUP = "PodGroup.scheduling.run.ai"
GROUP_ANNOTATION = "pod-group-name"
SUBGROUP_LABEL = "kai.scheduler/subgroup-name"
REQUIRED_LEVEL = "kai.scheduler/topology-required-placement"
PREFERRED_LEVEL = "kai.scheduler/topology-preferred-placement"


def declaration(pod: PodFields) -> Declaration | None:
    return by_pod_group(pod, POD_GROUP, pod.annotations.get(GROUP_ANNOTATION), pod.labels.get(SUBGROUP_LABEL, ""))


def topology_spec(pod: PodFields) -> GangSpec:
    return GangSpec(rules=_rules(pod.annotations.get(REQUIRED_LEVEL, ""), pod.annotations.get(PREFERRED_LEVEL, "")))


def group_spec(spec: Json) -> GangSpec:
    """Each subgroup that has no subgroups of its own is a task."""
    subgroups = {
        text(each.get("name"), "a subgroup's name"): each for each in mappings(spec.get("subGroups"), "spec.subGroups")
    }
    parents = [text(each.get("parent"), "a subgroup's parent") for each in subgroups.values()]
    tasks = {
        name: read_minimum(each.get("minMember"), "a subgroup's minMember")
        for name, each in subgroups.items()
        if name not in parents
    }
    refused = []
    for name, each in {"": spec, **subgroups}.items():
        where = f"the subgroup {name}" if name else "its PodGroup"
        if each.get("minSubGroup") is not None and integer(each["minSubGroup"], "minSubGroup") < parents.count(name):
            refused.append(f"a minSubGroup below the number of subgroups in {where}")
        if name and _levels(each)[0]:
            refused.append(f"the requiredTopologyLevel of {where}")
    found = GangSpec.of(
        minimum=read_minimum(spec.get("minMember"), "spec.minMember"),
        task_minimums=tuple(sorted(tasks.items())),
        preemptible=spec.get("preemptibility") != "non-preemptible",
    )
    return found._replace(rules=_rules(*_levels(spec)), refused=tuple(refused))


def _levels(spec: Json) -> tuple[str, str]:
    constraint = mapping(spec.get("topologyConstraint"), "topologyConstraint")
    required, preferred = (
        text(constraint.get(key), key) for key in ("requiredTopologyLevel", "preferredTopologyLevel")
    )
    return required, preferred


def _rules(required: str, preferred: str) -> tuple[GatherRule, ...]:
    """A level is the key of a node label, so its Topology object is not needed."""
    return tuple(GatherRule(key, must, is_label=True) for key, must in ((required, True), (preferred, False)) if key)
