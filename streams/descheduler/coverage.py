"""Which disruption budgets cover which pods of a namespace, without trying every pair."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from streams.model.pod import Pod
from streams.model.selectors import selects
from streams.model.workloads import DisruptionBudget


class Coverage:
    def __init__(self, budgets: Iterable[DisruptionBudget], pods: Callable[[], Iterable[Pod]]) -> None:
        self._pods = pods
        # Under one label that the selector requires, or None if it requires none.
        self._by_label: dict[tuple[str, str] | None, list[DisruptionBudget]] = defaultdict(list)
        for budget in budgets:
            if required := [each for each in budget.selector or () if each.operator == "In"]:
                choices = [[(each.key, value) for value in set(each.values)] for each in required]
                for label in min(choices, key=lambda labels: sum(len(self._by_label[each]) for each in labels)):
                    self._by_label[label].append(budget)
            elif budget.selector is not None:
                self._by_label[None].append(budget)

    def budgets_over(self, pod: Pod) -> list[DisruptionBudget]:
        likely = (budget for label in (None, *pod.labels.items()) for budget in self._by_label.get(label, ()))
        return sorted((each for each in likely if selects(each.selector or (), pod.labels)), key=lambda each: each.uid)

    @cached_property
    def pods_under(self) -> dict[str, list[Pod]]:
        """By the budget's UID."""
        found = defaultdict(list)
        for pod in self._pods():
            for budget in self.budgets_over(pod):
                found[budget.uid].append(pod)
        return found
