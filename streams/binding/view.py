"""The binder's own ledger, fed by the API server and not by the topics. It is the last check before a bind."""

from collections.abc import Mapping

from streams.allocation import (
    DRA_TYPES,
    ClaimTracker,
    Ledger,
    Resident,
    Trial,
    allocation_conflict,
    check_room,
    claims_of,
)
from streams.binding.claim_orders import ClaimOrder, claim_orders, objection_to
from streams.binding.orders import NewAllocation
from streams.model import ClusterObject, Json, ObjectStore, Pod
from streams.model.device import DeviceAllocation, with_both_memory_forms
from streams.model.device_plugins import device_plugins
from streams.model.dra.claims import ResourceClaim
from streams.model.events import end_of
from streams.model.koordinator.reservation import Reservation
from streams.model.objects import OBJECT_KINDS, read_object
from streams.model.pod import bound_node, metadata_text, shared_pod
from streams.model.selectors import NODE_NAME_LABEL, Selector, selects
from streams.topology.join import joined
from streams.topology.row import NodeRow

LAG_SECONDS = 2  # how long a conflict may be put down to the view lagging behind the engine

_OF_A_POD = ("apiVersion", "kind", "metadata", "spec", "status")  # The other keys are added for the binder.
_ENDED = "ended/"  # with a pod's UID, it is that of a resident which keeps the pod's claims until its bind is over


class View:
    def __init__(self) -> None:
        self.pending: dict[str, Json] = {}  # by UID
        self.objects = ObjectStore()
        self.claim_orders: dict[str, tuple[ClaimOrder, ...]] = {}  # by the UID of a pod whose bind is under way
        self._ledger = Ledger(device_plugins(()))  # bound pods and assumed ones
        self._claims = ClaimTracker(self._ledger, self.objects, self._ledger.residents.__contains__)
        self._rows: dict[str, NodeRow] = {}
        self._fitting: dict[str, set[str]] = {}  # by node: the assumed pods that are known to fit as it is now

    def apply(self, item: Json, deleted: bool) -> None:
        if item["kind"] in OBJECT_KINDS:
            parsed = read_object(item)
            old = self.objects.by_uid.get(parsed.uid)
            self.objects.discard(parsed.uid) if deleted else self.objects.add(parsed)
            if isinstance(parsed, Reservation):
                self._ledger.update_reservation(parsed.key, self.objects)
            elif isinstance(parsed, DRA_TYPES) and (old or not deleted):
                self._note_dra_object(old, None if deleted else parsed)
        elif item["kind"] != "Pod":
            name = metadata_text(item, "name")
            self._rows[name] = row = joined(self._rows.get(name, NodeRow(name)), item, deleted)
            self._ledger.set_row(row)
            if not row.node and not (row.device and row.device.infos):
                del self._rows[name]
        elif end_of(uid := metadata_text(item, "uid"), item, deleted):
            self.pending.pop(uid, None)
            if uid in self.claim_orders and (last := self._ledger.residents.get(uid)):
                # A write to its claims may still take effect.
                stand_in = Pod(_ENDED + uid, last.pod.namespace, last.pod.name, last.node, b"{}")
                self._set(stand_in.uid, Resident(stand_in, last.node, (), held=True, claims=last.claims))
            self._set(uid, None)
        elif bound_node(item):
            self.pending.pop(uid, None)
            self._set_bound(self._pod_in(item))
        else:
            self.pending[uid] = item
        self._note_changes()

    def is_bound(self, uid: str) -> bool:
        return uid in self._ledger.residents and uid not in self.pending

    def is_assumed(self, uid: str) -> bool:
        return uid in self._ledger.residents and uid in self.pending

    def row_of(self, name: str) -> NodeRow:
        return self._ledger.row_of(name)

    def has_node(self, name: str) -> bool:
        return name in self._rows and self._rows[name].node is not None

    def is_within(self, node: str, terms: tuple[Selector, ...] | None) -> bool:
        row = self._rows.get(node)
        labels = {**(row.node.labels if row and row.node else {}), NODE_NAME_LABEL: node}
        return terms is None or any(selects(term, labels) for term in terms)

    def assume(
        self,
        uid: str,
        node: str,
        allocations: tuple[DeviceAllocation, ...],
        claims: Mapping[str, NewAllocation] | None = None,
    ) -> str | None:
        """Counts a pending pod as on the node from now on, or says why it cannot be."""
        self.forget(uid)
        pod, classes = self._pod_in(self.pending[uid]), self._ledger.claims.pools.extended
        orders = claim_orders(pod, claims or {}, classes, self._under_way) if claims or pod.resolution else ()
        if isinstance(orders, str):
            return orders
        resident = Resident(pod, node, allocations, claims=tuple(each.use for each in orders))
        if not (conflict := self._objection(uid, orders) or self._conflict(resident, orders)):
            checked = self._set_and_take_checked(resident)
            # It fits beside those pods, so they fit beside it. Fences, GPU aliases and claims may work one way only.
            room = self._ledger.nodes[node].room if checked else None
            is_mutual = room and not (room.fences or room.has_gpu_aliases or room.claimable or orders)
            self._fitting[node] = checked | {uid} if is_mutual else {uid}
            if orders:
                self.claim_orders[uid] = orders
        return conflict

    def recheck(self, uid: str) -> str | None:
        """Why an assumed pod no longer fits. It stays assumed, since an earlier Binding may still take effect."""
        if uid not in self.pending or not (assumed := self._ledger.residents.get(uid)):
            return None
        self._note_changes()
        conflict = self._objection(uid, orders := self.claim_orders.get(uid, ()))
        if conflict or uid in self._fitting.get(assumed.node, ()):
            return conflict
        with Trial(self._ledger, without=[uid]):
            conflict = self._conflict(assumed, orders)
        self._ledger.take_changed()  # The trial has left every node as it was.
        if not conflict:
            self._fitting.setdefault(assumed.node, set()).add(uid)
        return conflict

    def unreserved_claim(self, uid: str) -> str | None:
        """Says so if a claim of an assumed pod is not allocated as ordered, and reserved for the pod."""
        for order in self.claim_orders.get(uid, ()):
            claim = self.objects.find(ResourceClaim, order.key)
            if why := objection_to(order._replace(is_new=False), claim, uid):
                return why
            if claim and uid not in claim.consumers:
                return f"the resource claim {order.name} is no longer reserved for the pod"
        return None

    def forget(self, uid: str) -> None:
        """Undoes `assume`. A pod that is seen to be bound stays."""
        if uid in self.pending:
            self._set(uid, None)

    def end_bind(self, uid: str) -> None:
        """No more of this bind's writes to claims can take effect."""
        if self.claim_orders.pop(uid, None):
            self._set(_ENDED + uid, None)

    def _note_changes(self) -> None:
        for name in self._ledger.take_changed():
            self._fitting.pop(name, None)

    def _pod_in(self, item: Json) -> Pod:
        return self._claims.resolve(shared_pod({key: value for key, value in item.items() if key in _OF_A_POD}))

    def _set_and_take_checked(self, resident: Resident) -> set[str]:
        """Returns the assumed pods of its node that were known to fit until now."""
        self._note_changes()
        checked = self._fitting.pop(resident.node, set())
        self._set(resident.pod.uid, resident)
        self._note_changes()
        return checked

    def _set(self, uid: str, resident: Resident | None) -> None:
        old = self._ledger.residents.get(uid)
        self._ledger.put(resident) if resident else self._ledger.discard(uid)
        if (old and old.pod.resolution) or (resident and resident.pod.resolution):
            self._claims.note_pod(old.pod if old else None, resident.pod if resident else None)

    def _set_bound(self, pod: Pod) -> None:
        claims = claims_of(pod, None) if pod.resolution else ()
        old, resident = self._ledger.residents.get(pod.uid), Resident(pod, pod.node, pod.allocations, claims=claims)
        checked = self._set_and_take_checked(resident) - {pod.uid}
        if checked and old and resident.takes_the_room_of(old):
            self._fitting[pod.node] = checked

    def _note_dra_object(self, old: ClusterObject | None, new: ClusterObject | None) -> None:
        residents = self._ledger.residents
        for uid in self._claims.note_object(old, new, residents):
            if self.is_bound(uid) and not (resident := residents[uid]).held:  # noqa: SIM102 - resolving costs the most
                if (pod := self._claims.resolve(resident.pod)) is not resident.pod:
                    self._set_bound(pod)

    def _under_way(self, key: str) -> ClaimOrder | None:
        users = self._ledger.claims.users.get(key, ())
        orders = (each for uid in users for each in self.claim_orders.get(uid, ()))
        return next((each for each in orders if each.key == key and each.is_new), None)

    def _objection(self, uid: str, orders: tuple[ClaimOrder, ...]) -> str | None:
        found = (objection_to(each, self.objects.find(ResourceClaim, each.key), uid) for each in orders)
        return next(filter(None, found), None) if orders else None

    def _conflict(self, resident: Resident, orders: tuple[ClaimOrder, ...]) -> str | None:
        node_info = self._ledger.nodes.get(resident.node)
        if not node_info or not node_info.row.node:
            return "the node does not exist"
        room = node_info.room
        if cause := check_room(room, resident.pod.shape.demand):
            return cause
        if (orders or room.claimable) and (conflict := self._claim_conflict(resident, orders)):
            return conflict
        if room.devices and resident.unrecorded() - resident.claimed_types():
            return "the node has a Device object, and the grant names no device"
        state = zip(room.devices.layout.infos, room.devices.free, strict=True) if room.devices else ()
        infos = {(info.type, info.minor): (info, free) for info, free in state}
        for allocation in resident.allocations:
            device = f"{allocation.type} {allocation.minor}"
            info, free = infos.pop((allocation.type, allocation.minor), (None, None))
            if not info or not free or not info.healthy:
                return f"{device} is missing or unhealthy"
            if not with_both_memory_forms(allocation.amounts, info).fit_in(free):
                return f"{device} is taken"
            if allocation.vfs and not node_info.taken_vfs().isdisjoint(allocation.vfs):
                return f"a VF of {device} is taken"
        return None

    def _claim_conflict(self, resident: Resident, orders: tuple[ClaimOrder, ...]) -> str | None:
        node, ledger = self._ledger.nodes[resident.node], self._ledger
        served = {each.choice.resource for order in orders for each in order.requests}
        for name, _ in resident.pod.shape.demand.totals if (claimable := node.room.claimable) else ():
            if claimable and name in claimable.served and name not in served:
                return f"only a resource claim serves {name} on the node, and the grant has none"
        for order in orders:
            if not self.is_within(resident.node, order.allocation.nodes):
                return f"the resource claim {order.name} is allocated for other nodes"
            users = ledger.claims.users.get(order.key, {})
            if any(not each.held and each.pod.node and order.use in each.claims for each in users.values()):
                continue  # A bound pod has these devices already.
            if conflict := allocation_conflict(ledger, resident.node, order.use, resident.claims, order.is_new):
                return conflict
        return None
