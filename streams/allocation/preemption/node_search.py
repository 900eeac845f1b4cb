"""Finds the cheapest pods on one node whose leaving lets another pod in, by branch and bound."""

from collections.abc import Iterable, Sequence
from heapq import nsmallest
from math import inf
from typing import NamedTuple

from streams.allocation.cache.node_info import NodeInfo
from streams.allocation.cache.resident import Resident
from streams.allocation.cache.room import Room
from streams.allocation.cycle.pod_placer import PodPlacer
from streams.allocation.preemption.shortfall import Shortfall, best_possible_alignment, could_relieve
from streams.allocation.preemption.victim_policies import BudgetUse, Cost, VictimPolicy
from streams.allocation.queue.order import queue_order
from streams.model import Grant, Pod

_MOST_STEPS = 400  # then the best set so far is taken; even that has no victim that could be spared
_MOST_KNOWN = 256


class NodeVictims(NamedTuple):
    cost: Cost
    node: str
    victims: list[Resident]  # including the rest of any gang that goes whole


class Emptiest(NamedTuple):
    """What a pod would get on a node if all the candidates went. The pods of a burst ask that of the same nodes."""

    room: Room
    question: object
    grant: Grant | None


class NodeSearch:
    def __init__(
        self, node: NodeInfo, pod: Pod, policy: VictimPolicy, earlier: BudgetUse, pods: PodPlacer, is_rejected: bool
    ) -> None:
        """`earlier` counts the victims of the unit's other pods. `is_rejected`: a pod plugin rejects the node."""
        self.blocked_by_plugin = False  # there could be room, but a pod plugin forbids it
        self._pod, self._policy, self._earlier, self._pods, self._is_rejected = pod, policy, earlier, pods, is_rejected
        # If no plugin rejects the node now, only a pod affinity can come to do so when pods leave.
        self._runs_plugins = is_rejected or bool(pod.relations and pod.relations.affinity)
        self._free = node.residents.keys() & policy.free.get(node.name, ())
        self._node = node.without(self._free) if self._free else node
        useful = [each for each in self._node.residents.values() if policy.may_go(each) and self._is_in_the_way(each)]
        priced = sorted((policy.price(each), queue_order(each.pod), each) for each in useful)
        self._prices, self._candidates = [each[0] for each in priced], [each[2] for each in priced]
        self._works = [each.work for each in self._prices]
        self._best: NodeVictims | None = None
        self.steps = self._alignment = 0

    def run(self, known: dict[str, Emptiest], rival: NodeVictims | None, fewest: int) -> NodeVictims | None:
        """It may return the `rival` if this node has victims too, but no better ones.

        For that it needs to know that they would be `fewest` pods or more, and reach the rival's highest priority.
        `known` is a cache, by node.
        """
        candidates, room = self._candidates, self._node.room
        if self._is_rejected and not (self._free or any(self._pods.conflicts(self._pod, c.pod) for c in candidates)):
            self.blocked_by_plugin = True
            return None
        if not (emptiest := self._emptiest(known)):
            return None
        self._alignment = best_possible_alignment(room, emptiest)
        if rival and fewest and self._is_no_better(rival, fewest):
            return rival
        self._consider(self._greedy_set())
        self._descend(Shortfall(room, self._pod.shape.demand, candidates, [True] * len(candidates)), (), 0)
        return self._best

    def _emptiest(self, known: dict[str, Emptiest]) -> Grant | None:
        if self._runs_plugins or self._free:
            return self._grant_without(self._candidates)
        name, room = self._node.name, self._node.room
        question = self._pod.shape, self._candidates, self._node.row, self._pods.shapes.devices.preference
        if not ((last := known.get(name)) and last.room is room and last.question == question):
            if len(known) >= _MOST_KNOWN:
                known.clear()
            last = known[name] = Emptiest(room, question, self._grant_without(self._candidates))
        return last.grant

    def _is_no_better(self, rival: NodeVictims, fewest: int) -> bool:
        """Many nodes are alike, and searching them all only to find a tie would be most of a preemption's work."""
        if rival.cost.violations or self._runs_plugins or not self._policy.go_singly(self._candidates):
            return False
        if len(prices := [each for each in self._prices if each.priority <= rival.cost.priority]) < fewest:
            return True
        priorities, works, ages = (sorted(each)[:fewest] for each in zip(*prices, strict=True))
        least = Cost(0, rival.cost.priority, sum(works), fewest, sum(priorities), self._alignment, sum(ages))
        return (least, self._node.name) > rival[:2]

    def _is_in_the_way(self, resident: Resident) -> bool:
        pod, counts = self._pod, self._pods.counts
        if pod.relations and counts.is_wanted_by(pod, resident.pod) and not counts.is_wanted_by(pod, pod):
            return False  # The pod's affinity needs it.
        conflicts = self._runs_plugins and self._pods.conflicts(pod, resident.pod)
        return conflicts or could_relieve(resident, self._node.room, pod.shape.demand)

    def _grant_without(self, victims: Iterable[Resident]) -> Grant | None:
        uids = {each.pod.uid for each in victims}
        grant = self._pods.shapes.grant_in(self._node.without(uids), self._pod.shape)
        if grant and self._runs_plugins:
            grant = self._pods.place_without(self._pod, grant.node, uids | self._free)
            self.blocked_by_plugin |= not grant
        return grant

    def _greedy_set(self) -> list[Resident]:
        """Starts from all candidates, and spares each one that can be spared, from the most costly."""
        needed = self._candidates
        for spared in sorted(self._candidates, key=lambda each: self._cost([each]) or (inf,))[::-1]:
            if self._grant_without(fewer := [each for each in needed if each is not spared]):
                needed = fewer
        return needed

    def _victims(self, chosen: Sequence[Resident]) -> list[Resident] | None:
        groups = self._policy.in_groups(chosen)
        return None if groups is None else [each for group in groups for each in group]

    def _cost(self, chosen: Sequence[Resident]) -> Cost | None:
        if (victims := self._victims(chosen)) is None:
            return None
        return self._policy.cost(victims, self._alignment, self._policy.violations(victims, self._earlier))

    def _consider(self, chosen: Sequence[Resident]) -> bool:
        """Returns whether these pods are enough, and keeps them if they are the best so far."""
        if (victims := self._victims(chosen)) is None or not (grant := self._grant_without(victims)):
            return False
        cost = self._policy.cost(victims, grant.level, self._policy.violations(victims, self._earlier))
        if not self._best or cost < self._best.cost:
            self._best = NodeVictims(cost, grant.node, victims)
        return True

    def _descend(self, shortfall: Shortfall, taken: tuple[int, ...], first_open: int) -> None:
        """Of the candidates before `first_open`, those in `taken` go and the rest stay. This tries each later one."""
        chosen = [self._candidates[index] for index in taken]
        if (so_far := self._cost(chosen)) is None:
            return
        for index in range(first_open, len(self._candidates) + 1):
            self.steps += 1
            if (more := shortfall.fewest(taken, index)) == inf or self.steps > _MOST_STEPS:
                return
            if index == first_open and not more and self._consider(chosen):
                return
            if len(cheapest := self._candidates[index : index + max(1, int(more))]) < max(1, more):
                return
            at_least = self._policy.cost([*chosen, *cheapest], self._alignment, so_far.violations)
            # The candidates are sorted by priority first, so those with the least work may come later.
            least_work = sum(nsmallest(len(cheapest), self._works[index:]))
            at_least = at_least._replace(work=sum(self._works[each] for each in taken) + least_work)
            if self._best and max(so_far, at_least) >= self._best.cost:
                return
            self._descend(shortfall, (*taken, index), index + 1)
