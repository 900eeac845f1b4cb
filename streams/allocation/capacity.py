"""What is free on each node, as arrays with a row for each slot."""

from collections import Counter
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from streams.allocation.gates import Measure
from streams.allocation.packing.size import MEMORY_UNIT, MOST
from streams.allocation.room import DeviceState, Room
from streams.model import names
from streams.model.device import Amounts
from streams.model.quantity import LARGEST

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

# The fields of `Capacity.nodes`. Per cents count 100 for each device.
(
    GPU_FREE,
    BESIDE_NIC,  # the part of that which is beside a NIC with room
    NIC_FREE,
    CPU_FREE,
    MEMORY_FREE,
    GPU_TOTAL,
    CPU_TOTAL,
    MEMORY_TOTAL,
    CLAIM_OF_A_POD,  # how much `idle GPUs / (1 + GPU pods)` falls with one more pod
    CLAIM_OF_A_GPU,  # and further, with each idle GPU that the pod takes
    HEALTHY_GPUS,
    NEEDS_SEARCH,  # counting its GPUs does not tell whether a request fits
) = range(FIELDS := 12)
WHOLE_CLAIM = 2**11

# The fields of `Capacity.gpus`: the most that a request may ask of each healthy GPU, or -1 if there is none.
SHARE, CORE, BYTES = range(3)

_MOST_PERCENT = 2**15
_MOST_MEASURES = 64
_NO_GPU = (-1, -1, -1)


class Capacity:
    def __init__(self) -> None:
        self.rooms: dict[int, Room] = {}
        self.fenced: set[int] = set()
        self.nodes: Integers = np.zeros((0, FIELDS), np.int64)
        self.gpus: Integers = np.zeros((0, 3, 1), np.int64)  # by slot, field and GPU
        self._measured: dict[Measure, Integers] = {}

    def grow(self, slots: int) -> None:
        self.nodes = np.pad(self.nodes, ((0, slots), (0, 0)))
        self.gpus = np.pad(self.gpus, ((0, slots), (0, 0), (0, 0)))
        self._measured.clear()

    def set(self, slot: int, room: Room) -> None:
        self.rooms[slot] = room
        (self.fenced.add if room.fences else self.fenced.discard)(slot)
        for measure, amounts in self._measured.items():
            amounts[slot] = measure.of(room)
        state, width = room.devices, self.gpus.shape[2]
        if state and len(state.layout.healthy_gpus) > width:
            more, width = len(state.layout.healthy_gpus) - width, len(state.layout.healthy_gpus)
            self.gpus = np.pad(self.gpus, ((0, 0), (0, 0), (0, more)), constant_values=-1)
        if state:
            limits, gpu_free, beside_nic, nic_free, idle = _summary(state, width)
            self.gpus[slot] = limits
        else:
            gpu_free = beside_nic = min(_MOST_PERCENT, room.gpu_percent_free)
            nic_free, idle = min(_MOST_PERCENT, room.free(names.SHARE_RESOURCE[names.RDMA])), gpu_free // 100
            beside_nic = beside_nic if nic_free else 0
            self.gpus[slot] = -1
        cpu, memory = room.allocatable.get("cpu", 0), room.allocatable.get("memory", 0)
        self.nodes[slot] = (
            gpu_free,
            beside_nic,
            nic_free,
            min(MOST, room.free("cpu")),
            min(MOST, room.free("memory") // MEMORY_UNIT),
            min(_MOST_PERCENT, room.gpu_percent),
            min(MOST, cpu),
            min(MOST, memory // MEMORY_UNIT),
            WHOLE_CLAIM * idle // ((room.gpu_pods + 1) * (room.gpu_pods + 2)),
            WHOLE_CLAIM // (room.gpu_pods + 2),
            len(state.layout.healthy_gpus) if state else 0,
            not state or state.layout.must_partition,
        )

    def clear(self, slot: int) -> None:
        del self.rooms[slot]
        self.fenced.discard(slot)

    def of(self, slots: Integers) -> tuple[Integers, Integers]:
        """Their parts of `nodes` and `gpus`, with the slot last, which is the quicker way round for arithmetic."""
        return self.nodes.take(slots, axis=0).T.copy(), self.gpus.take(slots, axis=0).transpose(1, 2, 0).copy()

    def measured(self, measure: Measure) -> Integers:
        """It is kept up to date from its first use."""
        if (amounts := self._measured.get(measure)) is None:
            if len(self._measured) >= _MOST_MEASURES:
                self._measured.clear()
            amounts = self._measured[measure] = np.zeros(len(self.nodes), np.int64)
            amounts[list(self.rooms)] = [measure.of(room) for room in self.rooms.values()]
        return amounts

    def commonest_gpu_memory(self) -> int:
        """In MEMORY_UNIT."""
        sizes: Counter[int] = Counter()
        for layout, nodes in Counter(room.devices.layout for room in self.rooms.values() if room.devices).items():
            for position in layout.gpus:
                sizes[layout.units[position].capacity.memory // MEMORY_UNIT] += nodes
        return max(sizes, key=lambda size: (sizes[size], size), default=0)


@lru_cache(maxsize=16384)
def _summary(state: DeviceState, width: int) -> tuple[Integers, int, int, int, int]:
    """Its part of `Capacity.gpus`, then GPU_FREE, BESIDE_NIC, NIC_FREE and the number of idle GPUs."""
    units, free, limits = state.layout.units, state.free, []
    gpu_free = beside_nic = idle = 0
    for position in state.layout.healthy_gpus:
        limits.append(limit := _limits(free[position], units[position].capacity.memory))
        gpu_free += limit[SHARE]
        beside_nic += limit[SHARE] if position in state.beside_nics else 0
        idle += limit[SHARE] == 100
    nic_free = sum(max(0, min(100, free[position].share)) for position in state.layout.gpus_by_nic)
    return np.array(limits + [_NO_GPU] * (width - len(limits)), np.int64).T, gpu_free, beside_nic, nic_free, idle


@lru_cache(maxsize=4096)
def _limits(free: Amounts, memory: int) -> tuple[int, int, int]:
    """A request in one form of memory must also fit in the other, as `with_both_memory_forms` derives it."""
    if memory:
        share = min(free.share, (100 * (free.memory + 1) - 1) // memory)
        most_bytes = min(free.memory, (memory * (free.share + 1) - 1) // 100)
    else:
        share, most_bytes = (free.share, free.memory) if min(free.share, free.memory) >= 0 else (0, 0)
    return max(0, min(100, share)), max(0, free.core), max(0, min(LARGEST, most_bytes))
