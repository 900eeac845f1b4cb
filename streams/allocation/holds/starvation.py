"""Holds room for the pod or gang that has waited longest, so that smaller pods cannot overtake it for ever."""

from collections.abc import Hashable
from itertools import islice

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.resident import Resident
from streams.allocation.cache.state import State
from streams.allocation.cycle.unit import SchedulingUnit, unit_of
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.holds.history import lasting_name
from streams.allocation.holds.hold import Hold, Purpose, StarvationScan
from streams.allocation.holds.lapses import Lapses, tell_again
from streams.allocation.holds.rollouts import with_services_of
from streams.allocation.holds.staying import staying_under
from streams.allocation.preemption.victim_policies import LeastPrice, VictimPolicy
from streams.allocation.preemption.victim_search import VictimSearch, VictimSet
from streams.model import Pod, Policy
from streams.model.instants import microseconds
from streams.model.policy import DeschedulerPolicy
from streams.model.services import is_service

_PERIODS_ALONE = 18  # once the latest hold has stood for so many times `holdAfter`, the next pod gets one too
_MOST_AT_ONCE = 16


class HoldBehind(VictimPolicy):
    """Room behind services is the last choice, above all if they will not be moved.

    Room behind a pod that has outlasted a hold is no choice at all.
    """

    def __init__(self, state: State, unit: SchedulingUnit, moves: DeschedulerPolicy) -> None:
        super().__init__(state, unit)
        lapses = (lapse for history in state.hold_histories.values() for lapse in history.lapses)
        self._outlasting = frozenset[str]().union(*lapses)
        self._staying = staying_under(moves, state)
        self.key = self.key, self._outlasting, self._staying

    def least_price(self, resident: Resident) -> LeastPrice:
        if not is_service(pod := resident.pod):
            return LeastPrice()
        return LeastPrice(priority=2 if self._staying and self._staying.includes(pod, self.state) else 1)

    def exempts(self, pod: Pod) -> bool:
        return bool(self._outlasting) and lasting_name(pod) in self._outlasting


class Starvation:
    def __init__(
        self, state: MutableState, units: UnitPlacer, search: VictimSearch, lapses: Lapses, policy: Policy
    ) -> None:
        self._state, self._units, self._search, self._lapses = state, units, search, lapses
        self._moves = policy.descheduler
        self._hold_after = None if policy.hold_after is None else microseconds(policy.hold_after)

    @property
    def next_timer(self) -> int | None:
        if self._hold_after is None or not self._state.queue:
            return None
        state, period, scan = self._state, self._hold_after, self._state.starvation
        oldest = next(state.queue.oldest_after(scan.checked_up_to), None)
        if not (state.holds.queued or state.hold_budgets):
            return oldest and oldest[0] + period
        reviewed_at, holds = scan.reviewed_at or 0, state.holds.with_purpose(Purpose.STARVATION)
        # A review that could only repeat the last is skipped, so that replaying a quiet month costs nothing.
        if holds and scan.cluster_changed:
            return reviewed_at + period
        changes = self._lapses.refills()
        if len(state.queue) > len(holds) > 0:
            changes.append(max(hold.since for hold in holds) + _PERIODS_ALONE * period)
            changes += (since + period for since, _ in islice(state.queue.oldest_after(reviewed_at - period), 1))
        timers = [max(time, reviewed_at + period) for time in changes if time > reviewed_at]
        return min([*timers, oldest[0] + period] if oldest and not holds else timers, default=None)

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
            for holds in state.holds.against_starvation().values():
                self._review(holds, now, may_move=is_due)
        if not state.starvation.cluster_changed and state.starvation.reviewed_at != now:
            state.starvation = state.starvation._replace(cluster_changed=True)
        latest = now - self._hold_after
        if not (state.holds.queued and (holds := state.holds.with_purpose(Purpose.STARVATION))):
            state.starvation = state.starvation._replace(checked_up_to=self._hold_for_the_first(latest, now))
        elif is_due and len(state.holds.against_starvation()) < _MOST_AT_ONCE:
            latest_hold = max(hold.since for hold in holds)
            if now - latest_hold >= max(1, _PERIODS_ALONE * self._hold_after):
                self._hold_for_the_first(latest, now)

    def _hold_for_the_first(self, latest: int, now: int) -> int | None:
        """Of the pods that have waited since `latest` or longer, takes the first for which room can be held.

        Returns the time up to which they have been checked.
        """
        state = self._state
        seen: set[Hashable] = set()
        for checked_up_to, info in state.queue.starving(state.starvation.checked_up_to, latest):
            is_unlike_others = info.pod.uid in state.hold_histories
            key = info.starts_with or (info.pod.uid if is_unlike_others else self._units.pods.equivalence_key(info.pod))
            if key not in seen:
                seen.add(key)
                if found := self._room_to_hold(unit := unit_of(info, state), now):
                    self._hold(unit, found, now)
                    return checked_up_to
        return latest

    def _room_to_hold(self, unit: SchedulingUnit, now: int) -> VictimSet | None:
        state = self._state
        has_hold = any(hold.purpose is Purpose.STARVATION for hold in unit.holds(state))
        if has_hold or not self._lapses.affords(unit.owner, state.pool_of(unit.pods[0]), now):
            return None
        return self._closest_to_free(unit)

    def _closest_to_free(self, unit: SchedulingUnit) -> VictimSet | None:
        if self._units.prefilter(unit) or any(hold.purpose is Purpose.PREEMPTION for hold in unit.holds(self._state)):
            return None
        with unit.without_its_holds(self._state):
            if self._units.over_quota(unit):
                return None
            return self._search.run(unit, HoldBehind(self._state, unit, self._moves))

    def _review(self, holds: list[Hold], now: int, may_move: bool) -> None:
        """Moving restarts the wait, so a usable hold moves only to room that is much closer to free."""
        state, residents = self._state, self._state.ledger.residents
        # If the gangs of a group do not all list each other, the unit is that of a gang which lists the rest.
        gangs = {hold.pod.gang and hold.pod.gang.name: hold.pod.uid for hold in holds}
        unit = max((unit_of(state.pods[uid], state) for uid in gangs.values()), key=lambda unit: len(unit.pods))
        with unit.without_its_holds(state):
            is_usable = not self._units.prefilter(unit) and self._units.will_be_free(unit, holds)
        if is_usable and not may_move:
            return
        found = self._closest_to_free(unit)
        blockers = (residents[uid] for hold in holds for uid in hold.blockers if uid in residents)
        left = HoldBehind(state, unit, self._moves).cost(blockers)
        is_closer = found and found.cost < left and (found.cost.priority, 2 * found.cost.work) <= left[1:3]
        if not is_usable or is_closer:
            for hold in holds:
                state.release_hold(hold)
            if found:
                self._hold(unit, found, now)

    def _hold(self, unit: SchedulingUnit, found: VictimSet, now: int) -> None:
        state, holds = self._state, [hold._replace(owner=unit.owner) for hold in found.holds(Purpose.STARVATION, now)]
        for hold in holds:
            state.set_hold(hold)
        history = with_services_of((each.pod for each in found.victims), state.history_of(unit.owner), state)
        if history.spent_before is None and (budget := state.hold_budgets.get(state.pool_of(unit.pods[0]))):
            history = history._replace(spent_before=budget.spent_by(now))
        if history != state.history_of(unit.owner):
            state.set_hold_history(unit.owner, history)
        if history.lapses or history.returns:
            tell_again(state, holds)
        if not found.victims:  # The gang fits already, in a way that the gang placer missed.
            state.queue.note_object_change()
