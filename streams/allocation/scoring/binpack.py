"""`packing: binpack` prefers the fullest GPU, and then the fullest node."""

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.free_resources import GPU_FREE, SHARES
from streams.allocation.scoring.packing import PART_BITS, PART_TOP, PackingPolicy, Scorer, host_left
from streams.allocation.scoring.size import Size


class Binpack(PackingPolicy):
    aim = "prefers the fuller node"

    def scorer(self, size: Size) -> Scorer:
        def score(_: Integers, nodes: Integers, fitting: Mask | None) -> Integers:
            # A share joins a GPU that is in use before it takes an idle one. A pod without GPUs goes where the fewest
            # GPUs are free, so that the CPUs it takes strand the fewest.
            least_free = 100 if fitting is None else np.minimum.reduce(np.where(fitting, nodes[SHARES], 100))
            few_gpus = np.maximum(0, PART_TOP - nodes[GPU_FREE] // 2)
            scores: Integers = ((100 - least_free) << PART_BITS | few_gpus) << PART_BITS
            return scores | PART_TOP - host_left(nodes, size)

        return score
