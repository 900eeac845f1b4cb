"""What holds against starvation may cost a pool. It is a token bucket of idle GPU time, with an overdraft.

Rates count 100 for each GPU, and amounts are rates times microseconds.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from streams.allocation.holds.history import HoldHistory
from streams.model.instants import SECOND

# The bucket holds the larger of these two, each for so many times `holdAfter`.
_PERIODS_OF_INCOME, _PERIODS_OF_ONE_NODE = 72, 12
_MOST_DEBT = 2 * 86_400 * SECOND  # of the whole pool
_LEAST_SHARE = 8  # a hold begins with at least an eighth of the bucket, since with less it would only lapse
_LARGEST = 2**61  # so that amounts can be stored as 64-bit numbers


class HoldBudget(NamedTuple):
    spent: int = 0  # as of `at`; 0 if the bucket is full, and more than `size` if it is overdrawn
    at: int = 0
    cost: int = 0  # the rate at which the pool's holds have drawn on it since then
    income: int = 0
    size: int = 0
    most_debt: int = 0
    payers: tuple[str, ...] = ()  # the owners of the holds that cost anything, from the costliest

    def spent_by(self, now: int) -> int:
        return min(_LARGEST, max(0, self.spent + (self.cost - self.income) * (now - self.at)))

    def updated(self, now: int, costs: Counter[str], nodes: Sequence[int], percent: int, period: int) -> "HoldBudget":
        """`costs` are by owner, and `nodes` has the GPUs of each node of the pool."""
        income = sum(nodes) * percent // 100
        size = period * max(income * _PERIODS_OF_INCOME, max(nodes, default=0) * _PERIODS_OF_ONE_NODE)
        most_debt = min(_LARGEST, sum(nodes) * _MOST_DEBT)
        payers = tuple(sorted(costs, key=lambda owner: (-costs[owner], owner)))
        return HoldBudget(self.spent_by(now), now, costs.total(), income, min(_LARGEST, size), most_debt, payers)

    def affords_at(self, history: HoldHistory) -> int | None:
        """From when a hold with this history may begin. An overdraft leaves as much again for the holds of others."""
        credit = self._credit(history)
        most = self.size + self.most_debt - 2 * credit if credit else self.size - self.size // _LEAST_SHARE
        if self.spent <= most:
            return 0
        return self.at - (most - self.spent) // (self.income - self.cost) if self.income > self.cost else None

    def runs_out_at(self, history: HoldHistory) -> int | None:
        """When it must lapse, if the cost stays as it is."""
        if self.cost <= self.income:
            return None
        limit = max(self.size, (history.spent_before or 0) + self._credit(history))
        return self.at + max(0, limit - self.spent) // (self.cost - self.income)

    def _credit(self, history: HoldHistory) -> int:
        """What a hold may spend even if the bucket is empty. It doubles, so that a long drain ends."""
        if history.has_lapsed:
            return 0
        return min(self.size << history.returns if history.returns else self.size // _LEAST_SHARE, self.most_debt // 2)
