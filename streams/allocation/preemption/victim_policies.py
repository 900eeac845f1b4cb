"""Which pods may make way for a pod or gang, and what that costs."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from streams.allocation.cache.arrays import Integers
from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.cache.resident import Resident
from streams.allocation.cache.state import State
from streams.allocation.cycle.unit import SchedulingUnit
from streams.allocation.preemption.disruption_budgets import DisruptionBudgets
from streams.allocation.preemption.lost_work import LARGEST_WEIGHT, LostWork, least_weight
from streams.model import Pod
from streams.model.accelerators import CLAIM
from streams.model.instants import SECOND
from streams.model.workloads import Controller, DisruptionBudget

NO_PRIORITY = -(2**62)  # the highest priority in an empty set of pods

# How many victims each disruption budget covers. A budget is given by its UID and the evictions that it allows.
BudgetUse = Counter[tuple[str, int]]


class Price(NamedTuple):
    """What one victim costs."""

    priority: int = 0
    work: int = 0  # its GPUs, at 100 for each, weighted as the policy sees fit
    age: int = 0


class LeastPrice(NamedTuple):
    """The part of a victim's price that depends on nothing but the victim, so that bounds on it can be cached."""

    priority: int = 0
    weight: int = 1  # of its GPUs
    started: int = 0  # in seconds


class Cost(NamedTuple):
    """What a set of victims costs, with the most important field first. Adding a victim never makes it smaller."""

    violations: int  # of disruption budgets
    priority: int  # the highest
    work: int
    pods: int
    priorities: int  # their sum
    alignment: int  # of the pod that gets the room
    age: int  # their sum


class VictimPolicy(ABC):
    most_ties, most_nodes = 1, 8  # how many equal nodes, and how many in all, are searched once one has been found
    work_spread = 1  # a node counts as equal if its bound on the work is within this factor of the best

    def __init__(self, state: State, unit: SchedulingUnit, free: Iterable[Resident] = ()) -> None:
        """The residents in `free` cost nothing to clear away, such as pods that are leaving anyway."""
        by_node = defaultdict(set)
        for resident in free:
            by_node[resident.node].add(resident.pod.uid)
        self.state, self.free = state, {node: frozenset(uids) for node, uids in by_node.items()}
        gangs = {pod.gang.name for pod in unit.pods if pod.gang}
        self._own_gangs = frozenset(each.name for name in gangs for each in state.gangs.group_of(name) if each.placed)
        self.key: Hashable = self._own_gangs  # policies with equal keys agree on `could_go` and `least_price`
        self.terms: dict[Any, Any] = {}  # what else those depend on, if that changes too often to be in the key

    @abstractmethod
    def least_price(self, resident: Resident) -> LeastPrice: ...

    def price(self, resident: Resident) -> Price:
        return Price(self.least_price(resident).priority, self.state.accelerators_of(resident))

    def least_work(self, weighted_gpu_percent: Integers, started: Integers) -> Integers:
        """A lower bound on the victims' work for each node, from the sum and the mean of their `least_price`."""
        return weighted_gpu_percent

    def nodes_unlike(self, earlier: Mapping[Any, Any]) -> Iterable[str]:
        """The nodes on which it may disagree with an earlier policy that had the same key, and these `terms`."""
        return ()

    def exempts(self, pod: Pod) -> bool:
        return False

    def could_go(self, resident: Resident) -> bool:
        """Depends only on the resident itself, so the result may be cached for as long as its node is unchanged."""
        if resident.held or self.exempts(pod := resident.pod):
            return False
        # A resident that is still in the queue is a member of the unit, placed in a trial.
        is_own = pod.gang is not None and (pod.gang.name in self._own_gangs or pod.uid in self.state.queue)
        # These would only come back to the same node.
        stays = pod.lifecycle.static or pod.lifecycle.controller_kind.partition(".")[0] == "DaemonSet"
        return not (is_own or stays or pod.reservation)

    def may_go(self, resident: Resident) -> bool:
        """Like `could_go`, but it also takes account of passing conditions."""
        return self.could_go(resident)

    def in_groups(self, chosen: Sequence[Resident]) -> list[list[Resident]] | None:
        """All pods that go if these do, in groups that go or stay together. None if they cannot all go."""
        return [[each] for each in chosen]

    def go_singly(self, residents: Sequence[Resident]) -> bool:
        """Whether any of these may go without the others, and takes none along. False if it cannot tell."""
        return not any(each.pod.gang for each in residents)

    def cost(self, residents: Iterable[Resident], alignment: int = 0, violations: int = 0) -> Cost:
        prices = [self.price(each) for each in residents]
        priorities, works, ages = zip(*prices, strict=True) if prices else ((), (), ())
        highest = max(priorities, default=NO_PRIORITY)
        return Cost(violations, highest, sum(works), len(prices), sum(priorities), alignment, sum(ages))

    def budgets_used(self, residents: Iterable[Resident]) -> BudgetUse:
        return Counter()

    def violations(self, residents: Iterable[Resident], earlier: BudgetUse | None = None) -> int:
        """By how many evictions these would exceed their disruption budgets, after the `earlier` victims."""
        used = self.budgets_used(residents).items()
        return sum(max(0, count - max(0, budget[1] - (earlier[budget] if earlier else 0))) for budget, count in used)


class WaitForPods(VictimPolicy):
    """Nothing is evicted: the pods leave when they are done. The room with the fewest GPUs in its way is cheapest."""

    def least_price(self, resident: Resident) -> LeastPrice:
        return LeastPrice()


class Reach(NamedTuple):
    """Whom a preemptor may evict."""

    below: int = NO_PRIORITY  # pods of a lower priority than this; by default none
    of_other_schedulers: bool = True


class EvictLowerPriority(VictimPolicy):
    """Pods within `reach` are evicted. What is in `free` can be cleared away even if no pod is within it."""

    most_ties, most_nodes = 16, 100
    work_spread = LARGEST_WEIGHT  # A bound does not know which victims could restart elsewhere.

    def __init__(
        self, state: State, unit: SchedulingUnit, free: Iterable[Resident], reach: Reach, lost_work: LostWork
    ) -> None:
        super().__init__(state, unit, free)
        self._reach, self._lost_work = reach, lost_work
        self.key = self.key, reach
        self._budgets, self._has_budgets = DisruptionBudgets(state), any(state.objects.every(DisruptionBudget))
        self._budgets_of: dict[str, list[tuple[str, int]]] = {}  # by the pod's UID
        self._prices: dict[str, Price] = {}  # likewise

    def least_price(self, resident: Resident) -> LeastPrice:
        pod = resident.pod
        started_at = (self.state.pods.get(pod.uid) or PodInfo(pod)).started_at
        return LeastPrice(pod.priority, least_weight(pod), started_at // SECOND)

    def price(self, resident: Resident) -> Price:
        if not (price := self._prices.get(uid := resident.pod.uid)):
            priority, _, started = self.least_price(resident)
            work, age = self._lost_work.of(resident, started), self._lost_work.age(started)
            price = self._prices[uid] = Price(priority, work, age)
        return price

    def least_work(self, weighted_gpu_percent: Integers, started: Integers) -> Integers:
        return self._lost_work.at_least(weighted_gpu_percent, started)

    def exempts(self, pod: Pod) -> bool:
        if pod.priority >= self._reach.below or pod.terminating or pod.error or pod.lifecycle.error:
            return True
        if CLAIM in pod.shape.demand.foreign and pod.node and self.state.ledger.nodes[pod.node].room.claimable:
            return True  # Its claim has not been seen, so we cannot tell what its end would free.
        if not (self._reach.of_other_schedulers or self.state.is_ours(pod)):
            return True
        return pod.is_non_preemptible

    def may_go(self, resident: Resident) -> bool:
        state, uid = self.state, resident.pod.uid
        if not self.could_go(resident) or uid in state.protected_until or uid in state.victims:
            return False
        if resident.pod.gang and not state.gangs[resident.pod.gang.name].settings.preemptible:
            return False
        controller = state.objects.find(Controller, resident.pod.workload)
        return not (controller and controller.names_a_node)  # Its replacement would be created in the cleared room.

    def in_groups(self, chosen: Sequence[Resident]) -> list[list[Resident]] | None:
        """A gang that would fall below its minimum goes whole."""
        residents, found = self.state.ledger.residents, [[each] for each in chosen if not each.pod.gang]
        for name in dict.fromkeys(each.pod.gang.name for each in chosen if each.pod.gang):
            gang = self.state.gangs[name]
            members = {each.pod.uid: each for each in chosen if each.pod.uid in gang.members}
            # Members that were chosen as victims for an earlier pod of the unit are already out of the ledger.
            others = [residents[uid] for uid in sorted(gang.placed - members.keys()) if uid in residents]
            if gang.can_run_with([each.pod.uid for each in others]):
                found += ([each] for each in members.values())
            elif all(map(self.may_go, others)):
                found.append([*members.values(), *others])
            else:
                return None
        return found

    def budgets_used(self, residents: Iterable[Resident]) -> BudgetUse:
        return Counter(budget for each in residents for budget in self._budgets_over(each.pod))

    def violations(self, residents: Iterable[Resident], earlier: BudgetUse | None = None) -> int:
        return super().violations(residents, earlier) if self._has_budgets else 0

    def _budgets_over(self, pod: Pod) -> list[tuple[str, int]]:
        if pod.uid not in self._budgets_of:
            self._budgets_of[pod.uid] = self._budgets.drawn_on_by(pod)
        return self._budgets_of[pod.uid]
