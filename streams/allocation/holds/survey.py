"""Looks from time to time at who is kept out by held room. It tells them, and charges the holds against starvation."""

from collections import Counter, defaultdict
from itertools import islice

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.holds.budget import HoldBudget
from streams.allocation.holds.due import firm_owners
from streams.allocation.holds.hold import Hold, Purpose, SurveyClock
from streams.allocation.holds.kept_out import KeptOut, kept_out_by
from streams.allocation.holds.rollouts import passable_holds
from streams.allocation.preemption.preemption import Preemption
from streams.model import Policy
from streams.model.instants import SECOND, microseconds
from streams.model.pools import pool_in

_SURVEYS_PER_PERIOD = 10
_BRIEF_INTERVAL = 5 * SECOND  # for the holds of other purposes, which seldom last for a minute
_MOST_TOLD = 16
_BETWEEN_MESSAGES = 60 * SECOND  # for a pod that one hold after another keeps out


class Survey:
    def __init__(self, state: MutableState, units: UnitPlacer, preemption: Preemption, policy: Policy) -> None:
        self._state, self._units, self._preemption, self._policy = state, units, preemption, policy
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

    def make(self, now: int) -> None:
        state, costs = self._state, defaultdict[str, Counter[str]](Counter)  # by pool, and then by owner
        starving = state.holds.with_purpose(Purpose.STARVATION)
        others = [hold for hold in state.holds if hold.purpose is not Purpose.STARVATION]
        # Telling a pod moves it in the queue, so both groups are looked at first.
        kept_out = kept_out_by(starving, self._units, self._preemption, now) if starving else []
        news = self._news(starving, kept_out)
        news |= self._news(others, kept_out_by(others, self._units, None, now)) if others else {}
        rolling = self._rolling_out(kept_out)
        firm = firm_owners(state, now) if self._policy.backfill else ()
        for hold, cost in self._charges(starving, kept_out):
            if hold.owner not in firm:
                costs[state.pool_of(hold.pod)][hold.owner] += cost
        for uid in rolling:
            state.activate(uid)
        timely = {uid: key for uid, key in news.items() if now - state.pods[uid].told_at >= _BETWEEN_MESSAGES}
        for uid, key in timely.items():
            state.set_pod(state.pods[uid]._replace(tried=False, causes=None, told_of=key))
        for pool in costs.keys() | state.hold_budgets.keys():
            budget, percent = state.hold_budgets.get(pool, HoldBudget()), self._policy.hold_budget_percent
            budget = budget.updated(now, costs[pool], self._nodes_of(pool), percent, self._period)
            state.set_hold_budget(pool, budget if budget.spent or budget.cost > budget.income else None)
        state.survey = SurveyClock(now, now + self._interval(), is_outdated=timely != news)

    def _interval(self) -> int:
        interval = self._period // _SURVEYS_PER_PERIOD
        has_brief = any(hold.purpose is not Purpose.STARVATION for hold in self._state.holds)
        return min(interval, _BRIEF_INTERVAL) if has_brief else interval

    def _charges(self, holds: list[Hold], kept_out: list[KeptOut]) -> list[tuple[Hold, int]]:
        """A held node that a waiting pod could use costs all its idle GPUs, and at least one.

        Charging only what that pod asks for would let a hold on a whole pool keep one small pod out for ever.
        """
        table, hold_on = self._units.pods.table, _by_node(holds)
        wanted = table.mask()
        for each in kept_out:
            wanted |= each.nodes
        nodes = (self._state.ledger.nodes[name] for name in table.names_in(wanted))
        return [(hold_on[n.name], max(100, n.room.physical_percent - n.physical_percent_allocated())) for n in nodes]

    def _news(self, holds: list[Hold], kept_out: list[KeptOut]) -> dict[str, str]:
        """Room that comes free under a hold wakes no waiting pod. So these pods have yet to be told of these holds."""
        state, table, hold_on = self._state, self._units.pods.table, _by_node(holds)
        pairs = (
            (position[-1], hold_on[node].key)
            for bucket, nodes, can_start in kept_out
            for node in (table.names_in(nodes)[:1] if can_start else ())
            for position in bucket
        )
        first = islice(pairs, _MOST_TOLD)
        return {uid: key for uid, key in first if state.pods[uid].told_of not in state.ledger.residents}

    def _rolling_out(self, kept_out: list[KeptOut]) -> list[str]:
        """For the same reason, the pods that may pass a hold have yet to be tried on it."""
        state = self._state
        uids = (position[-1] for each in kept_out for position in each.bucket) if state.revisions else ()
        return [uid for uid in uids if passable_holds([state.pods[uid].pod], state)]

    def _nodes_of(self, pool: str) -> list[int]:
        """The GPUs of each node. In a pool without any, each node counts as one."""
        label, nodes = self._policy.pool_label, self._state.ledger.nodes.values()
        gpus = [n.room.physical_percent for n in nodes if n.row.node and pool_in(n.row.node.labels, label) == pool]
        return gpus if any(gpus) else [100] * len(gpus)


def _by_node(holds: list[Hold]) -> dict[str, Hold]:
    return {hold.grant.node: hold for hold in sorted(holds, key=lambda hold: hold.pod.uid)}
