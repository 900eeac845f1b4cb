"""The scores of every node for one request, of which only those of nodes that changed are worked out again."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streams.allocation import capacity, causes
from streams.allocation.admission import PREFERENCE_BITS
from streams.allocation.capacity import Integers, Mask
from streams.allocation.filters import Filter, is_plain
from streams.allocation.gates import port_objection
from streams.allocation.node_table import NodeTable
from streams.allocation.packing.scores import PACKING_BITS, Packing
from streams.allocation.packing.size import Size, size_of
from streams.allocation.search.alignment import Alignment
from streams.model.device import GPU
from streams.model.pod import Demand
from streams.model.quantity import LARGEST

_ALIGNMENT_SHIFT = PACKING_BITS + PREFERENCE_BITS
_PACKING_ZERO = 2 ** (PACKING_BITS - 1)
_BEST_ALIGNED = np.int64(((Alignment.UNKNOWN - Alignment.PCIE) << _ALIGNMENT_SHIFT) + _PACKING_ZERO)
_SLOTS_AT_ONCE = 512  # so that the arrays in between stay in the processor's cache
_TOO_LITTLE = np.int64(~0)  # of CPU, memory or GPUs; on a node that passes the gates, it is GPUs


class Request(NamedTuple):
    """What the pods that share a column have in common. Their exact totals are for the gates."""

    demand: Demand
    size: Size


@lru_cache(maxsize=4096)
def request_of(demand: Demand) -> Request:
    return Request(Demand((), demand.ports, demand.devices), size_of(demand))


class Column:
    """A score holds, from its top bits down: alignment, a gap for preferences, and packing.

    A negative score is a refusal, and its complement is the index of the cause. A node with any other
    score has yet to pass the gates.
    """

    def __init__(self, table: NodeTable, packing: Packing, devices: Filter, request: Request) -> None:
        self.scores: Integers = np.zeros(len(table.versions), np.int64)
        self._version = 0  # of the table, when it was last refreshed
        self._causes = [""]
        self._demand, self._table, self._filter = request.demand, table, devices
        self._scorer = packing.scorer(request.size)
        self._least_cpu, self._least_memory = request.size.cpu, request.size.memory
        asked, ports = request.demand.devices, request.demand.ports
        self._gpu = gpu = asked.gpu if asked else None
        self._countable = bool(gpu and gpu.number and not gpu.selector and gpu.vf_selector is None and not ports)
        self._plain = not ports and (not asked or is_plain(asked))

    def refresh(self) -> None:
        table = self._table
        if self._version != table.version:
            (stale,) = (table.versions > self._version).nonzero()
            self._version = table.version
            self._filter.counters.nodes_scored += len(stale)
            for first in range(0, len(stale), _SLOTS_AT_ONCE):
                self._score(stale[first : first + _SLOTS_AT_ONCE])

    def alignment(self, slot: int) -> int:
        return Alignment.UNKNOWN - (int(self.scores[slot]) >> _ALIGNMENT_SHIFT)

    def correct(self, slot: int, truth: Alignment | str) -> None:
        code = self._encode(truth)
        self.scores[slot] = code if code < 0 else code | int(self.scores[slot]) % 2**PACKING_BITS

    def refusals(self, among: Mask) -> list[tuple[str, Mask]]:
        """Each cause with its nodes, which may be none. `among` have passed the gates."""
        found = [(cause, among & (self.scores == ~code)) for code, cause in enumerate(self._causes) if code]
        if self._gpu and self._countable:
            free, number = self._table.capacity, self._gpu.number or 1
            short = among & (self.scores == _TOO_LITTLE)
            installed = short & (free.field(capacity.GPU_TOTAL) >= min(LARGEST, 100 * number))
            healthy = short & (free.field(capacity.HEALTHY_GPUS) >= number)
            stages = ("installed", short ^ installed), ("healthy", installed ^ healthy), ("free", healthy)
            found += [(causes.too_few(GPU, stage), nodes) for stage, nodes in stages]
        return found

    def _score(self, slots: Integers) -> None:
        free, gpu = self._table.capacity, self._gpu
        nodes = free.of(slots)
        possible = (nodes[capacity.CPU_FREE] >= self._least_cpu) & (nodes[capacity.MEMORY_FREE] >= self._least_memory)
        # Where counting GPUs cannot refuse a node, it is searched even if the count is short.
        searched = possible & nodes[capacity.NEEDS_SEARCH] if free.needing_search else None
        fitting = None
        if gpu:
            fitting = nodes[capacity.SHARES] >= gpu.share if gpu.share else nodes[capacity.BYTES] >= gpu.memory
            if gpu.core:
                fitting &= nodes[capacity.CORES] >= gpu.core
            if self._countable:
                possible &= np.logical_or.reduce(fitting) if gpu.number == 1 else np.add.reduce(fitting) >= gpu.number
        if not self._plain:
            searched = possible if searched is None else searched | possible
        if searched is None and not np.count_nonzero(possible):
            self.scores[slots] = _TOO_LITTLE
            return
        packing = self._scorer(slots, nodes, fitting)
        scores = np.where(possible, packing + _BEST_ALIGNED, _TOO_LITTLE)
        if searched is not None and len(indices := searched.nonzero()[0]):
            scores[indices] = self._searched(slots[indices], packing[indices])
        self.scores[slots] = scores

    def _searched(self, slots: Integers, packing: Integers) -> Integers:
        demand, all_rooms = self._demand, self._table.capacity.rooms
        rooms = [all_rooms[slot] for slot in slots.tolist()]
        states = dict.fromkeys(room.devices for room in rooms)
        by_state = {state: self._encode(self._filter.offer(state, demand.devices)) for state in states}
        codes = np.array([by_state[room.devices] for room in rooms], np.int64)
        if demand.ports:
            taken = [index for index, room in enumerate(rooms) if room.ports and port_objection(room, demand)]
            codes[taken] = self._encode(causes.HOST_PORT)
        return np.where(codes < 0, codes, codes + _PACKING_ZERO + packing)

    def _encode(self, verdict: Alignment | str) -> int:
        if isinstance(verdict, Alignment):
            return (Alignment.UNKNOWN - verdict) << _ALIGNMENT_SHIFT
        if verdict not in self._causes:
            self._causes.append(verdict)
        return ~self._causes.index(verdict)
