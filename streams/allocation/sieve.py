"""Which refused pods are worth another try, given the nodes that gained room."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from streams.allocation import causes
from streams.allocation.account import Account
from streams.allocation.backlog import Backlog, Likeness, Position
from streams.allocation.capacity import Integers, Mask
from streams.allocation.gates import port_objection
from streams.allocation.node_table import NodeTable
from streams.allocation.placer import Placer
from streams.allocation.room import Room


class Sieve:
    """For one sweep of the queue. A line that is made during it has had its answer, so it need not be seen."""

    def __init__(
        self,
        table: NodeTable,
        placer: Placer,
        cleared: Callable[[Account, int], tuple[Room, int] | None],
        backlog: Backlog,
        nodes: Collection[str],
    ) -> None:
        """`cleared` gives the most room that a priority could make on a node, and the lowest that it would displace."""
        table.catch_up()
        self._table, self._placer, self._cleared, self._backlog = table, placer, cleared, backlog
        (self._slots,) = table.named(nodes).nonzero()
        self._stirred: dict[int, Mask] = {}  # by slot
        self._stirs: Integers = np.zeros(backlog.size, np.int64)  # how many nodes stir each line
        self._version = 0

    def first_after(self, reached: Position | None) -> Position | None:
        """The head of the next line that any of the nodes, as they are now, has news for."""
        table, backlog = self._table, self._backlog
        if backlog.first_after(reached) is None:
            return None
        table.catch_up()
        changed, self._version = self._slots[table.versions[self._slots] > self._version], table.version
        for slot in changed.tolist():
            account = table.accounts[slot]
            tests = partial(self._concerns, account.row.name), partial(self._is_news, account)
            self._stirs -= self._stirred.get(slot, 0)
            stirred = backlog.stirred_by(account.room, *tests)
            if cleared := self._cleared(account, backlog.top_priority):
                stirred |= backlog.could_preempt(*cleared, tests[0])
            self._stirred[slot] = stirred[: len(self._stirs)]
            self._stirs += self._stirred[slot]
        return backlog.first_after(reached, self._stirs > 0)

    def _concerns(self, node: str, family: Likeness) -> bool:
        return not any(map(causes.is_the_pods_own, family.told)) and self._placer.admits(family.shape, node)

    def _is_news(self, account: Account, family: Likeness) -> bool:
        demand = family.shape.demand
        cause = port_objection(account.room, demand) or self._placer.device_objection(account, demand.devices)
        return cause not in family.told
