"""The fields of a pod that matter when it ends or is evicted."""

from collections.abc import Mapping
from typing import NamedTuple

from streams.model.ecosystem.time_limits import NO_LIMIT, TimeLimit, read_time_limit
from streams.model.evictors import Protection, pod_protection, volunteers
from streams.model.fields import Invalid, Json, as_integer, dig, flag, integer, mappings, text
from streams.model.instants import read_time
from streams.model.koordinator import names

NEVER_EVICT = 2**31 - 1

_DEFAULT_GRACE_SECONDS = 30
_LONGEST_GRACE_SECONDS = 365 * 86_400
_EVICTIONS = ("PreemptionByScheduler", "EvictionByEvictionAPI")
_NOTHING: frozenset[str] = frozenset()


class Lifecycle(NamedTuple):
    controller_kind: str = ""  # includes the API group, unless that is built into Kubernetes
    controller_name: str = ""
    controller_uid: str = ""
    started: int = 0
    ready: bool = True  # true until a kubelet says otherwise, since a replay has no kubelet
    grace_seconds: int = _DEFAULT_GRACE_SECONDS
    ends_at: int = 0  # when a terminating pod is due to be gone
    time_limit: TimeLimit = NO_LIMIT
    cost: int = 0
    has_evict_annotation: bool = False  # descheduler.alpha.kubernetes.io/evict, unless it says no
    protection: Protection | None = None
    static: bool = False
    local_storage: bool = False
    error: str = ""  # why it could not be read


def read_lifecycle(metadata: Json, spec: Json, status: Json, annotations: Mapping[str, str]) -> Lifecycle:
    """An error here keeps the pod from being moved. It does not fence its node, since its requests are known."""
    try:
        return _lifecycle(metadata, spec, status, annotations)
    except Invalid as error:
        return Lifecycle(error=str(error))


def was_evicted(item: Json) -> bool:
    """Whether the API server has marked the pod as preempted or evicted."""
    return any(reason in _EVICTIONS for reason in disruption_reasons(item))


def disruption_reasons(item: Json) -> list[object]:
    """Those of its DisruptionTarget conditions. The item must be trimmed, which drops those that are not true."""
    conditions = dig(item, "status", "conditions")
    listed = conditions if isinstance(conditions, list) else ()
    return [each.get("reason") for each in listed if dig(each, "type") == "DisruptionTarget"]


def _lifecycle(metadata: Json, spec: Json, status: Json, annotations: Mapping[str, str]) -> Lifecycle:
    started, ends_at = status.get("startTime"), metadata.get("deletionTimestamp")
    grace = spec.get("terminationGracePeriodSeconds")
    grace = _DEFAULT_GRACE_SECONDS if grace is None else integer(grace, "spec.terminationGracePeriodSeconds")
    sources = _NOTHING.union(*mappings(spec["volumes"], "spec.volumes")) if "volumes" in spec else _NOTHING
    conditions = mappings(status.get("conditions"), "status.conditions")
    cost = as_integer(annotations.get(names.EVICTION_COST)) or 0
    labels, (kind, name, uid) = metadata.get("labels") or {}, _controller(metadata)
    return Lifecycle(
        kind,
        name,
        uid,
        started=read_time(started, "status.startTime") if started else 0,
        ready=not conditions or all(map(_allows_ready, conditions)),
        grace_seconds=min(max(0, grace), _LONGEST_GRACE_SECONDS),
        ends_at=read_time(ends_at, "metadata.deletionTimestamp") if ends_at else 0,
        time_limit=read_time_limit(spec.get("activeDeadlineSeconds"), labels, annotations),
        cost=cost if -NEVER_EVICT - 1 <= cost <= NEVER_EVICT else 0,
        has_evict_annotation=volunteers(annotations),
        protection=pod_protection(annotations, labels),
        static=names.MIRROR in annotations or annotations.get(names.CONFIG_SOURCE, "api") != "api",
        local_storage="emptyDir" in sources or "hostPath" in sources,
    )


def _allows_ready(condition: Json) -> bool:
    return condition.get("type") != "Ready" or str(condition.get("status")).lower() == "true"


def _controller(metadata: Json) -> tuple[str, str, str]:
    for owner in mappings(metadata.get("ownerReferences"), "metadata.ownerReferences"):
        if flag(owner.get("controller"), "an owner's controller"):
            kind = text(owner.get("kind"), "an owner's kind")
            group = text(owner.get("apiVersion"), "an owner's apiVersion").rpartition("/")[0]
            name, uid = text(owner.get("name"), "an owner's name"), text(owner.get("uid"), "an owner's uid")
            return f"{kind}.{group}" if "." in group else kind, name, uid
    return "", "", ""
