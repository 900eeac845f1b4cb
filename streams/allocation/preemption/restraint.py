"""Keeps a pod from evicting twice for the same failure."""

from collections.abc import Iterable
from typing import NamedTuple

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.state import State
from streams.allocation.cycle.unit import SchedulingUnit
from streams.allocation.preemption.attempt import Attempt
from streams.allocation.preemption.shortfall import could_relieve
from streams.model import Assignment, Pod
from streams.model.events import BindFailed
from streams.model.instants import SECOND

_MOST_BIND_FAILURES = 3  # after a preemption; fewer may be bad luck
_FIRST_PAUSE, _LONGEST_PAUSE = 10 * SECOND, 600 * SECOND
_DENIALS_KEPT = 8
_LONGEST_DENIAL = 500


class Restraint(NamedTuple):
    why: str  # a clause for the pod's message
    may_evict_ours: bool = False


def restraint_on(unit: SchedulingUnit, state: State) -> Restraint | None:
    """Why the unit may not evict as its priority would allow."""
    found = (_restraint(pod, state) for pod in unit.pods if pod.uid in state.attempts) if state.attempts else ()
    return min(filter(None, found), key=lambda each: each.may_evict_ours, default=None)


def denied_nodes(unit: SchedulingUnit, state: State) -> set[str]:
    return {node for pod in unit.pods if (attempt := state.attempts.get(pod.uid)) for node in attempt.denied_on}


def note_attempt(state: MutableState, assignments: Iterable[Assignment], plan: str) -> None:
    for pod, grant in assignments:
        neighbours = sorted(each.uid for each in _pods_of_others(grant.node, state))
        attempt = Attempt(plan, grant.node, tuple(neighbours), state.pods[pod.uid].failures.total)
        if earlier := state.attempts.get(pod.uid):
            attempt = attempt._replace(losses=_losses(pod, earlier, state), denied_on=earlier.denied_on)
        state.set_attempt(pod.uid, attempt)


def excuse(state: MutableState, uid: str) -> None:
    """The pod's room was given up for a reason of our own, so whoever takes it next has not beaten us to it."""
    if (own := state.attempts.get(uid)) and own.node:
        for member, attempt in [each for each in state.attempts.items() if each[1].plan == own.plan]:
            losses = _losses(state.pods[member].pod, attempt, state)  # Whoever is there already has.
            state.set_attempt(member, attempt._replace(node="", losses=losses))


def note_denial(state: MutableState, event: BindFailed) -> None:
    attempt = state.attempts[event.uid]
    excuse(state, event.uid)
    retry_at = event.time + min(_FIRST_PAUSE << len(attempt.denied_on), _LONGEST_PAUSE)
    denied_on, denial = (*attempt.denied_on, attempt.node)[-_DENIALS_KEPT:], event.message[:_LONGEST_DENIAL]
    state.set_attempt(event.uid, attempt._replace(node="", denied_on=denied_on, denial=denial, retry_at=retry_at))


def end_pauses(state: MutableState, now: int) -> None:
    for uid in [uid for uid, until in state.paused_until.items() if until <= now]:
        state.set_attempt(uid, state.attempts[uid]._replace(retry_at=None))
        state.activate(uid)


def _restraint(pod: Pod, state: State) -> Restraint | None:
    attempt = state.attempts[pod.uid]
    if attempt.retry_at is not None:
        words = f" ({attempt.denial.removesuffix('.')})" if attempt.denial else ""
        denied = f"a dry run of binding {pod.full_name} to {attempt.denied_on[-1]} was denied{words}"
        return Restraint(f"nothing is preempted for now, since {denied}")
    if state.pods[pod.uid].failures.total - attempt.bind_failures >= _MOST_BIND_FAILURES:
        return Restraint(f"nothing more is preempted, since binding {pod.full_name} kept failing after the last time")
    if not (losses := _losses(pod, attempt, state)):
        return None
    lost = "since another scheduler took the room that was cleared for it"
    # Whatever room is cleared, a waiting pod of another scheduler would race for it too.
    if losses > 1 or any(map(_is_waiting, (info.pod for info in state.pods.values() if not state.is_ours(info.pod)))):
        return Restraint(f"nothing more is preempted, {lost}")
    return Restraint(f"no more pods of other schedulers are preempted, {lost}", may_evict_ours=True)


def _losses(pod: Pod, attempt: Attempt, state: State) -> int:
    newcomers = (each for each in _pods_of_others(attempt.node, state) if each.uid not in attempt.neighbours)
    residents, nodes = state.ledger.residents, state.ledger.nodes
    is_lost = any(could_relieve(residents[each.uid], nodes[attempt.node].room, pod.shape.demand) for each in newcomers)
    return attempt.losses + is_lost


def _pods_of_others(node: str, state: State) -> list[Pod]:
    """Those that we did not put there. A pod may have our scheduler's name and still be created on its node."""
    residents = state.ledger.nodes[node].residents.values() if node in state.ledger.nodes else ()
    return [each.pod for each in residents if not (each.held or state.pods[each.pod.uid].grant)]


def _is_waiting(pod: Pod) -> bool:
    return not (pod.node or pod.gated or pod.terminating)
