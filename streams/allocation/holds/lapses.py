"""Ends a hold against starvation that has used up its pool's budget, and notices when its blockers have ended."""

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.holds.history import HoldHistory
from streams.allocation.holds.hold import Hold, Purpose
from streams.allocation.holds.survey import Survey


class Lapses:
    def __init__(self, state: MutableState, survey: Survey) -> None:
        self._state, self._survey = state, survey

    @property
    def next_timer(self) -> int | None:
        return min(self._deadlines().values(), default=None)

    def step(self, now: int) -> None:
        if self._state.hold_histories:
            self._review_histories()
        if not self._overdrawn(now):
            return
        # The costs may be out of date, and the lapse of one hold may leave enough for the others.
        self._survey.make(now)
        if owners := self._overdrawn(now):
            self._lapse(owners[0])
            self._survey.make(now)

    def affords(self, owner: str, pool: str, now: int) -> bool:
        budget = self._state.hold_budgets.get(pool)
        time = budget.affords_at(self._state.history_of(owner)) if budget else 0
        return time is not None and time <= now

    def refills(self) -> list[int]:
        """The times from which one pod or another can afford a hold."""
        budgets, histories = self._state.hold_budgets.values(), (HoldHistory(), *self._state.hold_histories.values())
        return [time for budget in budgets for time in map(budget.affords_at, histories) if time]

    def _deadlines(self) -> dict[str, int]:
        """By owner, from each pool's costliest. A hold that costs nothing never lapses."""
        state, found = self._state, {}
        for _, budget in sorted(state.hold_budgets.items()):
            holding = {hold.owner for hold in state.holds.with_purpose(Purpose.STARVATION)} if budget.payers else ()
            for owner in budget.payers:
                if owner in holding and (time := budget.runs_out_at(state.history_of(owner))) is not None:
                    found[owner] = time
        return found

    def _overdrawn(self, now: int) -> list[str]:
        return [owner for owner, time in self._deadlines().items() if time <= now]

    def _lapse(self, owner: str) -> None:
        state, residents = self._state, self._state.ledger.residents
        holds = state.holds.against_starvation()[owner]
        blockers = [residents[uid].pod for hold in holds for uid in hold.blockers if uid in residents]
        state.set_hold_history(owner, state.history_of(owner).after_lapse(blockers))
        for hold in holds:
            state.withdraw_hold(hold)
        tell_again(state, holds)

    def _review_histories(self) -> None:
        state = self._state
        for owner, history in list(state.hold_histories.items()):
            if owner not in state.queue and not state.gangs[owner].count_waiting():
                state.set_hold_history(owner, None)
            elif ended := [each for each in history.lapses if not any(map(state.lasts, each))]:
                state.set_hold_history(owner, history.after_the_end_of(ended[0]))
                state.starvation = state.starvation._replace(checked_up_to=None)


def tell_again(state: MutableState, holds: list[Hold]) -> None:
    """Their causes are the same, so these pods would not be told that a hold has lapsed or returned."""
    for hold in holds:
        state.set_pod(state.pods[hold.pod.uid]._replace(tried=False, causes=None))
