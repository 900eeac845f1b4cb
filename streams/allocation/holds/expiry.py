"""Ends holds that will not be used."""

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.holds.hold import Hold, Purpose


def give_up(state: MutableState, hold: Hold) -> None:
    """Releases the hold, and those of the members that would start with its pod, which are useless without it."""
    uids, info = [hold.pod.uid], state.pods.get(hold.pod.uid)
    if hold.pod.gang and not hold.belongs_to_gang and info and info.mode.together:
        uids = [uid for gang in state.gangs.group_of(hold.pod.gang.name) for uid in gang.members]
    for uid in uids:
        if each := state.holds.find(uid, hold.purpose):
            state.withdraw_hold(each)
            if hold.purpose is Purpose.PREEMPTION and uid in state.queue:
                state.activate(uid)  # so that it looks for other victims


def expire(state: MutableState, now: int) -> bool:
    """Ends the holds, victims and protections whose time is up. Returns whether any of them was part of a plan."""
    is_any_due = (first := state.holds.first_end) is not None and first <= now
    holds = [hold for hold in state.holds if hold.until is not None and hold.until <= now] if is_any_due else []
    for hold in holds:
        give_up(state, hold)
    for uid in (victims := state.victims.overdue(now)):
        state.drop_from_plan(uid)
    for uid in [uid for uid, until in state.protected_until.items() if until <= now]:
        state.set_protected_until(uid, None)
        if resident := state.ledger.residents.get(uid):
            state.queue.note_room(resident.node)
    return bool(victims) or any(hold.purpose.is_planned for hold in holds)
