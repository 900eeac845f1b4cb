"""Cuts an object down to the fields that bear on scheduling.

It is an allow-list, so env values, commands and `last-applied-configuration` go no further than here.
Malformed parts are passed on, emptied, for the model to report.
"""

import unicodedata
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]
_Trim = Callable[[Any], Any]

_API_GROUPS = {
    "Device": "scheduling.koordinator.sh",
    "PriorityClass": "scheduling.k8s.io",
    "PodDisruptionBudget": "policy",
    "ReplicaSet": "apps",
    "StatefulSet": "apps",
    "Job": "batch",
    "PodGroup": "scheduling.sigs.k8s.io",
    "ClusterNetworkTopology": "scheduling.koordinator.sh",
    "Reservation": "scheduling.koordinator.sh",
    "StorageClass": "storage.k8s.io",
}
_ANNOTATION_DOMAINS = ("koordinator.sh", "descheduler.alpha.kubernetes.io")
_OTHER_ANNOTATIONS = frozenset(
    (
        "kubernetes.io/config.mirror",
        "kubernetes.io/config.source",
        "pv.kubernetes.io/bind-completed",
        "storageclass.kubernetes.io/is-default-class",
        "volume.beta.kubernetes.io/storage-class",
        "volume.kubernetes.io/selected-node",
    )
)


def _emptied(value: Any) -> Any:
    return type(value)() if isinstance(value, dict | list) else value


def _fields(*whole: str, **nested: _Trim) -> _Trim:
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


def _each(trim: _Trim) -> _Trim:
    return lambda value: [trim(item) for item in value] if isinstance(value, list) else _emptied(value)


def _annotations(value: Any) -> Any:
    if not value or not isinstance(value, dict):
        return _emptied(value)
    return {
        key: item
        for key, item in value.items()
        if key.partition("/")[0].endswith(_ANNOTATION_DOMAINS) or key in _OTHER_ANNOTATIONS
    }


def _readiness(conditions: Any) -> Any:
    """Other conditions change often, and change no decision."""
    if not isinstance(conditions, list):
        return _emptied(conditions)
    ready = (each for each in conditions if isinstance(each, dict) and str(each.get("type")).lower() == "ready")
    return [{"type": "Ready", "status": each.get("status")} for each in ready]


def _pod_conditions(conditions: Any) -> Any:
    """A disruption changes no decision either, but a comparison counts it."""
    listed = conditions if isinstance(conditions, list) else ()
    marks = [each for each in listed if isinstance(each, dict) and each.get("type") == "DisruptionTarget"]
    kept = [
        {"type": "DisruptionTarget", "reason": each.get("reason")} for each in marks if each.get("status") == "True"
    ]
    return _readiness(conditions) + kept if kept else _readiness(conditions)


_METADATA = _fields(
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "creationTimestamp",
    "deletionTimestamp",
    "labels",
    "ownerReferences",
    annotations=_annotations,
)
_CONTAINERS = _each(_fields("name", "resources", "ports", "restartPolicy"))
_CONTAINER_STATUSES = _each(_fields("name", resources=_fields("requests")))
_STORAGE_TERMS = ("accessModes", "storageClassName", "volumeAttributesClassName", "volumeMode")
_CLAIM_SPEC = _fields(*_STORAGE_TERMS, "resources", "selector", "volumeName")
_EPHEMERAL = _fields(volumeClaimTemplate=_fields(spec=_CLAIM_SPEC))
_POD_SPEC = _fields(
    "affinity",
    "hostNetwork",
    "nodeName",
    "nodeSelector",
    "overhead",
    "preemptionPolicy",
    "priority",
    "priorityClassName",
    "resourceClaims",
    "resources",
    "schedulerName",
    "schedulingGates",
    "terminationGracePeriodSeconds",
    "tolerations",
    "topologySpreadConstraints",
    containers=_CONTAINERS,
    initContainers=_CONTAINERS,
    volumes=_each(_fields("name", "persistentVolumeClaim", ephemeral=_EPHEMERAL, emptyDir=_emptied, hostPath=_emptied)),
)
_POD_STATUS = _fields(
    "phase",
    "startTime",
    conditions=_pod_conditions,
    containerStatuses=_CONTAINER_STATUSES,
    initContainerStatuses=_CONTAINER_STATUSES,
)


def _kind(*whole: str, **nested: _Trim) -> _Trim:
    return _fields("apiVersion", "kind", *whole, metadata=_METADATA, **nested)


def _workload_kind(spec: _Trim, **status: _Trim) -> _Trim:
    identity = _fields("name", "namespace", "uid", "resourceVersion")
    return _fields("apiVersion", "kind", metadata=identity, spec=spec, **status)


_TEMPLATE = _fields(spec=_fields("nodeName"))
_KINDS = {
    "Pod": _kind(spec=_POD_SPEC, status=_POD_STATUS),
    "Node": _kind(
        spec=_fields("taints", "unschedulable"), status=_fields("allocatable", "capacity", conditions=_readiness)
    ),
    "Device": _kind(
        spec=_fields(
            devices=_each(_fields("type", "id", "minor", "health", "labels", "resources", "topology", "vfGroups"))
        )
    ),
    "PriorityClass": _kind("value", "globalDefault", "preemptionPolicy"),
    "PodDisruptionBudget": _workload_kind(
        _fields("selector", "minAvailable", "maxUnavailable", "unhealthyPodEvictionPolicy"),
        status=_fields("disruptionsAllowed"),
    ),
    "ReplicaSet": _workload_kind(_fields("replicas", template=_TEMPLATE)),
    "StatefulSet": _workload_kind(_fields("replicas", template=_TEMPLATE)),
    "Job": _workload_kind(
        _fields("parallelism", "backoffLimit", "backoffLimitPerIndex", "podFailurePolicy", template=_TEMPLATE),
        status=_fields("failed"),
    ),
    "Namespace": _fields("apiVersion", "kind", metadata=_fields("name", "uid", "resourceVersion", "labels")),
    "PodGroup": _kind(spec=_fields("minMember", "scheduleTimeoutSeconds")),
    "ClusterNetworkTopology": _kind(spec=_fields("networkTopologySpec")),
    "Reservation": _kind(
        spec=_fields(template=_fields(spec=_POD_SPEC)), status=_fields("phase", "nodeName", "allocatable")
    ),
    "PersistentVolumeClaim": _kind(spec=_CLAIM_SPEC, status=_fields("phase")),
    "PersistentVolume": _kind(
        spec=_fields(*_STORAGE_TERMS, "capacity", "nodeAffinity", claimRef=_fields("namespace", "name", "uid")),
        status=_fields("phase"),
    ),
    "StorageClass": _kind("provisioner", "volumeBindingMode", "allowedTopologies"),
}


def intended_kind(kind: str) -> str:
    """The kind of ours that this is a misspelling of, or else itself."""
    plain = unicodedata.normalize("NFKC", kind).strip(" .").lower()
    return next((ours for ours in _KINDS if ours.lower() == plain), kind)


def qualified_kind(item: Json) -> str:
    """The kind, with its API group unless that is the one we mean: other projects have a Node or Device too."""
    kind, version = str(item["kind"]), item.get("apiVersion")
    group = version.rpartition("/")[0] if isinstance(version, str) else None
    return kind if group in (None, _API_GROUPS.get(kind, "")) else f"{kind}.{group or 'core'}"


def trimmed(item: Json) -> Json | None:
    """None for a kind that we do not use."""
    trim = _KINDS.get(qualified_kind(item))
    return trim(item) if trim else None
