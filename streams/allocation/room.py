"""A node's state with its name left out.

Most nodes of a cluster are in one of a few states. Equal states are one object, compared by identity,
so that a verdict on one serves them all. Two objects for one state would only cost time.
"""

from dataclasses import dataclass
from functools import lru_cache

from streams.model.device import Amounts, Partition, Unit
from streams.model.resources import HostPort, Totals


@dataclass(frozen=True, eq=False, slots=True)
class Layout:
    units: tuple[Unit, ...]
    partitions: tuple[Partition, ...]
    must_partition: bool
    well_planned: bool


@dataclass(frozen=True, eq=False, slots=True)
class DeviceState:
    layout: Layout
    free: tuple[Amounts, ...]  # by unit
    has_free_vf: tuple[tuple[bool, ...], ...]  # by unit, then by VF group


@dataclass(frozen=True, eq=False, slots=True)
class Room:
    allocatable: dict[str, int]
    used: dict[str, int]
    ports: tuple[HostPort, ...]
    devices: DeviceState | None  # None: the node never had a Device
    fences: dict[str, str]  # the cause, by device type; under ALL if the node takes no pod at all
    gpu_percent: int
    gpu_percent_used: int  # never more than there is

    @property
    def gpu_percent_free(self) -> int:
        return self.gpu_percent - self.gpu_percent_used


ALL = "node"

shared_layout = lru_cache(maxsize=4096)(Layout)
shared_device_state = lru_cache(maxsize=16384)(DeviceState)


@lru_cache(maxsize=16384)
def shared_room(
    allocatable: Totals,
    used: Totals,
    ports: tuple[HostPort, ...],
    devices: DeviceState | None,
    fences: tuple[tuple[str, str], ...],
    gpu_percent: int,
    gpu_percent_used: int,
) -> Room:
    return Room(dict(allocatable), dict(used), ports, devices, dict(fences), gpu_percent, gpu_percent_used)
