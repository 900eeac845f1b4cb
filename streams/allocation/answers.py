"""Where a party would go now, or why it would wait. It changes no state."""

from collections.abc import Sequence

from streams.allocation.clearing.shortfall import gpu_percent_asked
from streams.allocation.earmark import Earmark, earmark_uid
from streams.allocation.gangs.planner import Planner
from streams.allocation.gangs.reasons import gang_objection, no_room_for
from streams.allocation.gangs.seating import seat_again
from streams.allocation.grant import Grant
from streams.allocation.party import Party, Seat
from streams.allocation.refusal import Refusal, held_until_the_end_of, some_of
from streams.allocation.trial import Trial

_MOST_NODES_TRIED = 8


class Answers:
    def __init__(self, planner: Planner) -> None:
        self._planner, self._fitter, self._state = planner, planner.fitter, planner.fitter.state

    def to(self, party: Party) -> list[Seat] | Refusal:
        """The room that is held for it counts as free."""
        if not (own := party.earmarks(self._state)):
            return self._plainly(party)
        with Trial(self._state.ledger) as trial:
            trial.lift(earmark_uid(each.pod.uid) for each in own)
            answer, waiting = self._plainly(party), [each for each in own if each.purpose != "repair"]
            if not isinstance(answer, Refusal) or not waiting or self.objection(party):
                return answer
            if seats := self._earmarked_seats(party, waiting):
                return seats
            if waiting[0].purpose == "preempt" and self.will_be_free(party, waiting):
                nodes = some_of(sorted({each.grant.node for each in waiting}))
                return held_until_the_end_of(self._blockers(waiting), nodes, len(self._fitter.table.slots))
            return answer

    def objection(self, party: Party) -> tuple[str, str] | None:
        """The cause and the message, if no room would let it start."""
        if party.needs is None:
            return self._fitter.objection(party.pods[0])
        return gang_objection(party, self._planner.gathering(party), self._planner)

    def is_short_by_count(self, party: Party) -> bool:
        """For a gang without an objection."""
        gathering = self._planner.gathering(party)
        return not isinstance(gathering, str) and not any(
            self._planner.teams(party, gathering, self._planner.seats.at_most)
        )

    def will_be_free(self, party: Party, earmarks: Sequence[Earmark]) -> bool:
        """Once their blockers have gone. The earmarks must have been lifted."""
        ledger = self._state.ledger
        with Trial(ledger) as trial:
            trial.lift([uid for each in earmarks for uid in each.blockers if uid in ledger.residents])
            return bool(self._earmarked_seats(party, earmarks))

    def about_held_room(self, party: Party) -> str:
        """A clause for a refusal, since held room looks free to a user."""
        state, own = self._state, party.earmarks(self._state)
        if starving := [each for each in own if each.purpose == "starving"]:
            nodes = some_of(sorted({each.grant.node for each in starving}))
            blockers = some_of(self._blockers(starving))
            return f"; room is held for it on {nodes}" + (
                f", and is free after the end of {blockers}" if blockers else ""
            )
        shape, placer = party.pods[0].shape, self._fitter.placer
        others = sorted(state.earmarks.keys() - {each.pod.uid for each in own})[:_MOST_NODES_TRIED]
        reserved = sorted(each.uid for each in state.ledger.reservations.values())[:_MOST_NODES_TRIED]
        for uid in (*map(earmark_uid, others), *reserved):
            held = state.ledger.residents[uid]
            account = state.ledger.accounts[held.node]
            if account.room.gpu_percent - account.gpu_percent_allocated() < gpu_percent_asked(shape.demand):
                continue
            fits = placer.admits(shape, held.node) and placer.grant_in(account.without({uid}), shape)
            if fits and (party.needs is not None or not placer.grant_in(account, shape)):
                return f"; free room on {held.node} is held for {held.pod.full_name}"
        return ""

    def _plainly(self, party: Party) -> list[Seat] | Refusal:
        if party.needs is None:
            answer = self._fitter.answer(party.pods[0])
            return [Seat(party.pods[0], answer)] if isinstance(answer, Grant) else answer
        self._fitter.table.catch_up()
        if objection := self.objection(party):
            return Refusal(objection[1], {objection[0]: len(self._fitter.table.slots)})
        gathering = self._planner.gathering(party)
        assert not isinstance(gathering, str)
        return self._planner.plan(party, gathering) or no_room_for(party, gathering, self._planner)

    def _earmarked_seats(self, party: Party, earmarks: Sequence[Earmark]) -> list[Seat] | None:
        """None also if they no longer make a team that may start."""
        pods = {pod.uid: pod for pod in party.pods}
        if any(each.pod.uid not in pods for each in earmarks):
            return None
        seats = [Seat(pods[each.pod.uid], each.grant) for each in earmarks]
        if any(self._fitter.objection(pod) for pod, _ in seats) or not self._planner.allows(party, seats):
            return None
        return seat_again(seats, self._fitter)

    def _blockers(self, earmarks: Sequence[Earmark]) -> list[str]:
        entries = self._state.entries
        return sorted(entries[uid].pod.full_name for each in earmarks for uid in each.blockers if uid in entries)
