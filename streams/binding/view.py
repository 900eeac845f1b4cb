"""The binder's own ledger, fed by the API server and not by Kafka. It is the last check before a bind."""

from streams.allocation.account import Resident
from streams.allocation.catalog import Catalog
from streams.allocation.gates import objection_before_devices
from streams.allocation.ledger import Ledger
from streams.allocation.trial import Trial
from streams.model.device import Holding, with_both_memory_forms
from streams.model.events import end_of
from streams.model.fields import Json
from streams.model.koordinator.reservation import Reservation
from streams.model.objects import OBJECT_KINDS, read_object
from streams.model.pod import bound_node, metadata_text, read_pod
from streams.model.selectors import Selector, selects
from streams.topology.join import joined
from streams.topology.row import NodeRow

LAG_SECONDS = 2  # how far the view may trail the engine's before we believe it


class View:
    def __init__(self) -> None:
        self.pending: dict[str, Json] = {}  # by UID
        self.catalog = Catalog()
        self._ledger = Ledger()  # bound pods, and binds in flight
        self._rows: dict[str, NodeRow] = {}

    def apply(self, item: Json, deleted: bool) -> None:
        if item["kind"] in OBJECT_KINDS:
            stored = read_object(item)
            self.catalog.discard(stored.uid) if deleted else self.catalog.add(stored)
            if isinstance(stored, Reservation):
                self._ledger.follow_reservation(stored.key, self.catalog)
        elif item["kind"] != "Pod":
            name = metadata_text(item, "name")
            self._rows[name] = row = joined(self._rows.get(name, NodeRow(name)), item, deleted)
            self._ledger.set_row(row)
            if not row.node and not (row.device and row.device.units):
                del self._rows[name]
        elif end_of(uid := metadata_text(item, "uid"), item, deleted):
            self.pending.pop(uid, None)
            self._ledger.discard(uid)
        elif bound_node(item):
            self.pending.pop(uid, None)
            self._ledger.discard(uid)
            pod = read_pod(item)
            self._ledger.add(Resident(pod, pod.node, pod.holdings))
        else:
            self.pending[uid] = item
        self._ledger.take_changed()

    def is_bound(self, uid: str) -> bool:
        return uid in self._ledger.residents and uid not in self.pending

    def has_node(self, name: str) -> bool:
        return name in self._rows and self._rows[name].node is not None

    def is_within(self, node: str, terms: tuple[Selector, ...] | None) -> bool:
        row = self._rows.get(node)
        labels = row.node.labels if row and row.node else {}
        return terms is None or any(selects(term, labels) for term in terms)

    def claim(self, uid: str, node: str, holdings: tuple[Holding, ...]) -> str | None:
        """Counts a pending pod as on the node from now on, or says why it cannot be."""
        self.release(uid)
        resident = Resident(read_pod(self.pending[uid]), node, holdings)
        if not (objection := self._objection(resident)):
            self._ledger.add(resident)
        return objection

    def recheck(self, uid: str) -> str | None:
        """Why a claim no longer holds. It goes on counting, since an earlier Binding may yet land."""
        if uid not in self.pending or not (claim := self._ledger.residents.get(uid)):
            return None
        with Trial(self._ledger) as trial:
            trial.lift([uid])
            return self._objection(claim)

    def release(self, uid: str) -> None:
        """Drops a claim. A pod that is seen to be bound stays."""
        if uid in self.pending:
            self._ledger.discard(uid)

    def _objection(self, resident: Resident) -> str | None:
        account = self._ledger.accounts.get(resident.node)
        if not account or not account.row.node:
            return "the node does not exist"
        room = account.room
        if cause := objection_before_devices(room, resident.pod.shape.demand):
            return cause
        if room.devices and resident.fences():
            return "the node has a Device object, and the grant names no device"
        state = zip(room.devices.layout.units, room.devices.free, strict=True) if room.devices else ()
        units = {(unit.kind, unit.minor): (unit, free) for unit, free in state}
        for holding in resident.holdings:
            device = f"{holding.kind} {holding.minor}"
            unit, free = units.pop((holding.kind, holding.minor), (None, None))
            if not unit or not free or not unit.healthy:
                return f"{device} is missing or unhealthy"
            if not with_both_memory_forms(holding.amounts, unit).fit_in(free):
                return f"{device} is taken"
            if holding.vfs and not account.taken_vfs().isdisjoint(holding.vfs):
                return f"a VF of {device} is taken"
        return None
