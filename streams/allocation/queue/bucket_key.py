"""What the index of unschedulable pods knows of a bucket."""

from collections.abc import Hashable
from typing import NamedTuple

from streams.allocation.filters.cause import Cause, needs_an_edit
from streams.allocation.queue.related import Related
from streams.model import NodeRules, Shape
from streams.model.network import GatherRule

_NO_RULES = NodeRules()


class Shortage(NamedTuple):
    """A gang cannot start before the cluster, or one domain of its rules, has room for so many pods of a shape."""

    shape: Shape
    members: int  # 0 if it lacks members and not room
    rules: tuple[GatherRule, ...] | None = None
    priority: int = 0
    needs_more_than_room: bool = False


class BucketKey(NamedTuple):
    shape: Shape
    causes: frozenset[Cause]  # those that its pods were last told
    hears_causes: bool = True  # or else only a node that takes its pods is of interest
    related: Related | None = None  # for pods that wait because of their affinity or spread, or that of others
    shortage: Shortage | None = None  # for a gang
    # These are not part of its family.
    nominated_to: str = ""  # for a preemptor: the node where its victims are
    own: Hashable = None  # what else sets it apart
    standing: Hashable = None  # with teams: what else its pods have in common

    @property
    def is_hopeless(self) -> bool:
        """Whether no gain of room can matter to it."""
        return needs_an_edit(self.causes) or bool(self.shortage and not self.shortage.members)

    @property
    def gpu_bytes(self) -> int:
        """The GPU memory that it asks for in bytes, if only the node's own GPUs decide on that. Otherwise 0."""
        demand = self.shape.demand
        is_apart = self.related or self.shortage or demand.claims
        return gpu.memory if (gpu := demand.gpu) and not (gpu.share or is_apart) else 0

    def family(self) -> "BucketKey":
        """Buckets that differ only in resource totals, node rules and `gpu_bytes` form a family.

        The index has those three in arrays, and makes all other checks once for each family.
        """
        # A spread counts only the nodes that the pod's own rules allow.
        rules = self.shape.rules if self.related else _NO_RULES
        shape = self.shape._replace(demand=self.shape.demand._replace(totals=()), rules=rules)
        family = BucketKey(shape, self.causes, self.hears_causes, self.related, self.shortage)
        return family.with_gpu_bytes(0) if self.gpu_bytes else family

    def with_gpu_bytes(self, memory: int) -> "BucketKey":
        demand = self.shape.demand
        assert demand.devices
        gpu, *others = demand.devices.asks
        devices = demand.devices._replace(asks=(gpu._replace(memory=memory), *others))
        return self._replace(shape=self.shape._replace(demand=demand._replace(devices=devices)))

    def is_news(self, cause: Cause | None) -> bool:
        """Whether it matters that a node has this cause, or none."""
        return cause is None or (self.hears_causes and cause not in self.causes)
