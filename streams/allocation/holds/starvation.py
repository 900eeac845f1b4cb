"""Holds room for the pods and gangs that have waited longest, so that smaller pods cannot overtake them for ever.

starvation_rules.py says who may have which room, and starvation_timer.py when to look again.
"""

from collections.abc import Hashable
from itertools import islice

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cycle.unit import SchedulingUnit, unit_of
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.holds.choice import HoldBehind
from streams.allocation.holds.due import due_of, oldest_first
from streams.allocation.holds.hold import Hold, Purpose, StarvationScan
from streams.allocation.holds.lapses import tell_again
from streams.allocation.holds.rollouts import with_services_of
from streams.allocation.holds.starvation_rules import PERIODS_ALONE, StarvationRules
from streams.allocation.preemption.victim_search import VictimSet
from streams.model import Policy
from streams.model.instants import microseconds

# These bound the search for further holds on room with a declared end.
_MOST_LOOKED_AT, _MOST_TRIED, _TIMED_SEARCHES_PER_PERIOD = 512, 16, 10


class Starvation:
    def __init__(self, state: MutableState, units: UnitPlacer, rules: StarvationRules, policy: Policy) -> None:
        self._state, self._units, self._rules, self._policy = state, units, rules, policy
        self._hold_after = None if policy.hold_after is None else microseconds(policy.hold_after)

    def step(self, now: int) -> None:
        """To be called once every waiting pod has been tried."""
        state = self._state
        if not state.queue:
            return
        if self._hold_after is None:
            for hold in state.holds.with_purpose(Purpose.STARVATION):
                state.release_hold(hold)
            return
        reviewed_at = state.starvation.reviewed_at
        is_due = reviewed_at is None or now - reviewed_at >= self._hold_after
        if is_due or state.starvation.nodes_changed:
            state.starvation = StarvationScan(None, now if is_due else reviewed_at)
            # The oldest goes first, so that it has the choice of any room that now frees sooner.
            for holds in oldest_first(state):
                self._review(holds, now, may_move=is_due)
            state.may_backfill = bool(state.holds.queued and state.run_times.ends)
        if not state.starvation.cluster_changed and state.starvation.reviewed_at != now:
            state.starvation = state.starvation._replace(cluster_changed=True)
        self._add_holds(now, self._hold_after, is_due)

    def _add_holds(self, now: int, period: int, is_due: bool) -> None:
        state, is_held = self._state, True
        while not (uncertain := self._rules.uncertain_holds(now)) and is_held and self._rules.may_add_one():
            checked_up_to, is_held = self._hold_for_the_first(state.starvation.checked_up_to, now - period, now)
            state.starvation = state.starvation._replace(checked_up_to=checked_up_to)
        has_stood = uncertain and now - max(hold.since for hold in uncertain) >= max(1, PERIODS_ALONE * period)
        if is_due and has_stood and self._rules.may_add_one():
            self._hold_for_the_first(state.starvation.checked_up_to, now - period, now)
        if state.run_times.ends and state.starvation.timed_rests_until <= now:
            self._add_timed_holds(now, period, rests=bool(uncertain))

    def _add_timed_holds(self, now: int, period: int, rests: bool) -> None:
        """Where few ends are declared nearly every search is in vain, so there they are made only from time to time."""
        state, is_held = self._state, True
        while is_held and self._rules.holds_several():
            timed_up_to, is_held = self._hold_for_the_first(state.starvation.timed_up_to, now - period, now, True)
            rests_until = now + period // _TIMED_SEARCHES_PER_PERIOD if rests and not is_held else 0
            state.starvation = state.starvation._replace(timed_up_to=timed_up_to, timed_rests_until=rests_until)

    def _hold_for_the_first(
        self, after: int | None, latest: int, now: int, only_timed: bool = False
    ) -> tuple[int | None, bool]:
        """Of the pods that began to wait between these times, takes the first for which room can be held.

        Returns the time up to which they have been checked, and whether there was one.
        """
        state = self._state
        seen: set[Hashable] = set()
        for checked_up_to, info in islice(state.queue.starving(after, latest), _MOST_LOOKED_AT if only_timed else None):
            is_unlike_others = info.pod.uid in state.hold_histories
            key = info.starts_with or (info.pod.uid if is_unlike_others else self._units.pods.equivalence_key(info.pod))
            if key in seen or state.holds.find(info.pod.uid, Purpose.STARVATION):
                continue
            if only_timed and len(seen) >= _MOST_TRIED:
                break
            seen.add(key)
            if not (found := self._rules.room_to_hold(unit := unit_of(info, state), now)):
                if self._rules.needs_held_room(unit, now):
                    state.starvation = state.starvation._replace(is_blocked=True)
                    break
            elif self._rules.may_hold(unit, found, now, only_timed):
                self._hold(unit, found, now)
                return checked_up_to, True
        return latest, False

    def _review(self, holds: list[Hold], now: int, may_move: bool) -> None:
        """Moving restarts the wait, so a usable hold moves only to room that frees sooner or is much emptier.

        It never gives up a known time for a less certain one.
        """
        state, residents = self._state, self._state.ledger.residents
        # If the gangs of a group do not all list each other, the unit is that of a gang which lists the rest.
        gangs = {hold.pod.gang and hold.pod.gang.name: hold.pod.uid for hold in holds}
        unit = max((unit_of(state.pods[uid], state) for uid in gangs.values()), key=lambda unit: len(unit.pods))
        with unit.without_its_holds(state):
            is_usable = not self._units.prefilter(unit) and self._units.will_be_free(unit, holds)
        if is_usable and not may_move:
            return
        found = self._rules.closest_to_free(unit, now)
        blockers = (residents[uid] for hold in holds for uid in hold.blockers if uid in residents)
        left = HoldBehind(state, unit, self._policy, now).cost(blockers)
        is_closer = found and found.cost < left and (found.cost.priority, 2 * found.cost.work) <= left[1:3]
        if found and is_closer and (due := due_of(holds, state, now)) and self._rules.knows_time:
            is_closer = bool((new := self._rules.due_of(found, now)) and new.is_declared >= due.is_declared)
        if not is_usable or is_closer:
            for hold in holds:
                state.release_hold(hold)
            if found:
                self._hold(unit, found, now)

    def _hold(self, unit: SchedulingUnit, found: VictimSet, now: int) -> None:
        state, due = self._state, self._rules.due_of(found, now)
        holds = [
            hold._replace(owner=unit.owner, due=due.time if due else 0) for hold in found.holds(Purpose.STARVATION, now)
        ]
        for hold in holds:
            state.set_hold(hold)
        state.may_backfill = bool(state.run_times.ends)
        history = with_services_of((each.pod for each in found.victims), state.history_of(unit.owner), state)
        if history.spent_before is None and (budget := state.hold_budgets.get(state.pool_of(unit.pods[0]))):
            history = history._replace(spent_before=budget.spent_by(now))
        if history != state.history_of(unit.owner):
            state.set_hold_history(unit.owner, history)
        if history.lapses or history.returns:
            tell_again(state, holds)
        if not found.victims:  # The gang fits already, in a way that the gang placer missed.
            state.queue.note_gangs_or_victims()
