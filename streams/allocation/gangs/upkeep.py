"""Follows each gang as its members come and go: how the waiting ones start, and what is held for them."""

import orjson

from streams.allocation.earmark import Earmark
from streams.allocation.entry import Entry, Role
from streams.allocation.gangs.anchor import placed_members
from streams.allocation.gangs.network import ranked, step_of
from streams.allocation.gangs.roster import Gang, History
from streams.allocation.grant import Grant
from streams.allocation.party import Party, Seat
from streams.allocation.state import State
from streams.model import names
from streams.model.fields import dig
from streams.model.gang import ONCE_SATISFIED, ONLY_WAITING
from streams.model.instants import SECOND

REPLACEMENT_TIME = 30 * SECOND  # for a controller to make a pod in the place of one that has ended


class Upkeep:
    """Events only leave notes. The tick draws the conclusions, so that the order within an instant does not matter."""

    def __init__(self, state: State) -> None:
        self._state = state

    def note_end(self, entry: Entry, succeeded: bool) -> None:
        state, pod = self._state, entry.pod
        assert pod.gang
        if succeeded:
            state.set_history(pod.gang.name, state.gangs.history(pod.gang.name)._replace(succeeded=True))
        elif pod.node and (entry.grant or state.is_ours(pod)) and not (pod.fault or state.is_victim(pod.uid)):
            annotation = dig(orjson.loads(pod.source), "metadata", "annotations", names.ALLOCATED)
            state.set_earmark(
                Earmark(pod, Grant(pod.node, orjson.loads(annotation) if pod.holdings else None), "repair")
            )
        elif entry.grant and not state.is_victim(pod.uid):
            state.set_earmark(Earmark(pod, entry.grant, "repair"))

    def note_start(self, party: Party, seats: list[Seat]) -> None:
        """Each member uses up one repair's room. Under `only-waiting`, the rest of its round may now follow."""
        state = self._state
        for pod, grant in seats:
            if pod.gang and (rooms := state.repairs_of({pod.gang.name})):
                likeness = [
                    (each.grant.node == grant.node, each.pod.uid == pod.uid, each.pod.shape == pod.shape, each.pod.uid)
                    for each in rooms
                ]
                state.release_earmark(max(likeness)[-1])
        for earmark in party.earmarks(state):
            if earmark.purpose != "repair":
                state.release_earmark(earmark.pod.uid)
        for gang in (state.gangs[name] for name in party.needs or ()):
            if gang.settings.match_policy == ONLY_WAITING:
                self._assign(gang.waiting[Role.TOGETHER], Role.LOOSE)

    def review(self, name: str, now: int) -> None:
        state, gang = self._state, self._state.gangs[name]
        before = state.gangs.history(name)
        history = self._history(gang, before, now)
        if history != before:
            state.set_history(name, history)
            state.queue.stir()
        self._tend_repairs(gang, history, now)
        role = self._role(gang, history)
        for present in [each for each in gang.waiting if each is not role]:
            uids = gang.waiting[present]
            # Newcomers wait for a round of their own.
            if present is Role.TOGETHER and gang.settings.match_policy == ONLY_WAITING:
                uids = uids & gang.failing
            self._assign(uids, role)

    def _assign(self, uids: set[str], role: Role) -> None:
        for entry in [self._state.entries[uid] for uid in uids]:
            self._state.set_entry(entry._replace(role=role, tried=False))

    def _history(self, gang: Gang, known: History, now: int) -> History:
        settings = gang.settings
        if not gang.members:
            # A Job with more completions than members may be between two of them.
            due = known.due if known.due is not None and known.short_since is None else now + REPLACEMENT_TIME
            return History(known.started, True, due=due) if known.succeeded and due > now else History()
        if not gang.placed and not (known.succeeded and gang.count_waiting() < settings.minimum):
            known = known._replace(started=False, succeeded=False)
        started = known.started or len(gang.placed) >= settings.minimum
        is_sound = len(gang.placed) - len(gang.placed & gang.failing) >= settings.minimum
        if is_sound or known.succeeded or settings.fault or not (gang.placed or gang.failing):
            return History(started, known.succeeded)
        since = now if known.short_since is None else known.short_since
        due = since + settings.waiting_time
        return History(started, False, since, due <= now, due if due > now else None)

    def _role(self, gang: Gang, history: History) -> Role:
        settings = gang.settings
        if len(gang.placed) >= settings.minimum and not settings.fault:
            step = step_of(settings.gathering) if gang.count_waiting() else 1
            return Role.TOGETHER if step > 1 and not len(ranked(placed_members([gang]))) % step else Role.LOOSE
        if history.started and history.succeeded and settings.match_policy == ONCE_SATISFIED:
            return Role.LOOSE
        if not gang.placed or settings.fault:
            return Role.TOGETHER
        goes_alone = settings.match_policy == ONLY_WAITING or (
            history.started and settings.match_policy == ONCE_SATISFIED
        )
        return Role.REPAIR_ALONE if goes_alone else Role.REPAIR

    def _tend_repairs(self, gang: Gang, history: History, now: int) -> None:
        """A failed member's room is kept for the gang's waiting time, and a lost one's until it could be replaced."""
        state = self._state
        rooms = sorted(state.repairs_of({gang.name}), key=lambda each: (each.pod.uid not in gang.members, each.pod.uid))
        missing = gang.settings.minimum - len(gang.placed) if history.short_since is not None else 0
        for index, earmark in enumerate(rooms):
            is_lost = earmark.pod.uid not in gang.members
            if index >= missing or history.overdue or (is_lost and not gang.placed):
                state.release_earmark(earmark.pod.uid)
            elif is_lost and earmark.until is None:
                state.set_earmark(earmark._replace(until=now + REPLACEMENT_TIME))
