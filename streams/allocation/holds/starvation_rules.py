"""Which room may be held against starvation, and for how many at once. It changes no state.

Room that declared limits will free is held for several at once. Other room is held for one at a time: where ends are
only predicted, too few pods can be backfilled, and more holds would mostly keep small pods waiting.
"""

from streams.allocation.cache.trial import Trial
from streams.allocation.cycle.unit import SchedulingUnit
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.holds.choice import HoldBehind
from streams.allocation.holds.due import Due, due_after, due_of
from streams.allocation.holds.hold import Hold, Purpose
from streams.allocation.holds.lapses import Lapses
from streams.allocation.preemption.victim_search import VictimSearch, VictimSet
from streams.model import Policy

PERIODS_ALONE = 18  # once the latest hold has stood for so many times `holdAfter`, the next pod gets one too
_MOST_AT_ONCE = 16


class StarvationRules:
    def __init__(self, units: UnitPlacer, search: VictimSearch, lapses: Lapses, policy: Policy) -> None:
        self._state, self._units, self._search, self._lapses, self._policy = units.state, units, search, lapses, policy

    @property
    def knows_time(self) -> bool:
        return self._policy.backfill and bool(self._state.run_times.ends)

    def uncertain_holds(self, now: int) -> list[Hold]:
        """Those whose room no declared limits will free."""
        state = self._state
        if not state.holds.queued:
            return []
        if not self.knows_time:
            return state.holds.with_purpose(Purpose.STARVATION)
        owners = state.holds.against_starvation().values()
        return [
            hold for holds in owners if not ((due := due_of(holds, state, now)) and due.is_declared) for hold in holds
        ]

    def may_add_one(self) -> bool:
        if not self._state.holds.queued:
            return True
        owners = {hold.owner for hold in self._state.holds.with_purpose(Purpose.STARVATION)}
        return len(owners) < _MOST_AT_ONCE and not (owners and self._state.starvation.is_blocked)

    def holds_several(self) -> bool:
        return self.knows_time and self.may_add_one()

    def room_to_hold(self, unit: SchedulingUnit, now: int) -> VictimSet | None:
        is_worth_a_search = not self._has_hold(unit) and (self.knows_time or self._affords(unit, now))
        return self.closest_to_free(unit, now) if is_worth_a_search else None

    def needs_held_room(self, unit: SchedulingUnit, now: int) -> bool:
        """If so, holds for later pods could follow one another for ever, and never leave it enough at once."""
        keys = [hold.key for hold in self._state.holds.with_purpose(Purpose.STARVATION)]
        if not (keys and self.knows_time) or self._has_hold(unit):
            return False
        with Trial(self._state.ledger, without=keys):
            found = self.closest_to_free(unit, now)
        return bool(found and self.may_hold(unit, found, now, only_timed=False))

    def may_hold(self, unit: SchedulingUnit, found: VictimSet, now: int, only_timed: bool) -> bool:
        state, due = self._state, self.due_of(found, now)
        pools = (state.pool_of(hold.pod) for hold in state.holds.with_purpose(Purpose.STARVATION))
        if due and due.is_firm(now, is_oldest=state.pool_of(unit.pods[0]) not in pools):
            return True
        return self._affords(unit, now) and bool((due and due.is_declared) or not only_timed)

    def due_of(self, found: VictimSet, now: int) -> Due | None:
        return due_after((each.pod.uid for each in found.victims), self._state, now) if self.knows_time else None

    def closest_to_free(self, unit: SchedulingUnit, now: int) -> VictimSet | None:
        if self._units.prefilter(unit) or any(hold.purpose is Purpose.PREEMPTION for hold in unit.holds(self._state)):
            return None
        with unit.without_its_holds(self._state):
            if self._units.over_quota(unit):
                return None
            return self._search.run(unit, HoldBehind(self._state, unit, self._policy, now))

    def _affords(self, unit: SchedulingUnit, now: int) -> bool:
        return self._lapses.affords(unit.owner, self._state.pool_of(unit.pods[0]), now)

    def _has_hold(self, unit: SchedulingUnit) -> bool:
        return any(hold.purpose is Purpose.STARVATION for hold in unit.holds(self._state))
