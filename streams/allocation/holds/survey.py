"""Looks from time to time at who is kept out by held room. It tells them, and charges the holds against starvation."""

from collections import Counter

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.holds.budget import HoldBudget
from streams.allocation.holds.hold import Hold, Purpose, SurveyClock
from streams.allocation.holds.kept_out import KeptOut, kept_out_by
from streams.model import Policy
from streams.model.instants import SECOND, microseconds
from streams.model.pools import pool_in

_SURVEYS_PER_PERIOD = 10
_BRIEF_INTERVAL = 5 * SECOND  # for the holds of other purposes, which seldom last for a minute


class Survey:
    def __init__(self, state: MutableState, units: UnitPlacer, policy: Policy) -> None:
        self._state, self._units, self._policy = state, units, policy
        self._period = max(SECOND, microseconds(policy.hold_after) if policy.hold_after else 0)

    @property
    def next_timer(self) -> int | None:
        clock = self._state.survey
        return clock.due if clock.is_outdated else None

    def step(self, now: int) -> None:
        """To be called once every waiting pod has been tried."""
        state, clock = self._state, self._state.survey
        if not (state.holds and state.queue) and not any(each.cost for each in state.hold_budgets.values()):
            state.survey = SurveyClock()
            for pool in [pool for pool, budget in state.hold_budgets.items() if not budget.spent_by(now)]:
                state.set_hold_budget(pool, None)
        elif not clock.due:  # Most holds end at once, and nobody need be told of those.
            state.survey = SurveyClock(now, now + self._interval(), is_outdated=True)
        elif now < (due := min(clock.due, clock.made_at + self._interval())):
            state.survey = SurveyClock(clock.made_at, due, clock.is_outdated or now != clock.made_at)
        else:
            self.make(now)

    def make(self, now: int) -> dict[str, int]:
        """Returns what each hold against starvation costs now, by its owner."""
        state, costs, by_pool = self._state, {}, Counter[str]()
        for owner, holds in state.holds.against_starvation().items():
            costs[owner] = self._look_at(holds).cost
            by_pool[state.pool_of(holds[0].pod)] += costs[owner]
        if others := [hold for hold in state.holds if hold.purpose is not Purpose.STARVATION]:
            self._look_at(others)
        for pool in (+by_pool).keys() | state.hold_budgets.keys():
            budget, percent = state.hold_budgets.get(pool, HoldBudget()), self._policy.hold_budget_percent
            budget = budget.updated(now, by_pool[pool], self._nodes_of(pool), percent, self._period)
            state.set_hold_budget(pool, budget if budget.spent or budget.cost > budget.income else None)
        state.survey = SurveyClock(now, now + self._interval())
        return costs

    def _interval(self) -> int:
        interval = self._period // _SURVEYS_PER_PERIOD
        has_brief = any(hold.purpose is not Purpose.STARVATION for hold in self._state.holds)
        return min(interval, _BRIEF_INTERVAL) if has_brief else interval

    def _look_at(self, holds: list[Hold]) -> KeptOut:
        """Room that comes free under a hold wakes no waiting pod, so those that it keeps out are told here."""
        state, kept_out = self._state, kept_out_by(holds, self._units)
        for uid, key in kept_out.first:
            if (info := state.pods[uid]).told_of not in state.ledger.residents:
                state.set_pod(info._replace(tried=False, causes=None, told_of=key))
        return kept_out

    def _nodes_of(self, pool: str) -> list[int]:
        """The GPUs of each node. In a pool without any, each node counts as one."""
        label, nodes = self._policy.pool_label, self._state.ledger.nodes.values()
        gpus = [n.room.gpu_percent for n in nodes if n.row.node and pool_in(n.row.node.labels, label) == pool]
        return gpus if any(gpus) else [100] * len(gpus)
