"""What a pod's relations, claims and gang make of the nodes."""

from collections.abc import Iterable

import numpy as np

from streams.allocation import causes
from streams.allocation.capacity import Integers, Mask
from streams.allocation.relations.storage import Offer

_TOP_LIKING = 2**14


class Limits:
    def __init__(self, refused: list[tuple[str, Mask]], liking: Integers | None, offers: list[Offer]) -> None:
        self.refused = refused  # a node counts under the first cause that has it
        self.liking = liking  # by slot; higher is better, and none is negative
        self.allowed = _in_none(nodes for _, nodes in refused)
        self._offers = offers

    def within_reach(self) -> Mask | None:
        """The nodes that would be allowed if the right pods left."""
        return _in_none(nodes for cause, nodes in self.refused if cause not in causes.ENDS_WITH_A_POD)

    def lasting(self) -> Mask | None:
        """The nodes that would be allowed if the right pods came."""
        return _in_none(
            nodes for cause, nodes in self.refused if cause not in (causes.POD_AFFINITY, causes.SPREAD_SKEW)
        )

    def volumes_at(self, slot: int) -> dict[str, str | None] | None:
        return {offer.claim: offer.volume_at(slot) for offer in self._offers} or None


def both(first: Mask | None, second: Mask | None) -> Mask | None:
    """None stands for all nodes."""
    return second if first is None else first if second is None else first & second


def blended(first: Integers | None, equals: Iterable[Integers | None], among: Mask) -> Integers | None:
    """`first` outranks the others. Those are brought to one scale, as kube-scheduler weighs them alike."""
    parts = [] if first is None else [first * 4 * _TOP_LIKING]
    for liking in equals:
        if liking is not None and among.any():
            least, most = liking[among].min(), liking[among].max()
            parts.append((liking.clip(least, most) - least) * _TOP_LIKING // max(1, most - least))
    return np.add.reduce(parts) if parts else None


def _in_none(masks: Iterable[Mask]) -> Mask | None:
    listed = list(masks)
    return ~np.logical_or.reduce(listed) if listed else None
