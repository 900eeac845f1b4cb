"""One turn of the queue: the party starts, or it preempts, or it is told why it waits."""

from streams.allocation import causes
from streams.allocation.answers import Answers
from streams.allocation.clearing.clearer import Clearing
from streams.allocation.entry import Entry
from streams.allocation.fitter import Fitter
from streams.allocation.gangs.reasons import overdue
from streams.allocation.gangs.upkeep import Upkeep
from streams.allocation.gates import objection_before_devices
from streams.allocation.party import Party, Seat, party_of
from streams.allocation.preemption import Preemption
from streams.allocation.recorder import Recorder
from streams.allocation.refusal import Refusal
from streams.model.decision import Decision
from streams.model.pod import Pod


class Turns:
    def __init__(
        self, fitter: Fitter, answers: Answers, preemption: Preemption, upkeep: Upkeep, recorder: Recorder
    ) -> None:
        self._state, self._fitter, self._answers = fitter.state, fitter, answers
        self._preemption, self._upkeep, self._recorder = preemption, upkeep, recorder

    def take(self, entry: Entry, now: int) -> list[Decision]:
        party = party_of(entry, self._state)
        if entry.tried and not self._state.queue.retry.review and self._has_no_news(entry, party, now):
            return []
        answer, decisions, hindered = self._answers.to(party), [], False
        if isinstance(answer, Refusal) and self._may_preempt(party, answer, now):
            clearing, hindered = self._preemption.find(party, now)
            if clearing:
                decisions = self._preempt(party, clearing, now)
                answer = self._answers.to(party)
        if not isinstance(answer, Refusal):
            return decisions + self._start(party, answer)
        pods = party.pods
        restless = hindered or causes.any_beyond_room(answer.rejections)
        if party.needs is not None:
            # The other gangs of its group have turns of their own.
            pods = [pod for pod in pods if pod.gang and entry.pod.gang and pod.gang.name == entry.pod.gang.name]
        if party.needs is not None or causes.HELD_ROOM in answer.rejections:
            restless |= any(pod.relations for pod in party.pods)
        return decisions + self._recorder.refuse(pods, self.worded(entry.pod, party, answer), restless)

    def worded(self, pod: Pod, party: Party, refusal: Refusal) -> Refusal:
        """With what the user should know besides the lack of room."""
        is_any_held = self._state.earmarks or self._state.ledger.reservations
        if is_any_held and causes.HELD_ROOM not in refusal.rejections and not self._answers.objection(party):
            refusal = refusal._replace(
                message=f"{refusal.message.removesuffix('.')}{self._answers.about_held_room(party)}."
            )
        return (pod.gang and self._overdue(pod.gang.name, refusal.message)) or refusal

    def report_failing(self, name: str) -> list[Decision]:
        """Members of an overdue gang that are backing off, and so get no turn."""
        state, gang = self._state, self._state.gangs[name]
        if not gang.failing or not (refusal := self._overdue(name, "Binding this member keeps failing.")):
            return []
        return self._recorder.refuse(
            (gang.members[uid] for uid in sorted(gang.failing & state.backing_off.keys())), refusal
        )

    def _overdue(self, name: str, why: str) -> Refusal | None:
        history, gang = self._state.gangs.history(name), self._state.gangs[name]
        if not history.overdue or history.short_since is None or not (gang.placed or history.started):
            return None
        self._fitter.table.catch_up()
        return overdue(gang, history.short_since, len(self._fitter.table.slots), why)

    def _has_no_news(self, entry: Entry, party: Party, now: int) -> bool:
        """Cheap tests that the nodes which gained room leave a refused party as it was."""
        state, told = self._state, entry.causes or frozenset()
        if party.needs is not None:
            if (
                causes.GANG_ROOM not in told
                or party.placed
                or party.earmarks(state)
                or self._preemption.outranks_any(party)
            ):
                return False
            return not self._answers.objection(party) and self._answers.is_short_by_count(party)
        if not state.queue.is_sieved(entry.pod.uid):
            return self._starves_as_before(entry) and not self._preemption.outranks_any(party)
        if any(map(causes.is_the_pods_own, told)):
            return True
        found = self._fitter.placer.causes_on(entry.pod.shape, state.queue.retry.nodes)
        if found is None or not found <= told:
            return False
        nodes = self._preemption.outranked_among(state.queue.retry.nodes, party.priority)
        if not nodes:
            return True
        return not self._fitter.objection(entry.pod) and not any(
            self._preemption.find(party, now, self._fitter.table.named(nodes))
        )

    def _starves_as_before(self, entry: Entry) -> bool:
        """Its held room has not changed, and the nodes that have are short of what it was told."""
        state, shape, nodes = self._state, entry.pod.shape, self._state.queue.retry.nodes
        earmark, placer = state.earmarks.get(entry.pod.uid), self._fitter.placer
        if not earmark or earmark.purpose != "starving" or earmark.grant.node in nodes:
            return False
        if entry.restless or entry.pod.gang:
            return False
        return all(
            (objection_before_devices(each.room, shape.demand) or placer.device_objection(each, shape.demand.devices))
            in (entry.causes or ())
            for each in (state.ledger.accounts[node] for node in nodes if placer.admits(shape, node))
        )

    def _may_preempt(self, party: Party, refusal: Refusal, now: int) -> bool:
        """First gives up the room that is held for it, if that is of no more use."""
        if causes.HELD_ROOM in refusal.rejections:
            return False
        held = [each for each in party.earmarks(self._state) if each.purpose != "repair"]
        if not held and not self._preemption.outranks_any(party):
            return False
        objection = self._answers.objection(party)
        for earmark in held:
            if objection or (earmark.purpose == "preempt" and earmark.since != now):
                self._preemption.give_up(earmark)
            elif earmark.purpose == "preempt":
                return False  # so that a tick always comes to an end
        return not objection and self._preemption.outranks_any(party)

    def _preempt(self, party: Party, clearing: Clearing, now: int) -> list[Decision]:
        gainers = {grant.node: pod for pod, grant in reversed(clearing.seats)}
        victims = [
            (each.pod, {"node": each.node, "for_pod": gainers.get(each.node, clearing.seats[0].pod).full_name})
            for each in sorted(clearing.victims, key=lambda each: (each.pod.full_name, each.pod.uid))
        ]
        self._preemption.carry_out(party, clearing, self._recorder.next_id(victims[0][0]) if victims else "", now)
        return self._recorder.evict(victims, "preempt", dry_run=False)

    def _start(self, party: Party, seats: list[Seat]) -> list[Decision]:
        state, recorder = self._state, self._recorder
        if party.needs is None and not seats[0].pod.gang:
            return [recorder.reserve(state.entries[pod.uid], grant) for pod, grant in seats]
        grants = {pod.uid: grant for pod, grant in seats}
        decisions = [
            recorder.reserve(state.entries[pod.uid], grants[pod.uid]) for pod in party.pods if pod.uid in grants
        ]
        self._upkeep.note_start(party, seats)
        return decisions
