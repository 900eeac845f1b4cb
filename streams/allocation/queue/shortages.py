"""Finds out by counting that a gang cannot start, and what would have to change. It changes no state."""

from collections.abc import Callable, Collection, Hashable
from functools import partial

from streams.allocation.cache.arrays import Integers
from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.cache.resident import Resident
from streams.allocation.cache.state import State
from streams.allocation.cycle.unit import PendingGang, SchedulingUnit
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.filters.cause import Cause, Hint
from streams.allocation.gangs import causes
from streams.allocation.gangs.gang_placer import CopiesOf, most_in_one_domain
from streams.allocation.gangs.in_order import largest_first
from streams.allocation.holds.hold import HELD_ROOM
from streams.allocation.preemption.cost_bounds import COPIES, CostBounds
from streams.allocation.preemption.victim_policies import LeastPrice, VictimPolicy
from streams.allocation.queue.bucket_key import BucketKey, Shortage
from streams.model import Shape
from streams.model.services import revision_of

_NOT_OF_ROOM = {causes.GANG_INCOMPLETE, causes.GANG_IN_TURN, causes.GANG_MULTIPLE, causes.GANG_OVERDUE}
_NOT_OF_ROOM |= {causes.GANG_SEARCH_GAVE_UP, HELD_ROOM}


class Shortages:
    def __init__(self, units: UnitPlacer) -> None:
        self._units, self._state, self._shapes = units, units.state, units.pods.shapes
        self._bounds = CostBounds(units.pods.table, self._shapes.devices.counters)
        self._answers: dict[Hashable, bool] = {}  # for the gangs that are alike; cached until any node changes
        self._answered_at: Hashable = None

    def of(self, gang: PendingGang, info: PodInfo) -> BucketKey | None:
        """None unless the gang lacks members, or room for its largest ones, and has been told so."""
        if not (told := info.causes) or not self._stands_alone(gang):
            return None
        if found := self._units.prefilter(gang):
            if found.cause.summary != causes.GANG_INCOMPLETE or told != {found.cause}:
                return None
            return BucketKey(Shape(), told, hears_causes=False, shortage=Shortage(Shape(), 0), own=gang.name)
        shape = largest_first(gang.pods)[0].shape
        members = gang.needed - sum(pod.shape != shape for pod in gang.pods)
        shortage = Shortage(shape, members, gang.rules, gang.priority, info.needs_more_than_room)
        if not (all(map(_is_of_room, told)) and self.lasts(shortage)):
            return None
        # Once it has been told that some members would fit, only room for all of them is news.
        return BucketKey(shape, told, not any(map(causes.is_of_a_part, told)), shortage=shortage, own=gang.name)

    def lasts(self, shortage: Shortage) -> bool:
        return self._remembered(("now", shortage), lambda: self._is_short(shortage, self._units.gangs.copies.at_most))

    def outlasts_clearing(self, shortage: Shortage) -> bool:
        """Whether it would last even without all held room, and all pods that are leaving or have a lower priority."""
        return self._remembered(
            shortage, lambda: self._is_short(shortage, partial(self._if_cleared, shortage.priority))
        )

    def has_news_on(self, key: BucketKey, nodes: Collection[str]) -> bool:
        """For a shortage that lasts: whether the gang would be told more because of these nodes."""
        if not key.hears_causes:
            return False
        return self._remembered((key.shape, key.causes, frozenset(nodes)), lambda: self._has_other_causes(key, nodes))

    def _remembered(self, question: Hashable, answer: Callable[[], bool]) -> bool:
        (table := self._shapes.table).refresh()
        if self._answered_at != (
            version := (table.version, self._state.objects.version, frozenset(self._state.victims))
        ):
            self._answered_at, self._answers = version, {}
        if question not in self._answers:
            self._answers[question] = answer()
        return self._answers[question]

    def _has_other_causes(self, key: BucketKey, nodes: Collection[str]) -> bool:
        found = self._shapes.causes_on(key.shape, [name for name in nodes if self._shapes.matches(key.shape, name)])
        return found is None or not found <= key.causes

    def _if_cleared(self, priority: int, shape: Shape) -> Integers:
        demand = shape.demand
        if demand.gpu_percent:  # Gangs that differ only in CPUs and memory then share the count.
            demand = demand._replace(totals=tuple(each for each in demand.totals if each[0] not in ("cpu", "memory")))
        return self._shapes.match(shape).mask * self._bounds.of(demand, _Displaceable(self._state, priority))[:, COPIES]

    def _is_short(self, shortage: Shortage, copies: CopiesOf) -> bool:
        constraint = None if shortage.rules is None else self._units.pods.networks.constraint(shortage.rules)
        return most_in_one_domain(constraint, copies, shortage.shape) < shortage.members

    def _stands_alone(self, gang: PendingGang) -> bool:
        """Whether its result is free of other gangs, of claims, and of the holds that a rollout may pass."""
        own = self._state.gangs[gang.name]
        if gang.repairs or own.placed or own.settings.startup or set(own.settings.groups) - {gang.name}:
            return False
        return not any(pod.resolution or (pod.labels and revision_of(pod)) for pod in gang.pods)


class _Displaceable(VictimPolicy):
    """More than any search for a pod of this priority may clear away."""

    def __init__(self, state: State, priority: int) -> None:
        victims = filter(None, map(state.ledger.residents.get, state.victims))
        super().__init__(state, SchedulingUnit([], repairs=False), victims)
        self.key = self._priority = priority

    def least_price(self, resident: Resident) -> LeastPrice:
        return LeastPrice()

    def could_go(self, resident: Resident) -> bool:
        return resident.held or resident.pod.terminating or resident.pod.priority < self._priority


def _is_of_room(cause: Cause) -> bool:
    return cause.hints == (Hint.NODE_CHANGE,) and cause.summary not in _NOT_OF_ROOM
