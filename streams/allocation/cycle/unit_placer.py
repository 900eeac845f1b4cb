"""Finds room for a pod or gang, counting the room that is held for it as free. It leaves the state unchanged."""

from collections.abc import Sequence

from streams.allocation.cache.trial import Trial
from streams.allocation.cycle.diagnosis import Diagnosis, everywhere, waits_for_held_room
from streams.allocation.cycle.unit import PendingGang, SchedulingUnit
from streams.allocation.filters.cause import Unresolvable
from streams.allocation.gangs.diagnosis import diagnose_gang, diagnose_overdue, prefilter_gang
from streams.allocation.gangs.gang_placer import GangPlacer
from streams.allocation.gangs.in_order import place_again
from streams.allocation.holds.hold import HELD_ROOM, Hold, Purpose
from streams.allocation.preemption.restraint import restraint_on
from streams.model import Assignment, Grant, Pod
from streams.model.wording import some_of

_MOST_HOLDS_NAMED = 8  # how many holds are looked at, in search of one to mention in a message


class UnitPlacer:
    def __init__(self, gangs: GangPlacer) -> None:
        self.gangs, self.pods, self.state = gangs, gangs.pods, gangs.pods.state

    def prefilter(self, unit: SchedulingUnit) -> Unresolvable | None:
        """Why the unit could not start, however much room were free."""
        return prefilter_gang(unit, self.gangs) if isinstance(unit, PendingGang) else self.pods.prefilter(unit.pods[0])

    def place(self, unit: SchedulingUnit) -> list[Assignment] | Diagnosis:
        """Where the unit would go now, or why it must wait."""
        if not (holds := unit.holds(self.state)):
            return self._place(unit)
        with unit.without_its_holds(self.state):
            result, own = self._place(unit), [hold for hold in holds if not hold.belongs_to_gang]
            if not isinstance(result, Diagnosis) or not own or self.prefilter(unit):
                return result
            # The gang placer does not try every arrangement, so it may have missed the one that is held.
            if assignments := self._as_held(unit, own):
                return assignments
            if own[0].purpose is Purpose.PREEMPTION and self.will_be_free(unit, own):
                return waits_for_held_room(self.blockers_of(own), _nodes_of(own), self.pods.table)
            return result

    def will_be_free(self, unit: SchedulingUnit, holds: Sequence[Hold]) -> bool:
        """Whether the unit will fit in its held room once the blockers have gone. Call it in `without_its_holds`."""
        ledger = self.state.ledger
        with Trial(ledger, without=[uid for hold in holds for uid in hold.blockers if uid in ledger.residents]):
            return bool(self._as_held(unit, holds))

    def blockers_of(self, holds: Sequence[Hold]) -> list[str]:
        """The names of the pods that must still end before these holds are free."""
        pods = self.state.pods
        return sorted(pods[uid].pod.full_name for hold in holds for uid in hold.blockers if uid in pods)

    def with_context(self, pod: Pod, unit: SchedulingUnit, diagnosis: Diagnosis) -> Diagnosis:
        """Adds what the user should know besides the causes: held room, why it does not preempt, an overdue gang."""
        state = self.state
        is_any_held = state.holds.queued or state.ledger.reservations
        if (is_any_held or state.attempts) and HELD_ROOM not in diagnosis.rejections and not self.prefilter(unit):
            restraint = restraint_on(unit, state)
            clauses = self._about_held_room(unit) + (f"; {restraint.why}" if restraint else "")
            diagnosis = diagnosis._replace(message=f"{diagnosis.message.removesuffix('.')}{clauses}.")
        return (pod.gang and diagnose_overdue(pod.gang.name, diagnosis.message, state, self.pods.table)) or diagnosis

    def _place(self, unit: SchedulingUnit) -> list[Assignment] | Diagnosis:
        if not isinstance(unit, PendingGang):
            result = self.pods.schedule(unit.pods[0])
            return [Assignment(unit.pods[0], result)] if isinstance(result, Grant) else result
        if unresolvable := self.prefilter(unit):
            return everywhere(unresolvable, self.pods.table)
        return self.gangs.place(unit) or diagnose_gang(unit, self.gangs)

    def _as_held(self, unit: SchedulingUnit, holds: Sequence[Hold]) -> list[Assignment] | None:
        """Places the pods on the nodes of their holds. None if they do not fit, or no longer make up the gang."""
        pods = {pod.uid: pod for pod in unit.pods}
        if any(hold.pod.uid not in pods or self.pods.prefilter(pods[hold.pod.uid]) for hold in holds):
            return None
        assignments = [Assignment(pods[hold.pod.uid], hold.grant) for hold in holds]
        if isinstance(unit, PendingGang) and not self.gangs.allows(unit, assignments):
            return None
        return place_again(assignments, self.pods)

    def _about_held_room(self, unit: SchedulingUnit) -> str:
        """A clause for the unit's message. Held room looks free to a user, who would wonder why the pod waits."""
        state, shapes, shape, own = self.state, self.pods.shapes, unit.pods[0].shape, unit.holds(self.state)
        if starving := [hold for hold in own if hold.purpose is Purpose.STARVATION]:
            until = f", and is free after the end of {some_of(pods)}" if (pods := self.blockers_of(starving)) else ""
            return f"; room is held for it on {_nodes_of(starving)}{until}"
        others = sorted(state.holds.queued.keys() - {hold.pod.uid for hold in own})[:_MOST_HOLDS_NAMED]
        reserved = sorted(pod.uid for pod in state.ledger.reservations.values())[:_MOST_HOLDS_NAMED]
        for key in (*(state.holds.queued[uid].key for uid in others), *reserved):
            held = state.ledger.residents[key]
            node = state.ledger.nodes[held.node]
            if node.room.gpu_percent - node.gpu_percent_allocated() < shape.demand.gpu_percent:
                continue
            fits_without = shapes.matches(shape, held.node) and shapes.fits_in(node.without({key}), shape)
            if fits_without and (isinstance(unit, PendingGang) or not shapes.fits_in(node, shape)):
                return f"; free room on {held.node} is held for {held.pod.full_name}"
        return ""


def _nodes_of(holds: Sequence[Hold]) -> str:
    return some_of(sorted({hold.grant.node for hold in holds}))
