"""The pods of a rolling update may use room that is held against starvation.

The old pods end only once the new ones run, so a hold behind the old ones must not keep the new ones out. A revision
passes a hold once for each pod that it replaces, so that a service with a lasting canary cannot overtake it for ever.
"""

from collections.abc import Iterable

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.state import State
from streams.allocation.holds.history import MOST_NAMES, HoldHistory
from streams.allocation.holds.hold import Hold, Purpose
from streams.model import Assignment, Pod
from streams.model.services import Revision, revision_of

_SEVERAL = "*"  # differs from every revision


def passable_holds(pods: Iterable[Pod], state: State) -> list[Hold]:
    """The holds of others that these pods may disregard, except those that a trial has taken out."""
    if not (state.holds.queued and state.revisions and (rolling := [pod for pod in pods if revision_of(pod)])):
        return []
    holds, own = state.holds.with_purpose(Purpose.STARVATION), {pod.uid for pod in rolling}
    owners = {hold.owner for hold in holds} - {hold.owner for hold in holds if hold.pod.uid in own}
    passed = {owner for owner in owners if any(_may_pass(pod, state.history_of(owner), state) for pod in rolling)}
    return [hold for hold in holds if hold.owner in passed and hold.key in state.ledger.residents]


def note_passes(state: MutableState, assignments: list[Assignment]) -> None:
    """To be called before the pods are reserved."""
    holds = passable_holds((pod for pod, _ in assignments), state)
    for owner, node in sorted({(hold.owner, hold.grant.node) for hold in holds}):
        for pod in (pod for pod, grant in assignments if grant.node == node):
            state.starvation = state.starvation._replace(nodes_changed=True)  # It may now be in the hold's way.
            history, revision = state.history_of(owner), revision_of(pod)
            if revision and not state.pods[pod.uid].failures.total and len(history.passes_left) < MOST_NAMES:
                left = {_key(revision): max(0, _passes_left(revision, history, state) - 1)}
                state.set_hold_history(owner, history._replace(passes_left={**history.passes_left, **left}))


def with_services_of(blockers: Iterable[Pod], history: HoldHistory, state: State) -> HoldHistory:
    """Some services end their old pods before they make new ones. So those in the way of a hold are remembered."""
    services = dict(history.services)
    for service, revision in sorted(set(filter(None, map(revision_of, blockers)))):
        if service in services or len(services) < MOST_NAMES:
            known, count = services.get(service, (revision, 0))
            services[service] = known if known == revision else _SEVERAL, max(count, state.revisions[service].total())
    return history._replace(services=services)


def _may_pass(pod: Pod, history: HoldHistory, state: State) -> bool:
    revision, info = revision_of(pod), state.pods.get(pod.uid)
    assert revision
    has_passed_before = bool(info and info.failures.total) and _key(revision) in history.passes_left
    return has_passed_before or _passes_left(revision, history, state) > 0


def _passes_left(revision: Revision, history: HoldHistory, state: State) -> int:
    if (left := history.passes_left.get(_key(revision))) is not None:
        return left
    present = sum(count for each, count in state.revisions.get(revision.service, {}).items() if each != revision.hash)
    earlier, count = history.services.get(revision.service, (revision.hash, 0))
    return max(present, 0 if earlier == revision.hash else count)


def _key(revision: Revision) -> str:
    return f"{revision.service}@{revision.hash}"
