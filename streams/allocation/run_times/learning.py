"""Keeps the history of runs up to date."""

from heapq import nsmallest

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.run_times.history import MOST_KINDS, RunHistory, run_kind
from streams.model import Pod
from streams.model.events import PodEnded
from streams.model.instants import SECOND
from streams.model.services import is_service

_FORGOTTEN_AT_ONCE = 256
_DOUBT = 86_400 * SECOND


def note_run(state: MutableState, info: PodInfo, event: PodEnded) -> None:
    """For a pod that took up room. One that failed or was evicted says nothing of how long its work takes."""
    pod, times = info.pod, state.run_times
    has_failed = event.reason == "finished" and not event.succeeded
    # Most services have no accelerators, and nobody waits for their room.
    is_of_use = not is_service(pod) or state.accelerators_of(state.ledger.residents[pod.uid])
    if times.predicts and is_of_use and not (has_failed or pod.uid in state.victims):
        history = times.histories.get(kind := run_kind(pod), RunHistory())
        run = info.started_at, times.limit_of(pod, info.started_at).length
        state.set_run_history(kind, history._replace(undated=(*history.undated, run)))


def date_runs(state: MutableState, now: int) -> None:
    """An event has no time, so a run ends at the tick that follows it."""
    histories = state.run_times.histories
    for kind in list(state.run_times.undated):
        state.set_run_history(kind, histories[kind].dated(now))
    if len(histories) > MOST_KINDS:
        surplus = len(histories) - MOST_KINDS + _FORGOTTEN_AT_ONCE
        for kind in nsmallest(surplus, histories, key=lambda kind: (histories[kind].changed_at, kind)):
            state.set_run_history(kind, None)


def doubt_kind(state: MutableState, pod: Pod, now: int) -> None:
    history = state.run_times.histories.get(kind := run_kind(pod), RunHistory())
    state.set_run_history(kind, history._replace(changed_at=now, doubted_until=now + _DOUBT))
