"""The packing policies, by the name that the policy file's `packing` key gives them."""

from streams.allocation.scoring.binpack import Binpack
from streams.allocation.scoring.fragmentation import Fragmentation
from streams.allocation.scoring.packing import PackingPolicy
from streams.allocation.scoring.spread import Spread
from streams.model.policy import Packing

PACKING_POLICIES: dict[Packing, type[PackingPolicy]] = {
    "fragmentation": Fragmentation,
    "binpack": Binpack,
    "spread": Spread,
}
