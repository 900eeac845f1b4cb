"""A node's state with its name left out.

The devices of most nodes are in one of a few states. Equal states are one object, compared by identity,
so that a search on one serves them all. Two objects for one state would only cost time.
"""

from functools import lru_cache
from typing import NamedTuple

from streams.model.device import GPU, RDMA, Amounts, Partition, Unit
from streams.model.koordinator import names
from streams.model.quantity import LARGEST
from streams.model.resources import HostPort

ALL = "node"


class Layout:
    def __init__(
        self, units: tuple[Unit, ...], partitions: tuple[Partition, ...], must_partition: bool, well_planned: bool
    ) -> None:
        self.units, self.partitions = units, partitions
        self.must_partition, self.well_planned = must_partition, well_planned
        self.positions = {(unit.kind, unit.minor): position for position, unit in enumerate(units)}
        self.gpus = [position for position, unit in enumerate(units) if unit.kind == GPU]
        self.healthy_gpus = [position for position in self.gpus if units[position].healthy]
        self.gpus_by_nic = {
            position: self._gpus_beside(unit)
            for position, unit in enumerate(units)
            if unit.kind == RDMA and unit.healthy
        }

    def _gpus_beside(self, nic: Unit) -> list[int]:
        """Those of its group, or if that has none, those of its NUMA node."""
        in_group = [position for position in self.gpus if self.units[position].pcie == nic.pcie]
        return in_group or [position for position in self.gpus if self.units[position].numa == nic.numa]


class DeviceState:
    __slots__ = ("beside_nics", "free", "has_free_vf", "layout")

    def __init__(self, layout: Layout, free: tuple[Amounts, ...], has_free_vf: tuple[tuple[bool, ...], ...]) -> None:
        self.layout = layout
        self.free = free  # by unit
        self.has_free_vf = has_free_vf  # by unit, then by VF group
        # The positions of the GPUs beside a NIC that has room.
        self.beside_nics = tuple(
            {gpu for nic, gpus in layout.gpus_by_nic.items() if free[nic].share > 0 for gpu in gpus}
        )


class Room(NamedTuple):
    allocatable: dict[str, int]
    used: dict[str, int]
    ports: tuple[HostPort, ...]
    devices: DeviceState | None  # None: the node never had a Device
    fences: dict[str, str]  # the cause, by device type; under ALL if the node takes no pod at all
    gpu_percent: int
    gpu_percent_used: int  # never more than there is
    gpu_pods: int

    @property
    def gpu_percent_free(self) -> int:
        return self.gpu_percent - self.gpu_percent_used

    def free(self, resource: str) -> int:
        """A device resource that the Node does not list is left to the check of its Device."""
        if (total := self.allocatable.get(resource)) is None:
            return LARGEST if self.devices and resource in names.TYPE_OF_RESOURCE else 0
        return max(0, total - self.used.get(resource, 0))


shared_layout = lru_cache(maxsize=4096)(Layout)
shared_device_state = lru_cache(maxsize=16384)(DeviceState)
