"""Functions that cut an object down to the fields that bear on scheduling. kinds.py gives each kind one of them.

Only listed fields are kept, so env values, commands and `last-applied-configuration` go no further than here.
A part of the wrong type is emptied and passed on, so that the model can report it.
"""

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]
Trim = Callable[[Any], Any]

_ANNOTATION_DOMAINS = ("koordinator.sh", "descheduler.alpha.kubernetes.io", "topostream")
_OTHER_ANNOTATIONS = frozenset(
    (
        "alpha.jobset.sigs.k8s.io/exclusive-topology",
        "cluster-autoscaler.kubernetes.io/safe-to-evict",
        "cluster-autoscaler.kubernetes.io/scale-down-disabled",
        "gpu-fraction",
        "gpu-memory",
        "kai.scheduler/topology-preferred-placement",
        "kai.scheduler/topology-required-placement",
        "karpenter.sh/do-not-disrupt",
        "karpenter.sh/do-not-evict",
        "kubernetes.io/config.mirror",
        "kubernetes.io/config.source",
        "kueue.x-k8s.io/pod-group-fast-admission",
        "kueue.x-k8s.io/pod-group-name",
        "kueue.x-k8s.io/pod-group-total-count",
        "kueue.x-k8s.io/podset-preferred-topology",
        "kueue.x-k8s.io/podset-required-topology",
        "kueue.x-k8s.io/podset-slice-required-topology",
        "kueue.x-k8s.io/podset-slice-required-topology-constraints",
        "kueue.x-k8s.io/podset-slice-size",
        "kueue.x-k8s.io/podset-unconstrained-topology",
        "leaderworkerset.sigs.k8s.io/exclusive-topology",
        "leaderworkerset.sigs.k8s.io/size",
        "pod-group-name",
        "pod-group.scheduling.sigs.k8s.io/match-policy",
        "pv.kubernetes.io/bind-completed",
        "scheduling.k8s.io/group-name",
        "scheduling.volcano.sh/queue-name",
        "slurmjob.slinky.slurm.net/timelimit",
        "storageclass.kubernetes.io/is-default-class",
        "volcano.sh/preemptable",
        "volcano.sh/task-spec",
        "volume.beta.kubernetes.io/storage-class",
        "volume.kubernetes.io/selected-node",
        "yunikorn.apache.org/task-groups",
    )
)


def _emptied(value: Any) -> Any:
    return type(value)() if isinstance(value, (dict, list)) else value


def keep(*whole: str, **nested: Trim) -> Trim:
    """Keeps the fields in `whole` as they are, and trims each field in `nested` with its function."""
    kept = frozenset((*whole, *nested))

    def trim(value: Any) -> Any:
        if not isinstance(value, dict):
            return _emptied(value)
        copy = value.copy()
        for key in value:
            if key not in kept:
                del copy[key]
            elif key in nested:
                copy[key] = nested[key](copy[key])
        return copy

    return trim


def keep_in_each(trim: Trim) -> Trim:
    return lambda value: [trim(item) for item in value] if isinstance(value, list) else _emptied(value)


def keep_annotations(value: Any) -> Any:
    if not value or not isinstance(value, dict):
        return _emptied(value)
    return {
        key: item
        for key, item in value.items()
        if key.partition("/")[0].endswith(_ANNOTATION_DOMAINS) or key in _OTHER_ANNOTATIONS
    }


def keep_readiness(conditions: Any) -> Any:
    """Other conditions change often, and change no decision."""
    if not isinstance(conditions, list):
        return _emptied(conditions)
    ready = (each for each in conditions if isinstance(each, dict) and str(each.get("type")).lower() == "ready")
    return [{"type": "Ready", "status": each.get("status")} for each in ready]


def _pod_conditions(conditions: Any) -> Any:
    """Keeps a DisruptionTarget that is true. One without a status is from an older `record`, which kept no other."""
    listed = conditions if isinstance(conditions, list) else ()
    marks = [each for each in listed if isinstance(each, dict) and each.get("type") == "DisruptionTarget"]
    kept = [
        {"type": "DisruptionTarget", "status": "True", "reason": each.get("reason")}
        for each in marks
        if str(each.get("status", True)).lower() == "true"
    ]
    return keep_readiness(conditions) + kept if kept else keep_readiness(conditions)


def _with_infeasible_resize(conditions: Any) -> Any:
    kept = _pod_conditions(conditions)
    for each in conditions if isinstance(conditions, list) else ():
        if isinstance(each, dict) and each.get("reason") == "Infeasible" and each.get("type") == "PodResizePending":
            kept.append({"type": "PodResizePending", "status": each.get("status"), "reason": "Infeasible"})
    return kept


_METADATA = keep(
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "creationTimestamp",
    "deletionTimestamp",
    "labels",
    "ownerReferences",
    annotations=keep_annotations,
)
_CONTAINERS = keep_in_each(keep("name", "resources", "ports", "restartPolicy"))
_CONTAINER_STATUSES = keep_in_each(keep("name", "allocatedResources", resources=keep("requests")))
STORAGE_FIELDS = ("accessModes", "storageClassName", "volumeAttributesClassName", "volumeMode")
CLAIM_SPEC = keep(*STORAGE_FIELDS, "resources", "selector", "volumeName")
_EPHEMERAL = keep(volumeClaimTemplate=keep(spec=CLAIM_SPEC))
POD_SPEC = keep(
    "activeDeadlineSeconds",
    "affinity",
    "hostNetwork",
    "nodeName",
    "nodeSelector",
    "os",
    "overhead",
    "preemptionPolicy",
    "priority",
    "priorityClassName",
    "resourceClaims",
    "resources",
    "schedulerName",
    "schedulingGates",
    "schedulingGroup",
    "terminationGracePeriodSeconds",
    "tolerations",
    "topologySpreadConstraints",
    "workloadRef",
    containers=_CONTAINERS,
    initContainers=_CONTAINERS,
    volumes=keep_in_each(
        keep("name", "persistentVolumeClaim", ephemeral=_EPHEMERAL, emptyDir=_emptied, hostPath=_emptied)
    ),
)
POD_STATUS = keep(
    "allocatedResources",
    "phase",
    "reason",
    "resize",
    "resourceClaimStatuses",
    "startTime",
    conditions=_with_infeasible_resize,
    extendedResourceClaimStatus=keep("resourceClaimName"),
    resources=keep("requests"),
    containerStatuses=_CONTAINER_STATUSES,
    initContainerStatuses=_CONTAINER_STATUSES,
)


def keep_object(*whole: str, **nested: Trim) -> Trim:
    """Like `keep`, for a whole object. Its kind, labels and the annotations that we read are kept too."""
    return keep("apiVersion", "kind", *whole, **{"metadata": _METADATA} | nested)
