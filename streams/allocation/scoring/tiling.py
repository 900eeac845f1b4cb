"""Keeps large pods without GPUs from stranding CPU, where they come as halves, thirds or quarters of a node.

The fullest node that fits is a poor choice for those. A half beside a third leaves a sixth that no such pod can use,
whereas a half on an empty node loses nothing, since the next half joins it. Where the sizes do not divide the node, or
some are small, taking the fullest node does better, and nothing here applies.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streams.allocation.cache.arrays import Integers
from streams.allocation.cache.free_resources import CPU_FREE, CPU_TOTAL, GPU_TOTAL, MEMORY_FREE
from streams.allocation.scoring.size import Size

PARTS = 16  # stranded CPU counts in whole 16ths of a node; less than that may be due to the rounding of sizes


class HostSize(NamedTuple):
    cpu: int
    memory: int  # in MEMORY_UNIT

    def to_text(self) -> str:
        return f"{self.cpu},{self.memory}"

    @staticmethod
    def from_text(saved: str) -> "HostSize":
        return HostSize(*map(int, saved.split(",")))


def host_samples(weights: Mapping[HostSize, int], number: int) -> tuple[HostSize, ...]:
    """The distinct sizes at `number` even steps through the demand for CPU. A rare size is thus left out."""
    total, passed, taken, found = sum(size.cpu * weight for size, weight in weights.items()), 0, 0, []
    for size in sorted(weights):
        passed += size.cpu * weights[size]
        if (reached := (2 * number * passed + total) // (2 * total)) > taken:
            found.append(size)
            taken = reached
    return tuple(found)


class Tiling:
    def __init__(self, samples: tuple[HostSize, ...]) -> None:
        self._sizes = sorted({each.cpu for each in samples})
        self._leanest = min(samples, key=lambda each: (each.memory / each.cpu, each))
        sums = {0}
        for cpu in self._sizes:
            sums = {each for start in sums for each in range(start, PARTS * self._sizes[0] + 1, cpu)}
        self._sums: Integers = np.array(sorted(sums), np.int64)  # the amounts of CPU that the samples add up to
        self._is_divided = lru_cache(maxsize=256)(self._divide)

    def stranded_by(self, size: Size, nodes: Integers) -> Integers | int:
        """How many more PARTS of each node's CPU the samples could not fill."""
        totals = nodes[CPU_TOTAL] * (nodes[GPU_TOTAL] == 0)
        applies = list(map(self._is_divided, totals.tolist()))
        if not any(applies):
            return 0
        taken = np.array(((0, size.cpu), (0, size.memory)))[:, :, None]
        left = nodes[CPU_FREE : MEMORY_FREE + 1, None] - taken  # by resource, then before and after, then by node
        unfilled = self._unfilled(left[0], left[1])
        parts: Integers = np.maximum(0, unfilled[1] - unfilled[0]) * PARTS // np.maximum(1, totals) * applies
        return parts

    def _divide(self, total: int) -> bool:
        """Whether every sample is large for a node with this much CPU, and copies of it would fill the node."""
        return 0 < total <= PARTS * self._sizes[0] and all(total % cpu * PARTS <= total for cpu in self._sizes)

    def _unfilled(self, cpu: Integers, memory: Integers) -> Integers:
        """The CPU that no sum of samples fills, of that for which the leanest sample would have enough memory."""
        if self._leanest.memory:
            cpu = np.minimum(cpu, memory * (self._leanest.cpu / self._leanest.memory)).astype(np.int64)
        cpu = np.maximum(0, cpu)
        left: Integers = cpu - self._sums.take(self._sums.searchsorted(cpu, "right") - 1)
        return left
