"""What the index of unschedulable pods knows of a bucket."""

from collections.abc import Hashable
from typing import NamedTuple

from streams.allocation.filters.cause import Cause
from streams.allocation.queue.related import Related
from streams.model import Shape
from streams.model.network import GatherRule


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

    def family(self) -> "BucketKey":
        """Buckets that differ only in their resource totals form a family, which shares all the other checks."""
        shape = self.shape._replace(demand=self.shape.demand._replace(totals=()))
        return BucketKey(shape, self.causes, self.hears_causes, self.related, self.shortage)

    def is_news(self, cause: Cause | None) -> bool:
        """Whether it matters that a node has this cause, or none."""
        return cause is None or (self.hears_causes and cause not in self.causes)
