"""The packing policies. Each scores many nodes at once, in integers so that machines agree; higher is better."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from streams.allocation import capacity
from streams.allocation.capacity import Integers, Mask
from streams.allocation.packing.size import Size
from streams.allocation.search.candidates import Taste

PACKING_BITS = 36  # with the sign

_FIELD_BITS = 12
_FIELD_TOP = (1 << _FIELD_BITS) - 1

# Given slots, their fields in `Capacity`, and for a pod with GPUs which of theirs fit.
Scorer = Callable[[Integers, Integers, Mask | None], Integers]


class Packing(Protocol):
    taste: Taste

    def scorer(self, size: Size) -> Scorer: ...


class Binpack:
    taste = Taste()

    def scorer(self, size: Size) -> Scorer:
        def score(_: Integers, nodes: Integers, fitting: Mask | None) -> Integers:
            # A share joins a GPU that is in use before it opens one. A pod without GPUs goes where the fewest
            # are free, so that its CPUs strand the fewest.
            least_free = 100 if fitting is None else np.minimum.reduce(np.where(fitting, nodes[capacity.SHARES], 100))
            few_gpus = np.maximum(0, _FIELD_TOP - nodes[capacity.GPU_FREE] // 2)
            scores: Integers = ((100 - least_free) << _FIELD_BITS | few_gpus) << _FIELD_BITS
            return scores | _FIELD_TOP - host_left(nodes, size)

        return score


class Spread:
    taste = Taste(spread=True)

    def scorer(self, size: Size) -> Scorer:
        def score(_: Integers, nodes: Integers, __: Mask | None) -> Integers:
            free_gpus: Integers = _FIELD_TOP * nodes[capacity.GPU_FREE] // np.maximum(1, nodes[capacity.GPU_TOTAL])
            return (free_gpus << _FIELD_BITS) * bool(size.gpus) | host_left(nodes, size)

        return score


def host_left(nodes: Integers, size: Size) -> Integers:
    """The fractions of CPU and memory that would be left, each out of half a field."""
    left = np.maximum(0, nodes[[capacity.CPU_FREE, capacity.MEMORY_FREE]] - [[size.cpu], [size.memory]])
    fractions: Integers = _FIELD_TOP // 2 * left // np.maximum(1, nodes[[capacity.CPU_TOTAL, capacity.MEMORY_TOTAL]])
    both: Integers = fractions[0] + fractions[1]
    return both
