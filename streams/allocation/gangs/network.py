"""The network as a tree of domains, and the shares of a gang that they can hold."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from math import lcm

import numpy as np

from streams.allocation.capacity import Integers, Mask
from streams.allocation.catalog import Catalog
from streams.allocation.domains import Domains
from streams.allocation.node_table import NodeTable
from streams.model.koordinator.network import TOPOLOGY_NAME
from streams.model.network import CLUSTER_LAYER, NODE_LAYER, Gather, Layer, NetworkTopology
from streams.model.pod import Pod

_LARGEST_STEP = 2**31  # no gang is as large, and the arithmetic stays within 64 bits


class Network:
    """Level 0 is the whole cluster, and the last is single nodes. A domain's name is its path from the top."""

    def __init__(self, table: NodeTable, layers: tuple[Layer, ...]) -> None:
        self.layers = [CLUSTER_LAYER, *(layer.name for layer in layers), NODE_LAYER]
        paths = {slot: _path(name, table.labels_of(slot), layers) for name, slot in table.slots.items()}
        self.levels = [
            Domains({slot: path[:depth] for slot, path in paths.items()}, len(table.versions))
            for depth in range(len(self.layers))
        ]
        self.parents: list[Integers] = [np.zeros(len(level.names), np.int64) for level in self.levels]
        for parents, upper, lower in zip(self.parents[1:], self.levels, self.levels[1:], strict=False):
            parents[lower.of_slot] = upper.of_slot


def _path(node: str, labels: dict[str, str], layers: tuple[Layer, ...]) -> tuple[str, ...]:
    """A node without a layer's label shares that domain with nobody that it is not known to be near."""
    path = [node]
    for layer in reversed(layers):
        path.insert(0, next((labels[key] for key in layer.label_keys if labels.get(key)), f"({path[0]})"))
    return tuple(path)


class Gathering:
    """A gang's demands on a network."""

    def __init__(self, network: Network, rules: Sequence[Gather]) -> None:
        self.network, self.levels = network, network.levels
        named = [[rule for rule in rules if rule.layer == layer] for layer in network.layers]
        self.ceiling = max((level for level, own in enumerate(named) if any(rule.must for rule in own)), default=0)
        self._multiples = [step_of(own) for own in named]
        # A share is made of the shares below it, so their multiples bind it too.
        self._steps = [min(step, _LARGEST_STEP) for step in accumulate(reversed(self._multiples), lcm)][::-1]
        self.step = self._steps[0]

    def room(self, seats: Integers) -> list[Integers]:
        """How many members each domain of each level could take, given how many each node could."""
        found, below = [], self.levels[-1].totals(seats)
        for level in reversed(range(len(self.levels))):
            found.append(below - below % self._steps[level])
            if level:
                size = len(self.levels[level - 1].names)
                below = np.bincount(self.network.parents[level], found[-1], size).astype(np.int64)
        return found[::-1]

    def fill(self, level: int, domain: int, count: int, room: list[Integers], merit: Integers) -> Iterator[str]:
        """A node for each member in turn. The roomiest part fills first; among equal nodes, the one of most `merit`."""
        if level + 1 == len(self.levels):
            yield from [self.levels[level].names[domain][-1]] * count
            return
        (parts,) = (self.network.parents[level + 1] == domain).nonzero()
        keys = (-merit[parts],) if level + 2 == len(self.levels) else ()
        for part in parts[np.lexsort((*keys, -room[level + 1][parts]))].tolist():
            if not (share := min(count, int(room[level + 1][part]))):
                break
            yield from self.fill(level + 1, part, share, room, merit)
            count -= share

    def next_nodes(self, members: Integers, seats: Integers | None) -> Mask:
        """Where one more member may go: where a multiple is begun, or else where a whole one has room."""
        allowed, room = self.levels[0].covered, None if seats is None else self.room(seats)
        for level, multiple in enumerate(self._multiples):
            if multiple > 1:
                domains = self.levels[level]
                if (begun := allowed & (domains.around(members) % multiple > 0)).any():
                    allowed = begun
                elif room:
                    allowed = allowed & (room[level] > 0)[domains.of_slot]
        return allowed

    def has_whole_multiples(self, members: Integers) -> bool:
        return not any(
            (each.totals(members) % size).any() for each, size in zip(self.levels, self._multiples, strict=True)
        )


def step_of(rules: Iterable[Gather] | None) -> int:
    return min(_LARGEST_STEP, lcm(*(rule.multiple for rule in rules or ())))


def ranked(pods: Iterable[Pod]) -> list[Pod]:
    """The members that talk over the network, which a launcher without GPUs does not."""
    listed = list(pods)
    return [pod for pod in listed if pod.shape.demand.devices and pod.shape.demand.devices.gpu] or listed


class Networks:
    """Keeps the network until a node or the ClusterNetworkTopology changes."""

    def __init__(self, table: NodeTable, catalog: Catalog) -> None:
        self.table, self._catalog = table, catalog
        self._known: tuple[object, Network] | None = None

    def gathering(self, rules: Sequence[Gather]) -> Gathering | str:
        """A str says why the rules cannot be met."""
        self.table.catch_up()
        topology = self._catalog.find(NetworkTopology, TOPOLOGY_NAME)
        layers = topology.layers if topology else ()
        if not self._known or self._known[0] != (self.table.generation, layers):
            self._known = (self.table.generation, layers), Network(self.table, layers)
        network = self._known[1]
        for rule in rules:
            if rule.layer not in network.layers and (rule.must or rule.multiple > 1):
                lack = f"cannot be read: {topology.fault}" if topology and topology.fault else "does not define it"
                state = lack if topology else "does not exist"
                return (
                    f"it needs the network layer {rule.layer}, and the ClusterNetworkTopology {TOPOLOGY_NAME} {state}"
                )
        return Gathering(network, rules)
