"""One node: its residents, and the room that they leave."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from math import ceil

from streams.allocation.cache.bit_sets import positions_in
from streams.allocation.cache.claim_ledger import ClaimLedger
from streams.allocation.cache.claim_room import ClaimRoom, stock_of
from streams.allocation.cache.published import NOTHING_PUBLISHED, PublishedDevices
from streams.allocation.cache.resident import Resident, gpu_percent_in
from streams.allocation.cache.room import ALL_DEVICES, WHOLE_NODE, Layout, Room, shared_device_state, shared_layout
from streams.model import Amounts, DeviceInfo, Pod
from streams.model.accelerators import CLAIM, Offer, offer_of, other_vendors_resources
from streams.model.alignment import LocatedDevice, alignment_name, alignment_of
from streams.model.device import GPU, DeviceAllocation, DeviceIdentity, with_both_memory_forms
from streams.model.device_plugins import DevicePlugins, Inventory
from streams.model.gpu_health import FailedGpus, failed_gpus
from streams.model.koordinator import names
from streams.model.koordinator.device import partitions_of
from streams.model.node import Node
from streams.model.resources import HostPort
from streams.topology.row import NodeRow

_amounts = lru_cache(maxsize=4096)(Amounts)  # Few values occur, and looking one up is quicker than making it.


class NodeInfo:
    """It exists even while the Node is unknown, so that pods, the Node and the Device may arrive in any order."""

    def __init__(self, name: str, plugins: DevicePlugins, claims: ClaimLedger) -> None:
        self.name, self.row, self._plugins, self._claims = name, NodeRow(name), plugins, claims
        self.failed: FailedGpus | None = None
        self._inventory = Inventory({})
        self._goes_by_inventory = False  # its accelerators are not the GPUs that requests count
        self.residents: dict[str, Resident] = {}  # by UID
        self._totals: dict[str, int] = {}
        self._ports: dict[HostPort, int] = {}  # how many residents use each
        self._gpu_percent_used = self._gpu_percent_held = self._gpu_pods = 0
        self._allocations: dict[str, tuple[DeviceAllocation, ...]] = {}  # by UID
        self._unclear: dict[str, Resident] = {}  # by UID: the residents that may cause a fence
        self._offer = Offer()
        self._allocatable: dict[str, int] = {}
        self._layout: Layout | None = None
        self._free: list[Amounts] = []  # by the device's position
        self._has_free_vf: tuple[tuple[bool, ...], ...] | None = None  # cached
        self._published: PublishedDevices | None = None  # cached
        self._room: Room | None = None  # cached

    def set_row(self, row: NodeRow) -> None:
        self.row, device = row, row.device
        self._allocatable, labels = (dict(row.node.allocatable), row.node.labels) if row.node else ({}, {})
        self._offer = offer_of(row.node or Node({}), device)
        self._inventory = inventory = self._plugins.inventory(row.node or Node({}))
        self.failed = row.node and failed_gpus(row.node, device, inventory)
        is_koordinators = GPU in self._offer.types and not self._offer.by_plugin_alone
        self._goes_by_inventory = not (is_koordinators or inventory.is_whole_gpus)
        if device and GPU in self._offer.types:
            self._allocatable |= dict.fromkeys(
                other_vendors_resources(self._offer.vendor, self._allocatable, device), 0
            )
        is_well_planned = bool(device and device.well_planned == "true")
        self._layout = device and shared_layout(device.infos, *partitions_of(device, labels), is_well_planned)
        self._free = [info.capacity for info in device.infos] if device else []
        self._has_free_vf = self._published = self._room = None
        for allocations in self._allocations.values():
            self._count_devices(allocations, 1)

    def as_labelled(self) -> tuple[object, ...]:
        """All that the Node's labels say of its devices."""
        layout = self._layout
        return self._inventory, self._offer, layout and (layout.partitions, layout.must_partition)

    def add(self, resident: Resident) -> None:
        uid = resident.pod.uid
        self.residents[uid] = resident
        if resident.allocations:
            self._allocations[uid] = resident.allocations
        if resident.pod.shape.demand.foreign or resident.claims or resident.unrecorded():
            self._unclear[uid] = resident
        self._count(resident, 1)

    def swap(self, resident: Resident) -> None:
        """For a new version of a resident, which takes the room of the old one."""
        self.residents[uid := resident.pod.uid] = resident
        if uid in self._unclear:
            self._unclear[uid], self._room = resident, None

    def remove(self, uid: str) -> None:
        self._allocations.pop(uid, None)
        self._unclear.pop(uid, None)
        self._count(self.residents.pop(uid), -1)

    def forget_room(self) -> None:
        """For when a resident of another node takes or frees a device that this one reaches."""
        self._room = None

    def forget_published(self) -> None:
        self._published = self._room = None

    def without(self, uids: Collection[str] = ()) -> "NodeInfo":
        """A copy of the node as it would be if these pods had gone."""
        copy = object.__new__(NodeInfo)
        copy.__dict__ = self.__dict__.copy()  # `copy.copy` takes five times as long.
        copy.residents, copy._allocations = self.residents.copy(), self._allocations.copy()
        copy._totals, copy._ports = self._totals.copy(), self._ports.copy()
        copy._unclear, copy._free = self._unclear.copy(), self._free.copy()
        for uid in self.residents.keys() & uids:
            copy.remove(uid)
        return copy

    def gpu_percent_allocated(self) -> int:
        """What pods have. Unlike `room.gpu_percent_used`, it leaves out held room."""
        return min(self.room.gpu_percent, self._gpu_percent_used - self._gpu_percent_held)

    def physical_percent_allocated(self) -> int:
        if self.room.has_gpus_to_claim:
            held = [uid for uid, each in self.residents.items() if each.held and not each.is_claim]
            return (self.without(held) if held else self).room.physical_percent_used
        if not self._goes_by_inventory:
            return self.gpu_percent_allocated()
        totals = (total for each in self.residents.values() if not each.held for total in each.pod.shape.demand.totals)
        return min(self.room.physical_percent, self._inventory.percent_asked(totals))

    @property
    def room(self) -> Room:
        if self._room is None:
            layout = self._layout
            gpu_percent = 100 * len(layout.gpus) if layout else gpu_percent_in(self._allocatable.items())
            used = min(gpu_percent, self._gpu_percent_used)
            self._room = Room(
                self._allocatable,
                self._totals.copy(),
                tuple(sorted(self._ports)) if self._ports else (),
                shared_device_state(layout, tuple(self._free), self._vf_state()) if layout else None,
                self._fences_in_force(),
                gpu_percent,
                used,
                *(self._by_inventory() if self._goes_by_inventory else (gpu_percent, used, self._gpu_pods)),
                self._inventory,
                self._offer,
                self._inventory.has_aliases or (not layout and gpu_percent > 0 and self._goes_by_koordinator_names()),
            )
            if self._claims.pools.slices and (claimable := self._claim_room()):
                self._room = self._room.with_claims(claimable, self._gpu_pods)
        return self._room

    def room_before_reservation(self) -> Room:
        """The room as the kubelet and other schedulers see it, who know nothing of Koordinator's node reservation."""
        if not (self.row.node and (reserved := dict(self.row.node.reserved))):
            return self.room
        listed = {name: amount + reserved.get(name, 0) for name, amount in self._allocatable.items()}
        copy = self.without()
        copy._allocatable, copy._room = listed, None
        return copy.room

    def fencing_pods(self) -> Iterator[tuple[str, Pod]]:
        """Each fence that a pod causes, with that pod."""
        has_device = self.row.device is not None
        for resident in self._unclear.values():
            if has_device or resident.pod.error or resident.pod.shape.demand.foreign or resident.claims:
                yield from ((fence, resident.pod) for fence in self.fences_of(resident))

    def fences_of(self, resident: Resident) -> list[str]:
        """What nobody else may be given here, because we cannot tell how much of it this resident has."""
        # Without a Device, a request by a name that we know is counted in the node's totals.
        fences = resident.unrecorded() if self.row.device or resident.pod.error else set()
        for use in resident.foreign_uses():
            fences |= self._offer.at_risk_from(use)
        return sorted(fences | (self._offer.types & resident.claimed_types()) if resident.claims else fences)

    def devices_of(self, resident: Resident) -> list[DeviceInfo]:
        """The devices that it has, as far as the node's Device still lists them."""
        taken, device = {(each.type, each.minor) for each in resident.allocations}, self.row.device
        return [info for info in device.infos if (info.type, info.minor) in taken] if taken and device else []

    def located_devices_of(self, resident: Resident) -> Sequence[LocatedDevice]:
        """The devices that decide its alignment: those of the node's Device, or else the ones that it has claimed."""
        if not (resident.is_aligned_by_claims and (claimable := self.room.claimable)):
            return self.devices_of(resident)
        published = claimable.published
        placements = (published.wiring.placements[at] for at in positions_in(published.bits_of(resident.claimed())))
        return [each for each in placements if each.type]

    def alignment_name(self, resident: Resident) -> str | None:
        by_claims = resident.is_aligned_by_claims
        types = resident.claimed_types() - {""} if by_claims else {each.type for each in resident.allocations}
        return alignment_name(alignment_of(self.located_devices_of(resident)), types)

    def taken_vfs(self) -> set[str]:
        return {vf for allocations in self._allocations.values() for each in allocations for vf in each.vfs}

    def free_vfs(self) -> tuple[int, ...]:
        """The number of free VFs in each VF group of each device."""
        taken, identities = self.taken_vfs(), self.row.device.identities if self.row.device else ()
        groups = (group for identity in identities for group in identity.vf_groups)
        return tuple(sum(vf.bus_id not in taken for vf in group) if taken else len(group) for group in groups)

    def _count(self, resident: Resident, sign: int) -> None:
        demand, totals = resident.pod.shape.demand, self._totals
        for name, amount in demand.totals:
            if total := totals.pop(name, 0) + sign * amount:
                totals[name] = total
        for port in demand.ports:
            if users := self._ports.pop(port, 0) + sign:
                self._ports[port] = users
        if gpu_percent := sign * resident.gpu_percent():
            self._gpu_pods += sign
            self._gpu_percent_used += gpu_percent
            self._gpu_percent_held += gpu_percent if resident.held else 0
        self._count_devices(resident.allocations, sign)
        self._room = None

    def _count_devices(self, allocations: tuple[DeviceAllocation, ...], sign: int) -> None:
        if not (layout := self._layout):
            return
        for allocation in allocations:
            if (position := layout.positions.get((allocation.type, allocation.minor))) is not None:
                share, core, memory = with_both_memory_forms(allocation.amounts, layout.infos[position])
                left = self._free[position]
                self._free[position] = _amounts(left[0] - sign * share, left[1] - sign * core, left[2] - sign * memory)
            if allocation.vfs:
                self._has_free_vf = None

    def _claim_room(self) -> ClaimRoom | None:
        if self._published is None:
            found = self.row.node and self._claims.pools.on_node(self.name)
            self._published = found or NOTHING_PUBLISHED
        if (published := self._published) is NOTHING_PUBLISHED:
            return None
        uses, closed, is_fenced = self._claims.uses_elsewhere(published.pools, self.name), set[str](), False
        closed.update(each.type for allocations in self._allocations.values() for each in allocations)
        for resident in self._unclear.values():
            uses.update(resident.claims)
            is_fenced |= CLAIM in resident.foreign_uses()
            if unknown := resident.fences():  # An extended resource that a claim serves is accounted for.
                closed |= unknown - resident.claimed_types()
        is_by_device = GPU in self._offer.types and self.row.device
        served = (name for name in published.extended if not self._allocatable.get(name))
        served = (name for name in served if not (is_by_device and name in names.TYPE_OF_RESOURCE))
        return ClaimRoom(published, stock_of(published, uses, is_fenced), tuple(sorted(served))).closing(closed)

    def _by_inventory(self) -> tuple[int, int, int]:
        """The node's physical accelerators, the part of them that is used, and by how many pods."""
        inventory, demands = self._inventory, (each.pod.shape.demand for each in self.residents.values())
        # A device of which only some parts have failed still counts.
        total = 100 * ceil(inventory.percent_listed(self._allocatable.items()) / 100)
        pods = sum(any(name in inventory.parts for name, _ in demand.totals) for demand in demands)
        return total, min(total, inventory.percent_asked(self._totals.items())), pods

    def _goes_by_koordinator_names(self) -> bool:
        return not (self._offer.by_plugin_alone and names.KOORDINATOR_GPUS.isdisjoint(self._totals))

    def _fences_in_force(self) -> tuple[str, ...]:
        fences = tuple(dict(self.fencing_pods())) if self._unclear else ()
        if self.row.device and self.row.device.error:
            return (WHOLE_NODE, ALL_DEVICES) if WHOLE_NODE in fences else (ALL_DEVICES,)
        return fences

    def _vf_state(self) -> tuple[tuple[bool, ...], ...]:
        if self._has_free_vf is None:
            taken, identities = self.taken_vfs(), self.row.device.identities if self.row.device else ()
            self._has_free_vf = tuple([_has_a_free_vf(each, taken) if each.vf_groups else () for each in identities])
        return self._has_free_vf


def _has_a_free_vf(device: DeviceIdentity, taken: set[str]) -> tuple[bool, ...]:
    """For each of its VF groups. One with more VFs than the node has given out needs no closer look."""
    return tuple(
        [len(group) > len(taken) or not taken.issuperset(vf.bus_id for vf in group) for group in device.vf_groups]
    )
