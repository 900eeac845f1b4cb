"""Keeps each team's totals in step with the ledger. That includes the changes of a `Trial`.

Nothing is counted until it is asked for, so a cluster without teams pays nothing.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from heapq import nsmallest

from streams.allocation.cache.ledger import Ledger, LedgerChanges
from streams.allocation.cache.resident import Resident
from streams.allocation.teams.capacity import Capacity
from streams.allocation.teams.fair_order import FairOrder
from streams.allocation.teams.gpu_counts import GpuKind, gpus_asked, gpus_held
from streams.allocation.teams.guarantees import is_within
from streams.allocation.teams.records import PastUse, QuotaHold, TeamClock
from streams.allocation.teams.team import Charge, Team, Tenure
from streams.allocation.teams.tree import TeamTree
from streams.model import Demand, ObjectStore, Pod, Policy
from streams.model.gang import PodGroup
from streams.model.pools import pool_asked
from streams.model.quota import Quota
from streams.model.quota_resources import GPUS, MODEL_PREFIX, NON_PREEMPTIBLE, QuotaAmounts

# Gives the pod that a resident is or stands for, and its terms. None if the resident is no team's.
TenureOf = Callable[[Resident], tuple[Pod, Tenure] | None]
# Each amount that a pod may come to count as, with the kinds of node on which it would.
Asks = list[tuple[QuotaAmounts, list[GpuKind]]]


class Teams:
    """Call `refresh` before reading the tree, a team's totals or `charges`."""

    def __init__(self, ledger: Ledger, objects: ObjectStore, policy: Policy, tenure_of: TenureOf) -> None:
        self.policy, self._pool_label = policy.teams, policy.pool_label
        self._ledger, self._objects, self._tenure_of = ledger, objects, tenure_of
        self._of_the_policy = [each.as_quota(policy.pool_label) for each in policy.teams.quotas]

        # These four are stored.
        self.past: dict[str, PastUse] = {}  # by the team's key
        self.quota_holds: dict[str, QuotaHold] = {}  # by the UID of the pod that it is for
        self.paid_up_at: dict[str, int] = {}  # by the team's key: from when its budget allows a hold again
        self.clock = TeamClock()

        self.quota_holders: dict[str, str] = {}  # those UIDs, by the team's key
        self.limits_apply = True
        self.active = False  # if not, the engine decides as if there were no teams
        self._start_over([])
        self.note_quota_change()

    def note_quota_change(self) -> None:
        self.active = self.policy.fair_share or any(not each.is_built_in for each in self._quotas())
        self.forget()

    def forget(self) -> None:
        """Has the tree built again when it is next needed."""
        self._ledger.changes = None

    def recount(self, uid: str) -> None:
        """For a resident whose team or tenure has changed, although the ledger has not."""
        if self._ledger.changes and uid in self._ledger.residents:
            self._ledger.changes.residents[uid] = True

    def refresh(self) -> None:
        if (changes := self._ledger.changes) is None:
            self._start_over(self._quotas())
            residents = dict.fromkeys(self._ledger.residents, False)
            changes = self._ledger.changes = LedgerChanges(set(self._ledger.nodes), residents)
        if changes.nodes or self._is_new:
            self._count_nodes(changes)
        while changes.residents:
            uids, changes.residents = changes.residents, {}
            for uid in uids:
                self._charge(uid)

    def of(self, pod: Pod, node: str = "") -> Team:
        """The pod's team in the pool of that node, or else in the pool that it asks for."""
        share = self.capacity.nodes.get(node)
        pool = share.pool if share else pool_asked(pod.shape.rules, self._pool_label)
        return self.tree.find(pool, pod.namespace, pod.quota, group.quota if (group := self._group_of(pod)) else "")

    def is_non_preemptible(self, pod: Pod) -> bool:
        return pod.is_non_preemptible or bool((group := self._group_of(pod)) and group.is_non_preemptible)

    def asks(self, pod: Pod, team: Team) -> Asks:
        """There is one, unless the nodes of its pool differ in a way that matters."""
        return self._asks(pod.shape.demand, self.is_non_preemptible(pod), team.pool, self.capacity.version)

    def ask_on(self, pod: Pod, node: str) -> QuotaAmounts:
        demand, kind = pod.shape.demand, self.kind_of(node)
        return self._amounts(demand, gpus_asked(demand, kind, self._ledger.plugins), kind, self.is_non_preemptible(pod))

    def is_guaranteed(self, pod: Pod, team: Team, number: int = 1) -> bool:
        """Whether so many like this pod would leave their own team within its guarantee."""
        if not team.is_below_guarantee:
            return False
        asks = ({name: number * amount for name, amount in asked.items()} for asked, _ in self.asks(pod, team))
        return any(is_within(team, asked, team.guarantee) for asked in asks)

    def version_of(self, team: Team) -> Hashable:
        """It changes whenever the team's room within its limits and guarantees may. None if more than totals matter."""
        self.refresh()
        levels = team.path[:-1]
        if self.tree.unlent or any(any(level.promised.values()) for level in levels):
            return None
        return self.capacity.version, self.capacity.resizes, *(level.version for level in levels)

    def resources_of(self, resident: Resident) -> Iterable[str]:
        """Those that it uses, even through a claim that another pod is charged for."""
        return charge.amounts if (charge := self._charge_for(resident, pays_for_all=True)) else ()

    def kept_idle(self, root: Team) -> set[str]:
        """The resources of which a pool has some that is neither used nor lent."""
        self.refresh()
        return set(+root.idle_below)

    def kind_of(self, node: str) -> GpuKind:
        return share.kind if (share := self.capacity.nodes.get(node)) else GpuKind()

    @contextmanager
    def without_limits(self) -> Iterator[None]:
        """For a search that finds room first, and then sees to the limits."""
        self.limits_apply = False
        try:
            yield
        finally:
            self.limits_apply = True

    def _group_of(self, pod: Pod) -> PodGroup | None:
        return self._objects.find(PodGroup, pod.gang.group.name) if pod.gang and pod.gang.group else None

    def _quotas(self) -> Iterator[Quota]:
        yield from self._of_the_policy
        yield from self._objects.every(Quota) if self.policy.read_quotas else ()

    def _start_over(self, quotas: Iterable[Quota]) -> None:
        self.tree = TeamTree(quotas, self._pool_label, self._ledger.plugins)
        self.capacity = Capacity(self.tree, self._pool_label)
        self.order = FairOrder(self.tree, self.past, self.policy.fair_share)
        self.charges: dict[str, Charge] = {}  # by the resident's UID
        self._shared_claims: dict[str, list[str]] = {}  # likewise
        self._asks, self._is_new = lru_cache(maxsize=16384)(self._find_asks), True

    def _count_nodes(self, changes: LedgerChanges) -> None:
        names, changes.nodes, self._is_new = changes.nodes, set(), False
        for name in names:
            if self.capacity.set_node(name, node := self._ledger.nodes.get(name)) and node:
                for uid in node.residents:
                    self.recount(uid)
        for root in self.capacity.resize():
            teams = [team for team in self.tree.teams.values() if team.root is root]
            self.order.note_change(teams)
            for team in reversed(teams):
                for resource in self.tree.unlent:
                    team.idle_below[resource] = sum(child.idle(resource) for child in team.children)

    def _charge(self, uid: str) -> None:
        resident = self._ledger.residents.get(uid)
        if self._shared_claims or (resident and resident.claims):
            self._note_shared_claims(uid, resident)
        old, new = self.charges.get(uid), resident and self._charge_for(resident)
        if old != new:
            if old:
                self._count(uid, self.charges.pop(uid), -1)
            if new:
                self._count(uid, self.charges.setdefault(uid, new), 1)

    def _charge_for(self, resident: Resident, pays_for_all: bool = False) -> Charge | None:
        if not (found := self._tenure_of(resident)):
            return None
        pod, kind = found[0], self.kind_of(resident.node)

        def pays(claim: str) -> bool:
            return pays_for_all or self._payers(claim)[:1] in ([], [resident.pod.uid])

        gpus = gpus_held(resident, pod, kind, self._ledger.plugins, pays)
        amounts = self._amounts(resident.pod.shape.demand, gpus, kind, self.is_non_preemptible(pod))
        return Charge(self.of(pod, resident.node), amounts, found[1])

    def _payers(self, claim: str) -> list[str]:
        """The pod that a claim counts against, and the one that is next in line."""
        return nsmallest(2, (uid for uid, each in self._ledger.claims.users.get(claim, {}).items() if not each.held))

    def _note_shared_claims(self, uid: str, resident: Resident | None) -> None:
        before = self._shared_claims.pop(uid, [])
        if after := [claim.key for claim in resident.pod.claims if claim.is_shared] if resident else []:
            self._shared_claims[uid] = after
        for payer in (payer for claim in set(before) ^ set(after) for payer in self._payers(claim)):
            self.recount(payer)

    def _count(self, uid: str, charge: Charge, sign: int) -> None:
        unlent = self.tree.unlent.intersection(charge.amounts)
        idle = [{resource: team.idle(resource) for resource in unlent} for team in charge.team.path] if unlent else []
        for team in charge.team.path:
            team.count(charge, sign)
            team.residents.add(uid) if sign > 0 else team.residents.discard(uid)
        for team, before in zip(charge.team.path, idle, strict=False):
            for resource, amount in before.items() if team.parent else ():
                assert team.parent
                team.parent.idle_below[resource] += team.idle(resource) - amount
        self.order.note_change(charge.team.path)

    def _find_asks(self, demand: Demand, is_fixed: bool, pool: str, _: int) -> Asks:
        found: dict[tuple[tuple[str, int], ...], list[GpuKind]] = {}
        for kind in sorted(self.capacity.gpu_nodes[pool]) or [GpuKind()]:
            amounts = self._amounts(demand, gpus_asked(demand, kind, self._ledger.plugins), kind, is_fixed)
            found.setdefault(tuple(amounts.items()), []).append(kind)
        return [(dict(amounts), kinds) for amounts, kinds in found.items()]

    def _amounts(self, demand: Demand, gpus: int, kind: GpuKind, is_fixed: bool) -> QuotaAmounts:
        """Only the resources that some quota names are counted. `is_fixed` is for a non-preemptible pod."""
        listed = ((GPUS, gpus), (MODEL_PREFIX + kind.model, gpus), *demand.totals) if gpus else demand.totals
        amounts = {name: amount for name, amount in listed if name in self.tree.resources}
        return amounts | {NON_PREEMPTIBLE + name: amount for name, amount in amounts.items()} if is_fixed else amounts
