"""The parts of kube-scheduler's DynamicResources that need no search. The devices are chosen in claims/."""

from collections.abc import Container, Hashable, Iterator
from dataclasses import replace

from streams.allocation.cache.resident import shared_claim_keys
from streams.allocation.cache.state import State
from streams.allocation.filters.cause import Cause, Hint, Unresolvable
from streams.allocation.filters.plugin import FilterResult, PodPlugin
from streams.allocation.holds.hold import Hold
from streams.model import ObjectStore, Pod
from streams.model.dra.allocation import Allocation
from streams.model.dra.claims import MOST_CONSUMERS, ResourceClaim
from streams.model.pod import PodClaim

CLAIM_NOT_USABLE = Cause("resource claim not ready", Hint.OBJECT_CHANGE)
SELECTOR_REFUSED = Cause("resource claim refused", Hint.OBJECT_CHANGE)
ALLOCATED_ELSEWHERE = Cause("resource claim allocated for other nodes", Hint.OBJECT_CHANGE)
CLAIM_FULL = Cause("resource claim has too many pods", Hint.OBJECT_CHANGE)
CLAIM_UNDER_WAY = Cause("resource claim about to be allocated", Hint.OBJECT_CHANGE)
CLAIM_MAKES_WAY = Cause("resource claim's devices held for another pod", Hint.POD_LEAVES, Hint.OBJECT_CHANGE)


def prefilter(pod: Pod, _: ObjectStore) -> Unresolvable | None:
    if message := pod.shape.unmet_claim:
        return Unresolvable(CLAIM_NOT_USABLE, message, "See to the object that the message names.")
    if why := pod.shape.unusable_claim:
        advice = "Do as the message says. A claim cannot be edited, so it must be made again."
        return Unresolvable(SELECTOR_REFUSED, f"The pod's resource claims cannot be used: {why}.", advice)
    return None


def allocated_claims(pod: Pod, state: State) -> dict[str, Allocation]:
    """The claims that the pod would join, by name. A placed pod stands for its successor, whose own are new."""
    info, found = state.pods.get(pod.uid), {}
    is_placed = bool(info and (info.grant or info.pod.node))
    for claim in pod.claims:
        if claim.is_shared:
            allocation = claim.allocation or state.ledger.claims.allocation_of(claim.key)
        else:
            allocation = None if is_placed else claim.allocation
        if allocation:
            found[claim.name] = allocation
    return found


def without_allocated(pod: Pod, state: State) -> Pod:
    """The pod with only those claims in its shape that have yet to be searched.

    A scheduling unit has its pods in this form. `PodPlacer` asks again, since a trial may have placed a gang mate.
    """
    return without_claims(pod, allocated_claims(pod, state)) if pod.shape.demand.claims else pod


def without_claims(pod: Pod, names: Container[str]) -> Pod:
    demand = pod.shape.demand
    rest = tuple(each for each in demand.claims if each.name not in names)
    return pod if rest == demand.claims else replace(pod, shape=pod.shape._replace(demand=demand._replace(claims=rest)))


class AllocatedClaims(PodPlugin):
    """A claim that is allocated already takes the pod to its nodes. It may be so by an earlier member of the gang."""

    def signature(self, pod: Pod) -> Hashable:
        if not pod.resolution or not (any(each.is_shared for each in pod.claims) or allocated_claims(pod, self.state)):
            return None
        return tuple(each.key for each in pod.claims)

    def filter(self, pod: Pod, result: FilterResult) -> None:
        result.claims |= allocated_claims(pod, self.state)
        for allocation in result.claims.values():
            if allocation.nodes is not None:
                result.rejected.append((ALLOCATED_ELSEWHERE, ~self.table.matching_any(allocation.nodes)))
        for claim in pod.claims:
            users = self.state.ledger.claims.users.get(claim.key, {})
            if len(users) >= MOST_CONSUMERS and sum(not each.held for each in users.values()) >= MOST_CONSUMERS:
                result.rejected.append((CLAIM_FULL, self.table.everywhere()))
        if self.state.holds and (cause := next(self._against_holds(pod), None)):
            result.rejected.append((cause, self.table.everywhere()))

    def _against_holds(self, pod: Pod) -> Iterator[Cause]:
        state = self.state
        for claim in (each for each in pod.claims if each.is_shared and each.found):
            for hold in (each for each in state.holds if each.grant.claims and each.key in state.ledger.residents):
                if claim.key not in shared_claim_keys(hold.pod).values():
                    if self._is_in_the_way(claim, hold):
                        yield CLAIM_MAKES_WAY
                # If each of the pods that share a claim made room for it, all but one would evict in vain.
                elif hold.until and hold.pod.uid != pod.uid and claim.key not in state.ledger.claims.users:
                    yield CLAIM_UNDER_WAY

    def _is_in_the_way(self, claim: PodClaim, hold: Hold) -> bool:
        """Whether the hold waits for the claim's devices. A victim's replacement that joined it would keep them."""
        if not (allocation := claim.allocation):
            return False
        wanted = {use.device for each in (hold.grant.claims or {}).values() for use in each.devices}
        if any(each.device in wanted and each.share is None for each in allocation.devices):
            return True
        current = self.state.objects.find(ResourceClaim, claim.key)
        is_in_pool = any(device[:2] in allocation.pools for device in wanted)
        return bool(is_in_pool and current and any(uid in hold.blockers for uid in current.consumers))
