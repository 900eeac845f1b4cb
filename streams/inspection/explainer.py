"""Explains one pod, by asking the engine what it would do with it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from difflib import get_close_matches

from streams.allocation import HELD_ROOM, Engine, PodInfo, quota_cause
from streams.inspection.backfill_notes import about_backfill
from streams.inspection.choice import as_it_stands
from streams.inspection.estimates.estimate import NOT_QUEUED, Estimate
from streams.inspection.estimates.forecast import forecast
from streams.inspection.estimates.wording import without_start
from streams.inspection.explanation import Explanation, Placement, Remedy
from streams.inspection.misses import nearest_misses
from streams.inspection.remedies import Remedies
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


def full_name_of(asked: str, known: Collection[str]) -> str:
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
    raise NoSuchPod(
        f"no pod {shown(asked)} had been seen pending or running by then"
        + (f"; did you mean {some(close)}?" if close else "")
    )


def pod_named(engine: Engine, asked: str) -> PodInfo:
    """Finds a pod by name. If two have the name, it gives the newer."""
    infos = sorted(engine.state.pods.values(), key=lambda info: (info.pod.created, info.pod.uid))
    by_name = {info.pod.full_name: info for info in infos}
    return by_name[full_name_of(asked, by_name)]


def status_of(engine: Engine, info: PodInfo) -> tuple[str, str, dict[str, int]]:
    """The status, the message and the rejections of a pod that is on no node."""
    pod = info.pod
    if pod.terminating:
        return "terminating", "It is being deleted, so it is not scheduled.", {}
    if not engine.state.is_ours(pod):
        ours = " or ".join(engine.policy.scheduler_names)
        return "not-ours", f"Its schedulerName is {pod.scheduler or 'not set'}; topostream takes only {ours}.", {}
    if pod.gated:
        return "gated", "It has scheduling gates, and is not tried until their owner removes them.", {}
    if (retry_at := info.failures.retry_at) is not None and info.failures.nodes:
        message = f"Its bind on {info.failures.nodes[-1]} failed, and it is tried again at {format_time(retry_at)}."
        return "backing-off", message + " The pod's Events have the API server's words.", {}
    if isinstance(result := engine.try_pod(pod), Grant):
        return "fits", f"It fits now, and topostream would place it on {describe_grant(result)}.", {}
    return "waiting", result.message, result.counts()


def explain(engine: Engine, info: PodInfo, now: int, placement: Placement | None = None) -> Explanation:
    """`placement` explains our choice of node, if the state from just before it was available."""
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
    )
    if not info.resident():
        known = _unplaced(engine, info, now, known)
        return replace(known, notes=(*known.notes, *about_backfill(engine.state, info, now)))
    placement = placement or as_it_stands(engine, info)
    notes = [f"The pod cannot be read: {pod.error}."] if pod.error else []
    notes += (*about_eviction(engine.state, pod.uid), *about_backfill(engine.state, info, now))
    if has_team(engine.state, pod, placement.node):
        known = replace(known, team=standing_of_placed(engine, pod, placement.node))
    return replace(known, message=f"It is on {placement.node}.", placement=placement, notes=tuple(notes))


def with_estimate(known: Explanation, engine: Engine, now: int, forecaster: Forecaster = forecast) -> Explanation:
    if known.placement:
        return known
    is_queued = engine.state.is_pending(engine.state.pods[known.uid])
    estimate = forecaster(engine, now, {known.uid}).get(known.uid) if is_queued else None
    return replace(known, estimate=estimate or without_start(NOT_QUEUED))


def _unplaced(engine: Engine, info: PodInfo, now: int, known: Explanation) -> Explanation:
    status, message, rejections = status_of(engine, info)
    known, pod = replace(known, status=status, message=message, rejections=rejections), info.pod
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
    unit, result = engine.unit_of(pod.uid), engine.try_pod(pod)
    assert not isinstance(result, Grant)
    remedies = Remedies(engine, unit, pod, now)
    known = replace(known, remedies=tuple(remedies.find(result)), notes=tuple(remedies.notes))
    if has_team(engine.state, pod):
        known = replace(known, team=standing_of_waiting(engine, pod, remedies.over))
    if HELD_ROOM in rejections or engine.unit_placer.prefilter(unit) or engine.pod_placer.prefilter(pod):
        return known
    if quota_cause(result.rejections):
        return known
    if not known.team:
        known = replace(known, notes=(*known.notes, *about_crowding(engine.state, info)))
    with unit.without_its_holds(engine.state):
        return replace(known, misses=nearest_misses(pod, engine.pod_placer))
