"""Stands in for the API server: turns recorded objects into what the engine would have seen."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import orjson

from connectors.logs.records import Record
from streams.allocation import Event
from streams.model import ClusterObject, Decision, Invalid, Json, Pod
from streams.model.dra.claims import TEMPLATE_KIND, ResourceClaim
from streams.model.events import ObjectGone, PodEnded, end_of, object_event
from streams.model.fields import as_integer, dig, mapping, object_name
from streams.model.instants import format_time
from streams.model.koordinator import names
from streams.model.objects import OBJECT_KINDS, complaint_about, read_object, workload_of
from streams.model.pod import RECORDED_SCHEDULER, bound_node, metadata_text, read_pod, scheduler_of
from streams.replay.claim_controller import ClaimController
from streams.replay.identities import Identities
from streams.replay.priorities import Priorities
from streams.replay.timeline import Report
from streams.replay.volume_controller import VolumeController
from streams.topology.join import joined
from streams.topology.row import NodeRow

_SAME_NAME = "an earlier manifest has the same name; this one replaces it"


class _SeenPod(NamedTuple):
    name: tuple[str, str]
    is_replayed: bool  # it was first seen pending, so our choice replaces the recorded binding
    priority: Json  # the spec fields that its PriorityClass gives
    created: object
    replacement: str | None = None  # the UID of the pod that replaced it after we evicted it; "" if none did


class ApiServer:
    def __init__(self, scheduler_name: str, report: Report, keeps_bindings: bool = False) -> None:
        self._scheduler_name, self._report, self._keeps_bindings = scheduler_name, report, keeps_bindings
        self.on_end: Callable[[str, Record], None] | None = None  # gets a pod's UID, and the line that ends it
        self._rows: dict[str, NodeRow] = {}
        self._pods: dict[str, _SeenPod] = {}
        self._uids: dict[tuple[str, str], str] = {}
        self._originals: dict[str, str] = {}  # the recorded UID, by that of a replacement
        self._priorities, self._volumes, self._identities = Priorities(), VolumeController(), Identities()
        self._claims = ClaimController(keeps_bindings)
        self._side_effects: list[Event] = []  # further events that this instant's events cause
        self._deferred: list[Record] = []
        self._jobs: dict[str, Json] = {}  # as recorded, by workload
        self._job_failures: Counter[str] = Counter()  # the failures that our evictions add

    def adopt(self, pods: list[Pod], objects: list[ClusterObject]) -> None:
        """Takes over what an engine knows already."""
        for pod in pods:
            self._pods[pod.uid] = _SeenPod((pod.namespace, pod.name), not pod.node, {}, format_time(pod.created))
        for item in objects:
            self._volumes.note(item)
        self._claims.adopt(pods, [item for item in objects if isinstance(item, ResourceClaim)])

    def accept(self, record: Record) -> Event | None:
        if record.item["kind"] == "Pod":
            # Defaults depend on the instant's time and its PriorityClasses, which are known only at its end.
            if self._deferred or _needs_defaults(record):
                self._deferred.append(record)
                return None
            return self._pod_event(record, now=0)
        try:
            name = object_name(mapping(record.item.get("metadata"), "metadata"))
            if record.item["kind"] in OBJECT_KINDS:
                return self._object_event(record)
            if record.item["kind"] == TEMPLATE_KIND:
                spec = None if record.type == "DELETED" else mapping(record.item.get("spec"), "spec").get("spec")
                self._claims.note_template(f"{metadata_text(record.item, 'namespace') or 'default'}/{name}", spec)
                return None
            if record.item["kind"] != "PriorityClass":
                return self._row_event(record, name)
            self._priorities.note(name, None if record.type == "DELETED" else record.item)
        except Invalid as error:
            self._complain(record, str(error))
        return None

    def end_instant(self, now: int) -> Iterator[Event]:
        deferred, self._deferred = self._deferred, []
        while deferred:
            # In slices, so that a large instant is not held in memory twice.
            batch, deferred[:1024] = deferred[:1024], []
            for record in batch:
                if event := self._pod_event(record, now):
                    yield event
        side_effects, self._side_effects = self._side_effects, []
        yield from side_effects
        yield from self._volumes.settle()
        yield from self._claims.settle()

    def write_claims(self, decision: Decision) -> list[Event]:
        """Makes the binder's writes to the pod's volume claims and resource claims."""
        if not (decision.volumes or decision.claims or self._claims.has_claims(decision.uid)):
            return []
        if decision.type == "reserve":
            return [*self._volumes.bind(decision), *self._claims.bind(decision)]
        return [*self._claims.clear(decision)] if decision.type == "unschedulable" else []

    def uid_in(self, record: Record) -> str:
        """The UID of the pod that a line is about, even if it gives none."""
        if uid := metadata_text(record.item, "uid"):
            return uid
        name = _name_of(record.item)
        return (record.type != "ADDED" and self._uids.get(name)) or stable_uid(*name)

    def recorded_uid(self, uid: str) -> str:
        """The UID under which the log knows this pod. A replacement has the UID of the pod that it replaced."""
        return self._originals.get(uid, uid)

    def end_evicted(self, pod: Pod, now: int, even_if_bare: bool = False) -> Iterator[Event]:
        """Ends an evicted pod and recreates it under the same name. The log's later events apply to the new pod."""
        recorded = self._originals.pop(pod.uid, pod.uid)
        comes_back = (pod.lifecycle.controller_kind or even_if_bare) and not pod.terminating
        uid = stable_uid(pod.namespace, f"{pod.name} after {pod.uid}") if comes_back else ""
        known = self._pods[recorded] = self._pods[recorded]._replace(
            is_replayed=True, created=format_time(now), replacement=uid
        )
        yield PodEnded(pod.uid, "deleted")
        yield from self._volumes.end_claims(pod.uid)
        specs = self._claims.specs_of(pod.uid)
        yield from self._claims.end_pod(pod.uid)
        if uid:
            self._originals[uid] = recorded
            successor = read_pod(self._as_seen(orjson.loads(pod.source) | {"status": {"phase": "Pending"}}, uid, known))
            yield self._claims.note_pod(successor) if successor.claim_refs else successor
            yield from self._claims.make_claims(successor, specs)
            yield from self._volumes.make_claims(successor)
            yield from self._volumes.settle()
        if pod.workload in self._jobs:
            self._job_failures[pod.workload] += 1
            yield self._job(pod.workload)

    def _object_event(self, record: Record) -> Event | None:
        item, deleted = record.item, record.type == "DELETED"
        if record.bare and not metadata_text(item, "uid") and self._identities.is_known(item):
            self._complain(record, _SAME_NAME)
        uid, replaced = self._identities.resolve(item, deleted)
        if replaced:
            self._volumes.note(ObjectGone(replaced))
            self._claims.note_deletion(replaced)
            self._side_effects.append(ObjectGone(replaced))
        event = object_event(item | {"metadata": item["metadata"] | {"uid": uid}}, deleted)
        if isinstance(event, ClusterObject) and event.error:
            self._complain(record, complaint_about(event))
        self._volumes.note(event, is_typed=not (metadata_text(item, "uid") or item.get("status")))
        if isinstance(event, ResourceClaim):
            return self._claims.note_claim(event)
        if deleted and not self._claims.note_deletion(uid):
            return None
        if record.item["kind"] != "Job":
            return event
        workload = workload_of(record.item)
        if isinstance(event, ClusterObject) and not event.error:
            self._jobs[workload] = orjson.loads(event.source)
            return self._job(workload) if self._job_failures[workload] else event
        self._jobs.pop(workload, None)
        del self._job_failures[workload]
        return event

    def _job(self, workload: str) -> ClusterObject:
        item = self._jobs[workload]
        failed = (as_integer(dig(item, "status", "failed")) or 0) + self._job_failures[workload]
        return read_object(item | {"status": _with(item.get("status"), {"failed": failed})})

    def _row_event(self, record: Record, name: str) -> NodeRow:
        row = self._rows[name] = joined(self._rows.get(name, NodeRow(name)), record.item, record.type == "DELETED")
        if record.type != "DELETED":
            if record.item["kind"] == "Node" and row.node and row.node.error:
                self._complain(record, f"{row.node.error}; the node takes no pods")
            elif record.item["kind"] == "Device" and row.device and row.device.error:
                self._complain(record, f"{row.device.error}; the node's devices are not used")
        elif row == NodeRow(name):
            del self._rows[name]
        return row

    def _pod_event(self, record: Record, now: int) -> Event | None:
        item, name, uid = record.item, _name_of(record.item), self.uid_in(record)
        earlier = self._pods.get(uid)
        if earlier and name[1] and name[1] != earlier.name[1]:
            self._complain(record, f"its UID is that of {'/'.join(earlier.name)}; remove the uid from a copied pod")
            return None
        if earlier and record.bare and not metadata_text(item, "uid"):
            self._complain(record, _SAME_NAME)
        current = uid if not earlier or earlier.replacement is None else earlier.replacement
        if end := end_of(current, item, deleted=record.type == "DELETED"):
            if self.on_end:
                self.on_end(current, record)
            self._originals.pop(current, None)
            self._side_effects += self._volumes.end_claims(current)
            self._side_effects += self._claims.end_pod(current) if self._claims.has_claims(current) else ()
            if not name[1] and uid not in self._pods:
                self._complain(record, "metadata.name is missing")
            if (ended := self._pods.pop(uid, None)) and self._uids.get(ended.name) == uid:
                del self._uids[ended.name]
            return end
        if not current:
            return None

        known = earlier or _SeenPod(
            name,
            is_replayed=not bound_node(item),
            priority=self._priority(record),
            created=dig(item, "metadata", "creationTimestamp") or format_time(now),
        )
        pod = read_pod(self._as_seen(item, current, known))
        if pod.error:
            self._complain(record, pod.error + (f"; its node, {pod.node}, takes no more pods" if pod.node else ""))
        elif pod.skipped:
            self._complain(record, pod.skipped)
        if pod.node or not pod.error:
            self._pods[uid], self._uids[name] = known, uid
        if pod.mounts and not metadata_text(item, "uid"):
            self._side_effects += self._volumes.make_claims(pod)
        return self._claims.note_pod(pod, is_recorded=bool(metadata_text(item, "uid"))) if pod.claim_refs else pod

    def _as_seen(self, item: Json, uid: str, known: _SeenPod) -> Json:
        metadata: Json = {"namespace": known.name[0], "uid": uid}
        if known.replacement or not dig(item, "metadata", "creationTimestamp"):
            metadata["creationTimestamp"] = known.created
        # Every pod is ours, so that a preview shows the cluster as it would be after moving to us.
        spec = known.priority | {"schedulerName": self._scheduler_name}
        if dig(item, "metadata", "labels", names.SCHEDULER_NAME) is not None:  # It would override the spec.
            metadata["labels"] = item["metadata"]["labels"] | {names.SCHEDULER_NAME: self._scheduler_name}
        if known.is_replayed and not (self._keeps_bindings and bound_node(item)):
            spec["nodeName"] = None
        else:
            spec[RECORDED_SCHEDULER] = scheduler_of(item)
        return item | {"metadata": _with(item.get("metadata"), metadata), "spec": _with(item.get("spec"), spec)}

    def _priority(self, record: Record) -> Json:
        try:
            return self._priorities.spec_for(record.item)
        except Invalid as error:
            self._complain(record, str(error))
            return {"priority": 0}

    def _complain(self, record: Record, cause: str) -> None:
        item = record.item
        name = "/".join(filter(None, (metadata_text(item, "namespace"), metadata_text(item, "name"))))
        self._report(record.problem(f"{item['kind']} {name[:320]}".rstrip() + f": {cause}"))


def _name_of(item: Json) -> tuple[str, str]:
    return metadata_text(item, "namespace") or "default", metadata_text(item, "name")


def _needs_defaults(record: Record) -> bool:
    item = record.item
    complete = dig(item, "spec", "priority") is not None and dig(item, "metadata", "creationTimestamp")
    return record.type != "DELETED" and not complete


def _with(section: object, values: Json) -> object:
    """Sets fields in a section of an object. A malformed section is left alone, so that it is reported later."""
    return (section or {}) | values if section is None or isinstance(section, dict) else section


def stable_uid(namespace: str, name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"topostream:pod/{namespace}/{name}"))
