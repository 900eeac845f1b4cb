"""The record of what takes up room on every node. Both the engine and the binder keep one."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from streams.allocation.cache.claim_ledger import ClaimLedger
from streams.allocation.cache.node_info import NodeInfo
from streams.allocation.cache.reservations import unused_part
from streams.allocation.cache.resident import Resident
from streams.model import ClusterObject, ObjectStore, Pod
from streams.model.device_plugins import DevicePlugins
from streams.model.koordinator.reservation import Reservation
from streams.topology.row import NodeRow


@dataclass(slots=True)
class LedgerChanges:
    """What has changed since the teams' totals were last brought up to date."""

    nodes: set[str]  # those whose Node, Device or slices changed
    residents: dict[str, bool]  # by UID: whether it was there before

    def note(self, uid: str, has_left: bool) -> None:
        if not self.residents.setdefault(uid, has_left) and has_left:
            del self.residents[uid]


class Ledger:
    def __init__(self, plugins: DevicePlugins) -> None:
        self.plugins = plugins
        self.nodes: dict[str, NodeInfo] = {}  # by name; it includes nodes that only a pod has named so far
        self.residents: dict[str, Resident] = {}  # by UID
        self.terminating: set[str] = set()  # UIDs
        self.priorities: Counter[int] = Counter()  # how many pods have each priority; held room is not counted
        self.volume_users: dict[str, dict[str, Resident]] = {}  # by a volume claim's NAMESPACE/NAME, and then by UID
        self.claims = ClaimLedger()
        self.changed: set[str] = set()  # names of nodes
        self.on_change: Callable[[Resident, int], None] | None = None  # given 1 for an arrival, -1 for a departure
        self.changes: LedgerChanges | None = None  # None unless teams are counted
        self.reservations: dict[str, Pod] = {}  # each Koordinator Reservation's reserve pod, by name
        self._owners: dict[str, dict[str, Resident]] = {}  # the pods that use each Reservation, by UID

    def set_row(self, row: NodeRow) -> None:
        self.claims.pools.set_node(row.name, row.node.labels if row.node else None)
        self._node_to_change(row.name).set_row(row)
        self._forget_if_empty(row.name)
        if self.changes:
            self.changes.nodes.add(row.name)

    def row_of(self, name: str) -> NodeRow:
        return self.nodes[name].row if name in self.nodes else NodeRow(name)

    def add(self, resident: Resident) -> None:
        self._node_to_change(resident.node).add(resident)
        self._count(resident, 1)

    def discard(self, uid: str) -> None:
        if resident := self.residents.get(uid):
            self._node_to_change(resident.node).remove(uid)
            self._forget_if_empty(resident.node)
            self._count(resident, -1)

    def put(self, resident: Resident) -> None:
        """Adds it in place of any earlier version. Most new versions of a pod, such as its binding, move nothing."""
        if (old := self.residents.get(resident.pod.uid)) and resident.takes_the_room_of(old):
            self._count(old, -1)
            self._node_to_change(resident.node).swap(resident)
            self._count(resident, 1)
        else:
            self.discard(resident.pod.uid)
            self.add(resident)

    def update_reservation(self, name: str, objects: ObjectStore) -> None:
        current = objects.find(Reservation, name)
        self._set_reservation(name, current.reserve_pod if current else None)

    def publish(self, old: ClusterObject | None, new: ClusterObject | None) -> None:
        """Takes the change of a ResourceSlice, a DeviceTaintRule or a DeviceClass."""
        self.claims.pools.update(old, new)
        for name in self.nodes.keys() & self.claims.pools.nodes_concerned(old, new):
            self._node_to_change(name).forget_published()
            if self.changes:
                self.changes.nodes.add(name)

    def existing_nodes(self) -> list[NodeInfo]:
        """The nodes that have a Node object."""
        return [node for node in list(self.nodes.values()) if node.row.node]

    def count_gpu_nodes_without_device(self) -> int:
        rooms = (node.room for node in self.existing_nodes())
        return sum(room.physical_percent > 0 for room in rooms if not (room.devices or room.has_gpus_to_claim))

    def take_changed(self) -> set[str]:
        """The names of the nodes that changed since the last call."""
        changed, self.changed = self.changed, set()
        return changed

    def _set_reservation(self, name: str, reserve_pod: Pod | None) -> None:
        if old := self.reservations.pop(name, None):
            self.discard(old.uid)
        if reserve_pod:
            self.reservations[name] = reserve_pod
            owners = [each for each in self._owners.get(name, {}).values() if each.node == reserve_pod.node]
            self.add(unused_part(reserve_pod, owners))

    def _count(self, resident: Resident, sign: int) -> None:
        pod = resident.pod
        if sign > 0:
            self.residents[pod.uid] = resident
        else:
            del self.residents[pod.uid]
        if pod.terminating:
            self.terminating.add(pod.uid) if sign > 0 else self.terminating.discard(pod.uid)
        if not resident.held:
            self.priorities[pod.priority] += sign
            if not self.priorities[pod.priority]:
                del self.priorities[pod.priority]
        for mount in pod.mounts:
            _update_index(self.volume_users, f"{pod.namespace}/{mount.claim}", resident, sign)
        for name in self.nodes.keys() & self.claims.count(resident, sign) if resident.claims else ():
            self._node_to_change(name).forget_room()
        if pod.reservation and not resident.held:
            _update_index(self._owners, pod.reservation, resident, sign)
            self._set_reservation(pod.reservation, self.reservations.get(pod.reservation))
        if self.changes:
            self.changes.note(pod.uid, sign < 0)
        if self.on_change:
            self.on_change(resident, sign)

    def _node_to_change(self, name: str) -> NodeInfo:
        self.changed.add(name)
        if name not in self.nodes:
            self.nodes[name] = NodeInfo(name, self.plugins, self.claims)
        return self.nodes[name]

    def _forget_if_empty(self, name: str) -> None:
        if not self.nodes[name].row.node and not self.nodes[name].residents:
            del self.nodes[name]


def _update_index(index: dict[str, dict[str, Resident]], key: str, resident: Resident, sign: int) -> None:
    listed = index.setdefault(key, {})
    if sign > 0:
        listed[resident.pod.uid] = resident
    else:
        listed.pop(resident.pod.uid, None)
    if not listed:
        del index[key]
