"""Reads the answer off a finished run of a submission."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace

from streams.allocation import PodInfo
from streams.inspection.estimates.estimate import NEVER_FITS, Estimate
from streams.inspection.estimates.forecast import forecast
from streams.inspection.estimates.wording import worded
from streams.inspection.explainer import explain, status_of
from streams.inspection.explanation import Explanation
from streams.inspection.words import counted, describe_seconds
from streams.model.instants import SECOND, format_time, read_time
from streams.replay.submission.answer import EvictedPod, SubmittedPod, SubmittedWorkload, WhatIf
from streams.replay.submission.caveats import caveats
from streams.replay.submission.factory import names_of
from streams.replay.submission.manifests import NewWorkload
from streams.replay.submission.run import SubmissionRun

_MOST_EXPLAINED = 3  # Each runs several searches.
_EVICTS = {"preempt": "preempting", "reclaim": "reclaiming"}


def answer_of(run: SubmissionRun) -> WhatIf:
    fates = _Fates(run)
    by_workload = [(each, list(fates.of(each))) for each in run.submission.workloads]
    pods = tuple(pod for _, made in by_workload for pod in made)
    evictions = tuple(
        EvictedPod(pod=each.pod, node=str(each.node), reason=str(each.reason), for_pod=str(each.for_pod))
        for each in run.evictions
    )
    workload_of, evicted = {each.pod: each.workload for each in pods}, dict[str, Counter[str]]()
    for each in evictions:
        evicted.setdefault(workload_of[each.for_pod], Counter())[each.reason] += 1
    placed = sum(each.status == "placed" for each in pods)
    return WhatIf(
        time=format_time(run.submitted_at),
        placed=placed,
        waiting=len(pods) - placed,
        workloads=tuple(_verdict(each, made, evicted.get(each.title), run.submitted_at) for each, made in by_workload),
        pods=pods,
        evictions=evictions,
        explanations=tuple(_explanations(run, pods)),
        notes=(*run.submission.notes, *caveats(run, by_workload)),
        skipped=dict(sorted(run.submission.skipped.items())),
    )


def how_soon(start: str, now: int) -> str:
    return f"in {describe_seconds(seconds)}" if (seconds := _seconds_until(start, now)) > 0 else "now"


def _seconds_until(start: str, now: int) -> int:
    return (read_time(start, "start") - now) // SECOND


class _Fates:
    def __init__(self, run: SubmissionRun) -> None:
        self._run, ours = run, set(run.uids.values())
        is_any_waiting = any(info.pod.uid in ours for info in run.engine.state.pending())
        self._estimates = forecast(run.engine, run.now, only=ours) if is_any_waiting else {}
        self._statuses: dict[Hashable, tuple[str, str, dict[str, int]]] = {}

    def of(self, workload: NewWorkload) -> Iterator[SubmittedPod]:
        for creation in workload.expansion.creations:
            for name in (f"{workload.namespace}/{each}" for each in names_of(creation.pods)):
                if name in self._run.uids:
                    yield self._created(name, workload.title)
                else:
                    message = f"It is created only {creation.condition}."
                    yield SubmittedPod(pod=name, workload=workload.title, status="not-created", message=message)

    def _created(self, name: str, workload: str) -> SubmittedPod:
        if not (info := self._run.info_of(name)):
            message = "It is placed, and then evicted; it has no controller to replace it."
            return SubmittedPod(pod=name, workload=workload, status="evicted", message=message)
        if info.grant:
            reserve = self._run.reserves[name]
            place = {key: getattr(reserve, key) for key in ("node", "devices", "claims", "alignment")}
            return SubmittedPod(pod=name, workload=workload, status="placed", start=reserve.time, **place)
        (status, message, rejections), estimate = self._status_of(info), self._estimate_of(info)
        return SubmittedPod(
            pod=name,
            workload=workload,
            status="gated" if status == "gated" else "waiting",
            message=message,
            start=estimate.start if estimate else None,
            rejections=rejections,
            estimate=estimate,
        )

    def _estimate_of(self, info: PodInfo) -> Estimate | None:
        """Its time left counts from the submission, although the run may have gone on for a grace period."""
        run, found = self._run, self._estimates.get(info.pod.uid)
        if not (found and found.start):
            return found
        return worded(replace(found, seconds_left=_seconds_until(found.start, run.submitted_at)))

    def _status_of(self, info: PodInfo) -> tuple[str, str, dict[str, int]]:
        """Asking about one member of a gang tries them all, so alike members share one answer."""
        pod = info.pod
        key = (info.starts_with, pod.own_shape, pod.gated) if info.starts_with else pod.uid
        if key not in self._statuses:
            self._statuses[key] = status_of(self._run.engine, info)
        return self._statuses[key]


def _verdict(
    workload: NewWorkload, pods: list[SubmittedPod], evicted: Counter[str] | None, now: int
) -> SubmittedWorkload:
    placed, rest = (
        [each for each in pods if each.status == "placed"],
        [each for each in pods if each.status != "placed"],
    )
    later, clauses = workload.expansion.later_pods, []
    if placed:
        subject = f"{len(placed):,} of its {len(pods):,} pods start{'s' * (len(placed) == 1)}" if rest else "It starts"
        when = _when(placed, now)
        after = " and ".join(f"{_EVICTS.get(why, why)} {counted(n, 'pod')}" for why, n in (evicted or {}).items())
        clauses.append(f"{subject} {when}, on {counted(len({each.node for each in placed}), 'node')}")
        clauses[-1] += f", after {after}" if after else ""
    if rest:
        clauses.append(_about_the_rest(rest, bool(placed), now))
    if later:
        clauses.append(f"{counted(later, 'more pod')} follow{'s' * (later == 1)} as these end")
    return SubmittedWorkload(
        workload=workload.title,
        status="partly" if placed and rest else "starts" if placed else "waits" if rest else "no-pods",
        message=" ".join(f"{each}." for each in clauses) or workload.expansion.why_no_pods,
        pods=len(pods),
        placed=len(placed),
        later_pods=later,
        start=_last_start(pods),
    )


def _about_the_rest(rest: list[SubmittedPod], are_others_placed: bool, now: int) -> str:
    subject = ("The rest wait" if rest[1:] else "The other waits") if are_others_placed else "It waits"
    if {each.estimate.unknown for each in rest if each.estimate} == {NEVER_FITS}:
        return f"{subject}, and would not start even if the cluster's other pods ended"
    if not (expected := [each for each in rest if each.start]):
        return f"{subject}, with no known start"
    when = _when(expected, now)
    if len(expected) < len(rest):
        return f"{subject}; the expected start of {len(expected):,} is {when}, and that of the others is unknown"
    return f"{subject}; the expected start is {when}"


def _when(pods: list[SubmittedPod], now: int) -> str:
    starts = sorted({str(each.start) for each in pods}, key=lambda start: read_time(start, "start"))
    first, last = how_soon(starts[0], now), how_soon(starts[-1], now)
    return first if first == last else f"{first} (the last pod {last})"


def _last_start(pods: list[SubmittedPod]) -> str | None:
    times = [read_time(each.start, "start") for each in pods if each.start]
    return format_time(max(times)) if times and len(times) == len(pods) else None


def _explanations(run: SubmissionRun, pods: tuple[SubmittedPod, ...]) -> Iterator[Explanation]:
    """Of the first waiting pod of each of the first workloads that wait for different reasons."""
    firsts = {each.workload: each for each in reversed(pods) if each.status == "waiting"}
    distinct: dict[str, SubmittedPod] = {}
    for each in (pod for pod in pods if firsts.get(pod.workload) is pod):
        distinct.setdefault(each.message, each)
    for each in [*distinct.values()][:_MOST_EXPLAINED]:
        if info := run.info_of(each.pod):
            yield replace(explain(run.engine, info, run.now), estimate=each.estimate)
