"""Anything that takes up room on a node: a bound pod, a reserved pod, room that is held, or a resource claim."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from streams.allocation.cache.room import WHOLE_NODE
from streams.model import Grant, Pod
from streams.model.accelerators import CLAIM, ForeignUse
from streams.model.device import GPU, DeviceAllocation
from streams.model.dra.allocation import ClaimUse
from streams.model.dra.drivers import type_named
from streams.model.dra.slices import DeviceId
from streams.model.koordinator import names
from streams.model.resources import Totals

CLAIM_PREFIX = "claim/"  # with its UID, it is that of a resource claim which is a resident by itself


class Resident(NamedTuple):
    pod: Pod
    node: str
    allocations: tuple[DeviceAllocation, ...]
    held: bool = False  # the pod is not on the node, but this room is held for it
    volumes: dict[str, str | None] | None = None  # the volumes that its grant chose
    claims: tuple[ClaimUse, ...] = ()

    @property
    def is_claim(self) -> bool:
        return self.held and self.pod.uid.startswith(CLAIM_PREFIX)

    @property
    def is_aligned_by_claims(self) -> bool:
        """A Device's PCIe groups cannot be compared with a slice's roots, so one of the two decides."""
        return bool(self.claims) and len({each.type for each in self.allocations}) < 2

    def takes_the_room_of(self, other: "Resident") -> bool:
        """False for one with claims or a Reservation, since what those take depends on other objects too."""
        pod, its = self.pod, other.pod
        if self.claims or other.claims or pod.reservation or its.reservation or pod.error or its.error:
            return False
        is_in_place = self.node == other.node and self.held == other.held and self.allocations == other.allocations
        return is_in_place and pod.shape.demand == its.shape.demand

    def claimed(self) -> list[DeviceId]:
        return [each.device for use in self.claims for each in use.allocation.devices]

    def claimed_types(self) -> set[str]:
        return {type_named(each.driver) for each in self.claimed()}

    def foreign_uses(self) -> tuple[ForeignUse, ...]:
        """What we have granted a pod is known even if its claim is seen to be deleted before the pod is."""
        uses, claims = self.pod.shape.demand.foreign, self.pod.claims
        if uses and claims and {each.key for each in claims} <= {each.claim for each in self.claims}:
            return tuple(use for use in uses if use != CLAIM)
        return uses

    def fences(self) -> set[str]:
        """What we cannot tell this pod's part of. `NodeInfo.fences_of` says what that closes on its node."""
        return self.unrecorded().union(*(use.types for use in self.foreign_uses()))

    def unrecorded(self) -> set[str]:
        """The device types that it asks for and has no allocation of; or the whole node, if it cannot be read."""
        if self.pod.error:
            return {WHOLE_NODE}
        unknown = set(_types_in(self.pod.shape.demand.totals))
        for allocation in self.allocations:
            unknown.discard(allocation.type)
        return unknown

    def gpu_percent(self) -> int:
        shares = [each.amounts.share for each in self.allocations if each.type == GPU]
        if self.claims and (claimed := sum(type_named(each.driver) == GPU for each in set(self.claimed()))):
            return 100 * claimed
        return sum(shares) if shares else _gpu_percent_asked(self.pod.shape.demand.totals)


def resident_of(pod: Pod, grant: Grant, held: bool = False) -> Resident:
    claims = claims_of(pod, grant) if grant.claims else ()
    return Resident(pod, grant.node, grant.allocations, held, grant.volumes, claims)


def claims_of(pod: Pod, grant: Grant | None) -> tuple[ClaimUse, ...]:
    """What our grant gives a pod, and what its claims say that they have. Until the write is seen, those differ."""
    keys = {each.name: each.key for each in pod.claims} or shared_claim_keys(pod)
    granted = (grant.claims or {}) if grant else {}
    uses = [ClaimUse(keys.get(name, f"{pod.uid}/{name}"), allocation) for name, allocation in granted.items()]
    if pod.node:
        uses += (ClaimUse(each.key, each.allocation) for each in pod.claims if each.allocation)
    return tuple(dict.fromkeys(uses))


def shared_claim_keys(pod: Pod) -> dict[str, str]:
    """By name. The pod need not be resolved, and that of a hold is not once it has been restored from its row."""
    return {each.name: f"{pod.namespace}/{each.claim}" for each in pod.claim_refs if not each.template}


def stand_in_for(pod: Pod, uid: str) -> Pod:
    """A pod that takes the same room under another UID. It has claims of its own in place of those from templates."""
    if not (pod.resolution or pod.shape.demand.foreign):
        return replace(pod, uid=uid, terminating=False)
    plain = pod.unresolved()
    demand = plain.shape.demand._replace(foreign=tuple(use for use in plain.shape.demand.foreign if use != CLAIM))
    return replace(plain, uid=uid, terminating=False, shape=plain.shape._replace(demand=demand))


def gpu_percent_in(totals: Iterable[tuple[str, int]]) -> int:
    """The GPUs in a list of resources, at 100 for each, whichever name they go by."""
    listed = dict(totals)
    whole = 100 * sum(listed.get(name, 0) for name in names.VENDOR_GPUS)
    return max(whole, listed.get(names.GPU_PERCENT, 0), listed.get(names.GPU_RATIO, 0))


_gpu_percent_asked = lru_cache(maxsize=4096)(gpu_percent_in)


@lru_cache(maxsize=4096)
def _types_in(totals: Totals) -> frozenset[str]:
    return frozenset(names.TYPE_OF_RESOURCE[name] for name, _ in totals if name in names.TYPE_OF_RESOURCE)
