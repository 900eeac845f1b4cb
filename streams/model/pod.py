"""A Kubernetes Pod, as far as scheduling goes."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from streams.model import names
from streams.model.allocation import Holding, read_holdings
from streams.model.device_request import DeviceRequest, read_device_request
from streams.model.fields import (
    Invalid,
    Json,
    dig,
    embedded,
    frozen,
    integer,
    mapping,
    object_name,
    sequence,
    text,
    texts,
)
from streams.model.instants import read_time
from streams.model.node_rules import NodeRules, read_node_rules
from streams.model.resources import HostPort, Totals, read_host_ports, read_totals
from streams.model.selectors import equal_to
from streams.model.tenure import Tenure, read_tenure
from streams.model.unsupported import GANG, AntiAffinity, read_anti_affinity, unsupported_constraints


class Demand(NamedTuple):
    """The room that a pod needs."""

    totals: Totals = ()
    ports: tuple[HostPort, ...] = ()
    devices: DeviceRequest | None = None


class Shape(NamedTuple):
    """All that decides where a pod can go. Pods of one shape are interchangeable."""

    demand: Demand = Demand()
    rules: NodeRules = NodeRules()
    invalid: str = ""  # what is wrong with its device request
    unsupported: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Pod:
    uid: str
    namespace: str
    name: str
    node: str  # "" until it is bound
    source: bytes = field(compare=False, repr=False)  # the object, for the engine's saved rows
    shape: Shape = field(default_factory=Shape)
    scheduler: str = ""
    priority: int = 0
    created: int = 0
    gated: bool = False
    terminating: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    holdings: tuple[Holding, ...] = ()  # empty if the annotation is absent or cannot be read
    anti_affinity: tuple[AntiAffinity, ...] = ()
    tenure: Tenure = field(default_factory=Tenure)
    fault: str = ""  # why it could not be read

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def workload(self) -> str:
        """Its controller. A pod without one is a workload of its own."""
        kind, name = self.tenure.controller_kind, self.tenure.controller_name
        return workload_name(self.namespace, kind, name) if kind else workload_name(self.namespace, "Pod", self.name)


def workload_name(namespace: str, kind: str, name: str) -> str:
    return f"{kind} {namespace}/{name}"


def metadata_text(item: Json, key: str) -> str:
    """A metadata field of an object that may be malformed."""
    return _plain(dig(item, "metadata", key))


def bound_node(item: Json) -> str:
    return _plain(dig(item, "spec", "nodeName"))


def has_finished(item: Json) -> bool:
    return dig(item, "status", "phase") in ("Succeeded", "Failed")


def read_pod(item: Json) -> Pod:
    """Never raises: a pod that cannot be read still has to be known, since it may be on a node."""
    uid, namespace = metadata_text(item, "uid"), metadata_text(item, "namespace")
    try:
        return _pod(item, uid, namespace)
    except Invalid as error:
        return Pod(uid, namespace, metadata_text(item, "name"), bound_node(item), frozen(item), fault=str(error))


def _plain(value: object) -> str:
    return str(value) if type(value) in (str, int) else ""


def _pod(item: Json, uid: str, namespace: str) -> Pod:
    metadata, spec = mapping(item.get("metadata"), "metadata"), mapping(item.get("spec"), "spec")
    labels = texts(metadata.get("labels"), "metadata.labels")
    annotations = texts(metadata.get("annotations"), "metadata.annotations")
    node = text(spec.get("nodeName"), "spec.nodeName")
    created, status = metadata.get("creationTimestamp"), mapping(item.get("status"), "status")
    name, shape = object_name(metadata), _shared(_shape(spec, status, labels, annotations))
    return Pod(
        uid=uid,
        namespace=namespace,
        name=name,
        node=node,
        source=frozen(item),
        shape=shape,
        scheduler=text(spec.get("schedulerName"), "spec.schedulerName"),
        priority=integer(spec.get("priority"), "spec.priority"),
        created=read_time(created, "metadata.creationTimestamp") if created else 0,
        gated=bool(sequence(spec.get("schedulingGates"), "spec.schedulingGates")),
        terminating=bool(metadata.get("deletionTimestamp")),
        labels=labels,
        holdings=_recorded_holdings(annotations) if node else (),
        anti_affinity=read_anti_affinity(spec, namespace),
        tenure=read_tenure(metadata, spec, status, annotations, GANG in shape.unsupported),
    )


@lru_cache(maxsize=4096)
def _shared(shape: Shape) -> Shape:
    """One object for equal shapes saves memory, and makes comparing them instant."""
    return shape


def _shape(spec: Json, status: Json, labels: dict[str, str], annotations: dict[str, str]) -> Shape:
    totals, rules = read_totals(spec, status), read_node_rules(spec)
    try:
        devices, invalid = read_device_request(totals, annotations), ""
    except Invalid as error:
        devices, invalid = None, str(error)
    shares_a_gpu = devices and devices.gpu and not devices.gpu.whole
    if shares_a_gpu and labels.get(names.ISOLATION_PROVIDER) == "HAMi-core":
        rules = rules._replace(isolation=equal_to({names.ISOLATION_PROVIDER: "HAMi-core"}))
    unsupported = tuple(unsupported_constraints(spec, labels, annotations, totals))
    return Shape(Demand(totals, read_host_ports(spec), devices), rules, invalid, unsupported)


def _recorded_holdings(annotations: dict[str, str]) -> tuple[Holding, ...]:
    try:
        return read_holdings(embedded(annotations.get(names.ALLOCATED, "{}"), names.ALLOCATED))
    except Invalid:
        return ()  # The ledger then fences each device type that the pod asks for.
