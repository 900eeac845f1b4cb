"""Keeps the state's suspect devices: a pod's failure adds to them, and a success or the passing of time ends them."""

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.devices.suspects import after_end, last_place
from streams.model.events import PodEnded
from streams.model.instants import SECOND

# A device that is still broken then costs one more pod. A sound one, as after a reboot, is not shunned for long.
REMEMBERED_FOR = 3600 * SECOND
MOST_NODES = 256


def note_end(state: MutableState, event: PodEnded) -> None:
    """Call it while the pod is still in the ledger."""
    if not (event.failure or (event.succeeded and state.suspects)):
        return
    info, resident = state.pods.get(event.uid), state.ledger.residents.get(event.uid)
    if not (where := last_place(event, resident)) or not where.allocations:
        return
    # A pod that we never saw on its node may have failed long ago.
    started = info.started_at if info and resident else where.pod.lifecycle.started or where.pod.created
    known = state.suspects.get(where.node, ())
    if (changed := after_end(known, event, where, started, None if resident else started)) != known:
        state.set_suspects(where.node, changed)


def has_new_suspects(state: MutableState) -> bool:
    return any(known[-1].time is None for known in state.suspects.values())


def expiry_times(state: MutableState) -> list[int]:
    return [time + REMEMBERED_FOR for known in state.suspects.values() if (time := known[0].time) is not None]


def review_suspects(state: MutableState, now: int) -> None:
    """Dates the new failures, and forgets the old."""
    for node, known in list(state.suspects.items()):
        if known[-1].time is None or (known[0].time or 0) + REMEMBERED_FOR <= now:
            kept = (each for each in known if each.time is None or each.time + REMEMBERED_FOR > now)
            state.set_suspects(node, tuple(each._replace(time=now) if each.time is None else each for each in kept))
    if (excess := len(state.suspects) - MOST_NODES) > 0:
        ranked = ((any(each.weight for each in known), known[-1].time, node) for node, known in state.suspects.items())
        for *_, node in sorted(ranked)[:excess]:
            state.set_suspects(node, ())
