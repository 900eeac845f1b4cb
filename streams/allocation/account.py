"""The pods on one node, and the room that they leave."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from copy import copy as shallow_copy
from typing import NamedTuple

from streams.allocation import causes
from streams.allocation.room import ALL, Layout, Room, shared_device_state, shared_layout
from streams.model.device import DEVICE_TYPES, GPU, Amounts, Holding, with_both_memory_forms
from streams.model.koordinator import names
from streams.model.koordinator.device import partitions_of
from streams.model.pod import Pod
from streams.model.resources import HostPort
from streams.topology.row import NodeRow


class Resident(NamedTuple):
    pod: Pod
    node: str
    holdings: tuple[Holding, ...]
    held: bool = False  # it is room held for a pod
    volumes: dict[str, str | None] | None = None  # as in its grant

    def fences(self) -> set[str]:
        """What nobody else may be given, because we cannot tell how much of it this pod has."""
        if self.pod.fault:
            return {ALL}
        totals, types = self.pod.shape.demand.totals, names.TYPE_OF_RESOURCE
        unknown = {types[name] for name, _ in totals if name in types}
        for holding in self.holdings:
            unknown.discard(holding.kind)
        return unknown

    def gpu_percent(self) -> int:
        held = [holding.amounts.share for holding in self.holdings if holding.kind == GPU]
        return sum(held) if held else _gpu_percent_in(self.pod.shape.demand.totals)


def _gpu_percent_in(totals: Iterable[tuple[str, int]]) -> int:
    listed = dict(totals)
    whole = 100 * sum(listed.get(name, 0) for name in names.VENDOR_GPUS)
    return max(whole, listed.get(names.GPU_PERCENT, 0), listed.get(names.GPU_RATIO, 0))


class Account:
    """Kept whether or not the Node is known, so that pods, Node and Device may come in any order."""

    def __init__(self, name: str) -> None:
        self.row = NodeRow(name)
        self.residents: dict[str, Resident] = {}
        self._totals: dict[str, int] = {}
        self._ports: Counter[HostPort] = Counter()
        self._gpu_percent_used = self._gpu_percent_held = self._gpu_pods = 0
        self._holders: dict[str, tuple[Holding, ...]] = {}
        self._fencers: dict[str, set[str]] = {}
        self._allocatable: dict[str, int] = {}
        self._layout: Layout | None = None
        self._free: list[Amounts] = []  # by unit
        self._has_free_vf: tuple[tuple[bool, ...], ...] | None = None
        self._room: Room | None = None

    def set_row(self, row: NodeRow) -> None:
        self.row, device = row, row.device
        self._allocatable = dict(row.node.allocatable) if row.node else {}
        self._layout = device and shared_layout(
            device.units, *partitions_of(device, row.node.labels if row.node else {}), device.well_planned == "true"
        )
        self._free = [unit.capacity for unit in device.units] if device else []
        self._has_free_vf = self._room = None
        for holdings in self._holders.values():
            self._count_devices(holdings, 1)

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
        copy = shallow_copy(self)
        copy.residents, copy._holders, copy._fencers = self.residents.copy(), self._holders.copy(), self._fencers.copy()
        copy._totals, copy._ports, copy._free = self._totals.copy(), self._ports.copy(), self._free.copy()
        for uid in self.residents.keys() & uids:
            copy.remove(uid)
        return copy

    def gpu_percent_allocated(self) -> int:
        """To pods. The room's figure also counts what is held."""
        return min(self.room.gpu_percent, self._gpu_percent_used - self._gpu_percent_held)

    @property
    def room(self) -> Room:
        if self._room is None:
            layout = self._layout
            gpu_percent = 100 * len(layout.gpus) if layout else _gpu_percent_in(self._allocatable.items())
            self._room = Room(
                self._allocatable,
                self._totals.copy(),
                tuple(+self._ports) if self._ports else (),
                shared_device_state(layout, tuple(self._free), self._vf_state()) if layout else None,
                self._fences(),
                gpu_percent,
                min(gpu_percent, self._gpu_percent_used),
                self._gpu_pods,
            )
        return self._room

    def fencers(self) -> Iterator[tuple[str, Pod]]:
        """Each fence that is in force, with the pod that causes it."""
        for uid, kinds in self._fencers.items():
            for kind in kinds:
                if kind == ALL or self.row.device is not None:
                    yield kind, self.residents[uid].pod

    def taken_vfs(self) -> set[str]:
        return {vf for holdings in self._holders.values() for holding in holdings for vf in holding.vfs}

    def free_vfs(self) -> tuple[int, ...]:
        """How many there are in each group of each device."""
        taken, identities = self.taken_vfs(), self.row.device.identities if self.row.device else ()
        groups = (group for identity in identities for group in identity.vf_groups)
        return tuple(sum(vf.bus_id not in taken for vf in group) if taken else len(group) for group in groups)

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
        demand, totals = resident.pod.shape.demand, self._totals
        for name, amount in demand.totals:
            if total := totals.pop(name, 0) + sign * amount:
                totals[name] = total
        for port in demand.ports:
            self._ports[port] += sign
        if gpu_percent := sign * resident.gpu_percent():
            self._gpu_pods += sign
            self._gpu_percent_used += gpu_percent
            self._gpu_percent_held += gpu_percent if resident.held else 0
        self._count_devices(resident.holdings, sign)
        self._room = None

    def _count_devices(self, holdings: tuple[Holding, ...], sign: int) -> None:
        layout = self._layout
        for holding in holdings if layout else ():
            assert layout
            if (position := layout.positions.get((holding.kind, holding.minor))) is not None:
                share, core, memory = with_both_memory_forms(holding.amounts, layout.units[position])
                left = self._free[position]
                self._free[position] = Amounts(left[0] - sign * share, left[1] - sign * core, left[2] - sign * memory)
            if holding.vfs:
                self._has_free_vf = None

    def _fences(self) -> dict[str, str]:
        fences = {kind: causes.fenced(kind) for kind, _ in self.fencers()} if self._fencers else {}
        if self.row.device and self.row.device.fault:
            fences |= dict.fromkeys(DEVICE_TYPES, causes.UNREADABLE_DEVICE)
        return fences

    def _vf_state(self) -> tuple[tuple[bool, ...], ...]:
        if self._has_free_vf is None:
            taken = self.taken_vfs()
            self._has_free_vf = tuple(
                tuple(any(vf.bus_id not in taken for vf in group) for group in identity.vf_groups)
                for identity in (self.row.device.identities if self.row.device else ())
            )
        return self._has_free_vf
