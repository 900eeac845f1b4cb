"""Deals with backfilled pods that stay longer than they were let in for.

A pod that outruns its declared limit is evicted, so that a false limit gains nothing. One that outlives a prediction
is not, since the guess was ours. The job that it delays looks for other room, and trusts no more predictions.
"""

from collections import defaultdict
from collections.abc import Iterator

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.pod_info import Backfilled, PodInfo
from streams.allocation.cycle.decisions import evict, next_id
from streams.allocation.holds.hold import Purpose
from streams.allocation.holds.plan import Victim
from streams.allocation.run_times.ends import LEEWAY
from streams.allocation.run_times.learning import doubt_kind
from streams.model import Decision
from streams.model.decision import OVERRUN
from streams.model.instants import SECOND


def check_overruns(state: MutableState, now: int, timeout: int) -> Iterator[list[Decision]]:
    """Yields a plan for each pod or gang, with the state consistent."""
    overdue = defaultdict(list)
    for uid in sorted(uid for uid, until in state.run_times.deadlines.items() if until <= now):
        overdue[gang.name if (gang := state.pods[uid].pod.gang) else uid].append(uid)
    for uids in overdue.values():
        if victims := [state.pods[uid] for uid in uids if _must_go(state, state.pods[uid], now, timeout)]:
            yield _evict(state, victims, now, timeout)


def _must_go(state: MutableState, info: PodInfo, now: int, timeout: int) -> bool:
    """It also sets the next check, which tries again if an eviction has failed."""
    assert info.backfilled
    if not (limit := info.backfilled.limit):
        state.set_pod(info._replace(backfilled=None))
        _note_wrong_prediction(state, info, now)
        return False
    ends_at = info.started_at + limit + LEEWAY  # The limit counts from when the kubelet started it.
    state.set_pod(info._replace(backfilled=Backfilled(ends_at if now < ends_at else now + timeout, limit)))
    return ends_at <= now and not state.is_leaving(info.pod)


def _note_wrong_prediction(state: MutableState, info: PodInfo, now: int) -> None:
    doubt_kind(state, info.pod, now)
    for hold in state.holds.with_purpose(Purpose.STARVATION):
        if info.pod.uid in hold.blockers:
            state.set_hold_history(hold.owner, state.history_of(hold.owner)._replace(is_misled=True))
            state.starvation = state.starvation._replace(reviewed_at=None)


def _evict(state: MutableState, victims: list[PodInfo], now: int, timeout: int) -> list[Decision]:
    pods = [info.pod for info in victims]
    plan, until = next_id(state, pods[0]), now + max(pod.lifecycle.grace_seconds for pod in pods) * SECOND + timeout
    nodes = {pod.uid: state.ledger.residents[pod.uid].node for pod in pods}
    for pod in pods:
        doubt_kind(state, pod, now)
        state.set_victim(Victim(pod, nodes[pod.uid], plan, until, preempted=True))
        state.queue.note_room(nodes[pod.uid])  # A preemptor may now wait for it, and spare another.
    return evict(
        state, [(pod, {"node": nodes[pod.uid], "for_pod": pod.full_name}) for pod in pods], OVERRUN, now, timeout
    )
