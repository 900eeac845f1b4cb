"""What we know of the drivers: whose devices are GPUs or NICs, and where in the node those are."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from streams.model.device import FPGA, GPU, RDMA
from streams.model.dra.attributes import DeviceFacts

PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
COMPUTE_DOMAIN = "compute-domain"  # the start of the names of NVIDIA's driver and of its classes
NVLINK_CLIQUE = "nvidia.com/gpu.clique"  # a node label

# Anyone may write a driver, so the words in its name decide. The first that matches applies.
_TYPES = (
    (RDMA, re.compile(r"dra\.net|(?<![a-z])(dranet|net|network|networking|nic|rdma|sriov\w*|efa)(?![a-z])")),
    (GPU, re.compile(r"(?<![a-z])(v?gpu|mig|tpu|npu|neuron|gaudi|habana)(?![a-z])")),
    (FPGA, re.compile("fpga")),
)
_NUMA_NODES = ("resource.kubernetes.io/numaNode", "dra.net/numaNode", "gpu.nvidia.com/numa")
_PARENTS = ("gpu.nvidia.com/parentUUID", "gpu.amd.com/parentPciID")
_DRIVER_TEST = re.compile(r"""device\.driver\s*==\s*['"]([^'"]+)""")
_MIG = re.compile(r"(?<![a-z])mig(?![a-z])")
_MIG_PROFILE = re.compile(r"([1-7])g\.[0-9]+gb")
_MIG_SLICES = 7
_USUAL_SHARE = 50


class DevicePlace(NamedTuple):
    """Where a device is. A node's devices are told apart by these, and not by their names."""

    type: str  # "" if it is neither a GPU, a NIC nor an FPGA; such a device has no bearing on alignment
    pcie: str | None
    numa: int | None


@lru_cache(maxsize=1024)
def type_named(name: str) -> str:
    """The type of a driver's devices, or of a class's."""
    return next((type_ for type_, words in _TYPES if words.search(name.lower())), "")


def placement_of(device: DeviceFacts) -> DevicePlace:
    root = device.value(PCIE_ROOT)
    numas = (each[0] if isinstance(each, tuple) and len(each) == 1 else each for each in map(device.value, _NUMA_NODES))
    # Linux reports -1 where the firmware does not say.
    numa = next((each for each in numas if type(each) is int and each >= 0), None)
    return DevicePlace(type_named(device.driver), root if isinstance(root, str) else None, numa)


def parent_of(device: DeviceFacts) -> object:
    """What the partitions of one GPU have in common. It is None for a whole GPU."""
    return next(filter(None, map(device.value, _PARENTS)), None)


def likely_demand(class_name: str, selectors: Iterable[str], is_share: bool) -> tuple[str, int]:
    """The type of the devices that a request is for, and the per cent of a physical one that each will be.

    It is read from the words of the request, since it is needed before a node is chosen. Packing and quotas go by it.
    """
    words = " ".join(selectors)
    type_ = next(filter(None, map(type_named, (*_DRIVER_TEST.findall(words), class_name))), "")
    if type_ == GPU and _MIG.search(f"{class_name} {words}"):
        return GPU, 100 * int(profile[1] if (profile := _MIG_PROFILE.search(words)) else 1) // _MIG_SLICES
    return type_, _USUAL_SHARE if is_share else 100


def is_of_whole_gpus(class_name: str) -> bool:
    return type_named(class_name) == GPU and not _MIG.search(class_name)
