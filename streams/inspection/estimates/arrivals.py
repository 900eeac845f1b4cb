"""The pods that are yet to come. They matter since they take the room that frees, unless it is held."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from streams.allocation import PodInfo, State
from streams.inspection.estimates.lengths import Draw, RunLengths, has_accelerators
from streams.model import Pod
from streams.model.instants import SECOND

_PERIOD = 3600 * SECOND
_FEWEST = 8  # distinct times of creation; a few jobs, however many pods they have, are no trend


def recent_arrivals(state: State, now: int) -> list[PodInfo]:
    """Those of the last period that are still there, from the earliest."""
    recent = [info for info in state.pods.values() if now - _PERIOD < info.pod.created <= now and _repeats(info, state)]
    return sorted(recent, key=lambda info: (info.pod.created, info.pod.uid))


class Arrivals:
    """The recent pods again in each later period, without end. One that would never end is left out."""

    def __init__(self, recent: list[PodInfo], state: State, lengths: RunLengths) -> None:
        waiting = {has_accelerators(info.pod, state) for info in state.pending()}
        rivals = (info for info in recent if has_accelerators(info.pod, state) in waiting)
        ending = [info for info in rivals if lengths.of(info.pod, info.started_at, info.started_at, Draw(0, 1))]
        self._state, self._recent = state, ending if len({info.pod.created for info in ending}) >= _FEWEST else []

    def __iter__(self) -> Iterator[Pod]:
        for number in count(1) if self._recent else ():
            for info in self._recent:
                yield successor_of(info, info.pod.created + number * _PERIOD, self._state)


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
