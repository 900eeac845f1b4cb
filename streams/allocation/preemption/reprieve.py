"""Spares each victim that the preemptor turns out not to need, as kube-scheduler's preemption does."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from streams.allocation.cache.resident import Resident, resident_of
from streams.allocation.cache.trial import Trial
from streams.allocation.cycle.unit import PendingGang, SchedulingUnit
from streams.allocation.gangs.gang_placer import GangPlacer, most_in_one_domain
from streams.allocation.gangs.in_order import place_again
from streams.allocation.gangs.membership import Gang
from streams.model import Assignment


class Reprieve:
    def __init__(self, gangs: GangPlacer, unit: SchedulingUnit, assignments: list[Assignment]) -> None:
        self._gangs, self._pods, self._state = gangs, gangs.pods, gangs.pods.state
        placed = {pod.uid for pod, _ in assignments}
        self._unit = replace(unit, pods=[pod for pod in unit.pods if pod.uid in placed])
        self._shapes = Counter(pod.shape for pod, _ in assignments)
        self._use(assignments)

    def run(self, groups: Sequence[Sequence[Resident]], runs_plugins: bool) -> tuple[list[Assignment], set[str]] | None:
        """Tries to spare each group of victims in turn. Returns the final assignments, and the UIDs that must go."""
        pods, ledger, victims = self._pods, self._state.ledger, [each for group in groups for each in group]
        runs_plugins |= any(pods.plugins_for(pod) for pod in self._unit.pods) or any(v.pod.relations for v in victims)
        with Trial(ledger, without=(each.pod.uid for each in victims)) as trial:

            def spare(some: Sequence[Resident]) -> bool:
                for each in some:
                    trial.add(each)
                fits = all(map(self._has_room, {each.node for each in some} & self._by_node.keys()))
                if (fits and (not runs_plugins or place_again(self._assignments, pods))) or self._place_anew():
                    return True
                trial.remove(each.pod.uid for each in some)
                return False

            for group in groups:
                # A gang that was to go whole may still be able to keep its minimum.
                if not spare(group) and (gang := self._gang_with_spares(group)):
                    staying = [each.pod.uid for each in sorted(group, key=Resident.gpu_percent) if spare([each])]
                    trial.remove(() if gang.can_run_with(staying) else staying)
            assignments = place_again(self._assignments, pods)
            needed = {each.pod.uid for each in victims} - ledger.residents.keys()
        return (assignments, needed) if assignments else None

    def _gang_with_spares(self, group: Sequence[Resident]) -> Gang | None:
        gang = self._state.gangs[member.name] if len(group) > 1 and (member := group[0].pod.gang) else None
        return gang if gang and len(group) > gang.settings.minimum else None

    def _use(self, assignments: list[Assignment]) -> None:
        self._assignments, self._by_node = assignments, defaultdict(list)
        for pod, grant in assignments:
            self._by_node[grant.node].append(pod)

    def _has_room(self, name: str) -> bool:
        node = self._state.ledger.nodes[name].without()
        for pod in self._by_node[name]:
            if not (grant := self._pods.shapes.grant_in(node, pod.shape)):
                return False
            node.add(resident_of(pod, grant))
        return True

    def _place_anew(self) -> bool:
        """The victims of a later member may have left room for an earlier one too, so the gang is placed again."""
        if not isinstance(gang := self._unit, PendingGang):
            return False
        constraint, copies = self._gangs.constraint(gang), self._gangs.copies
        if any(most_in_one_domain(constraint, copies.at_most, shape) < count for shape, count in self._shapes.items()):
            return False
        if assignments := self._gangs.place_greedily(gang):
            self._use(assignments)
        return bool(assignments)
