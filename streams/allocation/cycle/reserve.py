"""The Reserve stage: a pod takes its grant in the ledger, until it ends or its bind fails."""

import orjson

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.pod_info import Overtaking, PendingUnreserve, PodInfo
from streams.allocation.cache.state import State
from streams.allocation.cycle.decisions import new_header, next_id
from streams.allocation.holds.hold import Hold, Purpose
from streams.model import Decision, Grant, Json, Pod
from streams.model.decision import new_decision
from streams.model.dra.allocation import Allocation, completed
from streams.model.dra.claims import DeviceClass
from streams.model.dra.extended import EXTENDED, claim_spec_json, extended_requests
from streams.model.fields import mappings


def reserve(
    state: MutableState, info: PodInfo, grant: Grant, now: int, overtaking: Overtaking | None = None
) -> Decision:
    pod, held_until = info.pod, info.held_until
    if state.before_reserve:
        state.before_reserve(info, next_id(state, pod))
    if state.teams.quota_holds:
        state.release_quota_hold(pod.uid)
    if hold := state.holds.own(pod.uid):
        state.drop_hold(hold) if _frees_nothing(hold, grant, state) else state.release_hold(hold)
        state.starvation = state.starvation.after_a_start()
        if hold.until and hold.blockers:  # Room that only another hold had to give up is not worth keeping.
            held_until = hold.until
    claims = _new_allocations(state, pod, grant.claims) if grant.claims else None
    decision = new_decision(
        type="reserve",
        **new_header(state, pod, now),
        node=grant.node,
        devices=grant.devices,
        alignment=grant.alignment,
        volumes=grant.volumes,
        gang=pod.gang and pod.gang.name,
        claims=claims,
        claim_uids=_uids_of(pod, claims) if claims else None,
    )
    predicted = state.run_times.prediction_for(pod)
    state.set_pod(
        PodInfo(
            pod,
            grant,
            decision.id,
            now,
            info.failures,
            held_until=held_until,
            overtaking=overtaking,
            predicted=predicted,
        )
    )
    state.queue.note_reserve(pod)
    return decision


def _frees_nothing(hold: Hold, grant: Grant, state: State) -> bool:
    """Whether a preemptor takes just the room that was held for it. Offering that would start the sweep over."""
    if hold.purpose is not Purpose.PREEMPTION or hold.grant != grant or state.teams.active:  # It may be reclaimed now.
        return False
    return not (hold.pod.relations or hold.pod.gang or state.queue.may_wait_for(hold.pod))


def _new_allocations(state: State, pod: Pod, granted: dict[str, Allocation]) -> Json | None:
    """The `status.allocation` of each claim that has none yet. Of the pods that share one, the first allocates it."""

    def config_of(class_name: str) -> list[Json]:
        device_class = state.objects.find(DeviceClass, class_name)
        return mappings(orjson.loads(device_class.config), "config") if device_class else []

    found = {}
    for claim in (each for each in pod.claims if each.name in granted and each.key not in state.ledger.claims.users):
        if claim.found and claim.name != EXTENDED:
            spec = orjson.loads(claim.found.source).get("spec")
        else:
            spec = claim_spec_json(extended_requests(pod.source, state.ledger.claims.pools.extended))
        owner = claim.found.uid if claim.found else pod.uid
        found[claim.key.partition("/")[2]] = completed(granted[claim.name], owner, spec, config_of)
    return found or None


def _uids_of(pod: Pod, allocated: Json) -> dict[str, str] | None:
    """They let the binder tell a claim from a later one of the same name."""
    found = (each.found for each in pod.claims if each.found and each.name != EXTENDED)
    return {each.name: each.uid for each in found if each.name in allocated} or None


def owe_unreserve(state: MutableState, info: PodInfo, reason: str) -> None:
    """Has the next tick emit the pod's `unreserve`. It names the pool of the `reserve`, even if the node has moved."""
    assert info.grant
    pool = info.decision.rpartition("/")[0]
    state.set_unreserve(info.pod.uid, PendingUnreserve(info.pod.full_name, info.pod.uid, reason, info.grant, pool))


def unreserve(state: MutableState, owed: PendingUnreserve, now: int) -> Decision:
    state.set_unreserve(owed.uid, None)
    header, grant = new_header(state, owed, now), owed.grant
    return new_decision(type="unreserve", **header, node=grant.node, devices=grant.devices, reason=owed.reason)
