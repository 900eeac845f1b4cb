"""Reads every kind but pods, Nodes and Devices."""

from collections.abc import Callable
from typing import NamedTuple

from streams.model import csi, relations, volumes, workloads
from streams.model.cluster_object import ClusterObject
from streams.model.dra import claims, slices
from streams.model.ecosystem.membership import GROUP_READERS
from streams.model.ecosystem.quotas import QUOTA_READERS
from streams.model.fields import Invalid, Json, frozen
from streams.model.gang import PodGroup
from streams.model.koordinator.network import topology_fields
from streams.model.koordinator.reservation import Reservation, reservation_fields
from streams.model.network import NetworkTopology
from streams.model.pod import metadata_text, workload_name
from streams.model.quota import Quota


class _Parser(NamedTuple):
    type: type[ClusterObject]
    read: Callable[[Json], Json]  # returns the fields that are particular to the type
    if_unreadable: str


_UNUSABLE = "pods that need it wait"
_UNMOVED = "its pods are not moved"
_PARSERS = {
    **dict.fromkeys(workloads.CONTROLLER_KINDS, _Parser(workloads.Controller, workloads.controller_fields, _UNMOVED)),
    workloads.BUDGET_KIND: _Parser(workloads.DisruptionBudget, workloads.budget_fields, _UNMOVED),
    "Namespace": _Parser(relations.Namespace, relations.namespace_fields, "it counts as having no labels"),
    **{kind: _Parser(PodGroup, read, "its gang waits") for kind, read in GROUP_READERS.items()},
    **{kind: _Parser(Quota, read, "its team's new pods wait") for kind, read in QUOTA_READERS.items()},
    "ClusterNetworkTopology": _Parser(NetworkTopology, topology_fields, _UNUSABLE),
    "Reservation": _Parser(Reservation, reservation_fields, "any node that it names takes no more pods"),
    volumes.CLAIM_KIND: _Parser(volumes.Claim, volumes.claim_fields, _UNUSABLE),
    volumes.VOLUME_KIND: _Parser(volumes.Volume, volumes.volume_fields, _UNUSABLE),
    "StorageClass": _Parser(volumes.StorageClass, volumes.class_fields, _UNUSABLE),
    "CSINode": _Parser(csi.CsiNode, csi.csi_node_fields, "its node takes no more pods with CSI volumes"),
    slices.SLICE_KIND: _Parser(slices.ResourceSlice, slices.slice_fields, "the devices of its pool are not used"),
    slices.TAINT_RULE_KIND: _Parser(slices.DeviceTaintRule, slices.taint_rule_fields, "it taints no device"),
    claims.CLASS_KIND: _Parser(claims.DeviceClass, claims.device_class_fields, _UNUSABLE),
    claims.RESOURCE_CLAIM_KIND: _Parser(
        claims.ResourceClaim, claims.resource_claim_fields, "the node of a pod that has it grants no more devices"
    ),
}
PARSED_KINDS = tuple(_PARSERS)  # with the API group, where several projects have a kind of that name
OBJECT_KINDS = tuple(dict.fromkeys(kind.partition(".")[0] for kind in _PARSERS))  # as in an object's `kind` field


def kind_of(item: Json) -> str:
    """The object's name in PARSED_KINDS."""
    qualified = f"{item['kind']}.{str(item.get('apiVersion')).partition('/')[0]}"
    return qualified if qualified in _PARSERS else str(item["kind"])


def uid_of(item: Json) -> str:
    """The object's UID. A manifest has none, so its kind and name stand in."""
    return metadata_text(item, "uid") or workload_of(item)


def workload_of(item: Json) -> str:
    return workload_name(_namespace(item), kind_of(item), metadata_text(item, "name"))


def read_object(item: Json) -> ClusterObject:
    """Never raises. An unreadable object is kept with its `error`, so that it still protects or blocks its pods."""
    parser = _PARSERS[kind := kind_of(item)]
    try:
        own = parser.read(item)
    except Invalid as error:
        own = {"error": str(error)}
    name = metadata_text(item, "name")
    return parser.type(uid=uid_of(item), kind=kind, namespace=_namespace(item), name=name, source=frozen(item), **own)


def complaint_about(item: ClusterObject) -> str:
    return f"{item.error}; {_PARSERS[item.kind].if_unreadable}"


def _namespace(item: Json) -> str:
    return metadata_text(item, "namespace") or "default"


def stub(kind: str, name: str, **metadata: str) -> Json:
    """As much of an object as its deletion needs."""
    return {"kind": kind, "metadata": {"name": name, **metadata}}
