"""The ledger's nodes as arrays, with an index of their labels and taints. It is kube-scheduler's snapshot."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.domains import Domains
from streams.allocation.cache.free_resources import FreeResources
from streams.allocation.cache.ledger import Ledger
from streams.allocation.cache.node_info import NodeInfo
from streams.model import Pod
from streams.model.node import Node, Taint
from streams.model.selectors import NODE_NAME_LABEL, Selector


class NodeTable:
    """Each node has a slot, which is its index in every array.

    Slots depend on the order in which nodes arrived, so no decision may depend on them. Ties go by name.
    """

    def __init__(self, ledger: Ledger, pool_label: str | None) -> None:
        self._ledger, self.pool_label = ledger, pool_label
        self.slots: dict[str, int] = {}  # by name
        self.nodes: dict[int, NodeInfo] = {}  # by slot
        self.free = FreeResources()
        self.size = 0  # the length of each array, which includes vacant slots
        self.version = 0  # goes up when anything on any node changes
        self.generation = 0  # goes up only when a Node object is added, changed or removed
        self.by_name: Integers = np.zeros(0, np.int64)  # the slots in use, in the order of their names
        self.by_taints: dict[tuple[Taint, ...], set[int]] = defaultdict(set)
        self.unreadable: set[int] = set()
        self.gpu_percent = self.gpu_percent_allocated = self.free_gpu_nodes = 0
        self._versions: Integers = np.zeros(0, np.int64)  # when each slot last changed; 0 if it is vacant
        self._by_label: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        self._indexed: dict[int, Node] = {}  # the Node whose labels and taints are in the indexes
        self._gpu_percents: dict[int, tuple[int, int]] = {}  # what each slot adds to the total and the allocated
        self._vacant: list[int] = []
        self._domains: dict[str, Domains] = {}  # by label, until the generation changes

    def refresh(self) -> None:
        """Brings the table up to date with the ledger."""
        if not self._ledger.changed:
            return
        self.version += 1
        generation, has_moved = self.generation, False
        for name in sorted(self._ledger.take_changed()):
            slot = self.slots.get(name)
            self._update(name, self._ledger.nodes.get(name))
            has_moved |= slot != self.slots.get(name)
        if self.generation != generation:
            self._domains = {}
        if has_moved:
            self.by_name = np.array([self.slots[name] for name in sorted(self.slots)], np.int64)

    def count(self) -> int:
        self.refresh()
        return len(self.slots)

    def changed_since(self, version: int) -> Mask:
        return self._versions > version

    def in_use(self) -> Mask:
        return self._versions > 0

    def mask(self, slots: Iterable[int] = ()) -> Mask:
        found = np.zeros(self.size, np.bool_)
        found[list(slots)] = True
        return found

    def everywhere(self) -> Mask:
        return np.ones(self.size, np.bool_)

    def named(self, nodes: Iterable[str]) -> Mask:
        return self.mask(self.slots[name] for name in nodes if name in self.slots)

    def names_in(self, nodes: Mask) -> list[str]:
        return [self.nodes[slot].name for slot in self.by_name[nodes[self.by_name]].tolist()]

    def count_by_node(self, pods: Iterable[Pod]) -> Integers:
        nodes = (resident.node for pod in pods if (resident := self._ledger.residents.get(pod.uid)))
        slots = [self.slots[node] for node in nodes if node in self.slots]
        return np.bincount(np.array(slots, np.int64), minlength=self.size)

    def has_label(self, key: str) -> bool:
        return bool(self._by_label.get(key))

    def count_with_label(self, key: str) -> int:
        return sum(map(len, self._by_label.get(key, {}).values()))

    def labels_of(self, slot: int) -> dict[str, str]:
        return self._indexed[slot].labels

    def domains(self, label: str) -> Domains:
        if label not in self._domains:
            values = {slot: value for value, slots in self._by_label.get(label, {}).items() for slot in slots}
            self._domains[label] = Domains(values, self.size)
        return self._domains[label]

    def matching_any(self, terms: Iterable[Selector]) -> Mask:
        found = self.mask()
        for term in terms:
            found |= self.matching(term)
        return found

    def matching(self, selector: Selector) -> Mask:
        found = self.everywhere()
        for requirement in selector:
            by_value = self._by_label.get(requirement.key, {})
            # Start from the result for a node without the label, and visit only the values that give the opposite.
            default, is_listed = requirement.accepts(None), requirement.operator in ("In", "NotIn")
            opposite = requirement.values if is_listed else [v for v in by_value if requirement.accepts(v) != default]
            found &= self.mask(slot for value in opposite for slot in by_value.get(value, ())) != default
        return found

    def _update(self, name: str, info: NodeInfo | None) -> None:
        node = info.row.node if info else None
        if (slot := self.slots.get(name)) is not None:
            self._count_gpus(*self._gpu_percents.pop(slot), -1)
            if node is not self._indexed[slot]:
                self._vacate(name, slot)
        if info and node:
            slot = self.slots[name] if name in self.slots else self._occupy(name, node)
            self.nodes[slot] = info
            self.free.set(slot, room := info.room)
            self._versions[slot] = self.version
            self._gpu_percents[slot] = room.physical_percent, info.physical_percent_allocated()
            self._count_gpus(*self._gpu_percents[slot], 1)

    def _count_gpus(self, total: int, allocated: int, sign: int) -> None:
        self.gpu_percent += sign * total
        self.gpu_percent_allocated += sign * allocated
        if total and not allocated:
            self.free_gpu_nodes += sign

    def _occupy(self, name: str, node: Node) -> int:
        if not self._vacant:
            more = max(16, self.size // 4)
            self._versions = np.pad(self._versions, (0, more))
            self.free.grow(more)
            self._vacant += reversed(range(self.size, self.size + more))
            self.size += more
        slot = self.slots[name] = self._vacant.pop()
        self._indexed[slot] = node
        for key, value in (node.labels | {NODE_NAME_LABEL: name}).items():
            self._by_label[key][value].add(slot)
        self.by_taints[node.taints].add(slot)
        if node.error:
            self.unreadable.add(slot)
        self.generation += 1
        return slot

    def _vacate(self, name: str, slot: int) -> None:
        node = self._indexed.pop(slot)
        for key, value in (node.labels | {NODE_NAME_LABEL: name}).items():
            self._by_label[key][value].remove(slot)
            if not self._by_label[key][value]:
                del self._by_label[key][value]
        self.by_taints[node.taints].remove(slot)
        if not self.by_taints[node.taints]:
            del self.by_taints[node.taints]
        self.unreadable.discard(slot)
        self.free.clear(slot)
        self._versions[slot] = 0
        del self.slots[name], self.nodes[slot]
        self._vacant.append(slot)
        self.generation += 1
