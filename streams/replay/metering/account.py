"""One team's use of GPUs over time. Amounts are in millionths of a GPU, and are integrated over microseconds."""

from collections import Counter
from collections.abc import Mapping

from streams.inspection.trend import Trend
from streams.model.quota_resources import GPUS, MODEL_PREFIX, QuotaAmounts

IN_USE, GUARANTEE = range(2)  # the figures of a team's trend


class TeamAccount:
    """It is of the team's own pods, so that the accounts add up to the cluster's. It is touched only by a change."""

    def __init__(self, pool: str, name: str, start: int, with_trend: bool) -> None:
        self.pool, self.name, self.parent, self.has_quota = pool, name, "", False
        self.in_use = Counter[str]()  # by model
        self.guarantee: QuotaAmounts = {}  # without the part that is its children's
        self.trend = Trend() if with_trend else None

        # The integrals
        self.used, self.guaranteed = Counter[str](), Counter[str]()  # by model
        self.promised = self.used_below = 0
        self.lost, self.evictions = Counter[str](), Counter[str]()  # by reason

        self._since = start
        self._plot()

    @property
    def guaranteed_gpus(self) -> int:
        return self.guarantee.get(GPUS) or sum(self.guarantee.values())

    def add_use(self, now: int, model: str, gpus: int) -> None:
        self.advance(now)
        self.in_use[model] += gpus
        self._plot()

    def set_guarantee(self, now: int, guarantee: QuotaAmounts) -> None:
        if guarantee != self.guarantee:
            self.advance(now)
            self.guarantee = guarantee
            self._plot()

    def advance(self, now: int) -> None:
        passed, self._since = now - self._since, now
        if not passed:
            return
        self.promised += passed * self.guaranteed_gpus
        for model, gpus in self.in_use.items():
            self.used[model] += passed * gpus
        for model, gpus in within_guarantee(self.in_use, self.guarantee).items():
            self.guaranteed[model] += passed * gpus
        self._plot()

    def _plot(self) -> None:
        if self.trend:
            self.trend.add(self._since, (self.in_use.total(), self.guaranteed_gpus))


def within_guarantee(in_use: Mapping[str, int], guarantee: QuotaAmounts) -> dict[str, int]:
    """By model. A model with a guarantee of its own goes by that, and the others share the rest in proportion."""
    if not guarantee:
        return {}
    named = (model for model in in_use if MODEL_PREFIX + model in guarantee)
    found = {model: min(in_use[model], guarantee[MODEL_PREFIX + model]) for model in named}
    others = {model: gpus for model, gpus in sorted(in_use.items()) if gpus and model not in found}
    wanted = sum(others.values())
    left = min(wanted, max(0, guarantee.get(GPUS, 0) - sum(found.values())))
    for model, gpus in others.items():
        found[model] = left * gpus // wanted
        left, wanted = left - found[model], wanted - gpus
    return found
