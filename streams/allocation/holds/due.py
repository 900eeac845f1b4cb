"""When the room that is held against starvation will be free."""

from collections.abc import Iterable
from typing import NamedTuple

from streams.allocation.cache.state import State
from streams.allocation.holds.hold import Hold
from streams.allocation.run_times.ends import LEEWAY
from streams.model.instants import SECOND

HORIZON = 86_400 * SECOND  # A declared end that is further off makes no hold firm.


class Due(NamedTuple):
    time: int
    is_firm: bool  # declared limits alone free the room within the horizon


def due_after(blockers: Iterable[str], state: State, now: int) -> Due | None:
    """Takes UIDs. None if the end of any pod that is still there is unknown."""
    time, is_firm = 0, True
    for uid in blockers if state.run_times.ends else ():
        if uid in state.ledger.residents:
            if not (end := state.run_times.end_of(uid, now)):
                return None
            time = max(time, end.time)
            is_firm &= end.is_declared and end.time <= now + HORIZON
    return Due(time, is_firm) if time else None


def due_of(holds: Iterable[Hold], state: State, now: int) -> Due | None:
    """For the holds of one pod or gang, which needs them all at once."""
    return due_after((uid for hold in holds for uid in hold.blockers), state, now)


def firm_owners(state: State, now: int) -> set[str]:
    owners = state.holds.against_starvation().items() if state.run_times.ends else ()
    return {owner for owner, holds in owners if (due := due_of(holds, state, now)) and due.is_firm}


def times_of_doubt(holds: Iterable[Hold], state: State) -> list[int]:
    """Those from which a blocker will have outlived its end."""
    ends = state.run_times.ends
    return [ends[uid].time + LEEWAY for hold in holds for uid in hold.blockers if uid in ends] if ends else []
