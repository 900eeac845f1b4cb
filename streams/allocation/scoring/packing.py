"""What a packing policy is. It scores many nodes at once, in integers so that all machines agree. Higher is better."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.free_resources import CPU_FREE, CPU_TOTAL, MEMORY_FREE, MEMORY_TOTAL
from streams.allocation.cache.node_table import NodeTable
from streams.allocation.devices.candidates import FULLEST_FIRST
from streams.allocation.scoring.mix import Mix
from streams.allocation.scoring.size import Size

# A node's rank is one integer. From its top bits down, it holds the alignment, the node scores and the packing score.
PREFERENCE_BITS = 24
PACKING_BITS = 36  # including the sign
# A packing score may combine several criteria, each in a part of this many bits.
PART_BITS = 12
PART_TOP = (1 << PART_BITS) - 1

# The arguments are the slots to score, their fields from `FreeResources.of`, and which of their GPUs the pod fits on.
# The last is None for a pod that asks for no GPU that a Device could list.
Scorer = Callable[[Integers, Integers, Mask | None], Integers]


class PackingPolicy(ABC):
    aim: str  # completes "It packs better (NAME ...)" in an explanation
    learns = False  # if True, it is made anew whenever the learned mix of pods is revised
    preference = FULLEST_FIRST  # which devices to take, once the node is chosen

    def __init__(self, mix: Mix, table: NodeTable) -> None:
        self._mix, self._table = mix, table

    @abstractmethod
    def scorer(self, size: Size) -> Scorer: ...

    def node_classes(self) -> Sequence[int]:
        """A number for each slot, which stands for all that a scorer reads of a node besides its fields.

        It is empty if there is nothing. A number must keep its meaning when nodes change.
        """
        return ()


def host_left(nodes: Integers, size: Size) -> Integers:
    """The fractions of CPU and of memory that the pod would leave, added up to at most PART_TOP."""
    left = np.maximum(0, nodes[CPU_FREE : MEMORY_FREE + 1] - np.array((size.cpu, size.memory))[:, None])
    fractions = PART_TOP // 2 * left // np.maximum(1, nodes[CPU_TOTAL : MEMORY_TOTAL + 1])
    summed: Integers = fractions[0] + fractions[1]
    return summed
