"""The pods that are yet to come. They matter since they take the room that frees, unless it is held."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from streams.allocation import PodInfo, State
from streams.model import Pod
from streams.model.instants import SECOND

_PERIOD = 3600 * SECOND
_FEWEST = 8  # distinct times of creation; a few jobs, however many pods they have, are no trend


def recent_arrivals(state: State, now: int) -> list[PodInfo]:
    """Those of the last period that are still there, from the earliest."""
    recent = [info for info in state.pods.values() if now - _PERIOD < info.pod.created <= now and _repeats(info, state)]
    is_a_trend = len({info.pod.created // SECOND for info in recent}) >= _FEWEST
    return sorted(recent, key=lambda info: (info.pod.created, info.pod.uid)) if is_a_trend else []


def repeated(recent: list[PodInfo], state: State) -> Iterator[Pod]:
    """The same pods again in each later period, without end."""
    for number in count(1) if recent else ():
        for info in recent:
            yield successor_of(info, info.pod.created + number * _PERIOD, state)


def successor_of(info: PodInfo, created: int, state: State) -> Pod:
    """A new pod like it. It has the limit of its Job as its own, since that Job's time is running out."""
    pod = info.pod
    limit = state.run_times.limit_of(pod, info.started_at)
    lifecycle = pod.lifecycle._replace(started=0, ends_at=0, time_limit=limit, ready=True)
    if lifecycle.controller_kind == "Job" and not pod.gang:
        lifecycle = lifecycle._replace(controller_kind="")
    fresh = replace(pod, uid=f"{pod.uid}@{created}", created=created, lifecycle=lifecycle)
    return replace(fresh, node="", allocations=(), reservation="", terminating=False)


def can_be_copied(pod: Pod, state: State) -> bool:
    """A copy would need resource claims of its own."""
    return state.is_ours(pod) and not (pod.error or pod.gated or pod.resolution)


def _repeats(info: PodInfo, state: State) -> bool:
    return can_be_copied(info.pod, state) and not info.pod.gang
