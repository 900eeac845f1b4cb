"""What is free on each node, as an array with a row for each slot."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streams.allocation.gates import Measure
from streams.allocation.packing.size import MEMORY_UNIT, MOST
from streams.allocation.room import DeviceState, Room
from streams.model.device import RDMA, Amounts
from streams.model.koordinator import names
from streams.model.quantity import LARGEST

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

# A node's fields. Per cents count 100 for each device.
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
    IDLE_GPUS,
    HEALTHY_GPUS,
    NEEDS_SEARCH,  # counting its GPUs does not tell whether a request fits
) = range(FIELDS := 13)
WHOLE_CLAIM = 2**11

# Then, for each healthy GPU, the most that a request may ask of it; -1 where the node has no more.
_GPU_FIELDS = 3
SHARES, CORES, BYTES = (slice(FIELDS + field, None, _GPU_FIELDS) for field in range(_GPU_FIELDS))

_MOST_PERCENT = 2**15
_MOST_MEASURES = 64
_NO_GPU = (-1, -1, -1)


class Capacity:
    def __init__(self) -> None:
        self.rooms: dict[int, Room] = {}
        self.fenced: set[int] = set()
        self.needing_search: set[int] = set()
        self._width = 1  # the most healthy GPUs of any node
        self._rows: Integers = np.zeros((0, FIELDS + _GPU_FIELDS * self._width), np.int64)
        self._measured: dict[Measure, Integers] = {}
        self._unmeasured: set[int] = set()

    def grow(self, slots: int) -> None:
        self._rows = np.pad(self._rows, ((0, slots), (0, 0)))
        self._measured.clear()

    def set(self, slot: int, room: Room) -> None:
        state, allocatable = room.devices, room.allocatable
        self.clear(slot)
        self.rooms[slot] = room
        self._unmeasured.add(slot)
        if room.fences:
            self.fenced.add(slot)
        if needs_search := not state or state.layout.must_partition:
            self.needing_search.add(slot)
        healthy = len(state.layout.healthy_gpus) if state else 0
        if healthy > self._width:
            more, self._width = _GPU_FIELDS * (healthy - self._width), healthy
            self._rows = np.pad(self._rows, ((0, 0), (0, more)), constant_values=-1)
        limits, gpu_free, beside_nic, nic_free, idle = _summary(state) if state else _summary_of_totals(room)
        self._rows[slot] = (
            gpu_free,
            beside_nic,
            nic_free,
            min(MOST, room.free("cpu")),
            min(MOST, room.free("memory") // MEMORY_UNIT),
            min(_MOST_PERCENT, room.gpu_percent),
            min(MOST, allocatable.get("cpu", 0)),
            min(MOST, allocatable.get("memory", 0) // MEMORY_UNIT),
            WHOLE_CLAIM * idle // ((room.gpu_pods + 1) * (room.gpu_pods + 2)),
            WHOLE_CLAIM // (room.gpu_pods + 2),
            idle,
            healthy,
            needs_search,
            *limits,
            *_NO_GPU * (self._width - healthy),
        )

    def clear(self, slot: int) -> None:
        self.rooms.pop(slot, None)
        self.fenced.discard(slot)
        self.needing_search.discard(slot)

    def field(self, field: int) -> Integers:
        return self._rows[:, field]

    def of(self, slots: Integers) -> Integers:
        """By field and then by slot, which is the quicker way round for arithmetic."""
        return self._rows.take(slots, axis=0).T.copy()

    def measured(self, measure: Measure) -> Integers:
        if self._unmeasured:
            slots, self._unmeasured = [slot for slot in self._unmeasured if slot in self.rooms], set()
            for each, known in self._measured.items():
                known[slots] = [each.of(self.rooms[slot]) for slot in slots]
        if (amounts := self._measured.get(measure)) is None:
            if len(self._measured) >= _MOST_MEASURES:
                self._measured.clear()
            amounts = self._measured[measure] = np.zeros(len(self._rows), np.int64)
            amounts[list(self.rooms)] = [measure.of(room) for room in self.rooms.values()]
        return amounts

    def commonest_gpu_memory(self) -> int:
        """In MEMORY_UNIT."""
        sizes: Counter[int] = Counter()
        for layout, nodes in Counter(room.devices.layout for room in self.rooms.values() if room.devices).items():
            for position in layout.gpus:
                sizes[layout.units[position].capacity.memory // MEMORY_UNIT] += nodes
        return max(sizes, key=lambda size: (sizes[size], size), default=0)


class _Summary(NamedTuple):
    limits: tuple[int, ...]  # the fields of each healthy GPU in turn
    gpu_free: int
    beside_nic: int
    nic_free: int
    idle_gpus: int


@lru_cache(maxsize=16384)
def _summary(state: DeviceState) -> _Summary:
    units, free = state.layout.units, state.free
    limits: list[int] = []
    gpu_free = beside_nic = idle = 0
    for position in state.layout.healthy_gpus:
        share, _, _ = limit = _limits(free[position], units[position].capacity.memory)
        limits += limit
        gpu_free += share
        beside_nic += share if position in state.beside_nics else 0
        idle += share == 100
    nic_free = sum(max(0, min(100, free[position].share)) for position in state.layout.gpus_by_nic)
    return _Summary(tuple(limits), gpu_free, beside_nic, nic_free, idle)


def _summary_of_totals(room: Room) -> _Summary:
    gpu_free = min(_MOST_PERCENT, room.gpu_percent_free)
    nic_free = min(_MOST_PERCENT, room.free(names.SHARE_RESOURCE[RDMA]))
    return _Summary((), gpu_free, gpu_free if nic_free else 0, nic_free, gpu_free // 100)


@lru_cache(maxsize=4096)
def _limits(free: Amounts, memory: int) -> tuple[int, int, int]:
    """A request in one form of memory must also fit in the other, as `with_both_memory_forms` derives it."""
    if memory:
        share = min(free.share, (100 * (free.memory + 1) - 1) // memory)
        most_bytes = min(free.memory, (memory * (free.share + 1) - 1) // 100)
    else:
        share, most_bytes = (free.share, free.memory) if min(free.share, free.memory) >= 0 else (0, 0)
    return max(0, min(100, share)), max(0, free.core), max(0, min(LARGEST, most_bytes))
