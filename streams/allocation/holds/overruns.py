"""Deals with backfilled pods that stay longer than they were let in for.

A pod that outruns its declared limit is evicted, so that a false limit gains nothing. One that outlives a prediction
is not, since the guess was ours. The job that it delays looks for other room, and trusts no more predictions.
"""

from collections.abc import Iterator

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.cycle.decisions import evict_outright
from streams.allocation.holds.hold import Purpose
from streams.allocation.run_times.ends import LEEWAY
from streams.allocation.run_times.learning import doubt_kind
from streams.model import Decision, Pod, Policy
from streams.model.decision import OVERRUN
from streams.model.instants import microseconds


def check_overruns(state: MutableState, policy: Policy, now: int) -> Iterator[list[Decision]]:
    """Yields a plan for each pod or gang, with the state consistent."""
    timeout, evicts = microseconds(policy.descheduler.move_timeout), policy.backfill and policy.preemption
    for uid in sorted(uid for uid, until in state.run_times.deadlines.items() if until <= now):
        info = state.pods[uid]
        assert info.backfilled
        _, limit, may_be_evicted = terms = info.backfilled
        ends_at = info.started_at + limit + LEEWAY  # The limit counts from when the kubelet started it.
        if limit and now < ends_at:
            state.set_pod(info._replace(backfilled=terms._replace(until=ends_at)))
        elif may_be_evicted and evicts:
            # It is checked again, in case the eviction fails.
            state.set_pod(info._replace(backfilled=terms._replace(until=now + timeout)))
            if not state.is_leaving(info.pod):
                yield _evict(state, _with_its_gang(info.pod, state), now, timeout)
        else:
            state.set_pod(info._replace(backfilled=None))
            _note_overstay(state, info, now)


def _with_its_gang(pod: Pod, state: MutableState) -> list[Pod]:
    """A gang that had only lost one member would be repaired in the same room."""
    infos = (state.pods[uid] for uid in sorted(state.gangs[pod.gang.name].placed - {pod.uid})) if pod.gang else ()
    return [pod, *(each.pod for each in infos if not (each.pod.lifecycle.protection or each.pod.is_non_preemptible))]


def _note_overstay(state: MutableState, info: PodInfo, now: int) -> None:
    assert info.backfilled
    if info.backfilled.limit:
        doubt_kind(state, info.pod, now)
    for hold in state.holds.with_purpose(Purpose.STARVATION):
        if info.pod.uid in hold.blockers:
            state.set_hold_history(hold.owner, state.history_of(hold.owner)._replace(is_misled=True))
            state.starvation = state.starvation._replace(reviewed_at=None)


def _evict(state: MutableState, pods: list[Pod], now: int, timeout: int) -> list[Decision]:
    for pod in pods:
        doubt_kind(state, pod, now)
        # A preemptor may now wait for it, and spare another.
        state.queue.note_room(state.ledger.residents[pod.uid].node)
    return evict_outright(state, pods, OVERRUN, now, timeout)
