"""Learns from a log which nodes it has, and what belongs to each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from connectors.kubernetes.slices import SLICE, node_of_slice
from connectors.logs.records import Record
from streams.inspection.words import some
from streams.model import Invalid, Pod
from streams.model.fields import dig, shown
from streams.model.koordinator.device import read_device
from streams.model.node import Node, read_node
from streams.model.pod import bound_node, metadata_text, read_pod
from streams.model.selector_text import read_selector
from streams.model.selectors import NODE_NAME_LABEL, selects
from streams.replay.running_times import is_about_a_pod, is_an_end, is_leaving, pod_uid
from streams.replay.timeline import EndOfInstant, Step
from streams.replay.unbinding import belongs_to_its_node

HOSTNAME = "kubernetes.io/hostname"

_NAMED_AFTER_THE_NODE = "Device", "CSINode"
_KEYS_FOR_A_NAME = "host", "hostname", "node", "nodeid", "nodename", "node-name"  # a pool may be named like its node
# Kubernetes and the autoscalers put these on a node that is starting, failing or being drained.
_PASSING_TAINTS = (
    *("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "ToBeDeletedByClusterAutoscaler"),
    *("DeletionCandidateOfClusterAutoscaler", "karpenter.sh/disrupt", "karpenter.sh/unregistered"),
)


@dataclass(slots=True)
class Machine:
    """A node with all that belongs to it, as last seen in service."""

    name: str
    record: Record | None = None  # the Node's
    node: Node = field(default_factory=lambda: Node({}))
    label_sets: list[dict[str, str]] = field(default_factory=list)  # all that it ever had
    parts: dict[tuple[str, str], Record] = field(default_factory=dict)  # its Device, CSINode and slices
    daemons: dict[str, Record] = field(default_factory=dict)  # with the static pods; by workload
    first_seen_bound: int = 0  # how many other pods were on it when first seen
    was_in_service: bool = False
    is_lasting: bool = True  # it is there before the first pod, and is never deleted
    is_steady: bool = True  # nothing about it changes after the first pod has come

    @property
    def shared_labels(self) -> dict[str, str]:
        """Its labels, but for those that hold its name. Storage drivers have their own, beside the hostname."""
        own = self.name, self.node.labels.get(HOSTNAME)
        pairs = self.node.labels.items()
        return {key: value for key, value in pairs if not (value in own and key.lower().endswith(_KEYS_FOR_A_NAME))}

    @property
    def error(self) -> str:
        device = self.parts.get(("Device", self.name))
        return self.node.error or (read_device(device.item).error if device else "")

    @property
    def has_failed_devices(self) -> bool:
        device = self.parts.get(("Device", self.name))
        return bool(
            self.node.unhealthy or (device and not all(each.healthy for each in read_device(device.item).infos))
        )


class NodeCensus:
    def __init__(self) -> None:
        # By UID, the node of each pod that would need no room elsewhere: daemons, static pods and terminating ones.
        self.tied_to: dict[str, str] = {}
        self._machines: dict[str, Machine] = {}  # also for a name that only a pod or a Device gives
        self._pods: set[str] = set()
        self._deleted_slices: set[str] = set()
        self._has_begun = False

    @property
    def names(self) -> set[str]:
        return set(self._machines)

    def machines(self) -> list[Machine]:
        return [each for _, each in sorted(self._machines.items()) if each.record]

    def named(self, name: str) -> Machine:
        if not (found := self._machines.get(name)) or not found.record:
            raise Invalid(f"no node is named {shown(name)}; {self._known([each.name for each in self.machines()])}")
        return found

    def matching(self, typed: str) -> list[Machine]:
        """The nodes that match the selector at any time. Raises Invalid if there are none."""
        selector, machines = read_selector(typed), self.machines()
        if found := [each for each in machines if any(selects(selector, labels) for labels in each.label_sets)]:
            return found
        labels = {pair for each in machines for labels in each.label_sets for pair in labels.items()}
        keys = {requirement.key for requirement in selector}
        if (named := self._machines.get(typed.strip())) and HOSTNAME in named.node.labels:
            hint = f"for that one node, write {HOSTNAME}={named.node.labels[HOSTNAME]}"
        else:
            near = sorted(f"{key}={value}" for key, value in labels if key in keys)
            hint = self._known(near or sorted({f"the label {key}" for key, _ in labels}) or ["no labels"])
        raise Invalid(f"no node matches {shown(typed)}; {hint}")

    def watch(self, timeline: Iterable[Step]) -> Iterator[Step]:
        for step in timeline:
            if isinstance(step, EndOfInstant):
                self._has_begun = bool(self._pods)
            elif is_about_a_pod(step):
                self._note_pod(step)
            elif step.item["kind"] == "Node" and (name := metadata_text(step.item, "name")):
                self._note_node(self._machine(name), step)
            else:
                self._note_part(step)
            yield step

    def _known(self, things: list[str]) -> str:
        return f"the input has {some(things)}" if self.machines() else "the input has no nodes"

    def _machine(self, name: str) -> Machine:
        return self._machines.get(name) or self._machines.setdefault(name, Machine(name))

    def _note_node(self, machine: Machine, record: Record) -> None:
        if record.type == "DELETED" or (self._has_begun and not machine.record):
            machine.is_lasting = False
        if record.type == "DELETED":
            return
        node = read_node(record.item)
        machine.is_steady &= not self._has_begun or node == machine.node
        if node.labels not in machine.label_sets:
            machine.label_sets.append(node.labels)
        is_in_service = not (node.error or any(is_passing(taint.key) and taint.is_hard for taint in node.taints))
        if is_in_service or not machine.was_in_service:
            machine.record, machine.node, machine.was_in_service = record, node, is_in_service

    def _note_part(self, record: Record) -> None:
        """A deleted part is remembered, since it may only have gone with its node."""
        kind, name = record.item["kind"], metadata_text(record.item, "name")
        if (node := node_of_part(record)) and self._has_begun:
            machine = self._machine(node)
            old = machine.parts.get((kind, name))
            machine.is_steady &= bool(
                old and record.type != "DELETED" and old.item.get("spec") == record.item.get("spec")
            )
        if record.type == "DELETED":
            self._deleted_slices.update([name] * (kind == SLICE))
        elif node:
            parts = self._machine(node).parts
            if kind == SLICE:  # A driver that restarts publishes its pool anew, under other names.
                self._deleted_slices.discard(name)
                for key in [key for key, old in parts.items() if self._is_replaced(old, record)]:
                    del parts[key]
            parts[kind, name] = record

    def _is_replaced(self, old: Record, new: Record) -> bool:
        is_deleted = old.item["kind"] == SLICE and metadata_text(old.item, "name") in self._deleted_slices
        return is_deleted and dig(old.item, "spec", "driver") == dig(new.item, "spec", "driver")

    def _note_pod(self, record: Record) -> None:
        uid, node = pod_uid(record.item), bound_node(record.item)
        is_new = uid not in self._pods
        self._pods.add(uid)
        if not (is_new or uid in self.tied_to):
            return
        if belongs_to_its_node(pod := read_pod(record.item)):
            self.tied_to[uid] = node or _node_meant_for(pod) or self.tied_to.get(uid, "")
            if node and not is_leaving(record):
                # A static pod's controller is its Node, which may have several.
                self._machine(node).daemons[pod.full_name if pod.lifecycle.static else pod.workload] = record
        elif node and is_new and not is_an_end(record):
            self._machine(node).first_seen_bound += not pod.terminating
            if pod.terminating:
                self.tied_to[uid] = node


def node_of_part(record: Record) -> str:
    """The node that a Device, CSINode or ResourceSlice belongs to. Empty for any other object."""
    is_namesake = record.item["kind"] in _NAMED_AFTER_THE_NODE
    return metadata_text(record.item, "name") if is_namesake else node_of_slice(record.item)


def is_passing(taint_key: str) -> bool:
    return taint_key.startswith(_PASSING_TAINTS)


def _node_meant_for(pod: Pod) -> str:
    """The DaemonSet controller names the node in the pod's required affinity."""
    wanted = (each for term in pod.shape.rules.required or () for each in term)
    return next((each.values[0] for each in wanted if (each.key, each.operator) == (NODE_NAME_LABEL, "In")), "")
