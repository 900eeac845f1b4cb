"""Numbers the decisions, and makes those of the types `unschedulable` and `evict`. reserve.py makes the others."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.pod_info import PendingUnreserve
from streams.allocation.cache.state import State
from streams.allocation.cycle.diagnosis import Diagnosis
from streams.allocation.holds.plan import Victim
from streams.model import Assignment, Decision, Json, Pod
from streams.model.decision import new_decision
from streams.model.instants import SECOND, format_time

_LATEST_EVICTION = 30 * SECOND  # after its decision; by then the cluster may no longer be as the plan assumed
_MEMBERS_KEPT_POSTED = 16  # telling every member of a large gang about each arrival would be quadratic
_format_time = lru_cache(maxsize=1)(format_time)


def next_id(state: State, pod: Pod) -> str:
    """The id that the next decision will have, if it is about this pod."""
    return f"{state.pool_of(pod)}/{state.decisions_made + 1}"


def new_header(state: MutableState, pod: Pod | PendingUnreserve, now: int) -> Json:
    """The fields that every decision has, apart from its type. Each call uses up one id."""
    state.decisions_made += 1
    pool = state.pool_of(pod) if isinstance(pod, Pod) else pod.pool
    decision_id = f"{pool}/{state.decisions_made}"
    return {"id": decision_id, "time": _format_time(now), "pool": pool, "pod": pod.full_name, "uid": pod.uid}


def report_unschedulable(
    state: MutableState, pods: Iterable[Pod], diagnosis: Diagnosis, now: int, needs_more_than_room: bool = False
) -> list[Decision]:
    """Marks the pods as tried. A pod gets a decision only if its causes, reason or nomination have changed."""
    causes, decisions = frozenset(diagnosis.rejections), []
    for index, pod in enumerate(pods):
        info = state.pods[pod.uid]
        is_news = causes != info.causes
        if is_news and info.causes and index >= _MEMBERS_KEPT_POSTED:
            is_news = {cause.summary for cause in causes}.isdisjoint(cause.summary for cause in info.causes)
        reason, nominated = diagnosis.reason, state.holds.nominated_node(pod.uid)
        is_news |= reason != info.reason or info.nominated_node not in (nominated, None)
        if is_news or not info.tried or needs_more_than_room != info.needs_more_than_room:
            since = now if info.waiting_since is None else info.waiting_since
            changes: Json = {"tried": True, "waiting_since": since, "needs_more_than_room": needs_more_than_room}
            # Without causes it is told again for a survey's sake, which must not then ask for the same once more.
            told_of = diagnosis.hold or (info.told_of if info.causes is None else "")
            if is_news:
                changes.update(causes=causes, reason=reason, nominated_node=nominated)
                changes.update(told_of=told_of, told_at=now if told_of else 0)
            state.set_pod(info._replace(**changes))
        if is_news:
            words: Json = {"message": diagnosis.message, "rejections": diagnosis.counts()}
            words |= {"reason": reason or None, "nominated_node": nominated or None}
            decisions.append(new_decision(type="unschedulable", **new_header(state, pod, now), **words))
    return decisions


def held_room(assignments: Iterable[Assignment], until: int) -> Json:
    """The fields of a plan's first decision that tell the binder whose room is being cleared."""
    held_for = [{"pod": pod.full_name, "uid": pod.uid, "node": grant.node} for pod, grant in assignments]
    return {"held_for": held_for, "held_until": format_time(until)}


def evict(
    state: MutableState, victims: Sequence[tuple[Pod, Json]], reason: str, now: int, timeout: int, dry_run: bool = False
) -> list[Decision]:
    """The decisions of one plan, whose id is that of the first. Each victim comes with the fields that are its own."""
    plan: Json = {"plan": next_id(state, victims[0][0]), "moves": len(victims)} if victims else {}
    plan |= {"reason": reason, "dry_run": dry_run, "deadline": format_time(now + min(_LATEST_EVICTION, timeout // 2))}
    return [new_decision(type="evict", **new_header(state, pod, now), **plan, **own) for pod, own in victims]


def evict_outright(state: MutableState, pods: Sequence[Pod], reason: str, now: int, timeout: int) -> list[Decision]:
    """One plan that makes room for nobody in particular."""
    plan, until = next_id(state, pods[0]), now + max(pod.lifecycle.grace_seconds for pod in pods) * SECOND + timeout
    nodes = {pod.uid: state.ledger.residents[pod.uid].node for pod in pods}
    for pod in pods:
        # Like a preempted pod, it stops counting as a member at once, and no room is held for its successor.
        state.set_victim(Victim(pod, nodes[pod.uid], plan, until, preempted=True))
    victims = [(pod, {"node": nodes[pod.uid], "for_pod": pod.full_name}) for pod in pods]
    return evict(state, victims, reason, now, timeout)
