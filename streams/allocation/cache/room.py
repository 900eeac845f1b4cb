"""What is free on one node. Nothing here has the node's name, so that equal nodes can share results.

The devices of most nodes are in one of a few states. Equal states are one object and are compared by identity, so one
device search serves all of those nodes. If a state were made twice, that would cost time but change no result.
"""

from functools import lru_cache
from typing import NamedTuple

from streams.allocation.cache.claim_room import ClaimRoom
from streams.model import Amounts, DeviceAsk, DeviceInfo
from streams.model.accelerators import Offer
from streams.model.device import GPU, RDMA, Partition
from streams.model.device_plugins import Inventory
from streams.model.koordinator import names
from streams.model.quantity import LARGEST
from streams.model.resources import HostPort, Totals

# A fence is one of these, or a device type.
WHOLE_NODE, ALL_DEVICES = "node", "all devices"


class Layout:
    """Which devices a node has and how they are wired. A device's position is its index in `infos`."""

    def __init__(
        self, infos: tuple[DeviceInfo, ...], partitions: tuple[Partition, ...], must_partition: bool, well_planned: bool
    ) -> None:
        self.infos, self.partitions = infos, partitions
        self.must_partition, self.well_planned = must_partition, well_planned
        self.positions = {(info.type, info.minor): position for position, info in enumerate(infos)}
        self.gpus = [position for position, info in enumerate(infos) if info.type == GPU]
        self.healthy_gpus = [position for position in self.gpus if infos[position].healthy]
        nics = ((position, info) for position, info in enumerate(infos) if info.type == RDMA and info.healthy)
        self.gpus_by_nic = {position: self._gpus_beside(nic) for position, nic in nics}

    def _gpus_beside(self, nic: DeviceInfo) -> list[int]:
        """The GPUs in the NIC's PCIe group or, if that has none, on its NUMA node."""
        in_group = [position for position in self.gpus if self.infos[position].pcie == nic.pcie]
        return in_group or [position for position in self.gpus if self.infos[position].numa == nic.numa]


class DeviceState:
    """What is free on each device of a layout."""

    __slots__ = ("beside_nics", "free", "has_free_vf", "layout")

    def __init__(self, layout: Layout, free: tuple[Amounts, ...], has_free_vf: tuple[tuple[bool, ...], ...]) -> None:
        self.layout = layout
        self.free = free  # by position
        self.has_free_vf = has_free_vf  # by position, then by VF group
        # The positions of the GPUs that are beside a NIC with room.
        beside = {gpu for nic, gpus in layout.gpus_by_nic.items() if free[nic].share > 0 for gpu in gpus}
        self.beside_nics = tuple(beside)

    def idle_gpus(self) -> list[DeviceInfo]:
        infos = self.layout.infos
        return [infos[at] for at in self.layout.healthy_gpus if self.free[at] == infos[at].capacity]

    def emptied(self) -> "DeviceState":
        """The same devices, with nothing allocated."""
        infos = self.layout.infos
        free_vfs = tuple((True,) * len(info.vf_groups) for info in infos)
        return shared_device_state(self.layout, tuple(info.capacity for info in infos), free_vfs)


class Room(NamedTuple):
    allocatable: dict[str, int]
    used: dict[str, int]
    ports: tuple[HostPort, ...]  # in use
    devices: DeviceState | None  # None if the node never had a Device
    fences: tuple[str, ...]  # what must not be granted, because we cannot tell how much of it is in use
    # These two count 100 for each GPU that a `Demand` can ask for, even if it is a time slice. They suit bounds.
    gpu_percent: int
    gpu_percent_used: int  # never more than `gpu_percent`
    # These count 100 for each physical accelerator, of any vendor. They suit packing and the figures that users see.
    physical_percent: int
    physical_percent_used: int
    gpu_pods: int
    inventory: Inventory
    offer: Offer
    has_gpu_aliases: bool  # accelerators that no Device lists may go by more than one resource name
    claimable: ClaimRoom | None = None  # None if the node reaches no ResourceSlice

    @property
    def gpu_percent_free(self) -> int:
        return self.gpu_percent - self.gpu_percent_used

    @property
    def physical_percent_free(self) -> int:
        return self.physical_percent - self.physical_percent_used

    @property
    def has_gpus_to_claim(self) -> bool:
        return bool(self.claimable and self.claimable.published.wiring.cards)

    def with_claims(self, claimable: ClaimRoom, gpu_pods: int) -> "Room":
        """Adds the devices of ResourceSlices. GPUs that the node also offers in another way are the same ones."""
        extended, (physical, used) = claimable.published.extended, claimable.local_gpus()
        allocatable = self.allocatable | {name: extended[name] for name in claimable.served}
        room = self._replace(claimable=claimable, allocatable=allocatable)
        if self.physical_percent:
            return room._replace(physical_percent_used=min(self.physical_percent, self.physical_percent_used + used))
        devices, taken = claimable.gpu_devices()
        return room._replace(
            gpu_percent=100 * devices,
            gpu_percent_used=100 * taken,
            physical_percent=physical,
            physical_percent_used=used,
            gpu_pods=gpu_pods,
        )

    def gpu_percent_booked(self, more: DeviceAsk | None = None) -> int:
        """What pods ask of the GPUs under all names together, by memory or by cores, whichever is more."""
        used = self.used
        both = 100 * sum(used.get(name, 0) for name in names.VENDOR_GPUS) + used.get(names.GPU_PERCENT, 0)
        share, core, memory = (used.get(name, 0) for name in (names.GPU_RATIO, names.GPU_CORE, names.GPU_MEMORY))
        if more and (number := more.number):
            share += number * more.share
            core += number * (more.core or 0)
            memory += number * more.memory
        if installed := self.allocatable.get(names.GPU_MEMORY):
            share += -(-memory * self.gpu_percent // installed)
        return both + max(share, core)

    def free(self, resource: str) -> int:
        """A device resource that the Node does not list counts as unlimited, since the Device decides about it."""
        if (total := self.allocatable.get(resource)) is None:
            return LARGEST if self.devices and resource in names.TYPE_OF_RESOURCE else 0
        left = total - self.used.get(resource, 0)
        return left if left > 0 else 0

    def shortages(self, totals: Totals) -> dict[str, int]:
        """For each resource of which too little is free, how much would have to be freed."""
        short = ((name, amount) for name, amount in totals if self.free(name) < amount)
        return {name: self.used.get(name, 0) + amount - self.allocatable.get(name, 0) for name, amount in short}


shared_layout = lru_cache(maxsize=4096)(Layout)
shared_device_state = lru_cache(maxsize=16384)(DeviceState)
