"""The life of held room: it is taken with a plan, and then claimed, refused or left to expire."""

from collections.abc import Iterator

from streams.allocation.entry import Entry
from streams.allocation.fitter import Fitter
from streams.allocation.grant import Grant
from streams.allocation.plan import Hold, Plan, held_uid
from streams.allocation.queue import position
from streams.allocation.refusal import Refusal, held_until_the_end_of
from streams.allocation.trial import Trial
from streams.model.pod import Pod


class Holds:
    def __init__(self, fitter: Fitter) -> None:
        self._state, self._fitter = fitter.state, fitter
        self._settled: set[str] = set()  # a cache: these have nothing to do until something changes

    def take(self, plan: Plan, plan_id: str, until: int) -> None:
        state = self._state
        for move in plan.moves:
            siblings = state.catalog.pods_of(move.pod.workload)
            forerunners = tuple(sorted(uid for uid in siblings if uid not in state.ledger.residents))
            state.set_hold(Hold(*move, plan_id, until, forerunners=forerunners))
        if plan.start:
            if plan.start.pod.uid in state.earmarks:
                state.release_earmark(plan.start.pod.uid)
            state.set_hold(Hold(*plan.start, plan_id, until, claimant=plan.start.pod.uid))
        self.stir()

    def keep_for(self, pod: Pod, grant: Grant, until: int) -> None:
        """For a claimant whose bind failed, so that the evictions were not in vain."""
        self._state.set_hold(Hold(pod, "", grant, "", until, claimant=pod.uid))

    def stir(self) -> None:
        """Any change may bring a claimant, or free its room."""
        self._state.holds_stirred = bool(self._state.holds)
        self._settled.clear()

    def expire(self, now: int) -> None:
        for hold in [hold for hold in self._state.holds.values() if hold.until <= now]:
            self._drop(hold)

    def refuse(self, uid: str, plan_id: str) -> None:
        """The victim stays, so the waiting pod gains nothing. Victims that are already leaving keep their room."""
        holds = self._state.holds
        if uid in holds and holds[uid].plan == plan_id:
            for hold in [each for each in holds.values() if each.plan == plan_id]:
                if hold.pod.uid == uid or not hold.source:
                    self._drop(hold)

    def settle(self) -> Iterator[tuple[Entry, Grant | Refusal]]:
        """The answers to claimants. The caller records each before it asks for the next."""
        state = self._state
        while state.holds_stirred:
            for uid in [uid for uid, hold in state.holds.items() if not hold.grant and uid not in state.entries]:
                state.drop_hold(uid)
            unsettled = (uid for uid, hold in state.holds.items() if hold.grant and uid not in self._settled)
            if (first := min(unsettled, default=None)) is None:
                state.holds_stirred = False
                return
            self._settled.add(first)
            if answer := self._advance(state.holds[first]):
                yield answer

    def answer_to(self, pod: Pod) -> Grant | Refusal | None:
        """For a claimant; None for any other pod. It changes nothing."""
        hold = self._state.hold_claimed_by(pod.uid)
        return self._answer(pod, hold.pod.uid, hold.grant) if hold and hold.grant else None

    def _advance(self, hold: Hold) -> tuple[Entry, Grant | Refusal] | None:
        state = self._state
        claimant = self._claimant(hold)
        if claimant is None and not hold.source:
            if hold.claimant not in state.backing_off:
                self._drop(hold)
            return None
        if hold.claimant != (uid := claimant.uid if claimant else ""):
            state.set_hold(hold := hold._replace(claimant=uid))
        if claimant is None:
            return None
        assert hold.grant
        answer = self._answer(claimant, hold.pod.uid, hold.grant)
        if not isinstance(answer, Refusal):
            self._close(hold)
        if isinstance(answer, Grant):
            return state.entries[uid]._replace(held_until=hold.until), answer
        return (state.entries[uid], answer) if answer else None

    def _claimant(self, hold: Hold) -> Pod | None:
        state = self._state

        def may_claim(uid: str) -> bool:
            entry = state.entries.get(uid)
            return bool(entry and state.is_pending(entry) and entry.pod.shape == hold.pod.shape and not entry.pod.gang)

        if may_claim(hold.claimant):
            return state.entries[hold.claimant].pod
        # A controller replaces a pod only after its deletion has begun, and one watch shows us both in order.
        victim = state.entries.get(hold.pod.uid)
        if not hold.source or (victim and not victim.pod.terminating):
            return None
        siblings = set(state.catalog.pods_of(hold.pod.workload)).difference(hold.forerunners)
        free = [state.entries[uid].pod for uid in siblings if uid in state.queue and may_claim(uid)]
        namesakes = [pod for pod in free if pod.name == hold.pod.name]
        keeps_its_name = hold.pod.tenure.controller_kind == "StatefulSet"
        return min(namesakes if namesakes or keeps_its_name else free, key=position, default=None)

    def _answer(self, pod: Pod, held_for: str, promised: Grant) -> Grant | Refusal | None:
        """None if the room is lost, say with its node, so that the pod must take its chance with the rest."""
        state, fitter = self._state, self._fitter

        def as_good(grant: Grant | None) -> Grant | None:
            return grant if grant and grant.level <= promised.level else None

        nodes = sum(1 for _ in state.ledger.nodes())
        if objection := fitter.objection(pod):  # such as a volume claim that has yet to be made
            return Refusal(objection[1], {objection[0]: nodes})
        with Trial(state.ledger) as trial:
            leaving = state.leaving(promised.node)
            # The victim itself may repel its replacement from another node.
            victim = state.ledger.residents.get(held_for) if pod.relations or pod.mounts else None
            leaving += [victim.pod] if victim and victim.node != promised.node else []
            trial.lift([held_uid(held_for)])
            elsewhere = fitter.place(pod) if state.entries[pod.uid].failures.nodes else None
            if (
                grant := as_good(elsewhere)
                or as_good(fitter.place_on(pod, promised.node))
                or as_good(fitter.place(pod))
            ):
                return grant
            trial.lift(each.uid for each in leaving)
            if not as_good(fitter.place_on(pod, promised.node)):
                return None
        return held_until_the_end_of([each.full_name for each in leaving], promised.node, nodes)

    def _close(self, hold: Hold) -> None:
        """Lets the room go, but remembers a victim until it ends."""
        if not hold.source or hold.pod.uid not in self._state.entries:
            self._drop(hold)
        elif hold.grant:
            self._state.set_hold(hold._replace(grant=None, claimant=""))
            self._note_release(hold)

    def _drop(self, hold: Hold) -> None:
        self._state.drop_hold(hold.pod.uid)
        self._note_release(hold)

    def _note_release(self, hold: Hold) -> None:
        if hold.grant:
            self._state.queue.note_room(hold.grant.node, review=False)
        self.stir()
