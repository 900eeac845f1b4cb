"""The scores of all nodes for one size of pod. Only the nodes that have changed are scored again."""

from functools import cached_property

import numpy as np

from streams.allocation.cache import free_resources as fields
from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.node_table import NodeTable
from streams.allocation.claims.allocator import choose_for_claims
from streams.allocation.devices.allocator import DeviceAllocator
from streams.allocation.devices.causes import too_few
from streams.allocation.filters.cause import Cause, Rejection
from streams.allocation.scoring.known_scores import KnownScores
from streams.allocation.scoring.packing import PACKING_BITS, PREFERENCE_BITS, PackingPolicy, Scorer
from streams.allocation.scoring.size import Size
from streams.model import Alignment, Demand, DeviceRequest
from streams.model.device import GPU, RDMA
from streams.model.dra.requests import ClaimAsk
from streams.model.quantity import LARGEST

_ALIGNMENT_SHIFT = PACKING_BITS + PREFERENCE_BITS
_PACKING_ZERO = 2 ** (PACKING_BITS - 1)
_BEST_ALIGNED = np.array(((Alignment.UNKNOWN - Alignment.PCIE) << _ALIGNMENT_SHIFT) + _PACKING_ZERO, np.int64)
_FALLBACK_BITS = 4
_SLOTS_AT_ONCE = 512  # so that the intermediate arrays stay in the processor's cache
# CPU, memory or GPUs are short. On a node that passes the room filters, it must be GPUs.
_TOO_LITTLE = np.array(~0, np.int64)


class ScoreCache:
    """Pods with the same device request, claims and rounded size share one. It runs the device filters too.

    A negative score means that the devices reject the pod, and `~score` is the index of the cause. A node with any
    other score has yet to pass the room filters, since those need the pod's exact amounts.
    """

    def __init__(
        self,
        table: NodeTable,
        packing: PackingPolicy,
        known: KnownScores,
        devices: DeviceAllocator,
        request: DeviceRequest | None,
        size: Size,
        claims: tuple[ClaimAsk, ...],
    ) -> None:
        self.scores: Integers = np.zeros(table.size, np.int64)
        self._version = 0  # of the table, when the scores were last refreshed
        self._causes = [Cause("")]
        self._request, self._table, self._devices = request, table, devices
        self._claims = Demand(devices=request, claims=claims) if claims else None
        self._has_fallbacks = any(len(choices) > 1 for claim in claims for choices in claim.spec.requests)
        self._has_both = {GPU, RDMA} <= {choice.type for claim in claims for choice in claim.spec.choices()}
        self._known, self._token = known, object()  # the token stands for this cache, and does not keep it alive
        self._packing, self._size = packing, size
        devices.counters.caches_built += 1
        self._gpu = gpu = request.gpu if request else None
        # Counting the GPUs with room can reject a node if the request is countable, and accept it too if it is plain.
        self._countable = bool(gpu and gpu.number and not gpu.selector and gpu.vf_selector is None)
        # NumPy would turn each of these numbers into an array at every comparison.
        self._cpu, self._memory = np.array(size.cpu), np.array(size.memory)
        self._plain = not request or request.is_plain

    @cached_property
    def _scorer(self) -> Scorer:
        """A pod that fits nowhere needs none."""
        return self._packing.scorer(self._size)

    def refresh(self) -> None:
        table = self._table
        if self._version == table.version:
            return
        (stale,) = table.changed_since(self._version).nonzero()
        # Where no search is needed, scoring all nodes at once is quicker than finding those that are alike.
        looks_up = table.free.states.recur and not (self._plain and not self._version)
        looks_up &= not self._claims  # A node's state leaves out its ResourceSlices.
        self._version = table.version
        self._devices.counters.nodes_scored += len(stale)
        for first in range(0, len(stale), _SLOTS_AT_ONCE):
            slots = stale[first : first + _SLOTS_AT_ONCE]
            scores = self._known.look_up(self._token, slots, self._score) if looks_up else self._score(slots)
            self.scores[slots] = scores

    def alignment(self, slot: int) -> int:
        return Alignment.UNKNOWN - (self.scores.item(slot) >> _ALIGNMENT_SHIFT)

    def correct(self, slot: int, truth: Alignment | Cause) -> None:
        """Replaces what a well-planned label promised with what the device search found."""
        code = self._encode(truth)
        self.scores[slot] = code if code < 0 else code | int(self.scores[slot]) % 2**PACKING_BITS

    def rejections(self, among: Mask) -> list[Rejection]:
        """The device filter's causes on these nodes, which must have passed the room filters. A mask may be empty."""
        found = [(cause, among & (self.scores == ~code)) for code, cause in enumerate(self._causes) if code]
        if self._gpu and self._countable:
            (_, healthy_gpus, gpu_percent), number = self._table.free.gpu_counts(), self._gpu.number or 1
            short = among & (self.scores == _TOO_LITTLE)
            installed = short & (gpu_percent >= min(LARGEST, 100 * number))
            healthy = short & (healthy_gpus >= number)
            stages = ("installed", short ^ installed), ("healthy", installed ^ healthy), ("free", healthy)
            found += [(too_few(GPU, stage), nodes) for stage, nodes in stages]
        return found

    def rejected_for(self, summary: Cause, among: Mask | None) -> list[Rejection]:
        """The nodes that have this cause, for each of its details that has ever come up."""
        codes = ((cause, self.scores == ~code) for code, cause in enumerate(self._causes) if cause.summary == summary)
        return [(cause, nodes if among is None else nodes & among) for cause, nodes in codes]

    def _score(self, slots: Integers) -> Integers:
        free, gpu = self._table.free, self._gpu
        nodes = free.of(slots)
        possible = (nodes[fields.CPU_FREE] >= self._cpu) & (nodes[fields.MEMORY_FREE] >= self._memory)
        # On some nodes counting GPUs proves nothing, so those are searched even if the count is short.
        searched = possible & nodes[fields.NEEDS_SEARCH] if free.needing_search else None
        fitting = None
        if gpu:
            fitting = nodes[fields.SHARES] >= gpu.share if gpu.share else nodes[fields.BYTES] >= gpu.memory
            if gpu.core:
                fitting &= nodes[fields.CORES] >= gpu.core
            if self._countable:
                possible &= np.logical_or.reduce(fitting) if gpu.number == 1 else np.add.reduce(fitting) >= gpu.number
        if not self._plain:
            searched = possible if searched is None else searched | possible
        if searched is None and not np.count_nonzero(possible):
            return _TOO_LITTLE.repeat(len(slots))
        packing = self._scorer(slots, nodes, fitting)
        scores = np.where(possible, packing + _BEST_ALIGNED, _TOO_LITTLE)
        if searched is not None and len(indices := searched.nonzero()[0]):
            scores[indices] = self._search(slots[indices], packing[indices])
        if self._claims:
            pairs = zip(slots.tolist(), scores.tolist(), strict=True)
            scores = np.array([self._with_claims(self._claims, *pair) for pair in pairs], np.int64)
        return scores

    def _with_claims(self, demand: Demand, slot: int, score: int) -> int:
        if score < 0:
            return score
        if isinstance(choice := choose_for_claims(self._table.free.rooms[slot], demand), Cause):
            return self._encode(choice)
        # A fallback that leaves out the NIC must not count as better aligned than a choice that has one.
        unaligned = Alignment.UNKNOWN if self._has_both and choice.fallbacks else Alignment.PCIE
        level = Alignment[choice.alignment.upper()] if choice.alignment else unaligned
        packing: int = score % 2**PACKING_BITS
        if self._has_fallbacks:  # The earlier choices of `firstAvailable` count before packing.
            earliness = max(0, 2**_FALLBACK_BITS - 1 - choice.fallbacks)
            packing = (earliness << PACKING_BITS | packing) >> _FALLBACK_BITS
        return min(score >> PACKING_BITS << PACKING_BITS, self._encode(level)) | packing

    def _search(self, slots: Integers, packing: Integers) -> Integers:
        rooms = self._table.free.rooms
        states = [rooms[slot].devices for slot in slots.tolist()]
        by_state = {state: self._encode(self._devices.filter(state, self._request)) for state in dict.fromkeys(states)}
        codes = np.array([by_state[state] for state in states], np.int64)
        return np.where(codes < 0, codes, codes + _PACKING_ZERO + packing)

    def _encode(self, verdict: Alignment | Cause) -> int:
        if isinstance(verdict, Alignment):
            return (Alignment.UNKNOWN - verdict) << _ALIGNMENT_SHIFT
        if verdict not in self._causes:
            self._causes.append(verdict)
        return ~self._causes.index(verdict)
