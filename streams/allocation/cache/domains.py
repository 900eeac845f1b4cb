"""A division of the nodes into topology domains, such as zones or racks."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask


class Domains:
    """Domains are numbered from 1 in the order of their names. A node that is in no domain has the number 0."""

    def __init__(self, names: Mapping[int, Hashable], slots: int) -> None:
        ordered: list[Any] = list(set(names.values()))
        self.names: list[Any] = [None, *sorted(ordered)]
        numbers = {name: number for number, name in enumerate(self.names)}
        self.of_slot: Integers = np.zeros(slots, np.int64)
        self.of_slot[list(names)] = [numbers[name] for name in names.values()]
        self.covered: Mask = self.of_slot > 0
        # Where each node is a domain of its own, as with the host name, there is nothing to add up.
        is_by_node = 0 < len(names) == len(ordered)
        self._only_slots = np.array([0, *self.of_slot.argsort()[-len(names) :].tolist()]) if is_by_node else None

    def totals(self, by_slot: Integers | Mask) -> Integers:
        """Sums the nodes' values by domain. Nodes that are in no domain are left out."""
        if self._only_slots is None:
            totals = np.bincount(self.of_slot, by_slot, len(self.names)).astype(np.int64)
        else:
            totals = by_slot.take(self._only_slots).astype(np.int64, copy=False)
        totals[0] = 0
        return totals

    def around(self, by_slot: Integers | Mask) -> Integers:
        """For each node, the sum over its domain."""
        return self.totals(by_slot)[self.of_slot]
