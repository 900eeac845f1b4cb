"""The PodGroup, the Queue and the topology annotations of the KAI scheduler."""

from fractions import Fraction

from streams.model.durations import read_duration
from streams.model.ecosystem.declaration import Declaration, PodFields, by_pod_group
from streams.model.fields import Invalid, Json, dig, integer, mapping, mappings, text
from streams.model.gang import GangSpec, read_minimum
from streams.model.instants import microseconds
from streams.model.network import GatherRule
from streams.model.quantity import Quantity, exact_quantity
from streams.model.quota import UNLIMITED, read_quota_weight

POD_GROUP = "PodGroup.scheduling.run.ai"
QUEUE = "Queue.scheduling.run.ai"
QUEUE_LABEL = "kai.scheduler/queue"
GROUP_ANNOTATION = "pod-group-name"
SUBGROUP_LABEL = "kai.scheduler/subgroup-name"
REQUIRED_LEVEL = "kai.scheduler/topology-required-placement"
PREFERRED_LEVEL = "kai.scheduler/topology-preferred-placement"

_UNITS: dict[str, Quantity] = {"cpu": Fraction(1, 1000), "gpu": 1, "memory": 10**6}
_NO_LIMIT = -1
_DEFAULT_QUEUES = "default-queue", "default-parent-queue"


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


def queue_fields(item: Json) -> Json:
    """A resource that it leaves out altogether is not checked. Within one that it has, a missing limit is 0."""
    spec = mapping(item.get("spec"), "spec")
    resources, guarantee, limit, weights = mapping(spec.get("resources"), "spec.resources"), [], [], []
    for name, unit in _UNITS.items():
        if given := mapping(resources.get(name), field := f"spec.resources.{name}"):
            quota, most = (_amount(given.get(key), f"{field}.{key}") for key in ("quota", "limit"))
            # It is usual to write -1 for CPU and memory. That does not mean that other teams' pods may be evicted.
            if quota != _NO_LIMIT or name == "gpu":
                guarantee.append((name, UNLIMITED if quota == _NO_LIMIT else quota * unit))
            limit += [] if most == _NO_LIMIT else [(name, most * unit)]
            weights.append((name, read_quota_weight(given.get("overQuotaWeight"), f"{field}.overQuotaWeight", 0)))
    promises_nothing = not (limit or any(dict(guarantee).values()))
    return {
        "parent": text(spec.get("parentQueue"), "spec.parentQueue"),
        "guarantee": tuple(guarantee),
        "limit": tuple(limit),
        "weights": tuple(weights),
        **_min_runtime(spec.get("reclaimMinRuntime")),
        "is_built_in": promises_nothing and dig(item, "metadata", "name") in _DEFAULT_QUEUES,
    }


def _amount(value: object, field: str) -> Quantity:
    if (amount := 0 if value is None else exact_quantity(value, field)) < 0 and amount != _NO_LIMIT:
        raise Invalid(f"{field} must be -1, or else not negative")
    return amount


def _min_runtime(value: object) -> Json:
    try:
        return {} if value is None else {"min_runtime": microseconds(read_duration(value))}
    except Invalid as error:
        return {"ignored": (f"spec.reclaimMinRuntime {error}; it is ignored",)}


def _levels(spec: Json) -> tuple[str, str]:
    constraint = mapping(spec.get("topologyConstraint"), "topologyConstraint")
    required, preferred = (
        text(constraint.get(key), key) for key in ("requiredTopologyLevel", "preferredTopologyLevel")
    )
    return required, preferred


def _rules(required: str, preferred: str) -> tuple[GatherRule, ...]:
    """A level is the key of a node label, so its Topology object is not needed."""
    return tuple(GatherRule(key, must, is_label=True) for key, must in ((required, True), (preferred, False)) if key)
