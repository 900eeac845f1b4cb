"""`gangs.evictHalfBound`: evicts a gang that has stayed half bound, so that its controller starts it afresh."""

from collections import Counter

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.state import State
from streams.allocation.cycle.decisions import evict_outright
from streams.allocation.gangs.membership import placed_members
from streams.allocation.preemption.disruption_budgets import DisruptionBudgets
from streams.model import Decision, Pod
from streams.model.decision import HALF_BOUND
from streams.model.lifecycle import NEVER_EVICT


def evict_if_overdue(state: MutableState, name: str, now: int, timeout: int) -> list[Decision]:
    """The gangs that it must run with go too. If an eviction is refused, the gang gets its waiting time again."""
    if not (progress := state.gangs.progress_of(name)).overdue:
        return []
    group = {gang.name: gang for each in (name, *progress.partners) for gang in state.gangs.group_of(each)}
    members = sorted(placed_members(group.values()), key=lambda pod: (pod.full_name, pod.uid))
    # A controller that is backing off will yet replace the member, and members that start first would only do so again.
    is_in_vain = state.holds.repairs_of(group) or (state.gangs[name].settings.startup and not progress.started)
    if is_in_vain or not members or not all(_may_go(pod, state) for pod in members) or _exceed_a_budget(members, state):
        return []
    return evict_outright(state, members, HALF_BOUND, now, timeout)


def _may_go(pod: Pod, state: State) -> bool:
    lifecycle = pod.lifecycle
    is_protected = lifecycle.protection or lifecycle.cost == NEVER_EVICT or lifecycle.error
    is_being_retried = not pod.node and state.pods[pod.uid].failures.total  # Its bind may yet succeed.
    return bool(lifecycle.controller_kind) and state.is_ours(pod) and not (is_protected or is_being_retried)


def _exceed_a_budget(members: list[Pod], state: State) -> bool:
    """The API server judges each eviction by itself, so it would let some members go and refuse the rest."""
    budgets = DisruptionBudgets(state)
    used = Counter(budget for pod in members for budget in budgets.drawn_on_by(pod))
    return any(count > allowed for (_, allowed), count in used.items())
