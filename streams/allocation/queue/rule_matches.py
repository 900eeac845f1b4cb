"""Which of the waiting pods' node rules a node passes, for all of them at once."""

from collections.abc import Callable

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.node_table import NodeTable
from streams.allocation.queue.numbering import SharedValues
from streams.model import NodeRules

NodesFor = Callable[[NodeRules], Mask]


class RuleMatches:
    """A bit for each set of rules and each slot. A row is filled when it is first needed after a Node changes."""

    def __init__(self) -> None:
        self._rules = SharedValues[NodeRules]()
        self._bits = np.zeros((16, 0), np.uint8)
        self._is_filled: Mask = np.zeros(16, np.bool_)
        self._generation = -1

    def add(self, rules: NodeRules) -> int:
        number, is_new = self._rules.add(rules)
        if number == len(self._is_filled):
            self._is_filled = np.pad(self._is_filled, (0, number))
            self._bits = np.pad(self._bits, ((0, number), (0, 0)))
        if is_new:
            self._is_filled[number] = False
        return number

    def remove(self, number: int) -> None:
        self._rules.remove(number)

    @property
    def only(self) -> NodeRules | None:
        """Set if all the waiting pods have the same rules, as is usual."""
        return next(iter(self._rules.by_number.values())) if len(self._rules.by_number) == 1 else None

    def passed_by(self, slot: int, numbers: Integers, table: NodeTable, nodes_for: NodesFor) -> Mask:
        """For each of these numbers, whether the node in this slot passes those rules."""
        if self._generation != table.generation:
            self._generation, self._is_filled[:] = table.generation, False
            self._bits = np.zeros((len(self._is_filled), -(-table.size // 8)), np.uint8)
        for number in set(numbers[~self._is_filled[numbers]].tolist()):
            self._bits[number] = np.packbits(nodes_for(self._rules.by_number[number]), bitorder="little")
            self._is_filled[number] = True
        passed: Mask = (self._bits[:, slot // 8][numbers] & (1 << slot % 8)).astype(np.bool_)
        return passed
