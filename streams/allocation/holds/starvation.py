"""Holds room for the pod or gang that has waited longest, so that smaller pods cannot overtake it for ever."""

from collections.abc import Hashable

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cycle.unit import SchedulingUnit, unit_of
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.holds.hold import Hold, Purpose, StarvationScan
from streams.allocation.preemption.victim_policies import WaitForPods
from streams.allocation.preemption.victim_search import VictimSearch, VictimSet
from streams.model import Policy
from streams.model.instants import microseconds


class Starvation:
    def __init__(self, state: MutableState, units: UnitPlacer, search: VictimSearch, policy: Policy) -> None:
        self._state, self._units, self._search = state, units, search
        self._hold_after = None if policy.hold_after is None else microseconds(policy.hold_after)

    @property
    def next_timer(self) -> int | None:
        if self._hold_after is None or not self._state.queue:
            return None
        scan = self._state.starvation
        if self._holds():
            # A review that could only repeat the last is skipped, so that replaying a quiet month costs nothing.
            return (scan.reviewed_at or 0) + self._hold_after if scan.cluster_changed else None
        oldest = next(self._state.queue.oldest_after(scan.checked_up_to), None)
        return oldest[0] + self._hold_after if oldest else None

    def step(self, now: int) -> None:
        """To be called once every waiting pod has been tried. It holds room for one pod or gang at a time."""
        state = self._state
        if not state.queue:
            return
        holds = self._holds()
        if self._hold_after is None:
            self._replace(holds, None, now)
            return
        reviewed_at = state.starvation.reviewed_at
        is_due = reviewed_at is None or now - reviewed_at >= self._hold_after
        if is_due or state.starvation.nodes_changed:
            state.starvation = StarvationScan(None, now if is_due else reviewed_at)
            if holds:
                self._review(sorted(holds, key=lambda hold: hold.order), now, may_move=is_due)
        if not state.starvation.cluster_changed and state.starvation.reviewed_at != now:
            state.starvation = state.starvation._replace(cluster_changed=True)
        if not self._holds():
            self._hold_for_the_oldest(now - self._hold_after, now)

    def _holds(self) -> list[Hold]:
        return self._state.holds.with_purpose(Purpose.STARVATION)

    def _hold_for_the_oldest(self, latest: int, now: int) -> None:
        """Of the pods that have waited since `latest` or longer, takes the oldest for which room can be cleared."""
        state = self._state
        seen: set[Hashable] = set()
        for since, info in state.queue.oldest_after(state.starvation.checked_up_to):
            if since > latest:
                break
            if (key := info.starts_with or self._units.pods.equivalence_key(info.pod)) not in seen:
                seen.add(key)
                if found := self._closest_to_free(unit_of(info, state)):
                    # Other pods that have waited exactly as long have yet to be checked.
                    state.starvation = state.starvation._replace(checked_up_to=since - 1)
                    self._replace([], found, now)
                    return
        state.starvation = state.starvation._replace(checked_up_to=latest)

    def _closest_to_free(self, unit: SchedulingUnit) -> VictimSet | None:
        if self._units.prefilter(unit) or any(hold.purpose is Purpose.PREEMPTION for hold in unit.holds(self._state)):
            return None
        return self._search.pods_to_wait_for(unit)

    def _review(self, holds: list[Hold], now: int, may_move: bool) -> None:
        """Moving restarts the wait, so a usable hold moves only to room with at most half as many GPUs in its way."""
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
        left = WaitForPods(state, unit).cost(blockers)
        if not is_usable or (found and found.cost < left and 2 * found.cost.work <= left.work):
            self._replace(holds, found, now)

    def _replace(self, old: list[Hold], new: VictimSet | None, now: int) -> None:
        for hold in old:
            self._state.release_hold(hold)
        for hold in new.holds(Purpose.STARVATION, now) if new else ():
            self._state.set_hold(hold)
        if new and not new.victims:  # The gang fits already, in a way that the gang placer missed.
            self._state.queue.note_object_change()
