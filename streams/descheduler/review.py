"""The engine's recheck of a proposal, against its own ledger and policy. Only this leads to an `evict`."""

from streams.allocation.engine import Engine
from streams.allocation.plan import Plan, held_uid
from streams.descheduler.draft import Draft
from streams.descheduler.match import match
from streams.descheduler.proposal import Proposal, ProposedPlan, proposed
from streams.model.decision import Decision
from streams.model.instants import microseconds


def review(engine: Engine, proposal: Proposal, now: int) -> list[Decision]:
    """For an engine that is not busy, so that no pod in its queue fits. A plan that no longer holds is dropped."""
    state, policy = engine.state, engine.policy.descheduler
    round_time, latest = min(proposal.time, now), state.rounds.latest
    if latest is not None and round_time < latest + microseconds(policy.interval):
        return []  # A second proposer would double every budget per round.
    with Draft(engine, now) as draft:
        for plan in proposal.plans:
            _recheck(plan, draft)
    if policy.dry_run:
        by_fingerprint = {proposed(plan).fingerprint(): plan for plan in draft.plans}
        plans = [plan for fingerprint, plan in by_fingerprint.items() if fingerprint not in state.rounds.dry_plans]
        state.set_rounds(state.rounds._replace(dry_plans=tuple(by_fingerprint)))
    elif plans := draft.plans:
        state.set_rounds(state.rounds._replace(latest=round_time, dry_plans=()))
        _start_cooldowns(engine, plans, now)
    return [decision for plan in plans for decision in engine.evict(plan, now, policy.dry_run)]


def _recheck(wanted: ProposedPlan, draft: Draft) -> None:
    state, residents = draft.state, draft.state.ledger.residents
    in_place = [residents[uid] for _, uid, node, _ in wanted.moves if uid in residents and residents[uid].node == node]
    victims = match(in_place, state, draft.policy).by_strategy.get(wanted.reason, [])
    if len(victims) < len(wanted.moves):
        return
    waiter = None
    if wanted.start:
        if wanted.start.uid not in state.queue or held_uid(wanted.start.uid) in residents:
            return
        waiter = state.entries[wanted.start.uid].pod
        if draft.why_not_for(waiter):
            return
    destinations = {move.uid: move.to for move in wanted.moves}
    with draft.on_behalf_of(waiter):
        plan = draft.rehearse(wanted.reason, victims, waiter, destinations)
    if isinstance(plan, Plan):
        draft.accept(plan, victims)


def _start_cooldowns(engine: Engine, plans: list[Plan], now: int) -> None:
    state, cooldown = engine.state, microseconds(engine.policy.descheduler.cooldown)
    for workload in [workload for workload, time in state.last_evictions.items() if time + cooldown <= now]:
        state.drop_last_eviction(workload)
    for plan in plans:
        for move in plan.moves:
            state.set_last_eviction(move.pod.workload, now)
