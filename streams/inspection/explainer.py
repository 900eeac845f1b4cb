"""Explains one pod, by asking the engine what it would do with it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from difflib import get_close_matches

from streams.allocation import HELD_ROOM, Diagnosis, Engine, PodInfo, quota_cause
from streams.inspection.backfill_notes import about_backfill
from streams.inspection.choice import as_it_stands
from streams.inspection.empty_pool import for_an_empty_pool
from streams.inspection.estimates.estimate import NOT_QUEUED, Estimate
from streams.inspection.estimates.forecast import forecast
from streams.inspection.estimates.wording import without_start
from streams.inspection.explanation import Explanation, Placement, Remedy
from streams.inspection.members import blocker_of, members_of
from streams.inspection.misses import nearest_misses
from streams.inspection.remedies import Remedies
from streams.inspection.stages import describe_stage, stage_of
from streams.inspection.standing import (
    about_crowding,
    about_eviction,
    has_team,
    standing_of_placed,
    standing_of_waiting,
)
from streams.inspection.words import describe_asks, describe_grant, some
from streams.model import Grant
from streams.model.fields import shown
from streams.model.instants import SECOND, format_time

_MOST_COMPARED = 2000

Forecaster = Callable[[Engine, int, Collection[str]], Mapping[str, Estimate]]  # the last argument has UIDs


class NoSuchPod(LookupError):
    """Its message says which names come close."""


def full_name_of(asked: str, known: Collection[str], sought: str = "had been seen pending or running by then") -> str:
    """A name without a namespace will do where it means one pod."""
    if asked in known:
        return asked
    namesakes = sorted(name for name in known if name.partition("/")[2] == asked.rpartition("/")[2])
    if "/" not in asked and len(namesakes) == 1:
        return namesakes[0]
    if "/" not in asked and namesakes:
        raise NoSuchPod(f"{shown(asked)} is in several namespaces; give one of {some(namesakes)}")
    initial = asked.rpartition("/")[2][:1]
    similar = sorted(known, key=lambda name: not name.partition("/")[2].startswith(initial))[:_MOST_COMPARED]
    close = namesakes or get_close_matches(asked[:320], similar, n=1)
    raise NoSuchPod(f"no pod {shown(asked)} {sought}" + (f"; did you mean {some(close)}?" if close else ""))


def pod_named(engine: Engine, asked: str) -> PodInfo:
    """Finds a pod by name. If two have the name, it gives the newer."""
    infos = sorted(engine.state.pods.values(), key=lambda info: (info.pod.created, info.pod.uid))
    by_name = {info.pod.full_name: info for info in infos}
    return by_name[full_name_of(asked, by_name, "is pending or running now, though one may have ended")]


def status_of(engine: Engine, info: PodInfo) -> tuple[str, str, dict[str, int]]:
    """The status, the message and the rejections of a pod that is on no node."""
    status, diagnosis = diagnose(engine, info)
    return status, diagnosis.message, diagnosis.counts()


def diagnose(engine: Engine, info: PodInfo) -> tuple[str, Diagnosis]:
    pod = info.pod
    if pod.terminating:
        return "terminating", Diagnosis("It is being deleted, so it is not scheduled.", {})
    if not engine.state.is_ours(pod):
        ours = " or ".join(engine.policy.scheduler_names)
        message = f"Its schedulerName is {pod.scheduler or 'not set'}; topostream takes only {ours}."
        return "not-ours", Diagnosis(message, {})
    if pod.gated:
        return "gated", Diagnosis("It has scheduling gates, and is not tried until their owner removes them.", {})
    if (retry_at := info.failures.retry_at) is not None and info.failures.nodes:
        message = f"Its bind on {info.failures.nodes[-1]} failed, and it is tried again at {format_time(retry_at)}."
        return "backing-off", Diagnosis(message + " The pod's Events have the API server's words.", {})
    if isinstance(result := engine.try_pod(pod), Grant):
        return "fits", Diagnosis(f"It fits now, and topostream would place it on {describe_grant(result)}.", {})
    return "waiting", result


def explain(
    engine: Engine,
    info: PodInfo,
    now: int,
    placement: Placement | None = None,
    *,
    is_live: bool = False,
    cluster: Engine | None = None,
) -> Explanation:
    """`placement` explains our choice of node, if the state from just before it was available.

    If `engine` is that of one partition, `cluster` has them all. `is_live` is as for `stage_of`.
    """
    pod = info.pod
    until = info.reserved_at if info.grant else None if pod.node else now
    known = Explanation(
        pod=pod.full_name,
        uid=pod.uid,
        time=format_time(now),
        status="placed",
        message="",
        asks=describe_asks(pod),
        priority=pod.priority,
        gang=pod.gang and pod.gang.name,
        waited_seconds=None if until is None else max(0, until - pod.created) // SECOND,
        pool=engine.state.pool_of(pod) if engine.policy.pool_label else None,
        members=members_of(engine.state, pod),
    )
    if not info.resident():
        known = _unplaced(engine, cluster or engine, info, now, known)
        return replace(known, notes=(*known.notes, *about_backfill(engine.state, info, now)))
    placement = placement or as_it_stands(engine, info)
    notes = [f"The pod cannot be read: {pod.error}."] if pod.error else []
    notes += (*about_eviction(engine.state, pod.uid), *about_backfill(engine.state, info, now))
    if has_team(engine.state, pod, placement.node):
        known = replace(known, team=standing_of_placed(engine, pod, placement.node))
    message = describe_stage(stage := stage_of(info, is_live), placement.node)
    return replace(known, message=message, stage=stage, placement=placement, notes=tuple(notes))


def with_estimate(known: Explanation, engine: Engine, now: int, forecaster: Forecaster = forecast) -> Explanation:
    if known.placement:
        return known
    is_queued = engine.state.is_pending(engine.state.pods[known.uid])
    estimate = forecaster(engine, now, {known.uid}).get(known.uid) if is_queued else None
    return replace(known, estimate=estimate or without_start(NOT_QUEUED))


def _unplaced(engine: Engine, cluster: Engine, info: PodInfo, now: int, known: Explanation) -> Explanation:
    status, result = diagnose(engine, info)
    known, pod = replace(known, status=status, message=result.message, rejections=result.counts()), info.pod
    if status == "not-ours":
        advice = f"Create it with schedulerName: {engine.policy.scheduler_names[0]}, or ask its own scheduler."
        return replace(known, remedies=(Remedy("fix", advice),))
    if status == "fits" and has_team(engine.state, pod):
        return replace(known, team=standing_of_waiting(engine, pod, None))
    if status != "waiting":
        return known
    if (retry_at := info.failures.retry_at) is not None and (unmet := engine.pod_placer.prefilter(pod)):
        note = f"Its claim may yet come, so it is not called unschedulable before {format_time(retry_at)}."
        return replace(known, remedies=(Remedy("fix", unmet.advice),), notes=(note,))
    unit = engine.unit_of(pod.uid)
    if known.members and (blocker := blocker_of(engine, info, result)):
        known = replace(known, members=replace(known.members, blocker=blocker.full_name))
        pod = pod if blocker.shape == pod.shape else blocker  # Room for a launcher would not start its workers.
    if not engine.unit_placer.prefilter(unit) and (other_pool := for_an_empty_pool(cluster, pod)):
        return replace(known, remedies=other_pool)
    remedies = Remedies(engine, unit, pod, now)
    known = replace(known, remedies=tuple(remedies.find(result)), notes=tuple(remedies.notes))
    if has_team(engine.state, pod):
        known = replace(known, team=standing_of_waiting(engine, pod, remedies.over))
    if HELD_ROOM in result.rejections or engine.unit_placer.prefilter(unit) or engine.pod_placer.prefilter(pod):
        return known
    if quota_cause(result.rejections):
        return known
    if not known.team:
        known = replace(known, notes=(*known.notes, *about_crowding(engine.state, info)))
    with unit.without_its_holds(engine.state):
        return replace(known, misses=nearest_misses(pod, engine.pod_placer))
