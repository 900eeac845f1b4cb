"""What holds against starvation may cost a pool. It is a token bucket of idle GPU time.

Rates count 100 for each GPU, and amounts are rates times microseconds.
"""

from collections.abc import Sequence
from typing import NamedTuple

from streams.model.instants import SECOND

# The bucket holds the larger of these two, each for so many times `holdAfter`.
_PERIODS_OF_INCOME, _PERIODS_OF_ONE_NODE = 72, 12
_MOST_CREDIT = 86_400 * SECOND  # of the whole pool
_SHARE_TO_BEGIN = 8  # a hold does not begin with less than an eighth of the bucket, since it would only lapse
_LARGEST = 2**61  # so that amounts can be stored as 64-bit numbers


class HoldBudget(NamedTuple):
    spent: int = 0  # as of `at`; 0 if the bucket is full
    at: int = 0
    cost: int = 0  # the rate at which the pool's holds have drawn on it since then
    income: int = 0
    size: int = 0
    most_credit: int = 0  # how far a returning hold may overdraw it

    def spent_by(self, now: int) -> int:
        return min(_LARGEST, max(0, self.spent + (self.cost - self.income) * (now - self.at)))

    def updated(self, now: int, cost: int, nodes: Sequence[int], percent: int, period: int) -> "HoldBudget":
        """`nodes` has the GPUs of each node of the pool."""
        income = sum(nodes) * percent // 100
        size = period * max(income * _PERIODS_OF_INCOME, max(nodes, default=0) * _PERIODS_OF_ONE_NODE)
        credit = min(_LARGEST, sum(nodes) * _MOST_CREDIT)
        return HoldBudget(self.spent_by(now), now, cost, income, min(_LARGEST, size), credit)

    def affords_at(self, returns: int) -> int | None:
        """From when a hold may begin. `returns` is how often its pod has outwaited the blockers of a lapsed hold."""
        needed = min(self.size << returns, self.most_credit) if returns else self.size // _SHARE_TO_BEGIN
        if (lacking := self.spent + needed - self._limit(returns)) <= 0:
            return 0
        return self.at - (-lacking // (self.income - self.cost)) if self.income > self.cost else None

    def runs_out_at(self, returns: int) -> int | None:
        """When such a hold must lapse, if the cost stays as it is."""
        if self.cost <= self.income:
            return None
        return self.at + max(0, self._limit(returns) - self.spent) // (self.cost - self.income)

    def _limit(self, returns: int) -> int:
        """Each return may spend twice as much as the last, so that a job which needs a long drain gets one."""
        return self.size + min(self.size * ((2 << returns) - 2), self.most_credit)
