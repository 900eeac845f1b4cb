"""When each placed pod will have left its room, and how long a waiting one would stay."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from typing import NamedTuple

from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.run_times.history import RunHistory, run_kind
from streams.model import ObjectStore, Pod
from streams.model.ecosystem.time_limits import TimeLimit, shortest
from streams.model.instants import SECOND
from streams.model.services import is_service
from streams.model.workloads import Controller

LEEWAY = 60 * SECOND  # A pod has outlived an end only this much later, since the kubelet and the watch take time.


class PodEnd(NamedTuple):
    time: int  # after its grace period
    is_declared: bool  # or else it is predicted


class RunTimes:
    """A cluster in which no pod has a limit or a prediction has no `ends`, and then time plays no part."""

    def __init__(self, objects: ObjectStore, predicts: bool) -> None:
        self.predicts, self._objects = predicts, objects
        self.histories: dict[str, RunHistory] = {}  # by kind; this one is stored
        self.undated: set[str] = set()  # kinds
        self.ends: dict[str, PodEnd] = {}  # by UID, like the next
        self.deadlines: dict[str, int] = {}  # when each backfilled pod is next checked
        self._by_time: list[tuple[int, str]] = []  # each pod's end and UID, sorted

    def limit_of(self, pod: Pod, start: int) -> TimeLimit:
        """What the pod and its Job declare, for a run that begins then."""
        own = pod.lifecycle.time_limit
        job = self._objects.find(Controller, pod.workload) if pod.lifecycle.controller_kind == "Job" else None
        if not (job and job.time_limit.length):
            return own
        left = job.time_limit.enforced and job.time_limit.enforced - max(0, start - (job.started or start))
        return TimeLimit(shortest(own.length, job.time_limit.length, left), shortest(own.enforced, left))

    def history_of(self, pod: Pod) -> RunHistory | None:
        return self.histories.get(run_kind(pod)) if self.histories else None

    def prediction_for(self, pod: Pod) -> int:
        """Its running time, or 0. A service's pods end only when they are replaced, so they have none."""
        history = self.history_of(pod) if self.predicts and not is_service(pod) else None
        return history.prediction if history else 0

    def end_of(self, uid: str, now: int) -> PodEnd | None:
        """None if it is unknown, as it is again once the pod has outlived it."""
        return end if (end := self.ends.get(uid)) and now < end.time + LEEWAY else None

    def outliving(self, now: int) -> Iterator[str]:
        """The UIDs of the pods that have outlived their ends."""
        return (uid for _, uid in self._by_time[: bisect_left(self._by_time, (now - LEEWAY + 1,))])

    def add(self, info: PodInfo) -> None:
        """For a pod that takes up room."""
        pod, predicted = info.pod, info.predicted if self.predicts else 0
        if terms := info.backfilled:
            self.deadlines[pod.uid] = terms.until
        elif not (predicted or pod.lifecycle.time_limit.length or pod.lifecycle.controller_kind == "Job"):
            return
        # A backfilled pod is held to the limit that let it in, whatever it says now.
        declared = terms.limit if terms else self.limit_of(pod, info.started_at).length
        if length := declared or predicted:
            time = info.started_at + length + pod.lifecycle.grace_seconds * SECOND
            self.ends[pod.uid] = end = PodEnd(shortest(time, pod.lifecycle.ends_at), bool(declared))
            insort(self._by_time, (end.time, pod.uid))

    def discard(self, uid: str) -> None:
        self.deadlines.pop(uid, None)
        if end := self.ends.pop(uid, None):
            del self._by_time[bisect_left(self._by_time, (end.time, uid))]
