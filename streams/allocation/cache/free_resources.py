"""What is free on every node, as one array, so that many nodes can be filtered and scored at once."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streams.allocation.cache.arrays import Integers
from streams.allocation.cache.node_states import NodeStates
from streams.allocation.cache.room import DeviceState, Room
from streams.model import Amounts, DeviceAsk
from streams.model.device import RDMA
from streams.model.koordinator import names
from streams.model.quantity import LARGEST

# Each node has a row with these fields. A percentage counts 100 for each device.
(
    GPU_FREE,
    BESIDE_NIC,  # the part of GPU_FREE that is beside a NIC with room
    NIC_FREE,
    CPU_FREE,
    MEMORY_FREE,
    GPU_TOTAL,
    CPU_TOTAL,
    MEMORY_TOTAL,
    # `idle GPUs / (1 + GPU pods)` measures how whole a node is. These two say how much a new pod lowers that.
    WHOLENESS_PER_POD,
    WHOLENESS_PER_GPU,  # for each idle GPU that the pod takes
    IDLE_GPUS,
    HEALTHY_GPUS,
    NEEDS_SEARCH,  # 1 if counting the node's GPUs does not tell whether a request fits
) = range(FIELDS := 13)
WHOLENESS_SCALE = 2**11
# Three more fields follow for each healthy GPU, with the most that a request may ask of it. The padding is -1.
_GPU_FIELDS = 3
SHARES, CORES, BYTES = (slice(FIELDS + field, None, _GPU_FIELDS) for field in range(_GPU_FIELDS))
_NO_GPU = (-1, -1, -1)

MEMORY_UNIT = 2**20
MOST_AMOUNT = 2**36  # larger amounts are cut to this, so that no score overflows
_MOST_PERCENT = 2**15
_MOST_MEASURES = 64

# Reads one number from a node's room. The second argument says which, such as the name of a resource.
Measure = Callable[[Room, Any], int]


class FreeResources:
    def __init__(self) -> None:
        self.rooms: dict[int, Room] = {}  # by slot
        self.irregular: set[int] = set()  # those with a fence, or with several names for their GPUs
        self.needing_search: set[int] = set()
        self.states = NodeStates()  # a state is a row, with what is free on each device
        self._width = 1  # the most healthy GPUs that any node has
        self._rows: Integers = np.zeros((0, FIELDS + _GPU_FIELDS * self._width), np.int64)
        self._measured: dict[tuple[Measure, Hashable], Integers] = {}
        self._unmeasured: set[int] = set()  # the slots that changed since `_measured` was brought up to date

    def grow(self, slots: int) -> None:
        self._rows = np.pad(self._rows, ((0, slots), (0, 0)))
        self._measured.clear()

    def set(self, slot: int, room: Room) -> None:
        state, allocatable = room.devices, room.allocatable
        self.clear(slot)
        self.rooms[slot] = room
        self._unmeasured.add(slot)
        if room.fences or room.has_gpu_aliases:
            self.irregular.add(slot)
        if needs_search := not state or state.layout.must_partition:
            self.needing_search.add(slot)
        healthy = len(state.layout.healthy_gpus) if state else 0
        if healthy > self._width:
            more, self._width = _GPU_FIELDS * (healthy - self._width), healthy
            self._rows = np.pad(self._rows, ((0, 0), (0, more)), constant_values=-1)
        by_device = state and (state.layout.gpus or not room.physical_percent)
        limits, gpu_free, beside_nic, nic_free, idle = (
            _device_fields(state) if state and by_device else _fields_by_totals(room)
        )
        self._rows[slot] = row = (
            *(gpu_free, beside_nic, nic_free),
            min(MOST_AMOUNT, room.free("cpu")),
            min(MOST_AMOUNT, room.free("memory") // MEMORY_UNIT),
            min(_MOST_PERCENT, room.physical_percent),
            min(MOST_AMOUNT, allocatable.get("cpu", 0)),
            min(MOST_AMOUNT, allocatable.get("memory", 0) // MEMORY_UNIT),
            WHOLENESS_SCALE * idle // ((room.gpu_pods + 1) * (room.gpu_pods + 2)),
            WHOLENESS_SCALE // (room.gpu_pods + 2),
            *(idle, healthy, needs_search),
            *limits,
            *_NO_GPU * (self._width - healthy),
        )
        self.states.note(slot, (row, state))

    def clear(self, slot: int) -> None:
        self.rooms.pop(slot, None)
        self.irregular.discard(slot)
        self.needing_search.discard(slot)

    def field(self, field: int) -> Integers:
        return self._rows[:, field]

    def of(self, slots: Integers) -> Integers:
        """The rows of these nodes, indexed by field and then by node, which makes the arithmetic quicker."""
        return self._rows.take(slots, axis=0).T.copy()

    def gpu_counts(self) -> tuple[Integers, Integers, Integers]:
        """Each node's idle GPUs, its healthy GPUs, and all its GPUs as a percentage."""
        return self.field(IDLE_GPUS), self.field(HEALTHY_GPUS), self.field(GPU_TOTAL)

    def gpu_percent_to_give(self) -> Integers:
        """No less than what requests could still get on each node, where a time slice counts as a GPU."""
        return np.maximum(self.field(GPU_FREE), self.measured(_gpu_percent_free, None))

    def on_each_gpu(self, ask: DeviceAsk) -> tuple[Integers, int]:
        """What is free, by GPU and then by slot, and what `ask` needs of one GPU. Both are in per cent or in bytes."""
        return (self._rows[:, SHARES].T, ask.share) if ask.share else (self._rows[:, BYTES].T, ask.memory)

    def amounts(self, resource: str) -> Integers:
        return self.measured(Room.free, resource)

    def measured(self, measure: Measure, subject: Hashable) -> Integers:
        """`measure(room, subject)` for every node. Only the nodes that changed are measured again."""
        if self._unmeasured:
            slots, self._unmeasured = [slot for slot in self._unmeasured if slot in self.rooms], set()
            for (function, argument), known in self._measured.items():
                known[slots] = [function(self.rooms[slot], argument) for slot in slots]
        if (amounts := self._measured.get((measure, subject))) is None:
            if len(self._measured) >= _MOST_MEASURES:
                self._measured.clear()
            amounts = self._measured[measure, subject] = np.zeros(len(self._rows), np.int64)
            amounts[list(self.rooms)] = [measure(room, subject) for room in self.rooms.values()]
        return amounts

    def has_node_without_gpus(self) -> bool:
        return not all(room.physical_percent for room in self.rooms.values())

    def commonest_gpu_memory(self) -> int:
        """The memory size that most of the cluster's GPUs have, in MEMORY_UNIT."""
        sizes: Counter[int] = Counter()
        for layout, nodes in Counter(room.devices.layout for room in self.rooms.values() if room.devices).items():
            for position in layout.gpus:
                sizes[layout.infos[position].capacity.memory // MEMORY_UNIT] += nodes
        return max(sizes, key=lambda size: (sizes[size], size), default=0)


class _DeviceFields(NamedTuple):
    limits: tuple[int, ...]  # the three fields of each healthy GPU in turn
    gpu_free: int
    beside_nic: int
    nic_free: int
    idle_gpus: int


@lru_cache(maxsize=16384)
def _device_fields(state: DeviceState) -> _DeviceFields:
    infos, free = state.layout.infos, state.free
    limits: list[int] = []
    gpu_free = beside_nic = idle = 0
    for position in state.layout.healthy_gpus:
        share, _, _ = limit = _limits(free[position], infos[position].capacity.memory)
        limits += limit
        gpu_free += share
        beside_nic += share if position in state.beside_nics else 0
        idle += share == 100
    nic_free = sum(max(0, min(100, free[position].share)) for position in state.layout.gpus_by_nic)
    return _DeviceFields(tuple(limits), gpu_free, beside_nic, nic_free, idle)


def _gpu_percent_free(room: Room, _: None) -> int:
    return min(MOST_AMOUNT, room.gpu_percent_free)


def _fields_by_totals(room: Room) -> _DeviceFields:
    """The same fields for a node whose accelerators no Device lists. Of a device plugin's we know only totals."""
    if room.claimable and room.has_gpus_to_claim and not room.claimable.stock.closed:
        free_by_card, _, beside_nic, nic_free = room.claimable.figures
        gpu_free = min(_MOST_PERCENT, room.physical_percent, sum(free_by_card))
        return _DeviceFields(
            (), gpu_free, min(gpu_free, beside_nic), min(_MOST_PERCENT, nic_free), free_by_card.count(100)
        )
    gpu_free = min(_MOST_PERCENT, room.physical_percent_free)
    of_plugins = 100 * sum(map(room.free, room.inventory.nics))
    nic_free = min(_MOST_PERCENT, room.free(names.SHARE_RESOURCE[RDMA]) + of_plugins)
    return _DeviceFields((), gpu_free, gpu_free if nic_free else 0, nic_free, gpu_free // 100)


@lru_cache(maxsize=4096)
def _limits(free: Amounts, memory: int) -> tuple[int, int, int]:
    """The largest share, core and bytes that fit. A request for a share must also fit in bytes, and the reverse."""
    if memory:
        share = min(free.share, (100 * (free.memory + 1) - 1) // memory)
        most_bytes = min(free.memory, (memory * (free.share + 1) - 1) // 100)
    else:
        share, most_bytes = (free.share, free.memory) if min(free.share, free.memory) >= 0 else (0, 0)
    return max(0, min(100, share)), max(0, free.core), max(0, min(LARGEST, most_bytes))
