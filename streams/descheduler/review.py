"""The engine's recheck of a proposal, against its own ledger and policy. Only this leads to an `evict`."""

from streams.allocation import Engine, Plan
from streams.descheduler.draft import Draft
from streams.descheduler.match import match
from streams.descheduler.proposal import Proposal, ProposedPlan, proposed
from streams.model import Decision
from streams.model.instants import microseconds


def review(engine: Engine, proposal: Proposal, now: int) -> list[Decision]:
    """Carries out the plans that still hold, and drops the rest. The engine must have no queued pod that fits."""
    state, policy = engine.state, engine.policy.descheduler
    round_time, latest = min(proposal.time, now), state.rounds.latest
    if latest is not None and round_time < latest + microseconds(policy.interval):
        return []  # One round in each interval, or a second proposer would double every budget.
    with Draft(engine, now) as draft:
        for plan in proposal.plans:
            _recheck(plan, draft)
    if policy.dry_run:
        by_fingerprint = {proposed(plan).fingerprint(): plan for plan in draft.plans}
        plans = [plan for fingerprint, plan in by_fingerprint.items() if fingerprint not in state.rounds.dry_plans]
        return engine.carry_out(plans, state.rounds._replace(dry_plans=tuple(by_fingerprint)), now)
    rounds = state.rounds._replace(latest=round_time, dry_plans=())
    return engine.carry_out(draft.plans, rounds, now) if draft.plans else []


def _recheck(wanted: ProposedPlan, draft: Draft) -> None:
    state, residents = draft.state, draft.state.ledger.residents
    in_place = [residents[uid] for _, uid, node, _ in wanted.moves if uid in residents and residents[uid].node == node]
    victims = match(in_place, state, draft.policy).by_strategy.get(wanted.reason, [])
    if len(victims) < len(wanted.moves):
        return
    waiting_pod = None
    if wanted.start:
        if wanted.start.uid not in state.queue:
            return
        waiting_pod = state.pods[wanted.start.uid].pod
        if draft.has_room_held(waiting_pod) or draft.why_not_for(waiting_pod):
            return
    destinations = {move.uid: move.to for move in wanted.moves}
    with draft.on_behalf_of(waiting_pod):
        plan = draft.rehearse(wanted.reason, victims, waiting_pod, destinations)
    if isinstance(plan, Plan):
        draft.accept(plan, victims)
