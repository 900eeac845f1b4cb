"""One round of the descheduler, the same in replay and live."""

from dataclasses import dataclass
from typing import NamedTuple, get_args

from streams.allocation import Engine, Plan
from streams.descheduler.draft import Draft
from streams.descheduler.match import Candidate, Matches, match
from streams.descheduler.proposal import Proposal, proposed
from streams.descheduler.strategies import Defragment, move_singly
from streams.model.policy import StrategyName


@dataclass(slots=True)
class RoundCounters:
    descheduler_match_rejected: int = 0
    descheduler_filter_runs: int = 0


class Round(NamedTuple):
    time: int
    plans: list[Plan]
    matches: Matches
    filter_runs: int
    stays: dict[str, str]  # why each pod is not moved, by UID; filled for all candidates only with `explain`
    unhelped: dict[str, str]  # why no plan starts a waiting pod, by UID
    wake_at: int | None  # when the outcome could change with no new event

    def count_into(self, counters: RoundCounters) -> None:
        counters.descheduler_match_rejected += self.matches.rejected.total()
        counters.descheduler_filter_runs += self.filter_runs

    def proposal(self, engine: Engine) -> Proposal | None:
        """None if the round has nothing to tell the engine."""
        plans = tuple(map(proposed, self.plans))
        known = engine.state.rounds.dry_plans if engine.policy.descheduler.dry_run else ()
        return None if tuple(plan.fingerprint() for plan in plans) == known else Proposal(self.time, plans)


def run_round(engine: Engine, now: int, explain: bool = False, strategies: tuple[StrategyName, ...] = ()) -> Round:
    """Plans a round without changing the engine. `strategies` overrides those of the policy."""
    with Draft(engine, now) as draft:
        return plan_for(matches_for(engine, strategies), draft, explain)


def matches_for(engine: Engine, strategies: tuple[StrategyName, ...] = ()) -> Matches:
    policy = engine.policy.descheduler
    policy = policy.model_copy(update={"strategies": strategies}) if strategies else policy
    return match(engine.state.ledger.residents.values(), engine.state, policy)


def plan_for(matches: Matches, draft: Draft, explain: bool = False) -> Round:
    stays: dict[str, str] = {}
    unhelped: dict[str, str] = {}
    for strategy in get_args(StrategyName):  # the most urgent first
        if (candidates := matches.by_strategy.get(strategy)) is None:
            continue
        if strategy != "defragment":
            stays = move_singly(draft, strategy, candidates) | stays
            continue
        # Ask before the plans use up room and budget, so that each reason is about the pod itself.
        if explain:
            stays = {each.pod.uid: _why_not_in_the_way(each, draft) for each in candidates} | stays
        unhelped = Defragment(draft, candidates).run()
    stays = {uid: reason for uid, reason in stays.items() if uid not in draft.moved}
    wake_at = min(draft.evictability.lapses, default=None)
    return Round(draft.now, draft.plans, matches, draft.filter_runs, stays, unhelped, wake_at)


def _why_not_in_the_way(candidate: Candidate, draft: Draft) -> str:
    if objection := draft.objection(candidate):
        return objection
    if not draft.has_destination(candidate):
        return "no other node has room for it, as well aligned"
    return "it could move, but no plan needs it to"
