"""`packing: spread` prefers the node with the largest part of its GPUs free, and then the emptiest GPU."""

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.free_resources import GPU_FREE, GPU_TOTAL
from streams.allocation.devices.candidates import DevicePreference
from streams.allocation.scoring.packing import PART_BITS, PART_TOP, PackingPolicy, Scorer, host_left
from streams.allocation.scoring.size import Size


class Spread(PackingPolicy):
    aim = "prefers the emptier node"
    preference = DevicePreference(spread=True)

    def scorer(self, size: Size) -> Scorer:
        def score(_: Integers, nodes: Integers, __: Mask | None) -> Integers:
            free_gpus: Integers = PART_TOP * nodes[GPU_FREE] // np.maximum(1, nodes[GPU_TOTAL])
            return (free_gpus << PART_BITS) * bool(size.gpus) | host_left(nodes, size)

        return score
