"""The pods on one node, and the room that they leave."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from streams.allocation import causes
from streams.allocation.room import ALL, DeviceState, Layout, Room, shared_device_state, shared_layout, shared_room
from streams.model import names
from streams.model.allocation import Holding
from streams.model.device import Amounts, Device, with_both_memory_forms
from streams.model.pod import Pod
from streams.model.resources import HostPort, Totals
from streams.topology.row import NodeRow


class Resident(NamedTuple):
    pod: Pod
    node: str
    holdings: tuple[Holding, ...]
    held: bool = False  # it is room held for a pod

    def fences(self) -> set[str]:
        """What nobody else may be given, because we cannot tell how much of it this pod has."""
        if self.pod.fault:
            return {ALL}
        asked = {names.TYPE_OF_RESOURCE.get(name) for name, _ in self.pod.shape.demand.totals}
        return {kind for kind in asked if kind} - {holding.kind for holding in self.holdings}

    def gpu_percent(self) -> int:
        held = [holding.amounts.share for holding in self.holdings if holding.kind == names.GPU]
        return sum(held) if held else _gpu_percent_in(self.pod.shape.demand.totals)


def _gpu_percent_in(totals: Totals) -> int:
    listed = dict(totals)
    whole = 100 * sum(listed.get(name, 0) for name in names.VENDOR_GPUS)
    return max(whole, listed.get(names.GPU_PERCENT, 0), listed.get(names.GPU_RATIO, 0))


class Account:
    """Kept whether or not the Node is known, so that pods, Node and Device may come in any order."""

    def __init__(self, name: str) -> None:
        self.row = NodeRow(name)
        self.residents: dict[str, Resident] = {}
        self._totals: Counter[str] = Counter()
        self._ports: Counter[HostPort] = Counter()
        self._gpu_percent_used = self._gpu_percent_held = 0
        self._holders: dict[str, tuple[Holding, ...]] = {}
        self._fencers: dict[str, set[str]] = {}

    def set_row(self, row: NodeRow) -> None:
        self.row = row
        self._forget("_layout", "_devices", "room")

    def add(self, resident: Resident) -> None:
        uid = resident.pod.uid
        self.residents[uid] = resident
        if resident.holdings:
            self._holders[uid] = resident.holdings
        if fences := resident.fences():
            self._fencers[uid] = fences
        self._count(resident, 1)

    def remove(self, uid: str) -> None:
        self._holders.pop(uid, None)
        self._fencers.pop(uid, None)
        self._count(self.residents.pop(uid), -1)

    def without(self, uids: Collection[str]) -> "Account":
        """A copy, as the node would be if these pods had gone."""
        copy = Account(self.row.name)
        copy.row, copy._layout = self.row, self._layout
        copy.residents, copy._holders, copy._fencers = self.residents.copy(), self._holders.copy(), self._fencers.copy()
        copy._totals, copy._ports = self._totals.copy(), self._ports.copy()
        copy._gpu_percent_used, copy._gpu_percent_held = self._gpu_percent_used, self._gpu_percent_held
        for uid in self.residents.keys() & uids:
            copy.remove(uid)
        return copy

    def gpu_percent_allocated(self) -> int:
        """To pods. The room's figure also counts what is held."""
        return min(self.room.gpu_percent, self._gpu_percent_used - self._gpu_percent_held)

    @cached_property
    def room(self) -> Room:
        node, devices = self.row.node, self._devices
        allocatable = node.allocatable if node else ()
        if devices:
            gpu_percent = 100 * sum(unit.kind == names.GPU for unit in devices.layout.units)
        else:
            gpu_percent = _gpu_percent_in(allocatable)
        return shared_room(
            allocatable,
            tuple(sorted((+self._totals).items())),
            tuple(sorted(+self._ports)),
            devices,
            tuple(sorted(self._fences().items())),
            gpu_percent,
            min(gpu_percent, self._gpu_percent_used),
        )

    def fencers(self) -> Iterator[tuple[str, Pod]]:
        """Each fence that is in force, with the pod that causes it."""
        for uid, kinds in self._fencers.items():
            for kind in kinds:
                if kind == ALL or self.row.device is not None:
                    yield kind, self.residents[uid].pod

    def taken_vfs(self) -> set[str]:
        return {vf for holdings in self._holders.values() for holding in holdings for vf in holding.vfs}

    def rivals(self, uid: str) -> list[str]:
        """The pods that share with this one a device, VF, port or total that is overcommitted."""
        room = self.room
        short: set[object] = {name for name, total in room.allocatable.items() if room.used.get(name, 0) > total}
        if room.devices:
            pairs = zip(room.devices.layout.units, room.devices.free, strict=True)
            short |= {(unit.kind, unit.minor) for unit, free in pairs if min(free) < 0}

        def claims(resident: Resident) -> set[object]:
            demand, holdings = resident.pod.shape.demand, resident.holdings
            divisible = {name for name, _ in demand.totals} | {(held.kind, held.minor) for held in holdings}
            return (short & divisible) | {vf for held in holdings for vf in held.vfs} | set(demand.ports)

        contested = claims(self.residents[uid])
        others = self.residents.items() if contested else ()
        return [
            other for other, resident in others if other != uid and not resident.held and contested & claims(resident)
        ]

    def _count(self, resident: Resident, sign: int) -> None:
        demand = resident.pod.shape.demand
        for name, amount in demand.totals:
            self._totals[name] += sign * amount
        for port in demand.ports:
            self._ports[port] += sign
        gpu_percent = sign * resident.gpu_percent()
        self._gpu_percent_used += gpu_percent
        self._gpu_percent_held += gpu_percent if resident.held else 0
        self._forget("room")
        if resident.holdings:
            self._forget("_devices")

    def _forget(self, *cached: str) -> None:
        for name in cached:
            vars(self).pop(name, None)

    def _fences(self) -> dict[str, str]:
        fences = {kind: causes.fenced(kind) for kind, _ in self.fencers()}
        if self.row.device and self.row.device.fault:
            fences |= dict.fromkeys(names.DEVICE_TYPES, causes.UNREADABLE_DEVICE)
        return fences

    @cached_property
    def _layout(self) -> Layout:
        device = self.row.device or Device()
        return shared_layout(device.units, *self.row.partitions(), device.well_planned == "true")

    @cached_property
    def _devices(self) -> DeviceState | None:
        if (device := self.row.device) is None:
            return None
        units = {(unit.kind, unit.minor): unit for unit in device.units}
        free = {key: unit.capacity for key, unit in units.items()}
        for holdings in self._holders.values():
            for holding in holdings:
                if (key := (holding.kind, holding.minor)) in units:
                    taken, left = with_both_memory_forms(holding.amounts, units[key]), free[key]
                    free[key] = Amounts(left.share - taken.share, left.core - taken.core, left.memory - taken.memory)
        taken_vfs = self.taken_vfs()
        has_free_vf = tuple(
            tuple(any(vf.bus_id not in taken_vfs for vf in group) for group in identity.vf_groups)
            for identity in device.identities
        )
        return shared_device_state(self._layout, tuple(free.values()), has_free_vf)
