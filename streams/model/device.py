"""The GPUs, NICs and FPGAs of one node, and what a pod has of them."""

from typing import NamedTuple

GPU, RDMA, FPGA = "gpu", "rdma", "fpga"
DEVICE_TYPES = (GPU, RDMA, FPGA)
MAX_DEVICES = 256
Labels = tuple[tuple[str, str], ...]


class Amounts(NamedTuple):
    share: int  # a GPU's memory ratio, or the per cent of a NIC or FPGA
    core: int = 0
    memory: int = 0

    def fit_in(self, free: "Amounts") -> bool:
        return self.share <= free.share and self.memory <= free.memory and self.core <= max(0, free.core)


class DeviceInfo(NamedTuple):
    """One device without its UUID and addresses, so that servers of one model compare equal."""

    type: str
    minor: int
    healthy: bool
    numa: int | None
    pcie: str | None
    capacity: Amounts
    labels: Labels
    vf_groups: tuple[Labels, ...]


class Vf(NamedTuple):
    bus_id: str
    minor: int


class DeviceIdentity(NamedTuple):
    id: str
    vf_groups: tuple[tuple[Vf, ...], ...]  # each sorted by bus ID


class Partition(NamedTuple):
    minors: frozenset[int]
    score: int
    bandwidth: int


class Device(NamedTuple):
    infos: tuple[DeviceInfo, ...] = ()
    identities: tuple[DeviceIdentity, ...] = ()
    partitions: tuple[Partition, ...] | None = None  # None if the Device has no partition table
    honors_partitions: bool = False
    well_planned: str = ""
    vendor: str = ""  # of its GPUs, if its label says
    error: str = ""  # why it could not be read


def with_both_memory_forms(taken: Amounts, info: DeviceInfo) -> Amounts:
    """A GPU's memory is counted as a ratio and in bytes; this derives the one that is missing."""
    total = info.capacity.memory
    if not total or (taken.share and taken.memory):
        return taken
    if taken.memory:
        return Amounts(100 * taken.memory // total, taken.core, taken.memory)
    return Amounts(taken.share, taken.core, total * taken.share // 100)


class DeviceAllocation(NamedTuple):
    type: str
    minor: int
    amounts: Amounts
    vfs: tuple[str, ...]
