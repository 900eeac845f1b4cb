"""A Kubernetes Pod, as far as scheduling goes."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, TypeVar, cast
from weakref import WeakValueDictionary

import orjson

from streams.model.accelerators import KAI_FRACTIONS, ForeignUse, foreign_uses
from streams.model.constraints import REFUSED_POD_ANNOTATIONS, REFUSED_POD_LABELS, unsupported_constraints
from streams.model.device import DeviceAllocation, Labels
from streams.model.device_request import DeviceAsk, DeviceRequest
from streams.model.dra.allocation import Allocation
from streams.model.dra.claims import ClaimRef, ResourceClaim, read_claim_refs
from streams.model.dra.extended import EXTENDED_STATUS
from streams.model.dra.requests import ClaimAsk
from streams.model.ecosystem.membership import read_membership
from streams.model.ecosystem.quotas import quota_named_by
from streams.model.fields import (
    Invalid,
    Json,
    dig,
    embedded,
    frozen,
    integer,
    mapping,
    object_name,
    one_of,
    sequence,
    text,
    texts,
)
from streams.model.gang import Membership
from streams.model.instants import read_time
from streams.model.koordinator import names
from streams.model.koordinator.allocation import read_allocations
from streams.model.koordinator.device_request import REQUEST_ANNOTATIONS, read_device_request
from streams.model.lifecycle import Lifecycle, read_lifecycle
from streams.model.node_rules import OS_LABEL, NodeRules, read_node_rules
from streams.model.relations import Relations, SpreadConstraint, read_relations
from streams.model.resources import HostPort, Totals, read_host_ports, read_totals, resize_status
from streams.model.selectors import equal_to
from streams.model.unreadable import readable_part
from streams.model.volumes import Mount, read_mounts

SYSTEM_CRITICAL = 2_000_000_000  # the priority of the class system-cluster-critical
PREEMPTION_POLICIES = ("PreemptLowerPriority", "Never")
RECORDED_SCHEDULER = "recordedSchedulerName"  # a replay makes every pod ours, and keeps the input's name here

_SHAPE_LABELS = frozenset((names.ISOLATION_PROVIDER, names.PREEMPTION_POLICY, OS_LABEL, *REFUSED_POD_LABELS))
_SHAPE_ANNOTATIONS = frozenset((*REQUEST_ANNOTATIONS, *REFUSED_POD_ANNOTATIONS, *KAI_FRACTIONS))
_NOT_OF_THE_SHAPE = dict.fromkeys(
    (
        "activeDeadlineSeconds",
        "nodeName",
        "volumes",
        "resourceClaims",
        "schedulingGroup",
        "workloadRef",
        RECORDED_SCHEDULER,
    )
)

_Value = TypeVar("_Value", bound=Hashable)


class Demand(NamedTuple):
    """The room that a pod needs."""

    totals: Totals = ()
    ports: tuple[HostPort, ...] = ()
    devices: DeviceRequest | None = None
    foreign: tuple[ForeignUse, ...] = ()
    claims: tuple[ClaimAsk, ...] = ()  # empty until the pod is resolved

    @property
    def gpu(self) -> DeviceAsk | None:
        return self.devices.gpu if self.devices else None

    @property
    def gpu_percent(self) -> int:
        """100 for each whole GPU. It is 0 for a request in bytes, since its share depends on the GPU."""
        return (gpu.number or 1) * gpu.share if (gpu := self.gpu) else 0


class Shape(NamedTuple):
    """The part of a pod that decides which nodes have room for it. Pods of one shape share cached results.

    Pod affinity, volume claims and a gang are not part of it, and may rule out more nodes.
    """

    demand: Demand = Demand()
    rules: NodeRules = NodeRules()
    invalid: str = ""  # what is wrong with its device request
    unsupported: tuple[str, ...] = ()
    preempts: bool = True
    unmet_claim: str = ""  # says which resource claim or class it waits for
    awaits_claim: bool = False  # a claim has not been seen, and is likely to come at any moment
    unusable_claim: str = ""  # why its claims cannot be searched


class PodClaim(NamedTuple):
    name: str  # as in the pod's `resourceClaims`
    key: str  # the claim's NAMESPACE/NAME
    found: ResourceClaim | None  # without its consumers
    is_shared: bool = False  # it was not made for this pod

    @property
    def allocation(self) -> Allocation | None:
        return self.found.allocation if self.found else None


class Resolution(NamedTuple):
    """A pod's resource claims, and what the pod was without them. streams/model/dra/resolution.py makes it."""

    claims: tuple[PodClaim, ...]
    shape: Shape
    gang: Membership | None


@dataclass(slots=True, weakref_slot=True)
class Pod:
    """Treat it as immutable. It is not declared frozen, since that would triple the cost of creating one."""

    uid: str
    namespace: str
    name: str
    node: str  # "" until it is bound
    source: bytes = field(compare=False, repr=False)  # the object as JSON, for the stored rows
    shape: Shape = field(default_factory=Shape)
    scheduler: str = ""
    priority: int = 0
    created: int = 0
    gated: bool = False
    terminating: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    allocations: tuple[DeviceAllocation, ...] = ()  # empty if the annotation is absent or cannot be read
    relations: Relations | None = None
    mounts: tuple[Mount, ...] = ()
    claim_refs: tuple[ClaimRef, ...] = ()
    resolution: Resolution | None = None
    gang: Membership | None = None
    quota: str = ""  # the name that it gives, which need not be that of any quota
    reservation: str = ""  # the name of the Reservation that Koordinator gave it room from
    lifecycle: Lifecycle = field(default_factory=Lifecycle)
    error: str = ""  # why it could not be read
    skipped: str = ""  # why a field of a bound pod was left out; what the pod takes up is known all the same

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def claims(self) -> tuple[PodClaim, ...]:
        return self.resolution.claims if self.resolution else ()

    @property
    def own_shape(self) -> Shape:
        """Its shape without what its claims ask for. It can be told even after those have been deleted."""
        return self.resolution.shape if self.resolution else self.shape

    def unresolved(self) -> "Pod":
        """The pod as it was read."""
        if not (resolution := self.resolution):
            return self
        return replace(self, shape=resolution.shape, gang=resolution.gang, resolution=None)

    @property
    def recorded_scheduler(self) -> str:
        name = dig(orjson.loads(self.source), "spec", RECORDED_SCHEDULER)
        return name if isinstance(name, str) else self.scheduler

    @property
    def is_non_preemptible(self) -> bool:
        """By its own labels and annotations. Its gang may be so too."""
        if (protection := self.lifecycle.protection) and protection.forbids_preemption:
            return True
        return any(self.labels.get(key) == value for key, value in names.NOT_PREEMPTIBLE)

    @property
    def required_spreads(self) -> list[SpreadConstraint]:
        return [each for each in self.relations.spread if each.required] if self.relations else []

    @property
    def plugin_inputs(self) -> Hashable:
        """The fields besides `shape` that pod plugins read. A plugin that reads another one must add it here."""
        gang, claims = self.gang and self.gang.name, self.resolution and tuple(each.key for each in self.claims)
        return self.relations, self.mounts, claims, gang, self.namespace, frozenset(self.labels.items())

    @property
    def workload(self) -> str:
        """The name of its controller. A pod without one counts as a workload of its own."""
        kind, name = self.lifecycle.controller_kind, self.lifecycle.controller_name
        return workload_name(self.namespace, kind, name) if kind else workload_name(self.namespace, "Pod", self.name)


def workload_name(namespace: str, kind: str, name: str) -> str:
    return f"{kind} {namespace}/{name}"


def metadata_text(item: object, key: str) -> str:
    """A metadata field of an object that may be malformed."""
    metadata = item.get("metadata") if isinstance(item, dict) else None
    value = metadata.get(key) if isinstance(metadata, dict) else None
    return value if type(value) is str else _plain(value)


def bound_node(item: Json) -> str:
    return _plain(dig(item, "spec", "nodeName"))


def scheduler_of(item: Json) -> str:
    """The scheduler that a pod asks for. Koordinator's label overrides the spec."""
    label = dig(item, "metadata", "labels", names.SCHEDULER_NAME)
    return _plain(dig(item, "spec", "schedulerName") if label is None else label)


def has_finished(item: Json) -> bool:
    return dig(item, "status", "phase") in ("Succeeded", "Failed")


def read_pod(item: Json) -> Pod:
    """Never raises: a pod that cannot be read still has to be known, since it may be on a node."""
    uid, namespace = metadata_text(item, "uid"), metadata_text(item, "namespace")
    try:
        return _pod(item, uid, namespace)
    except Invalid as error:
        cause, node = str(error), bound_node(item)
    if node and (pod := readable_part(item, lambda part: _pod(part, uid, namespace))):
        # The error in its lifecycle keeps it from being moved, since we could not place it again.
        lifecycle, skipped = pod.lifecycle._replace(error=cause), f"{cause}; the pod counts without that field"
        return replace(pod, source=frozen(item), lifecycle=lifecycle, skipped=skipped)
    return Pod(uid, namespace, metadata_text(item, "name"), node, frozen(item), error=cause)


def shared_pod(item: Json) -> Pod:
    """`read_pod` for the engine and the binder of one process. They meet the same pods, and so keep one copy."""
    if not (pod := _BY_SOURCE.get(frozen(item))):
        pod = read_pod(item)
        _BY_SOURCE[pod.source] = pod
    return pod


_BY_SOURCE = WeakValueDictionary[bytes, Pod]()


def _plain(value: object) -> str:
    return str(value) if type(value) in (str, int) else ""


def _pod(item: Json, uid: str, namespace: str) -> Pod:
    metadata, spec = mapping(item.get("metadata"), "metadata"), mapping(item.get("spec"), "spec")
    labels = texts(metadata.get("labels"), "metadata.labels")
    annotations = texts(metadata.get("annotations"), "metadata.annotations")
    node = text(spec.get("nodeName"), "spec.nodeName")
    created, status = metadata.get("creationTimestamp"), mapping(item.get("status"), "status")
    name = object_name(metadata)
    shape = _shape_of(_template(spec, status, labels, annotations))
    related = "affinity" in spec or "topologySpreadConstraints" in spec
    return Pod(
        uid=uid,
        namespace=namespace,
        name=name,
        node=node,
        source=frozen(item),
        shape=shape,
        scheduler=labels.get(names.SCHEDULER_NAME, text(spec.get("schedulerName"), "spec.schedulerName")),
        priority=integer(spec.get("priority"), "spec.priority"),
        created=read_time(created, "metadata.creationTimestamp") if created else 0,
        gated=bool(sequence(spec.get("schedulingGates"), "spec.schedulingGates")),
        terminating=bool(metadata.get("deletionTimestamp")),
        labels=labels,
        allocations=_recorded_allocations(annotations) if node else (),
        relations=_relations(spec, namespace, labels) if related else None,
        mounts=read_mounts(spec, name) if "volumes" in spec else (),
        claim_refs=read_claim_refs(spec, status) if "resourceClaims" in spec else (),
        gang=read_membership(namespace, name, labels, annotations, spec),
        quota=quota_named_by(labels, annotations),
        reservation=_reservation_name(annotations) if node else "",
        lifecycle=read_lifecycle(metadata, spec, status, annotations),
    )


def _template(spec: Json, status: Json, labels: dict[str, str], annotations: dict[str, str]) -> bytes:
    """The fields from which a shape is read, without those that differ between replicas. It is a cache key."""
    marks = _only(labels, _SHAPE_LABELS), _only(annotations, _SHAPE_ANNOTATIONS)
    has_claims = bool(spec.get("resourceClaims") or status.get(EXTENDED_STATUS))
    return frozen([spec | _NOT_OF_THE_SHAPE, resize_status(spec, status), *marks, has_claims])


def _only(given: dict[str, str], keys: frozenset[str]) -> dict[str, str]:
    return {} if keys.isdisjoint(given) else {key: value for key, value in given.items() if key in keys}


@lru_cache(maxsize=4096)
def _shape_of(template: bytes) -> Shape:
    return interned(_shape(*orjson.loads(template)))


def _relations(spec: Json, namespace: str, labels: dict[str, str]) -> Relations | None:
    """Replicas are parsed once. Their labels often differ, but count only under (mis)matchLabelKeys."""
    terms = frozen({key: spec.get(key) for key in ("affinity", "topologySpreadConstraints")})
    return _relations_of(terms, namespace, tuple(labels.items()) if b"matchLabelKeys" in terms else ())


@lru_cache(maxsize=4096)
def _relations_of(terms: bytes, namespace: str, labels: Labels) -> Relations | None:
    return interned(read_relations(orjson.loads(terms), namespace, dict(labels)))


def interned(value: _Value) -> _Value:
    """Interns a value. That saves memory, and equal values then compare by identity."""
    return cast(_Value, _first_seen(value))


@lru_cache(maxsize=4096)
def _first_seen(value: Hashable) -> Hashable:
    return value


def _shape(spec: Json, status: Json, labels: dict[str, str], annotations: dict[str, str], has_claims: bool) -> Shape:
    totals, rules = read_totals(spec, status), read_node_rules(spec, labels)
    try:
        devices, invalid = read_device_request(totals, annotations), ""
    except Invalid as error:
        devices, invalid = None, str(error)
    shares_a_gpu = devices and devices.gpu and not devices.gpu.whole
    if shares_a_gpu and labels.get(names.ISOLATION_PROVIDER) == "HAMi-core":
        rules = rules._replace(isolation=equal_to({names.ISOLATION_PROVIDER: "HAMi-core"}))
    unsupported = tuple(unsupported_constraints(labels, annotations, totals))
    policy = one_of(spec.get("preemptionPolicy"), "spec.preemptionPolicy", PREEMPTION_POLICIES)
    preempts = "Never" not in (policy, labels.get(names.PREEMPTION_POLICY))
    foreign = tuple(foreign_uses(totals, annotations, has_claims))
    return Shape(Demand(totals, read_host_ports(spec), devices, foreign), rules, invalid, unsupported, preempts)


def _reservation_name(annotations: dict[str, str]) -> str:
    try:
        return text(embedded(annotations.get(names.RESERVATION_ALLOCATED, "{}"), "").get("name"), "")
    except Invalid:
        return ""  # The pod and the whole Reservation are then both counted, which is safe.


def _recorded_allocations(annotations: dict[str, str]) -> tuple[DeviceAllocation, ...]:
    try:
        return read_allocations(embedded(annotations.get(names.ALLOCATED, "{}"), names.ALLOCATED))
    except Invalid:
        return ()  # The ledger then fences each device type that the pod asks for.
