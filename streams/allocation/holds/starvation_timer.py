"""When the holds against starvation must next be looked at, even if no event comes."""

from itertools import islice

from streams.allocation.cache.state import State
from streams.allocation.holds.due import times_of_doubt
from streams.allocation.holds.hold import Purpose
from streams.allocation.holds.lapses import Lapses
from streams.allocation.holds.starvation_rules import PERIODS_ALONE, StarvationRules
from streams.model import Policy
from streams.model.instants import microseconds
from streams.model.quantity import LARGEST


class StarvationTimer:
    def __init__(self, state: State, rules: StarvationRules, lapses: Lapses, policy: Policy) -> None:
        self._state, self._rules, self._lapses = state, rules, lapses
        self._hold_after = None if policy.hold_after is None else microseconds(policy.hold_after)

    @property
    def next_timer(self) -> int | None:
        state = self._state
        if self._hold_after is None or not state.queue:
            return None
        timer = self._next_review(self._hold_after)
        if not (state.run_times.ends and self._rules.holds_several()):
            return timer
        if not (oldest := next(state.queue.oldest_after(state.starvation.timed_up_to), None)):
            return timer
        return min(max(oldest[0] + self._hold_after, state.starvation.timed_rests_until), timer or LARGEST)

    def _next_review(self, period: int) -> int | None:
        state, scan = self._state, self._state.starvation
        oldest = next(state.queue.oldest_after(scan.checked_up_to), None)
        if not (state.holds.queued or state.hold_budgets):
            return oldest and oldest[0] + period
        reviewed_at, holds = scan.reviewed_at or 0, state.holds.with_purpose(Purpose.STARVATION)
        # A review that could only repeat the last is skipped, so that replaying a quiet month costs nothing.
        if holds and scan.cluster_changed:
            return reviewed_at + period
        changes = self._lapses.refills() + times_of_doubt(holds, state)
        if len(state.queue) > len(holds) > 0:
            changes.append(max(hold.since for hold in holds) + PERIODS_ALONE * period)
            changes += (since + period for since, _ in islice(state.queue.oldest_after(reviewed_at - period), 1))
        timers = [max(time, reviewed_at + period) for time in changes if time > reviewed_at]
        return min([*timers, oldest[0] + period] if oldest and not holds else timers, default=None)
