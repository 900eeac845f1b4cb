"""The strategies. Each adds its plans to a draft, and says which pods it could not help."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from streams.allocation import Plan, SchedulingUnit, could_relieve, in_fair_order, queue_order
from streams.descheduler.draft import Draft
from streams.descheduler.gang_search import GangSearch
from streams.descheduler.held_room import next_moves
from streams.descheduler.match import Candidate
from streams.descheduler.move_search import MOST_STEPS, FoundPlan, MoveSearch, cost_of
from streams.model import Pod, Shape
from streams.model.instants import microseconds
from streams.model.policy import StrategyName
from streams.model.wording import some_of

MOST_STEPS_PER_ROUND = 10 * MOST_STEPS


def move_singly(draft: Draft, strategy: StrategyName, candidates: Sequence[Candidate]) -> dict[str, str]:
    """Moves pods one at a time, for `realign` and `device-failed`. Returns why each of the rest stays, by UID."""
    stays = {}
    for each in sorted(candidates, key=lambda each: (-each.alignment, cost_of([each]), queue_order(each.pod))):
        if isinstance(plan := draft.rehearse(strategy, [each]), Plan):
            draft.accept(plan, [each])
        else:
            stays[each.pod.uid] = plan
    return stays


class Defragment:
    def __init__(self, draft: Draft, candidates: Sequence[Candidate]) -> None:
        self._draft, self._ledger = draft, draft.state.ledger
        cheapest_first = sorted(candidates, key=lambda each: (cost_of([each]), queue_order(each.pod)))
        self._candidates = {each.pod.uid: each for each in cheapest_first}
        self._by_node: dict[str, list[Candidate]] = defaultdict(list)
        for candidate in cheapest_first:
            self._by_node[candidate.node].append(candidate)
        self._steps = 0
        self._hopeless: dict[Shape | str, str] = {}
        timeout = microseconds(draft.policy.move_timeout)
        self._ending = draft.state.ending_soon(draft.now, timeout)
        # A pod that is overdue to end is not waited for any more, so that a later round may find another plan.
        terminating = (self._ledger.residents[uid].pod for uid in self._ending & self._ledger.terminating)
        ends = (draft.state.releasing_since.get(pod.uid, pod.lifecycle.ends_at or draft.now) for pod in terminating)
        draft.evictability.lapses.update(end + timeout for end in ends)

    def run(self) -> dict[str, str]:
        """Plans for the waiting pods in queue order. Returns why each pod that got no plan did not, by UID."""
        draft, reasons = self._draft, dict[str, str | None]()
        for pod in self._in_turn():
            if pod.uid not in reasons:
                unit = draft.unit_of(pod.uid)
                reason = draft.why_not_for(unit) or self.help(unit)
                reasons |= {each.uid: reason for each in unit.pods if each.uid not in reasons}
        return {uid: reason for uid, reason in reasons.items() if reason}

    def _in_turn(self) -> Iterator[Pod]:
        """With teams, each plan moves its team back, so the order is made anew. A pod may then come up again."""
        draft, state = self._draft, self._draft.state
        if not state.teams.active:
            yield from state.queue.pods()
            return
        plans = None
        while plans != (plans := len(draft.plans)):
            for info in in_fair_order(state):
                if info.pod.uid in state.queue:
                    yield info.pod
                if len(draft.plans) > plans:
                    break

    def help(self, unit: SchedulingUnit) -> str | None:
        """Adds a plan that starts the pod or gang, or that clears some of its held room, or says why there is none."""
        draft, pod = self._draft, unit.pods[0]
        # Room that is held for a pod sets it apart from its equals.
        is_like_others = self._hopeless and not pod.gang and not unit.holds(draft.state)
        if is_like_others and (known := self._hopeless.get(draft.pod_placer.equivalence_key(pod))):
            return known
        if len(draft.moved) >= draft.policy.max_evictions_per_round:
            return "the round's evictions are used up (maxEvictionsPerRound)"
        if self._steps >= MOST_STEPS_PER_ROUND:
            return "the round's search reached its limit"
        found = self._for_gang(unit) if pod.gang else self._for_pod(unit, pod)
        if isinstance(found, str):
            found = next_moves(draft, unit, self._candidates) or found
        if isinstance(found, str):
            return found
        draft.accept(*found)
        return None

    def _for_gang(self, unit: SchedulingUnit) -> FoundPlan | str:
        draft, shapes = self._draft, {pod.shape: pod for pod in unit.pods}
        with draft.on_behalf_of(unit):
            smallest = sorted(pod.shape.demand.gpu_percent for pod in unit.pods)[: unit.needed]
            leaving = self._ending | draft.moved
            if short := self._lack_of_gpus(sum(smallest), leaving):
                return short
            nodes = {node for pod in shapes.values() for node in draft.pod_placer.reachable_nodes(pod)}
            on_nodes = (draft.movable(node, self._by_node[node]) for node in sorted(nodes & self._by_node.keys()))
            uids = {each.pod.uid for movable in on_nodes for each in movable.pods if draft.has_destination(each)}
            search = GangSearch(draft, unit, [each for uid, each in self._candidates.items() if uid in uids], leaving)
            found = search.run()
        self._steps += search.steps + len(nodes)
        return found

    def _for_pod(self, unit: SchedulingUnit, pod: Pod) -> FoundPlan | str:
        draft = self._draft
        reachable, leaving = set(draft.pod_placer.reachable_nodes(pod)), self._leaving()
        for node in sorted(reachable & leaving.keys()):
            with draft.on_behalf_of(unit):
                grant = draft.grant_without(leaving[node], node, pod)
            if grant:
                draft.set_aside(pod, grant)
                names = sorted(self._ledger.residents[uid].pod.full_name for uid in leaving[node])
                return f"it will fit on {node} after the end of {some_of(names)}"
        # The room on these nodes is not known until the pods that are leaving have gone.
        unsettled = {node for node in reachable & leaving.keys() if self._would_help(leaving[node], node, pod)}
        with draft.on_behalf_of(unit):
            found = self._search(pod, reachable - unsettled)
        if isinstance(found, FoundPlan):
            return found
        if unsettled:
            found = f"pods are still leaving {some_of(sorted(unsettled))}; on the other nodes, {found}"
        self._hopeless[self._draft.pod_placer.equivalence_key(pod)] = found
        return found

    def _would_help(self, leavers: set[str], node: str, pod: Pod) -> bool:
        room, demand = self._ledger.nodes[node].room, pod.shape.demand
        return any(could_relieve(self._ledger.residents[uid], room, demand) for uid in leavers)

    def _search(self, pod: Pod, nodes: set[str]) -> FoundPlan | str:
        if short := self._lack_of_gpus(pod.shape.demand.gpu_percent):
            return short
        search = MoveSearch(self._draft, pod, {node: self._by_node[node] for node in nodes & self._by_node.keys()})
        found = search.run()
        self._steps += search.steps + search.pods_weighed
        return found

    def _lack_of_gpus(self, asked: int, leaving: Collection[str] = ()) -> str | None:
        free = sum(node_info.room.gpu_percent_free for node_info in self._ledger.existing_nodes())
        if free + sum(self._ledger.residents[uid].gpu_percent() for uid in leaving) < asked:
            return f"moves make no GPUs: it asks for {asked / 100:g}, and could find at most {free / 100:g} free"
        return None

    def _leaving(self) -> dict[str, set[str]]:
        """The UIDs of the pods that are about to leave each node."""
        found = defaultdict(set)
        for uid in self._ending | self._draft.moved:
            found[self._ledger.residents[uid].node].add(uid)
        return found
