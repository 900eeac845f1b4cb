"""The ledger's nodes as arrays, with one slot for each node."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from streams.allocation.account import Account
from streams.allocation.capacity import Capacity, Integers, Mask
from streams.allocation.domains import Domains
from streams.allocation.ledger import Ledger
from streams.model.node import Node, Taint
from streams.model.pools import DEFAULT_POOL
from streams.model.selectors import NODE_NAME_LABEL, Selector


class NodeTable:
    """Slots depend on the order of arrival, so nothing may be decided by them."""

    def __init__(self, ledger: Ledger, pool_label: str | None) -> None:
        self._ledger, self.pool_label = ledger, pool_label
        self.slots: dict[str, int] = {}
        self.accounts: dict[int, Account] = {}
        self.capacity = Capacity()
        self.versions: Integers = np.zeros(0, np.int64)  # when each slot last changed; 0 if it is vacant
        self.by_name: Integers = np.zeros(0, np.int64)  # the slots in use
        self.by_taints: dict[tuple[Taint, ...], set[int]] = defaultdict(set)
        self.unreadable: set[int] = set()
        self.gpu_percent = 0
        self.gpu_percent_allocated = 0
        self.free_gpu_nodes = 0
        self.generation = 0  # goes up when nodes, labels or taints change
        self._by_label: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        self._nodes: dict[int, Node] = {}
        self._gpu_percents: dict[int, tuple[int, int]] = {}  # each slot's part in those two sums
        self._vacant: list[int] = []
        self._domains: dict[str, Domains] = {}  # by label, for this generation
        self.version = 0

    def catch_up(self) -> None:
        if not self._ledger.changed:
            return
        self.version += 1
        generation = self.generation
        for name in sorted(self._ledger.take_changed()):
            self._update(name, self._ledger.accounts.get(name))
        if self.generation != generation:
            self._domains = {}
            self.by_name = np.array([self.slots[name] for name in sorted(self.slots)], np.int64)

    def mask(self, slots: Iterable[int]) -> Mask:
        found = np.zeros(len(self.versions), np.bool_)
        found[list(slots)] = True
        return found

    def named(self, nodes: Iterable[str]) -> Mask:
        return self.mask(self.slots[name] for name in nodes if name in self.slots)

    def labels_of(self, slot: int) -> dict[str, str]:
        return self._nodes[slot].labels

    def domains(self, label: str) -> Domains:
        if label not in self._domains:
            values = {slot: value for value, slots in self._by_label.get(label, {}).items() for slot in slots}
            self._domains[label] = Domains(values, len(self.versions))
        return self._domains[label]

    def in_pool(self, pool: str) -> Mask:
        by_value = self._by_label.get(self.pool_label or "", {})
        if pool != DEFAULT_POOL:
            return self.mask(by_value.get(pool, ()))
        return ~self.mask(slot for value, slots in by_value.items() if value not in ("", pool) for slot in slots)

    def matching_any(self, terms: Iterable[Selector]) -> Mask:
        found = self.mask(())
        for term in terms:
            found |= self.matching(term)
        return found

    def matching(self, selector: Selector) -> Mask:
        found = np.ones(len(self.versions), np.bool_)
        for requirement in selector:
            by_value = self._by_label.get(requirement.key, {})
            # Only the nodes that differ from one without the label need be visited.
            default = requirement.accepts(None)
            listed = requirement.operator in ("In", "NotIn")
            unusual = (
                requirement.values if listed else [each for each in by_value if requirement.accepts(each) != default]
            )
            found &= self.mask(slot for value in unusual for slot in by_value.get(value, ())) != default
        return found

    def _update(self, name: str, account: Account | None) -> None:
        node = account.row.node if account else None
        slot = self.slots.get(name)
        if slot is not None:
            self._tally(*self._gpu_percents.pop(slot), -1)
            if node is not self._nodes[slot]:
                self._vacate(name, slot)
        if account and node:
            slot = self.slots[name] if name in self.slots else self._occupy(name, node)
            self.accounts[slot] = account
            self.capacity.set(slot, account.room)
            self.versions[slot] = self.version
            self._gpu_percents[slot] = account.room.gpu_percent, account.gpu_percent_allocated()
            self._tally(*self._gpu_percents[slot], 1)

    def _tally(self, total: int, allocated: int, sign: int) -> None:
        self.gpu_percent += sign * total
        self.gpu_percent_allocated += sign * allocated
        if total and not allocated:
            self.free_gpu_nodes += sign

    def _occupy(self, name: str, node: Node) -> int:
        if not self._vacant:
            size = len(self.versions)
            self.versions = np.pad(self.versions, (0, max(16, size // 4)))
            self.capacity.grow(len(self.versions) - size)
            self._vacant += reversed(range(size, len(self.versions)))
        slot = self.slots[name] = self._vacant.pop()
        self._nodes[slot] = node
        for key, value in (node.labels | {NODE_NAME_LABEL: name}).items():
            self._by_label[key][value].add(slot)
        self.by_taints[node.taints].add(slot)
        if node.fault:
            self.unreadable.add(slot)
        self.generation += 1
        return slot

    def _vacate(self, name: str, slot: int) -> None:
        node = self._nodes.pop(slot)
        for key, value in (node.labels | {NODE_NAME_LABEL: name}).items():
            self._by_label[key][value].remove(slot)
            if not self._by_label[key][value]:
                del self._by_label[key][value]
        self.by_taints[node.taints].remove(slot)
        if not self.by_taints[node.taints]:
            del self.by_taints[node.taints]
        self.unreadable.discard(slot)
        self.capacity.clear(slot)
        self.versions[slot] = 0
        del self.slots[name], self.accounts[slot]
        self._vacant.append(slot)
        self.generation += 1
