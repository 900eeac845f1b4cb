"""How long each pod runs in a forecast: as declared, or as long as some past run did."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from streams.allocation import LEEWAY, RunHistory, State, requests_in, run_kind
from streams.inspection.estimates.estimate import LIMITS, PAST_RUNS, PREDICTIONS
from streams.model import Pod
from streams.model.instants import SECOND
from streams.model.services import is_service
from streams.model.workloads import Controller

_FEWEST_OF_A_KIND, _FEWEST_IN_ALL = 3, 20  # runs
_WEIGHT_OF_OTHERS = 8  # Together, the runs of all other kinds count as much as so many of the pod's own.


class Draw(NamedTuple):
    """Which of the forecasts this is. Between them, each pod runs for a short, a middling and a long time."""

    number: int
    out_of: int

    def quantile_for(self, pod: Pod) -> float:
        """The members of a gang end together."""
        digest = blake2b((pod.gang.name if pod.gang else pod.uid).encode(errors="replace"), digest_size=4).digest()
        return (int.from_bytes(digest) / 2**32 + self.number / self.out_of) % 1


class RunLength(NamedTuple):
    time: int
    basis: str


class _Runs(NamedTuple):
    lengths: Sequence[float] = ()  # sorted, like the next
    shares: Sequence[float] = ()  # of the limit, where there was one


def has_accelerators(pod: Pod, state: State) -> bool:
    """Pods with them and pods without have little in common, and are seldom in each other's way."""
    demand = pod.own_shape.demand
    return bool(demand.gpu or demand.foreign or state.plugins.percent_in(demand))


def job_deadline_by(time: int, pod: Pod, state: State) -> int | None:
    """When its Job's activeDeadlineSeconds is over, if it is by then. That counts while the pod waits."""
    job = state.objects.find(Controller, pod.workload) if pod.lifecycle.controller_kind == "Job" else None
    deadline = job.started + job.time_limit.enforced if job and job.started and job.time_limit.enforced else None
    return deadline if deadline and deadline <= time else None


def may_know_ends(state: State) -> bool:
    """Whether any placed pod could have a known end. It takes constant time."""
    histories = state.run_times.histories if state.run_times.predicts else {}
    has_past_runs = len(histories) * (_FEWEST_OF_A_KIND - 1) >= _FEWEST_IN_ALL or any(
        len(history.runs) >= _FEWEST_OF_A_KIND for history in histories.values()
    )
    return has_past_runs or bool(state.run_times.ends)


class RunLengths:
    """A pod goes by the runs of its own kind, and by those of other pods that also have, or also lack, accelerators."""

    def __init__(self, state: State) -> None:
        self._state, self._times = state, state.run_times
        self._histories = self._times.histories if self._times.predicts else {}
        self._others: dict[tuple[bool, bool], _Runs] = {}
        if self._histories:
            classes = {requests_in(run_kind(info.pod)): self._class_of(info.pod) for info in state.pods.values()}
            by_class = defaultdict(list)
            for kind, history in self._histories.items():
                if known := classes.get(requests_in(kind)):
                    by_class[known].append(history)
            self._others = {each: _runs_in(histories, _FEWEST_IN_ALL) for each, histories in by_class.items()}

    @property
    def has_past_runs(self) -> bool:
        """If not, all draws are alike but for the grace periods."""
        return any(runs.lengths for runs in self._others.values()) or any(
            len(history.runs) >= _FEWEST_OF_A_KIND for history in self._histories.values()
        )

    def of(self, pod: Pod, start: int, now: int, draw: Draw) -> RunLength | None:
        """For a pod that is still running now. None if nothing says when it will end."""
        if start >= now and job_deadline_by(start, pod, self._state):  # It would have been deleted by now.
            return RunLength(0, LIMITS)
        age, limit = max(0, now - start), self._times.limit_of(pod, start).length
        grace = pod.lifecycle.grace_seconds * SECOND
        if limit and age >= limit + grace + LEEWAY:  # Nothing enforces this one.
            limit = 0
        drawn = None
        if self._histories:
            drawn = self._drawn(pod, age, limit, quantile := draw.quantile_for(pod))
            if not (drawn or limit) and (overdue := self._drawn(pod, max(0, age - LEEWAY), limit, quantile)):
                drawn = overdue._replace(time=overdue.time + LEEWAY)  # The engine waits as long for a predicted end.
        if drawn and not 0 < limit <= drawn.time:
            return drawn
        return RunLength(limit + grace * (draw.number == draw.out_of - 1), LIMITS) if limit else None

    def _drawn(self, pod: Pod, age: int, limit: int, quantile: float) -> RunLength | None:
        history = self._histories.get(run_kind(pod), RunHistory())
        if history.prediction > age and not is_service(pod):
            longer = sorted(run.length for run in history.runs if run.length > age)
            return RunLength(longer[int(quantile * len(longer))], PREDICTIONS)
        own, others = _runs_in([history], _FEWEST_OF_A_KIND), self._others.get(self._class_of(pod), _Runs())
        if is_service(pod) and not (limit or own.lengths):  # Pods like it have not been seen to end.
            return None
        mine, theirs = (own.shares, others.shares) if limit else (own.lengths, others.lengths)
        unit = limit or 1
        # Only the runs that lasted longer than this one has so far say anything of it.
        mine, left = mine[bisect_right(mine, age / unit) :], len(theirs) - bisect_right(theirs, age / unit)
        weight = _WEIGHT_OF_OTHERS * left / len(theirs) if left else 0
        if (point := quantile * (len(mine) + weight)) < len(mine):
            return RunLength(int(unit * mine[int(point)]), PAST_RUNS)
        if not left:
            return None
        return RunLength(int(unit * theirs[-1 - min(left - 1, int((point - len(mine)) / weight * left))]), PAST_RUNS)

    def _class_of(self, pod: Pod) -> tuple[bool, bool]:
        return is_service(pod), has_accelerators(pod, self._state)


def _runs_in(histories: Sequence[RunHistory], fewest: int) -> _Runs:
    runs = [run for history in histories for run in history.runs]
    lengths, shares = [run.length for run in runs], [run.length / run.limit for run in runs if run.limit]
    return _Runs(*(sorted(each) if len(each) >= fewest else () for each in (lengths, shares)))
