"""Every label, annotation and resource name that we know a scheduler to act on, and what it does here.

Pods and nodes are refused from this table, and a test checks docs/constraints.md against it.
"""

from collections.abc import Iterator, Mapping
from enum import Enum
from fnmatch import fnmatchcase
from typing import NamedTuple

from streams.model import evictors
from streams.model.accelerators import KAI_FRACTIONS
from streams.model.ecosystem import jobs, kai, kubeflow, kueue, lws, scheduler_plugins, time_limits, volcano
from streams.model.ecosystem.ranks import RANK_LABELS
from streams.model.koordinator import names
from streams.model.node_rules import OS_LABEL
from streams.model.resources import Totals


class Support(Enum):
    HONOURED = "Honoured"
    REFUSED = "Refused"  # the pod waits, or the node takes no pods, with a message that names the key
    HARMLESS = "Harmless"  # it has no effect, and no demand is lost by that
    IGNORED = "Ignored"  # it has no effect, though it asks for something


class Where(Enum):
    RESOURCE = "Resource"
    POD_LABEL = "Pod label"
    POD_ANNOTATION = "Pod annotation"
    NODE_LABEL = "Node label"
    NODE_ANNOTATION = "Node annotation"
    DEVICE_LABEL = "Device label"
    DEVICE_ANNOTATION = "Device annotation"
    RESERVATION_LABEL = "Reservation label"
    RESERVATION_ANNOTATION = "Reservation annotation"
    QUOTA_LABEL = "ElasticQuota label"
    QUOTA_ANNOTATION = "ElasticQuota annotation"


class Constraint(NamedTuple):
    place: Where
    status: Support
    key: str
    values: tuple[str, ...] = ()  # if given, only these values are refused


def _rows(place: Where, status: Support, *keys: str) -> list[Constraint]:
    return [Constraint(place, status, key) for key in keys]


_NPUS = "huawei.com/npu-*"

CONSTRAINTS = (
    *_rows(Where.RESOURCE, Support.HONOURED, *names.TYPE_OF_RESOURCE, *names.BATCH_RESOURCES, *names.OLD_SPELLINGS),
    *_rows(Where.RESOURCE, Support.HONOURED, "kubernetes.io/mid-cpu", "kubernetes.io/mid-memory"),
    *_rows(Where.RESOURCE, Support.REFUSED, _NPUS),
    *_rows(
        Where.POD_LABEL,
        Support.HONOURED,
        names.SCHEDULER_NAME,
        names.PREEMPTION_POLICY,
        names.ISOLATION_PROVIDER,
        OS_LABEL,
        *dict(names.NOT_PREEMPTIBLE),
        *(evictors.VOLCANO_PREEMPTABLE, evictors.KAI_PREEMPTIBILITY),
        *names.GANG_LABELS,
        names.GANG_MINIMUM_LABEL,
        *(scheduler_plugins.GROUP_LABEL, kai.SUBGROUP_LABEL, lws.GROUP_INDEX, jobs.JOBS_IN_ALL, kubeflow.ROLE),
        *RANK_LABELS,
        *(names.QUOTA_NAME, kai.QUEUE_LABEL),
        time_limits.KUEUE_SECONDS,
    ),
    Constraint(Where.POD_LABEL, Support.REFUSED, "scheduling.koordinator.sh/operating-mode", ("Reservation",)),
    *_rows(
        Where.POD_LABEL,
        Support.HARMLESS,
        "koordinator.sh/priority-class",
        "pod.koordinator.sh/is-pre-allocatable",
        "scheduling.koordinator.sh/reservation-ignored",
        "scheduling.koordinator.sh/questioned-object-key",
        "hami.io/vgpu-node",
    ),
    *_rows(
        Where.POD_LABEL,
        Support.IGNORED,
        "koordinator.sh/qosClass",
        "koordinator.sh/priority",
    ),
    *_rows(
        Where.POD_ANNOTATION,
        Support.HONOURED,
        *(names.JOINT_ALLOCATE, names.ALLOCATE_HINT, names.PARTITION_SPEC),
        *(names.ALLOCATED, names.RESERVATION_ALLOCATED),
        *(names.EVICTION_COST, *evictors.POD_ANNOTATIONS, names.MIRROR, names.CONFIG_SOURCE),
        *(names.GANG_NAME, names.GANG_RANK, names.GANG_MINIMUM, names.GANG_WAITING_TIME, names.GANG_GROUPS),
        *(names.GANG_MATCH_POLICY, names.GANG_MATCH_POLICY_ALIAS, names.GANG_TOPOLOGY, names.NETWORK_SELECTOR),
        *(volcano.GROUP_ANNOTATION, volcano.TASK, kai.GROUP_ANNOTATION, kai.REQUIRED_LEVEL, kai.PREFERRED_LEVEL),
        volcano.QUEUE_ANNOTATION,
        time_limits.SLURM_MINUTES,
        *(jobs.GANG, jobs.EXCLUSIVE, lws.SIZE, lws.EXCLUSIVE, kueue.GROUP_NAME, kueue.GROUP_SIZE, kueue.FAST_ADMISSION),
        *(
            kueue.REQUIRED,
            kueue.PREFERRED,
            kueue.UNCONSTRAINED,
            kueue.SLICE_LEVEL,
            kueue.SLICE_SIZE,
            kueue.SLICE_LEVELS,
        ),
    ),
    *_rows(
        Where.POD_ANNOTATION,
        Support.REFUSED,
        "scheduling.koordinator.sh/reservation-affinity",
        "scheduling.koordinator.sh/numa-topology-spec",
        "internal.scheduling.koordinator.sh/scheduling-hint",
        "scheduling.koordinator.sh/scheduling-hint",
        "pod.koordinator.sh/replace-resources",
        "yunikorn.apache.org/task-groups",
        *KAI_FRACTIONS,
    ),
    *_rows(
        Where.POD_ANNOTATION,
        Support.HARMLESS,
        "kueue.x-k8s.io/podset-group-name",
        "kai.scheduler/topology",
        "gang.scheduling.koordinator.sh/mode",
        "gang.scheduling.koordinator.sh/total-number",
        "internal.scheduling.koordinator.sh/original-scheduler-name",
        "internal.scheduling.koordinator.sh/bind-gang-group-id",
        "internal.scheduling.koordinator.sh/bind-gang-member-count",
        "scheduling.koordinator.sh/bind-gang-group-id",
        "scheduling.koordinator.sh/bind-gang-member-count",
        "scheduling.koordinator.sh/resource-status",
        "pod.koordinator.sh/pre-allocatable-priority",
        "scheduling.koordinator.sh/reservation-owners",
        "scheduling.koordinator.sh/reservation-current-owner",
        "scheduling.koordinator.sh/exact-match-reservation",
        "scheduling.koordinator.sh/load-estimated-scaling-factors",
        "scheduling.koordinator.sh/load-estimated-seconds-after-pod-scheduled",
        "scheduling.koordinator.sh/load-estimated-seconds-after-initialized",
    ),
    *_rows(Where.POD_ANNOTATION, Support.IGNORED, "scheduling.koordinator.sh/resource-spec"),
    *_rows(Where.NODE_LABEL, Support.HONOURED, names.GPU_VENDOR, names.GPU_MODEL, names.PARTITION_POLICY),
    Constraint(
        Where.NODE_LABEL, Support.REFUSED, "node.koordinator.sh/numa-topology-policy", ("Restricted", "SingleNUMANode")
    ),
    Constraint(
        Where.NODE_LABEL, Support.REFUSED, "node.koordinator.sh/cpu-bind-policy", ("FullPCPUsOnly", "SpreadByPCPUs")
    ),
    *_rows(Where.NODE_LABEL, Support.HARMLESS, "node.koordinator.sh/numa-allocate-strategy"),
    *_rows(Where.NODE_ANNOTATION, Support.HONOURED, names.NODE_RESERVATION, *evictors.NODE_ANNOTATIONS),
    *_rows(
        Where.NODE_ANNOTATION,
        Support.HARMLESS,
        "node.koordinator.sh/resource-amplification-ratio",
        "node.koordinator.sh/raw-allocatable",
        "scheduling.koordinator.sh/usage-thresholds",
    ),
    *_rows(Where.DEVICE_LABEL, Support.HONOURED, names.GPU_VENDOR, names.PARTITION_POLICY, names.WELL_PLANNED),
    *_rows(Where.DEVICE_ANNOTATION, Support.HONOURED, names.PARTITIONS),
    *_rows(
        Where.RESERVATION_LABEL,
        Support.HARMLESS,
        "scheduling.koordinator.sh/reservation-order",
        "scheduling.koordinator.sh/pre-allocation-required",
    ),
    *_rows(Where.RESERVATION_ANNOTATION, Support.HONOURED, names.ALLOCATED),
    *_rows(Where.RESERVATION_ANNOTATION, Support.HARMLESS, "scheduling.koordinator.sh/reservation-restricted-options"),
    *_rows(Where.QUOTA_LABEL, Support.HONOURED, names.QUOTA_PARENT, names.QUOTA_LENDS),
    *_rows(Where.QUOTA_ANNOTATION, Support.HONOURED, names.QUOTA_WEIGHT, names.QUOTA_NAMESPACES),
)


def _refused(place: Where) -> dict[str, tuple[str, ...]]:
    return {each.key: each.values for each in CONSTRAINTS if (each.place, each.status) == (place, Support.REFUSED)}


REFUSED_POD_LABELS, REFUSED_POD_ANNOTATIONS = _refused(Where.POD_LABEL), _refused(Where.POD_ANNOTATION)
REFUSED_NODE_LABELS = _refused(Where.NODE_LABEL)


def unsupported_constraints(labels: Mapping[str, str], annotations: Mapping[str, str], totals: Totals) -> Iterator[str]:
    """The pod's hard constraints that are not implemented. It is never placed without them."""
    if any(fnmatchcase(name, _NPUS) for name, _ in totals):
        yield f"an NPU ({_NPUS})"
    yield from (f"the label {key}" for key in _among(labels, REFUSED_POD_LABELS))
    yield from (f"the annotation {key}" for key in _among(annotations, REFUSED_POD_ANNOTATIONS))


def _among(given: Mapping[str, str], refused: dict[str, tuple[str, ...]]) -> list[str]:
    return [key for key, values in refused.items() if given.get(key) and (not values or given[key] in values)]
