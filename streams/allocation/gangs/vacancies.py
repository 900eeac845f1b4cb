"""Counts off the members that a gang must start with."""

from collections import Counter
from collections.abc import Mapping

from streams.model import Pod

Task = tuple[str, str]  # the name of a gang, and of one of its tasks


class Vacancies:
    """Some are for the members of one task, and the rest for any member of the gang."""

    def __init__(self, needs: Mapping[str, int], task_needs: Mapping[Task, int]) -> None:
        self._of_tasks, self._open = Counter(task_needs), Counter(needs)
        for (gang, _), count in task_needs.items():
            self._open[gang] -= count

    @property
    def are_filled(self) -> bool:
        return not (+self._of_tasks or +self._open)

    def fill(self, pod: Pod, count: int = 1) -> bool:
        """Counts so many members like this one. False if there was no vacancy for them."""
        assert pod.gang
        rest = count - self.fill_its_task(pod, count)
        self._open[pod.gang.name] -= (taken := max(0, min(rest, self._open[pod.gang.name])))
        return rest - taken < count

    def fill_its_task(self, pod: Pod, count: int = 1) -> int:
        """Like `fill`, but only for the vacancies of its task. Returns how many it filled."""
        assert pod.gang
        if taken := min(count, self._of_tasks.get(task := (pod.gang.name, pod.gang.task), 0)):
            self._of_tasks[task] -= taken
        return taken
