"""Koordinator's Reservation: room that its scheduler has set aside on a node."""

from dataclasses import dataclass, replace

from streams.model.cluster_object import ClusterObject
from streams.model.fields import Json, dig, mapping, text
from streams.model.pod import Pod, metadata_text, read_pod

_ENDED = ("Succeeded", "Failed")


@dataclass(frozen=True, slots=True, kw_only=True)
class Reservation(ClusterObject):
    reserve_pod: Pod | None = None  # a pod that stands for its room; None until it has a node


def reservation_fields(item: Json) -> Json:
    node = text(mapping(item.get("status"), "status").get("nodeName"), "status.nodeName")
    name = metadata_text(item, "name")
    if not node or dig(item, "status", "phase") in _ENDED:
        return {}
    spec = dig(item, "spec", "template", "spec")
    metadata = {"uid": f"Reservation {name}", "namespace": "Reservation", "name": name}
    metadata["annotations"] = dig(item, "metadata", "annotations")
    pod = read_pod({"metadata": metadata, "spec": (spec if isinstance(spec, dict) else {}) | {"nodeName": node}})
    # Koordinator may have resized it, so the status overrides the spec.
    if allocatable := dig(item, "status", "allocatable"):
        resized = read_pod({"metadata": metadata, "spec": {"containers": [{"resources": {"requests": allocatable}}]}})
        demand = resized.shape.demand._replace(ports=pod.shape.demand.ports)
        pod = replace(pod, shape=pod.shape._replace(demand=demand), error=pod.error or resized.error)
    elif not isinstance(spec, dict):
        pod = replace(pod, error="it has neither spec.template.spec nor status.allocatable")
    return {"reserve_pod": replace(pod, relations=None, mounts=(), gang=None, reservation=""), "error": pod.error}
