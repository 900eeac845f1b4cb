"""The network as a tree of domains, and how a gang can be divided over them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from math import lcm

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.domains import Domains
from streams.allocation.cache.node_table import NodeTable
from streams.model import ObjectStore
from streams.model.koordinator.network import TOPOLOGY_NAME
from streams.model.network import CLUSTER_LAYER, NODE_LAYER, GatherRule, Layer, NetworkTopology

_LARGEST_STEP = 2**31  # no gang is as large, and the arithmetic stays within 64 bits


class Network:
    """Level 0 is the whole cluster, and the last level is single nodes. A domain's name is its path from the top."""

    def __init__(self, table: NodeTable, layers: tuple[Layer, ...]) -> None:
        self.layers = [CLUSTER_LAYER, *(layer.name for layer in layers), NODE_LAYER]
        paths = {slot: _path(name, table.labels_of(slot), layers) for name, slot in table.slots.items()}
        by_level = ({slot: path[:depth] for slot, path in paths.items()} for depth in range(len(self.layers)))
        self.levels = [Domains(names, table.size) for names in by_level]
        self.parents: list[Integers] = [np.zeros(len(level.names), np.int64) for level in self.levels]
        for parents, upper, lower in zip(self.parents[1:], self.levels, self.levels[1:], strict=False):
            parents[lower.of_slot] = upper.of_slot


def _path(node: str, labels: dict[str, str], layers: tuple[Layer, ...]) -> tuple[str, ...]:
    """Where a node lacks a layer's label, the domain below stands in for it. So we never guess that nodes are near."""
    path = [node]
    for layer in reversed(layers):
        path.insert(0, next((labels[key] for key in layer.label_keys if labels.get(key)), f"({path[0]})"))
    return tuple(path)


class NetworkConstraint:
    """A gang's gather rules, applied to the network."""

    def __init__(self, network: Network, rules: Sequence[GatherRule]) -> None:
        self.network, self.levels = network, network.levels
        by_level = [[rule for rule in rules if rule.layer == layer] for layer in network.layers]
        # The whole gang must be within one domain of this level.
        self.ceiling = max((level for level, own in enumerate(by_level) if any(rule.must for rule in own)), default=0)
        self._multiples = [step_of(own) for own in by_level]
        # A domain's members are those of the domains below it, so their multiples apply to it too.
        self._steps = [min(step, _LARGEST_STEP) for step in accumulate(reversed(self._multiples), lcm)][::-1]
        self.step = self._steps[0]  # the number of the gang's workers must be a multiple of this

    def capacity(self, copies: Integers) -> list[Integers]:
        """How many members each domain of each level could take, given how many each node could."""
        found, below = [], self.levels[-1].totals(copies)
        for level in reversed(range(len(self.levels))):
            found.append(below - below % self._steps[level])
            if level:
                size = len(self.levels[level - 1].names)
                below = np.bincount(self.network.parents[level], found[-1], size).astype(np.int64)
        return found[::-1]

    def fill(self, level: int, domain: int, count: int, capacity: list[Integers], ranks: Integers) -> Iterator[str]:
        """Yields a node for each member in turn. The largest subdomain fills first, and equal nodes go by `ranks`."""
        if level + 1 == len(self.levels):
            yield from [self.levels[level].names[domain][-1]] * count
            return
        (parts,) = (self.network.parents[level + 1] == domain).nonzero()
        keys = (-ranks[parts],) if level + 2 == len(self.levels) else ()
        for part in parts[np.lexsort((*keys, -capacity[level + 1][parts]))].tolist():
            if not (share := min(count, int(capacity[level + 1][part]))):
                break
            yield from self.fill(level + 1, part, share, capacity, ranks)
            count -= share

    def next_nodes(self, members: Integers, copies: Integers | None) -> Mask:
        """Where one more member may go: into a domain with an incomplete multiple, or else where a whole one fits."""
        allowed, capacity = self.levels[0].covered, None if copies is None else self.capacity(copies)
        for level, multiple in enumerate(self._multiples):
            if multiple > 1:
                domains = self.levels[level]
                if (begun := allowed & (domains.around(members) % multiple > 0)).any():
                    allowed = begun
                elif capacity:
                    allowed = allowed & (capacity[level] > 0)[domains.of_slot]
        return allowed

    def has_whole_multiples(self, members: Integers) -> bool:
        pairs = zip(self.levels, self._multiples, strict=True)
        return not any((domains.totals(members) % multiple).any() for domains, multiple in pairs)


def step_of(rules: Iterable[GatherRule] | None) -> int:
    """The smallest number of members that meets every `podCountMultiple` of these rules."""
    return min(_LARGEST_STEP, lcm(*(rule.multiple for rule in rules or ())))


class NetworkCache:
    """Keeps the network until a Node or the ClusterNetworkTopology changes."""

    def __init__(self, table: NodeTable, objects: ObjectStore) -> None:
        self._table, self._objects = table, objects
        self._cached: tuple[object, Network] | None = None

    def constraint(self, rules: Sequence[GatherRule]) -> NetworkConstraint:
        self._table.refresh()
        topology = self._objects.find(NetworkTopology, TOPOLOGY_NAME)
        key = self._table.generation, topology.layers if topology else ()
        if not self._cached or self._cached[0] != key:
            self._cached = key, Network(self._table, key[1])
        return NetworkConstraint(self._cached[1], rules)

    def missing_layer(self, rules: Sequence[GatherRule]) -> str | None:
        """Says which layer the rules require that the network does not have."""
        topology = self._objects.find(NetworkTopology, TOPOLOGY_NAME)
        known = CLUSTER_LAYER, NODE_LAYER, *(layer.name for layer in (topology.layers if topology else ()))
        for rule in rules:
            if rule.layer not in known and (rule.must or rule.multiple > 1):
                lack = f"cannot be read: {topology.error}" if topology and topology.error else "does not define it"
                needs = f"it needs the network layer {rule.layer}, and the ClusterNetworkTopology {TOPOLOGY_NAME}"
                return f"{needs} {lack if topology else 'does not exist'}"
        return None
