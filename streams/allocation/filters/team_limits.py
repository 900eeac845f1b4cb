"""Keeps each team within its limit. teams/limits.py has the sums.

Usually a pod is over its limit on every node or on none, and `over_quota` says so before any node is looked at. The
plugin is for the rest: a limit on one model of GPU, and the members of a gang as they are placed one by one.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial

from streams.allocation.cache.arrays import Mask
from streams.allocation.filters.cause import Cause, Unresolvable
from streams.allocation.filters.plugin import FilterResult, Handle, PodPlugin
from streams.allocation.filters.resource_claims import without_allocated, without_claims
from streams.allocation.holds.nominees import owed_to_nominees
from streams.allocation.teams import wording
from streams.allocation.teams.accounts import Asks
from streams.allocation.teams.gpu_counts import GpuKind
from streams.allocation.teams.guarantees import guarantor
from streams.allocation.teams.limits import Excess, first_excess
from streams.allocation.teams.records import QuotaHold
from streams.allocation.teams.team import Team
from streams.model import Assignment, Pod
from streams.model.quota_resources import QuotaAmounts


class TeamLimits(PodPlugin):
    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self._teams = self.state.teams
        self._masks: dict[tuple[str, GpuKind], Mask] = {}  # by pool and kind; cached
        self._masks_of: Hashable = None

    def signature(self, pod: Pod) -> Hashable:
        return self._rejections(pod) if self._teams.active and self._teams.limits_apply else None

    def filter(self, pod: Pod, result: FilterResult) -> None:
        for cause, pool, kinds in self._rejections(pod):
            result.rejected.append((cause, self.nodes_with(pool, kinds) if kinds else self.table.everywhere()))

    def over_quota(self, pods: Sequence[Pod], needed: int, subject: str) -> Unresolvable | None:
        """Why no `needed` of these pods may start, on any nodes."""
        self._teams.refresh()
        if unreadable := self._teams.of(pods[0]).unreadable:
            return wording.invalid_quota(*unreadable)
        if not (found := self.least_excess(pods, needed)):
            return None
        holder = self.state.pods[found[1].held_for].pod.full_name if found[1].held_for else ""
        return wording.over_quota(subject, *found, holder)

    def least_excess(self, pods: Sequence[Pod], needed: int) -> tuple[Team, Excess] | None:
        if not self._teams.tree.has_limits:
            return None
        return self._first_excess(pods[0], self.least_asked(pods, needed))

    def excess_of(self, assignments: Sequence[Assignment]) -> tuple[Team, Excess] | None:
        return self._first_excess(assignments[0].pod, self.asked_on(assignments))

    def least_asked(self, pods: Sequence[Pod], needed: int) -> Mapping[Team, QuotaAmounts]:
        """A lower bound on what any `needed` of these pods count as. A gang's members may be of several teams."""
        self._teams.refresh()
        if len(pods) == 1:
            return {(team := self._teams.of(pods[0])): self._least(pods[0], team)}
        by_team: dict[Team, list[QuotaAmounts]] = {}
        for pod in _with_each_shared_claim_once(pods):
            by_team.setdefault(team := self._teams.of(pod), []).append(self._least(pod, team))
        spare = len(pods) - needed
        return {
            team: {
                r: sum(sorted(each.get(r, 0) for each in asks)[: max(0, len(asks) - spare)]) for r in _named_in(asks)
            }
            for team, asks in by_team.items()
        }

    def asked_on(self, assignments: Sequence[Assignment]) -> Mapping[Team, QuotaAmounts]:
        self._teams.refresh()
        found: dict[Team, Counter[str]] = {}
        pods = _with_each_shared_claim_once(pod for pod, _ in assignments)
        for pod, (_, grant) in zip(pods, assignments, strict=True):
            found.setdefault(self._teams.of(pod), Counter()).update(self._teams.ask_on(pod, grant.node))
        return found

    def asks(self, pod: Pod, team: Team) -> Asks:
        """Those on the nodes that the pod's own rules allow."""
        if len(asks := self._teams.asks(pod, team)) == 1:
            return asks
        allowed = self.match(pod.shape).mask
        return [each for each in asks if (allowed & self.nodes_with(team.pool, each[1])).any()] or asks

    def nodes_with(self, pool: str, kinds: Iterable[GpuKind]) -> Mask:
        self.table.refresh()
        capacity, found = self._teams.capacity, self.table.mask()
        if self._masks_of != (version := (capacity, capacity.version, self.table.generation)):
            self._masks_of, self._masks = version, {}
        for kind in kinds:
            if (pool, kind) not in self._masks:
                self._masks[pool, kind] = self.table.named(capacity.gpu_nodes[pool].get(kind, ()))
            found |= self._masks[pool, kind]
        return found

    def _least(self, pod: Pod, team: Team) -> QuotaAmounts:
        first, *others = (asked for asked, _ in self.asks(pod, team))
        if not others:
            return first
        least = {
            resource: min(amount, *(each.get(resource, 0) for each in others)) for resource, amount in first.items()
        }
        return {resource: amount for resource, amount in least.items() if amount}

    def _rejections(self, pod: Pod) -> tuple[tuple[Cause, str, tuple[GpuKind, ...]], ...]:
        """Each cause with the kinds of node that it holds for. No kinds means all nodes."""
        self._teams.refresh()
        if not self._teams.tree.has_limits:
            return ()
        pod = without_allocated(pod, self.state) if pod.resolution else pod
        asks = self._teams.asks(pod, team := self._teams.of(pod))
        found = ((self._excess(pod, team, asked), kinds) for asked, kinds in asks)
        return tuple(
            (wording.cause_of(excess), team.pool, tuple(kinds) if len(asks) > 1 else ())
            for excess, kinds in found
            if excess
        )

    def _first_excess(self, pod: Pod, asked: Mapping[Team, QuotaAmounts]) -> tuple[Team, Excess] | None:
        found = ((team, self._excess(pod, team, amounts)) for team, amounts in asked.items())
        return next(((team, excess) for team, excess in found if excess), None)

    def _excess(self, pod: Pod, team: Team, asked: QuotaAmounts) -> Excess | None:
        hold_on = partial(self._hold_against, pod, team, asked) if self._teams.quota_holds else None
        return first_excess(
            team, asked, bool(self._teams.tree.unlent), partial(owed_to_nominees, self.state, pod.uid), hold_on
        )

    def _hold_against(self, pod: Pod, team: Team, asked: QuotaAmounts, level: Team) -> tuple[str, QuotaHold] | None:
        state = self.state
        if not (uid := self._teams.quota_holders.get(level.key)) or uid not in state.queue or uid == pod.uid:
            return None
        holder = state.pods[uid].pod
        # Room that is held counts against the quota already. A pod that is placed is only being moved.
        if uid in state.holds.queued or pod.uid in state.holds.queued or pod.uid not in state.queue:
            return None
        if pod.gang and (gang := state.gangs[pod.gang.name]) and (gang.placed or self._starts_with(gang.name, holder)):
            return None
        if pod.priority > holder.priority:
            return None
        is_guaranteed = (within := guarantor(team, asked)) and within not in self._teams.of(holder).path
        return None if is_guaranteed else (uid, self._teams.quota_holds[uid])

    def _starts_with(self, gang: str, pod: Pod) -> bool:
        return pod.gang is not None and any(each.name == gang for each in self.state.gangs.group_of(pod.gang.name))


def _named_in(asks: Iterable[QuotaAmounts]) -> Iterable[str]:
    return dict.fromkeys(resource for each in asks for resource in each)


def _with_each_shared_claim_once(pods: Iterable[Pod]) -> Iterable[Pod]:
    seen: set[str] = set()
    for pod in pods:
        again = {claim.name for claim in pod.claims if claim.is_shared and claim.key in seen}
        seen.update(claim.key for claim in pod.claims)
        yield without_claims(pod, again) if again else pod
