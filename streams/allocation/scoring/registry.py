"""The packing policies, by the name that the policy file's `packing` key gives them."""

from collections.abc import Callable
from typing import NamedTuple

from streams.allocation.cache.node_table import NodeTable
from streams.allocation.scoring.binpack import Binpack
from streams.allocation.scoring.fragmentation import Fragmentation
from streams.allocation.scoring.mix import Mix
from streams.allocation.scoring.packing import PackingPolicy
from streams.allocation.scoring.spread import Spread
from streams.model.policy import Packing


class PackingEntry(NamedTuple):
    aim: str  # completes "It packs better (NAME ...)" in an explanation
    fixed: PackingPolicy | None = None
    from_mix: Callable[[Mix, NodeTable], PackingPolicy] | None = None  # if it is made anew from each learned mix


PACKING_POLICIES: dict[Packing, PackingEntry] = {
    "fragmentation": PackingEntry("costs the pods to come less GPU capacity here", from_mix=Fragmentation),
    "binpack": PackingEntry("prefers the fuller node", Binpack()),
    "spread": PackingEntry("prefers the emptier node", Spread()),
}
