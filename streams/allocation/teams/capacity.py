"""The size of each pool, and the guarantees that it can back."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from streams.allocation.cache.node_info import NodeInfo
from streams.allocation.teams.gpu_counts import GpuKind, gpu_kind_of, gpus_on
from streams.allocation.teams.team import Team
from streams.allocation.teams.tree import TeamTree
from streams.model.pools import pool_in
from streams.model.quota import UNLIMITED
from streams.model.quota_resources import GPUS, MODEL_PREFIX


class NodeShare(NamedTuple):
    """What one node adds to its pool."""

    pool: str
    kind: GpuKind
    amounts: Counter[str]


class Capacity:
    """As in Koordinator a cordoned or unready node counts, since its pods do."""

    def __init__(self, tree: TeamTree, pool_label: str | None) -> None:
        self.nodes: dict[str, NodeShare] = {}  # by name
        self.gpu_nodes: dict[str, dict[GpuKind, set[str]]] = defaultdict(dict)  # by pool
        self.version = 0  # goes up when `gpu_nodes` changes
        self.resizes = 0  # and this when the guarantees do
        self._tree, self._pool_label = tree, pool_label
        self._totals: dict[str, Counter[str]] = defaultdict(Counter)  # by pool
        self._changed = set(tree.pools_with_quotas)
        self._fits: dict[str, bool] = {}  # by pool: whether it was large enough for all guarantees

    def set_node(self, name: str, node: NodeInfo | None) -> bool:
        """Returns whether its pods may now count differently."""
        old, new = self.nodes.pop(name, None), self._share_of(node)
        if new:
            self.nodes[name] = new
        if old == new:
            return False
        if old:
            self._count(name, old, -1)
        if new:
            self._count(name, new, 1)
        return not (old and new and old[:2] == new[:2])

    def resize(self) -> Iterator[Team]:
        """Yields the root of each pool in which the guarantees or the main resource may have changed."""
        while self._changed:
            root = self._tree.root_of(pool := self._changed.pop())
            resource, root.guarantee = root.main_resource, +self._totals[pool]
            fitted, self._fits[pool] = self._fits.get(pool), not _wanted_below(root) - self._totals[pool]
            if not (fitted and self._fits[pool]) or resource != root.main_resource:
                _shrink_below(root)
                self.resizes += 1
                yield root

    def _share_of(self, node: NodeInfo | None) -> NodeShare | None:
        if not (node and node.row.node):
            return None
        listed, kind, gpus = node.room.allocatable, gpu_kind_of(node), gpus_on(node)
        listed = listed | {GPUS: gpus, MODEL_PREFIX + kind.model: gpus}
        amounts = Counter({name: listed[name] for name in self._tree.resources if listed.get(name)})
        return NodeShare(pool_in(node.row.node.labels, self._pool_label), kind, amounts)

    def _count(self, name: str, share: NodeShare, sign: int) -> None:
        self._changed.add(share.pool)
        self._totals[share.pool].update({resource: sign * amount for resource, amount in share.amounts.items()})
        if GPUS in share.amounts:
            self.version += 1
            kinds = self.gpu_nodes[share.pool]
            names = kinds.setdefault(share.kind, set())
            names.add(name) if sign > 0 else names.remove(name)
            if not names:
                del kinds[share.kind]


def shrunk(minimum: int, wanted: int, available: int) -> int:
    """A team's part, where it and its siblings together want more than is available."""
    return minimum if wanted <= available or minimum == UNLIMITED else minimum * available // wanted


def _wanted_below(parent: Team) -> Counter[str]:
    wanted = Counter[str]()
    for child in parent.children:
        wanted.update({resource: amount for resource, amount in child.minimum.items() if amount != UNLIMITED})
    return wanted


def _shrink_below(parent: Team) -> None:
    wanted = _wanted_below(parent)
    for child in parent.children:
        parts = {r: shrunk(amount, wanted[r], parent.guarantee.get(r, 0)) for r, amount in child.minimum.items()}
        child.guarantee = {resource: amount for resource, amount in parts.items() if amount}
        _shrink_below(child)
