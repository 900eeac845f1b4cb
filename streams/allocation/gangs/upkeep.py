"""Follows each gang as its members come and go: how the waiting ones start, and what is held for them."""

import orjson

from streams.allocation.earmark import Earmark
from streams.allocation.entry import Entry, Role
from streams.allocation.gangs.anchor import placed_members
from streams.allocation.gangs.network import ranked, step_of
from streams.allocation.gangs.roster import Gang, History
from streams.allocation.grant import Grant, resident_of
from streams.allocation.party import Party, Seat
from streams.allocation.state import State
from streams.model.fields import dig
from streams.model.gang import ONCE_SATISFIED, ONLY_WAITING
from streams.model.instants import SECOND
from streams.model.koordinator import names
from streams.model.pod import Pod

REPLACEMENT_TIME = 30 * SECOND  # for a controller to make a pod in the place of one that has ended


class Upkeep:
    """Events only leave notes. The tick draws the conclusions, so that the order within an instant does not matter."""

    def __init__(self, state: State) -> None:
        self._state = state

    def note_end(self, entry: Entry, succeeded: bool) -> None:
        state, pod = self._state, entry.pod
        assert pod.gang
        if succeeded:
            known = state.gangs.history(pod.gang.name)
            owner = max(known.owner, pod.tenure.controller_uid)
            state.set_history(pod.gang.name, known._replace(succeeded=True, owner=owner))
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
                overlaps, is_alike, *_, uid = max(_likeness(each, pod, grant) for each in rooms)
                if overlaps or is_alike:
                    state.release_earmark(uid)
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
            state.gangs.changed.update(before.partners)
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
        runs = bool(gang.placed) or any(self._state.gangs[each].placed for each in known.partners)
        if not gang.members and (known.succeeded or not runs):
            # A Job with more completions than members may be between two of them.
            due = known.due if known.due is not None and known.short_since is None else now + REPLACEMENT_TIME
            return History(known.started, True, due=due, owner=known.owner) if known.owner and due > now else History()
        if not gang.placed and not (_goes_on(gang, known) if known.succeeded else runs):
            known, runs = History(short_since=known.short_since), False
        started = known.started or len(gang.placed) >= settings.minimum
        partners = tuple(sorted(set(settings.groups) - {gang.name})) if started and gang.members else known.partners
        history = History(started, known.succeeded, owner=known.owner, partners=partners)
        is_sound = len(gang.placed) - len(gang.placed & gang.failing) >= settings.minimum
        if is_sound or known.succeeded or (gang.members and settings.fault) or not (runs or gang.failing):
            return history
        since = now if known.short_since is None else known.short_since
        due = since + settings.waiting_time
        return history._replace(short_since=since, overdue=due <= now, due=due if due > now else None)

    def _role(self, gang: Gang, history: History) -> Role:
        settings = gang.settings
        step = step_of(settings.gathering) if gang.count_waiting() else 1
        begins_a_multiple = step > 1 and not len(ranked(placed_members([gang]))) % step
        if len(gang.placed) >= settings.minimum and not settings.fault:
            return Role.TOGETHER if begins_a_multiple else Role.LOOSE
        if history.started and history.succeeded and settings.match_policy == ONCE_SATISFIED:
            return Role.LOOSE
        if settings.fault or not (gang.placed or history.started):
            return Role.TOGETHER
        if not gang.placed:  # The rest of its group runs.
            return Role.TOGETHER if history.succeeded else Role.REPAIR
        goes_alone = settings.match_policy == ONLY_WAITING or (
            history.started and settings.match_policy == ONCE_SATISFIED and not begins_a_multiple
        )
        return Role.REPAIR_ALONE if goes_alone else Role.REPAIR

    def _tend_repairs(self, gang: Gang, history: History, now: int) -> None:
        """A failed member's room is kept for the gang's waiting time, and a lost one's until it could be replaced."""
        state = self._state
        rooms = sorted(state.repairs_of({gang.name}), key=lambda each: (each.pod.uid not in gang.members, each.pod.uid))
        missing = gang.settings.minimum - len(gang.placed) if gang.members else len(rooms)
        for index, earmark in enumerate(rooms):
            is_lost = earmark.pod.uid not in gang.members
            is_futile = (
                history.short_since is None or history.overdue or (is_lost and not (gang.placed or history.started))
            )
            if index >= missing or is_futile or earmark.pod.uid in gang.placed:
                state.release_earmark(earmark.pod.uid)
            elif is_lost and earmark.until is None:
                state.set_earmark(earmark._replace(until=now + REPLACEMENT_TIME))


def _goes_on(gang: Gang, known: History) -> bool:
    """Whether its members are the last completions of the Job that ran, and not a new run under the same name."""
    owners = {pod.tenure.controller_uid for pod in gang.members.values()}
    return bool(known.owner) and known.owner in owners and gang.count_waiting() < gang.settings.minimum


def _likeness(room: Earmark, pod: Pod, grant: Grant) -> tuple[bool, bool, bool, bool, str]:
    """Whether the grant is on its devices, and then how alike the two are."""
    same_node = room.grant.node == grant.node
    held, taken = ({each[:2] for each in resident_of(pod, one).holdings} for one in (room.grant, grant))
    return (
        same_node and bool(held & taken),
        room.pod.shape == pod.shape,
        same_node,
        room.pod.uid == pod.uid,
        room.pod.uid,
    )
