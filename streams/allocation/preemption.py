"""Makes room for a party at the cost of pods of a lower priority."""

from collections.abc import Iterable, Iterator

from streams.allocation.account import Account, Resident
from streams.allocation.capacity import Mask
from streams.allocation.clearing.clearer import Clearer, Clearing, earmarks_for
from streams.allocation.clearing.terms import Eviction
from streams.allocation.earmark import Earmark, earmark_uid
from streams.allocation.party import Party
from streams.allocation.plan import Hold, held_uid
from streams.allocation.room import Room
from streams.allocation.state import State
from streams.allocation.trial import Trial
from streams.model.events import EvictFailed
from streams.model.instants import SECOND, microseconds
from streams.model.policy import Policy

SHIELD_TIME = 30 * SECOND  # for which a pod whose eviction was refused is not chosen again


class Preemption:
    def __init__(self, state: State, clearer: Clearer, policy: Policy) -> None:
        self._state, self._clearer, self._enabled = state, clearer, policy.preemption
        self._patience = microseconds(policy.descheduler.move_timeout)

    def outranks_any(self, party: Party) -> bool:
        if party.repairs and any(each.purpose == "starving" for each in self._state.earmarks.values()):
            return True
        return self._has_any_below(party.priority)

    def outranked_among(self, nodes: Iterable[str], priority: int) -> list[str]:
        accounts = self._state.ledger.accounts
        if not self._has_any_below(priority):
            return []
        return [node for node in nodes if node in accounts and self._below(accounts[node], priority)]

    def cleared(self, account: Account, priority: int) -> tuple[Room, int] | None:
        """The most room that this priority could make on the node, and the lowest that it would displace there."""
        if not self._has_any_below(priority) or not (lower := self._below(account, priority)):
            return None
        gone = (*(each.pod for each in lower), *self._state.leaving(account.row.name))
        return account.without({pod.uid for pod in gone}).room, min(each.pod.priority for each in lower)

    def find(self, party: Party, now: int, within: Mask | None = None) -> tuple[Clearing | None, bool]:
        """Changes nothing. It also says whether the pods' limits, and not room, were in the way anywhere."""
        state, priority, own = self._state, party.priority, party.earmarks(self._state)
        evicts = self._enabled and all(pod.shape.preempts for pod in party.pods)
        mine = {each.pod.uid for each in own}
        others = (each for uid, each in state.earmarks.items() if uid not in mine)
        yielding = [each.resident() for each in others if _yields(each, party, evicts)]
        yielding += (state.ledger.residents[held_uid(each.pod.uid)] for each in self._cleared_for(priority) if evicts)
        with Trial(state.ledger) as trial:
            trial.lift(map(earmark_uid, mine))
            gone = (*yielding, *self._leaving(priority, now)) if evicts else yielding
            clearing = self._clearer.clear(party, Eviction(state, party, gone, evicts, now), within)
        return clearing, not clearing and self._clearer.hindered

    def carry_out(self, party: Party, clearing: Clearing, plan: str, now: int) -> None:
        state, displaced = self._state, {each.pod.uid for each in clearing.gone}
        for earmark in [each for uid, each in state.earmarks.items() if earmark_uid(uid) in displaced]:
            self.give_up(earmark)
        for hold in self._cleared_for(party.priority):
            if hold.grant and held_uid(hold.pod.uid) in displaced:
                state.drop_hold(hold.pod.uid)
                state.queue.note_room(hold.grant.node, review=False)
        for earmark in party.earmarks(state):
            # A gang's other repairs keep their room, unless this one has been given it.
            if earmark.purpose != "repair" or any(earmark.grant.node == grant.node for _, grant in clearing.seats):
                state.release_earmark(earmark.pod.uid)
        pods = [each.pod for each in (*clearing.victims, *clearing.gone) if not each.held]
        ends = (pod.tenure.ends_at if pod.terminating else now + pod.tenure.grace_seconds * SECOND for pod in pods)
        until = max([now, *ends]) + self._patience
        for victim in clearing.victims:
            state.set_hold(Hold(victim.pod, victim.node, None, plan, until, preempted=True))
        for earmark in earmarks_for(clearing, "preempt", now, until):
            state.set_earmark(earmark)
        state.queue.stir()

    def expire(self, now: int) -> None:
        state = self._state
        for earmark in [each for each in state.earmarks.values() if each.until is not None and each.until <= now]:
            self.give_up(earmark)
        for uid in [uid for uid, until in state.shields.items() if until <= now]:
            state.drop_shield(uid)
            if resident := state.ledger.residents.get(uid):
                state.queue.note_room(resident.node, review=False)

    def refuse(self, event: EvictFailed) -> None:
        """The victim stays, so its preemptor must look again."""
        state, uid = self._state, event.uid
        if (hold := state.holds.get(uid)) and hold.preempted and hold.plan == event.plan:
            state.drop_hold(uid)
            if event.refused:
                state.set_shield(uid, event.time + SHIELD_TIME)
            for earmark in [each for each in state.earmarks.values() if uid in each.blockers]:
                self.give_up(earmark)

    def give_up(self, earmark: Earmark) -> None:
        """With those of the rest of its party, which are of no use without it. They get a fresh turn."""
        state, pod = self._state, earmark.pod
        uids = [pod.uid]
        if pod.gang and earmark.purpose != "repair" and (entry := state.entries.get(pod.uid)) and entry.role.together:
            uids = [uid for gang in state.gangs.group_of(pod.gang.name) for uid in gang.members]
        for uid in uids:
            if uid in state.earmarks and state.earmarks[uid].purpose == earmark.purpose:
                state.release_earmark(uid)
                if earmark.purpose == "preempt" and uid in state.queue:
                    state.set_entry(state.entries[uid]._replace(tried=False))

    def _has_any_below(self, priority: int) -> bool:
        state = self._state
        if self._enabled and min(state.ledger.priorities, default=priority) < priority:
            return True
        if state.holds and self._enabled and self._cleared_for(priority):
            return True
        return any(each.pod.priority < priority for each in state.earmarks.values())

    def _cleared_for(self, priority: int) -> list[Hold]:
        """The room that the descheduler has made for pods below this priority, which would only be preempted."""
        holds = self._state.holds.values()
        return [each for each in holds if each.grant and not each.source and each.pod.priority < priority]

    def _below(self, account: Account, priority: int) -> list[Resident]:
        return [
            each for each in account.residents.values() if each.pod.priority < priority and (self._enabled or each.held)
        ]

    def _leaving(self, priority: int, now: int) -> Iterator[Resident]:
        """Nothing is evicted where waiting for these will do. One that is long overdue is not waited for."""
        state, residents = self._state, self._state.ledger.residents
        victims = {uid for uid in state.holds if state.is_victim(uid) and uid in residents}
        yield from (residents[uid] for uid in victims)
        for resident in (residents[uid] for uid in state.ledger.terminating - victims):
            left = resident.pod.tenure.ends_at - now
            if -self._patience < left and (left <= self._patience or resident.pod.priority < priority):
                yield resident


def _yields(earmark: Earmark, party: Party, evicts: bool) -> bool:
    """A starving pod may be waiting for the very gang that needs repair, so it must let that go first."""
    if party.repairs and earmark.purpose == "starving":
        return True
    return earmark.pod.priority < party.priority and (evicts or earmark.purpose != "repair")
