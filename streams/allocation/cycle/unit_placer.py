"""Finds room for a pod or gang, counting the room that is held for it as free. It leaves the state unchanged."""

from collections.abc import Mapping, Sequence

from streams.allocation.cache.trial import Trial
from streams.allocation.cycle.diagnosis import Diagnosis, everywhere, waits_for_devices, waits_for_held_room
from streams.allocation.cycle.unit import PendingGang, SchedulingUnit
from streams.allocation.filters.cause import Unresolvable
from streams.allocation.gangs.diagnosis import diagnose_gang, diagnose_overdue, prefilter_gang
from streams.allocation.gangs.fallbacks import with_later_choices
from streams.allocation.gangs.gang_placer import GangPlacer
from streams.allocation.gangs.in_order import place_again
from streams.allocation.holds.hold import HELD_ROOM, Hold, Purpose
from streams.allocation.holds.nominees import holds_behind_it, nominated_beside, waits_elsewhere
from streams.allocation.holds.rollouts import passable_holds
from streams.allocation.holds.wording import about_own_hold, blockers_of, nodes_of, room_held_against
from streams.allocation.preemption.restraint import restraint_on
from streams.allocation.teams.causes import quota_cause
from streams.model import Assignment, Grant, Pod


class UnitPlacer:
    def __init__(self, gangs: GangPlacer) -> None:
        self.gangs, self.pods, self.state = gangs, gangs.pods, gangs.pods.state

    def prefilter(self, unit: SchedulingUnit) -> Unresolvable | None:
        """Why the unit could not start, however much room were free."""
        return prefilter_gang(unit, self.gangs) if isinstance(unit, PendingGang) else self.pods.prefilter(unit.pods[0])

    def over_quota(self, unit: SchedulingUnit) -> Unresolvable | None:
        """Why its team may not have it now. Call it in `without_its_holds`."""
        return self.pods.limits.over_quota(unit.pods, unit.needed, unit.title) if self.state.teams.active else None

    def place(self, unit: SchedulingUnit) -> list[Assignment] | Diagnosis:
        """Where the unit would go now, or why it must wait."""
        if not self.state.holds.queued:
            return self._place(unit)
        result = self._place_with_its_holds(unit)
        if isinstance(result, Diagnosis) and (passable := passable_holds(unit.pods, self.state)):
            with Trial(self.state.ledger, without=[hold.key for hold in passable]):
                if not isinstance(overtaking := self._place_with_its_holds(unit), Diagnosis):
                    return overtaking
        return result

    def will_be_free(self, unit: SchedulingUnit, holds: Sequence[Hold], beside: Sequence[Hold] = ()) -> bool:
        """Whether the unit will fit in its held room once its blockers have gone, and those of the holds `beside` it.

        Call it in `without_its_holds`.
        """
        ledger = self.state.ledger
        blockers = dict.fromkeys(uid for hold in (*holds, *beside) for uid in hold.blockers if uid in ledger.residents)
        with Trial(ledger, without=[*blockers, *self.state.releasing_on({hold.grant.node for hold in holds})]):
            return bool(self._as_held(unit, holds))

    def blockers_of(self, holds: Sequence[Hold]) -> list[str]:
        return blockers_of(holds, self.state)

    def with_context(self, pod: Pod, unit: SchedulingUnit, diagnosis: Diagnosis) -> Diagnosis:
        """Adds what the user should know besides the causes: held room, why it does not preempt, an overdue gang."""
        state = self.state
        is_any_held = state.holds.queued or state.holds.planned or state.ledger.reservations
        has_context = is_any_held or state.attempts or state.hold_histories
        waits_for_room = has_context and HELD_ROOM not in diagnosis.rejections and not quota_cause(diagnosis.rejections)
        if waits_for_room and not self.prefilter(unit):
            clauses, hold = about_own_hold(unit, state), ""
            if held := room_held_against(unit, state, self.pods.shapes):
                clauses, hold = f"{clauses}; free room on {held.node} is held for {held.pod.full_name}", held.pod.uid
            if restraint := restraint_on(unit, state):
                clauses += f"; {restraint.why}"
            message = f"{diagnosis.message.removesuffix('.')}{clauses}."
            diagnosis = Diagnosis(message, diagnosis.rejections, hold, member=diagnosis.member)
        if pod.gang and (overdue := diagnose_overdue(pod.gang.name, diagnosis.message, state, self.pods.table)):
            return overdue._replace(reason=diagnosis.reason, member=diagnosis.member)
        return diagnosis

    def _place_with_its_holds(self, unit: SchedulingUnit) -> list[Assignment] | Diagnosis:
        if not (holds := unit.holds(self.state)):
            return self._place(unit)
        with unit.without_its_holds(self.state):
            result, own = self._place(unit), [hold for hold in holds if not hold.belongs_to_gang]
            if not isinstance(result, Diagnosis) or not own or self.prefilter(unit):
                return result
            # The gang placer does not try every arrangement, so it may have missed the one that is held.
            if assignments := self._as_held(unit, own):
                return assignments
            if own[0].purpose is not Purpose.PREEMPTION or not (nominated := self._as_nominated(unit, own)):
                return result
        if isinstance(nominated, Diagnosis) and not isinstance(unit, PendingGang):
            return nominated._replace(hides_more=result.needs_more_than_room or waits_elsewhere(own[0], self.state))
        return nominated

    def _as_nominated(self, unit: SchedulingUnit, holds: Sequence[Hold]) -> list[Assignment] | Diagnosis | None:
        """None if the room is lost. A hold against starvation gives way only once the victims have gone."""
        if in_flux := [hold for hold in holds if self.state.is_in_flux(hold.grant)]:
            return waits_for_devices(nodes_of(in_flux), self.pods.table)
        with Trial(self.state.ledger, without=holds_behind_it(holds, self.state)):
            if not (blockers := self.blockers_of(holds)) and (assignments := self._as_held(unit, holds)):
                return assignments
            if not (blockers and self.will_be_free(unit, holds)):
                # Each nomination counts on top of its victims, so those of the others on its nodes must go too.
                beside = nominated_beside(holds, self.state)
                blockers = self.blockers_of([*holds, *beside])
                if not (beside and blockers and self.will_be_free(unit, holds, beside)):
                    return None
        return waits_for_held_room(blockers, nodes_of(holds), self.pods.table)

    def _place(self, unit: SchedulingUnit) -> list[Assignment] | Diagnosis:
        if self.state.teams.active and (over := self.over_quota(unit)):
            return everywhere(self.prefilter(unit) or over, self.pods.table)
        if not isinstance(unit, PendingGang):
            result = self.pods.schedule(unit.pods[0])
            return [Assignment(unit.pods[0], result)] if isinstance(result, Grant) else result
        if unresolvable := self.prefilter(unit):
            return everywhere(unresolvable, self.pods.table)
        return self.gangs.place(unit) or diagnose_gang(unit, self.gangs)

    def _as_held(self, unit: SchedulingUnit, holds: Sequence[Hold]) -> list[Assignment] | None:
        return self.place_on(unit, {hold.pod.uid: hold.grant.node for hold in holds})

    def place_on(self, unit: SchedulingUnit, nodes: Mapping[str, str]) -> list[Assignment] | None:
        """Places the pods with these UIDs in this order. None if they do not fit, or no longer make up the gang."""
        pods = {pod.uid: pod for pod in unit.pods}
        if any(uid not in pods or self.pods.prefilter(pods[uid]) for uid in nodes):
            return None
        assignments = [Assignment(pods[uid], Grant(node)) for uid, node in nodes.items()]
        if isinstance(unit, PendingGang) and not self.gangs.allows(unit, assignments):
            return None
        for each in (unit, *(with_later_choices(unit) if isinstance(unit, PendingGang) else ())):
            pods = {pod.uid: pod for pod in each.pods}
            if found := place_again([Assignment(pods[pod.uid], grant) for pod, grant in assignments], self.pods):
                return found
        return None
