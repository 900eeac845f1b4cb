"""Anything that takes up room on a node: a bound pod, a reserved pod, or room that is held for a pod."""

from collections.abc import Iterable
from typing import NamedTuple

from streams.allocation.cache.room import WHOLE_NODE
from streams.model import Grant, Pod
from streams.model.device import GPU, DeviceAllocation
from streams.model.koordinator import names
from streams.model.koordinator.allocation import read_allocations


class Resident(NamedTuple):
    pod: Pod
    node: str
    allocations: tuple[DeviceAllocation, ...]
    held: bool = False  # the pod is not on the node, but this room is held for it
    volumes: dict[str, str | None] | None = None  # the volumes that its grant chose

    def fences(self) -> set[str]:
        """What we cannot tell this pod's part of. `NodeInfo.fences_of` says what that closes on its node."""
        return self.unrecorded().union(*(use.types for use in self.pod.shape.demand.foreign))

    def unrecorded(self) -> set[str]:
        """The device types that it asks for and has no allocation of; or the whole node, if it cannot be read."""
        if self.pod.error:
            return {WHOLE_NODE}
        totals, types = self.pod.shape.demand.totals, names.TYPE_OF_RESOURCE
        unknown = {types[name] for name, _ in totals if name in types}
        for allocation in self.allocations:
            unknown.discard(allocation.type)
        return unknown

    def gpu_percent(self) -> int:
        shares = [each.amounts.share for each in self.allocations if each.type == GPU]
        return sum(shares) if shares else gpu_percent_in(self.pod.shape.demand.totals)


def resident_of(pod: Pod, grant: Grant, held: bool = False) -> Resident:
    return Resident(pod, grant.node, read_allocations(grant.devices) if grant.devices else (), held, grant.volumes)


def gpu_percent_in(totals: Iterable[tuple[str, int]]) -> int:
    """The GPUs in a list of resources, at 100 for each, whichever name they go by."""
    listed = dict(totals)
    whole = 100 * sum(listed.get(name, 0) for name in names.VENDOR_GPUS)
    return max(whole, listed.get(names.GPU_PERCENT, 0), listed.get(names.GPU_RATIO, 0))
