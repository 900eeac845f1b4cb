"""Chooses the nodes to clear for a pod or gang, and the pods to clear away from them. It changes no state.

cost_bounds.py ranks the nodes by counting, node_search.py finds the cheapest victims on each promising node, and
reprieve.py then spares every victim that is not needed after all.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.domains import Domains
from streams.allocation.cache.resident import Resident
from streams.allocation.cache.trial import Trial
from streams.allocation.cycle.unit import PendingGang, SchedulingUnit
from streams.allocation.filters.cause import Hint
from streams.allocation.filters.plugin import FilterResult
from streams.allocation.gangs.fallbacks import with_later_choices
from streams.allocation.gangs.gang_placer import GangPlacer
from streams.allocation.gangs.in_order import largest_first, place_in_order
from streams.allocation.gangs.membership import subject_to
from streams.allocation.holds.hold import Hold, Purpose, holds_behind
from streams.allocation.preemption.cost_bounds import COPIES, POD_COUNT, PRIORITY, WORK, CostBounds
from streams.allocation.preemption.lost_work import LostWork
from streams.allocation.preemption.node_search import Emptiest, NodeSearch, NodeVictims
from streams.allocation.preemption.reprieve import Reprieve
from streams.allocation.preemption.victim_policies import BudgetUse, Cost, VictimPolicy, WaitForPods
from streams.model import Assignment, Grant, Pod, Shape

_MOST_DOMAINS_TRIED = 16  # at each level of the network
_MOST_DOMAINS_COMPARED = 3  # of those that could be cleared
_NODES_FOR_A_GANG = 2000  # how many nodes are searched, over all of its members
_STEPS_FOR_CLAIMS = 2000  # over all nodes, once one has been found; each step may be a search for devices
_MOST_NODES_CLEARED = 256  # to look for a tight fit


class VictimSet(NamedTuple):
    cost: Cost
    assignments: list[Assignment]  # where the unit's pods then go
    victims: list[Resident]
    leaving: list[Resident]  # these are in the way too, but cost nothing under the victim policy

    def holds(self, purpose: Purpose, now: int, until: int | None = None) -> Iterator[Hold]:
        return holds_behind((*self.victims, *self.leaving), self.assignments, purpose, now, until)


class VictimSearch:
    def __init__(self, gangs: GangPlacer) -> None:
        self.blocked_by_plugin = False  # in the latest search, a pod plugin ruled out room that could have been cleared
        self._gangs, self._pods, self._state = gangs, gangs.pods, gangs.pods.state
        self.table, self._counters = gangs.pods.table, gangs.pods.shapes.devices.counters
        self._bounds, self._emptiest = CostBounds(self.table, self._counters), dict[str, Emptiest]()

    def pods_to_wait_for(self, unit: SchedulingUnit, free: Iterable[Resident] = ()) -> VictimSet | None:
        """The fewest GPUs' worth of pods that must end by themselves before the unit can start."""
        with unit.without_its_holds(self._state):
            return self.run(unit, WaitForPods(self._state, unit, free))

    def lost_work(self, now: int) -> LostWork:
        return LostWork(self._state, self._pods.shapes, self._gangs.copies, now)

    def run(self, unit: SchedulingUnit, policy: VictimPolicy, within: Mask | None = None) -> VictimSet | None:
        """The unit must have passed its prefilter. `within` limits the nodes for a single pod."""
        self.blocked_by_plugin = False
        if not isinstance(unit, PendingGang):
            return self._clear(unit, unit.pods, policy, within)
        return next(
            filter(None, (self._for_gang(each, policy) for each in chain([unit], with_later_choices(unit)))), None
        )

    def with_fewest(
        self,
        unit: SchedulingUnit,
        assignments: list[Assignment],
        victims: list[Resident],
        leaving: list[Resident],
        policy: VictimPolicy,
        runs_plugins: bool = False,
    ) -> VictimSet | None:
        """Spares all that it can. `runs_plugins` says that some are in the way of a plugin, and not of the room."""
        if (groups := policy.in_groups(victims)) is None:
            return None
        victims = [each for group in groups for each in group]
        groups.sort(key=lambda group: policy.cost(group, violations=policy.violations(group)), reverse=True)
        groups += ([each] for each in sorted(leaving, key=lambda each: not each.held))
        if not (result := Reprieve(self._gangs, unit, assignments).run(groups, runs_plugins)):
            return None
        assignments, needed = result
        victims, leaving = ([each for each in listed if each.pod.uid in needed] for listed in (victims, leaving))
        return VictimSet(policy.cost(victims, violations=policy.violations(victims)), assignments, victims, leaving)

    def _for_gang(self, unit: PendingGang, policy: VictimPolicy) -> VictimSet | None:
        may_fit_tightly = False
        for members in self._gangs.member_sets(unit, partial(self._copies_if_cleared, policy=policy)):
            may_fit_tightly |= len({pod.shape for pod in members}) > 1
            found: list[VictimSet] = []
            for domains in self._gangs.divisions(members, self._gangs.constraint(unit)):
                regions = islice(self._regions(domains, members, policy), _MOST_DOMAINS_TRIED) if domains else [None]
                tries = (self._clear(unit, members, policy, region) for region in regions)
                found += islice(filter(None, tries), _MOST_DOMAINS_COMPARED)
            if found:
                # Alignment and age are left out, so that the tighter domain wins before they count.
                return min(found, key=lambda each: each.cost[:5])
        return self._clear_everything(unit, policy) if may_fit_tightly else None

    def _copies_if_cleared(self, shape: Shape, policy: VictimPolicy) -> Integers:
        return self._pods.shapes.match(shape).mask * self._bounds.of(shape.demand, policy)[:, COPIES]

    def _by_bound(self, shape: Shape, policy: VictimPolicy, among: Mask | None) -> Iterator[tuple[int, list[int]]]:
        """The slots that counting does not rule out, each with its bounds, from the cheapest."""
        slots, rows = self._pods.shapes.match(shape).slots, self._bounds.of(shape.demand, policy, among)
        slots = slots[(rows[slots, COPIES] > 0) & (True if among is None else among[slots])]
        rows = rows[slots]
        order = np.lexsort((rows[:, POD_COUNT], rows[:, WORK], rows[:, PRIORITY]))
        return ((int(slots[index]), rows[index].tolist()) for index in order)

    def _regions(self, domains: Domains, members: list[Pod], policy: VictimPolicy) -> Iterator[Mask]:
        """The domains that could hold the members once cleared, from the one that looks cheapest."""
        shape = largest_first(self._state.gangs.workers_of(members))[0].shape
        count, free = sum(pod.shape == shape for pod in members), self._gangs.copies.at_most(shape)
        lacking, sums = count - domains.totals(free), np.zeros((len(domains.names), COPIES), np.int64)
        sums[:, PRIORITY] = np.iinfo(np.int64).min
        for slot, row in self._by_bound(shape, policy, domains.covered):
            domain = domains.of_slot[slot]
            if (gained := min(lacking[domain], row[COPIES] - free[slot])) > 0:
                lacking[domain] -= gained
                sums[domain, PRIORITY] = row[PRIORITY]
                sums[domain, WORK:] += gained * np.array(row[WORK:COPIES])
        (able,) = (lacking <= 0).nonzero()
        return (domains.of_slot == domain for domain in able[np.lexsort(sums[able].T[::-1])])

    def _clear(
        self, unit: SchedulingUnit, members: list[Pod], policy: VictimPolicy, region: Mask | None
    ) -> VictimSet | None:
        """Places the members one after another, and clears a node for each that does not fit as things are."""
        order, ledger, used, multiples = largest_first(members), self._state.ledger, BudgetUse(), None
        leaving: list[Resident] = []
        victims: list[Resident] = []

        def place(pod: Pod, among: Mask | None) -> Grant | None:
            if isinstance(unit, PendingGang):
                among = among if subject_to(unit.rules, [pod]) else None
                if grant := self._pods.place(pod, among):
                    return grant
            if not (found := self._cheapest(pod, policy, used, among, max(2, _NODES_FOR_A_GANG // len(members)))):
                return None
            free = [ledger.residents[uid] for uid in sorted(policy.free.get(found.node, ())) if uid in ledger.residents]
            leaving.extend(free)
            victims.extend(found.victims)
            used.update(policy.budgets_used(found.victims))
            trial.remove(each.pod.uid for each in (*free, *found.victims))
            return self._pods.place_on(pod, found.node)

        if isinstance(unit, PendingGang):
            multiples = self._gangs.multiples(unit, members, self._copies_if_cleared(order[0].shape, policy), region)
        with Trial(ledger) as trial:
            assignments = place_in_order(order, place, trial, region, multiples)
        if len(assignments) < len(members) or (multiples and not multiples.are_whole()):
            return None
        return self.with_fewest(unit, assignments, victims, leaving, policy)

    def _clear_everything(self, gang: PendingGang, policy: VictimPolicy) -> VictimSet | None:
        """Members of different shapes may fit only in certain combinations, which the gang placer can find."""
        ledger, shapes = self._state.ledger, {pod.shape for pod in gang.pods}
        names = self.table.names_in(np.logical_or.reduce([self._pods.shapes.match(each).mask for each in shapes]))
        if len(names) > _MOST_NODES_CLEARED:
            return None
        residents = [ledger.residents[uid] for name in names for uid in sorted(ledger.nodes[name].residents)]
        free = frozenset[str]().union(*policy.free.values())
        leaving = [each for each in residents if each.pod.uid in free]
        victims = [each for each in residents if each.pod.uid not in free and policy.may_go(each)]
        victims = [each for each in victims if policy.in_groups([each]) is not None]
        with Trial(ledger, without=[each.pod.uid for each in (*leaving, *victims)]):
            assignments = self._gangs.place(gang)
        return self.with_fewest(gang, assignments, victims, leaving, policy) if assignments else None

    def _cheapest(
        self, pod: Pod, policy: VictimPolicy, earlier: BudgetUse, among: Mask | None, most_nodes: int
    ) -> NodeVictims | None:
        result, best, searched = self._pods.filter(pod) or FilterResult(), None, 0
        steps = 0
        allowed, reachable = result.allowed(), result.allowed(but_for=Hint.POD_LEAVES)
        for slot, row in self._by_bound(pod.shape, policy, among):
            if best:
                bound, cost = (0, *row[:COPIES]), best.cost[:4]
                is_close = bound[:2] == cost[:2] and bound[2] * policy.work_spread >= cost[2]
                enough = min(most_nodes, policy.most_ties if is_close else policy.most_nodes)
                # The limits never end the search while the best choice would violate a disruption budget.
                if bound > cost or ((searched >= enough or steps >= _STEPS_FOR_CLAIMS) and not best.cost.violations):
                    break
            if reachable is not None and not reachable[slot]:
                self.blocked_by_plugin = True
                continue
            is_rejected = allowed is not None and not allowed[slot]
            search = NodeSearch(self.table.nodes[slot], pod, policy, earlier, self._pods, is_rejected)
            self._counters.victim_nodes_searched += 1
            is_comparable = best and best.cost.priority == row[PRIORITY] and not pod.shape.demand.claims
            if found := search.run(self._emptiest, best, row[POD_COUNT] if is_comparable else 0):
                searched += 1
                best = found if not best or found[:2] < best[:2] else best
            steps += search.steps if pod.shape.demand.claims else 0
            self.blocked_by_plugin |= search.blocked_by_plugin
        return best
