"""Holds room for the pod or gang that has waited longest, so that smaller ones cannot overtake it for ever."""

from collections.abc import Hashable

from streams.allocation.answers import Answers
from streams.allocation.clearing.clearer import Clearer, Clearing, earmarks_for
from streams.allocation.clearing.terms import Terms
from streams.allocation.earmark import Earmark, Patience, earmark_uid
from streams.allocation.fitter import Fitter
from streams.allocation.party import Party, party_of
from streams.allocation.trial import Trial


class Starvation:
    def __init__(self, fitter: Fitter, answers: Answers, clearer: Clearer, hold_after: int | None) -> None:
        self._fitter = fitter
        self._state, self._answers, self._clearer, self._hold_after = fitter.state, answers, clearer, hold_after

    @property
    def next_timer(self) -> int | None:
        if self._hold_after is None or not self._state.queue:
            return None
        patience = self._state.patience
        if self._held():
            # A review that could only repeat the last is left out, so that a quiet month costs nothing.
            return (patience.reviewed_at or 0) + self._hold_after if patience.eventful else None
        oldest = next(self._state.queue.oldest_after(patience.passed_over), None)
        return oldest[0] + self._hold_after if oldest else None

    def step(self, now: int) -> None:
        """For when every waiting pod has had its answer."""
        state = self._state
        if not state.queue:
            return
        held = self._held()
        if self._hold_after is None:
            self._release(held)
            return
        reviewed_at = state.patience.reviewed_at
        is_due = reviewed_at is None or now - reviewed_at >= self._hold_after
        if is_due or state.patience.nodes_changed:
            state.patience = Patience(None, now if is_due else reviewed_at)
            if held:
                self._review(held, now, may_move=is_due)
        if not state.patience.eventful and state.patience.reviewed_at != now:
            state.patience = state.patience._replace(eventful=True)
        if not self._held():
            self._hold_for_the_oldest(now - self._hold_after, now)

    def _held(self) -> list[Earmark]:
        return [each for each in self._state.earmarks.values() if each.purpose == "starving"]

    def _hold_for_the_oldest(self, latest: int, now: int) -> None:
        state = self._state
        seen: set[Hashable] = set()
        for since, entry in state.queue.oldest_after(state.patience.passed_over):
            if since > latest:
                break
            pod = entry.pod
            likeness = pod.gang.name if pod.gang and entry.role.together else self._fitter.likeness(pod)
            if likeness not in seen:
                seen.add(likeness)
                if clearing := self._closest(party_of(entry, state)):
                    # Others that have waited just as long have yet to be looked at.
                    state.patience = state.patience._replace(passed_over=since - 1)
                    self._hold(clearing, now)
                    return
        state.patience = state.patience._replace(passed_over=latest)

    def _closest(self, party: Party) -> Clearing | None:
        state, own = self._state, party.earmarks(self._state)
        if self._answers.objection(party) or any(each.purpose == "preempt" for each in own):
            return None
        with Trial(state.ledger) as trial:
            trial.lift(earmark_uid(each.pod.uid) for each in own)
            return self._clearer.clear(party, Terms(state, party))

    def _review(self, held: list[Earmark], now: int, may_move: bool) -> None:
        """The hold moves only to room with at most half as much in its way, since each move starts the wait again."""
        state, held = self._state, sorted(held, key=lambda each: each.order)
        # Where gangs do not all list each other, the party is that of one which lists the rest.
        gangs = {each.pod.gang and each.pod.gang.name: each.pod.uid for each in held}
        party = max((party_of(state.entries[uid], state) for uid in gangs.values()), key=lambda party: len(party.pods))
        with Trial(state.ledger) as trial:
            trial.lift(earmark_uid(each.pod.uid) for each in party.earmarks(state))
            sound = not self._answers.objection(party) and self._answers.will_be_free(party, held)
        if sound and not may_move:
            return
        clearing, residents = self._closest(party), state.ledger.residents
        left = Terms(state, party).cost(residents[uid] for each in held for uid in each.blockers if uid in residents)
        if not sound or (clearing and clearing.cost < left and 2 * clearing.cost.gpu_percent <= left.gpu_percent):
            self._release(held)
            if clearing:
                self._hold(clearing, now)

    def _hold(self, clearing: Clearing, now: int) -> None:
        for earmark in earmarks_for(clearing, "starving", now):
            self._state.set_earmark(earmark)
        if not clearing.victims:  # The planner had missed this way to seat a gang.
            self._state.queue.stir()

    def _release(self, held: list[Earmark]) -> None:
        for earmark in held:
            self._state.release_earmark(earmark.pod.uid)
