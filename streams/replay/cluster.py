"""The stand-in cluster as a connector would see it: the engine's events in a replay, as changes of objects."""

from collections.abc import Iterable, Iterator

import orjson

from connectors.kubernetes.changes import Change
from connectors.kubernetes.slices import node_of_slice
from connectors.logs.records import Record
from streams.allocation import Event
from streams.journal.event_log import as_bound
from streams.model import ClusterObject, Decision, Json, Pod
from streams.model.events import ObjectGone, PodEnded
from streams.model.objects import stub
from streams.model.pod import metadata_text
from streams.topology.row import NodeRow

_OTHERS = "every kind but Pod, Node and Device"


class StandInCluster:
    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}  # by UID, without the bindings that we made
        self._objects: dict[tuple[str, str], Json] = {}  # by kind, and a UID or a node's name
        self._reserves: dict[str, Decision] = {}  # by UID
        self._unbound: dict[str, None] = {}  # the reserved pods whose latest change has no binding
        self._last_lines: dict[str, Record] = {}

    def note_last_line(self, uid: str, record: Record) -> None:
        """Call it before the pod's `PodEnded`. Only the log's own line says exactly how the pod ended."""
        self._last_lines[uid] = record

    def bindings(self, decisions: Iterable[Decision]) -> list[Change]:
        """Binds the pods that these reserve, and again those that the log has changed since they were bound."""
        for decision in decisions:
            if decision.type == "reserve" and decision.uid in self.pods:
                self._reserves[decision.uid], self._unbound[decision.uid] = decision, None
        uids, self._unbound = self._unbound, {}
        return [("MODIFIED", _bound(self.pods[uid], self._reserves[uid])) for uid in uids if uid in self._reserves]

    def changes(self, event: Event) -> Iterator[Change]:
        if isinstance(event, Pod) and (event.node or not event.error):
            event_type = "MODIFIED" if event.uid in self.pods else "ADDED"
            self.pods[event.uid] = event
            if event.uid in self._reserves:
                self._unbound[event.uid] = None
            yield event_type, orjson.loads(event.source)
        elif isinstance(event, PodEnded):
            yield from self._end(event.uid)
        elif isinstance(event, ClusterObject):
            item = orjson.loads(event.source)
            item["metadata"]["uid"] = event.uid
            yield from self._set(_OTHERS, event.uid, item)
        elif isinstance(event, ObjectGone):
            yield from self._set(_OTHERS, event.uid, None)
        elif isinstance(event, NodeRow):
            row = event.to_dict()
            for kind, item in (("Node", row["node"]), ("Device", row["device"])):
                if item:
                    item["metadata"] |= {
                        "name": event.name,
                        "uid": metadata_text(item, "uid") or f"{kind}-{event.name}",
                    }
                if item != self._objects.get((kind, event.name)):
                    yield from self._set(kind, event.name, item)

    def _end(self, uid: str) -> Iterator[Change]:
        pod, line = self.pods.pop(uid, None), self._last_lines.pop(uid, None)
        item = line.item if line else stub("Pod", "")
        name, namespace = (metadata_text(item, key) for key in ("name", "namespace"))
        identity = {"name": pod.name, "namespace": pod.namespace} if pod else {"name": name, "namespace": namespace}
        self._reserves.pop(uid, None)
        if uid and identity["name"]:
            metadata = item["metadata"] | identity | {"uid": uid}
            yield "MODIFIED" if line and line.type != "DELETED" else "DELETED", item | {"metadata": metadata}

    def _set(self, kind: str, key: str, item: Json | None) -> Iterator[Change]:
        before = self._objects.pop((kind, key), None)
        if before and (not item or _identity(item) != _identity(before)):
            yield "DELETED", before
            before = None
        if item:
            self._objects[kind, key] = item
            yield "MODIFIED" if before else "ADDED", item


def _bound(pod: Pod, reserve: Decision) -> Json:
    return as_bound(orjson.loads(pod.source), reserve.node, reserve.devices)


def _identity(item: Json) -> tuple[str, str]:
    """A file can move a slice to another node. In a cluster it would have to be deleted first."""
    return metadata_text(item, "uid"), node_of_slice(item)
