"""When the room that is held against starvation will be free."""

from collections.abc import Iterable
from typing import NamedTuple

from streams.allocation.cache.state import State
from streams.allocation.holds.hold import Hold
from streams.allocation.run_times.ends import LEEWAY
from streams.model.instants import SECOND

# How soon declared limits must free a hold's room for it to be firm. Limits are often far too long, and many holds
# that wait a day would leave the pool idle, so only a pool's oldest gets that long.
_HORIZON, _HORIZON_OF_THE_OLDEST = 6 * 3600 * SECOND, 24 * 3600 * SECOND


class Due(NamedTuple):
    time: int
    is_declared: bool  # it rests on no prediction, but for those of backfilled pods

    def is_firm(self, now: int, is_oldest: bool) -> bool:
        """A firm hold draws on no budget, and so does not lapse."""
        return self.is_declared and self.time <= now + (_HORIZON_OF_THE_OLDEST if is_oldest else _HORIZON)


def due_after(blockers: Iterable[str], state: State, now: int) -> Due | None:
    """Takes UIDs. None if the end of any pod that is still there is unknown."""
    time, is_declared = 0, True
    for uid in blockers if state.run_times.ends else ():
        if uid in state.ledger.residents:
            if not (end := state.run_times.end_of(uid, now)):
                return None
            time = max(time, end.time)
            is_declared &= end.is_declared or uid in state.run_times.deadlines
    return Due(time, is_declared) if time else None


def due_of(holds: Iterable[Hold], state: State, now: int) -> Due | None:
    """For the holds of one pod or gang, which needs them all at once."""
    return due_after((uid for hold in holds for uid in hold.blockers), state, now)


def oldest_first(state: State) -> list[list[Hold]]:
    """The holds against starvation of each pod or gang."""
    owners = state.holds.against_starvation().values()
    return sorted(owners, key=lambda holds: state.pods[holds[0].pod.uid].waiting_since or 0)


def firm_owners(state: State, now: int) -> set[str]:
    found, pools = set(), set[str]()
    for holds in oldest_first(state) if state.run_times.ends else ():
        pool, due = state.pool_of(holds[0].pod), due_of(holds, state, now)
        if due and due.is_firm(now, is_oldest=pool not in pools):
            found.add(holds[0].owner)
        pools.add(pool)
    return found


def times_of_doubt(holds: Iterable[Hold], state: State) -> list[int]:
    """Those from which a blocker will have outlived its end."""
    ends = state.run_times.ends
    return [ends[uid].time + LEEWAY for hold in holds for uid in hold.blockers if uid in ends] if ends else []
