"""The priorities of the waiting pods, in all and by team."""

from collections import Counter, defaultdict

from streams.allocation.teams.team import Team


class WaitingPriorities:
    def __init__(self) -> None:
        self._of_all = Counter[int]()
        self._by_team: dict[Team, Counter[int]] = defaultdict(Counter)

    @property
    def top(self) -> int | None:
        return max(self._of_all, default=None)

    def top_of(self, team: Team) -> int:
        return max(self._by_team[team])

    def add(self, team: Team, priority: int) -> bool:
        """Returns whether the team had pods, all of a lower priority."""
        counts = self._by_team[team]
        is_above = priority > max(counts, default=priority)
        counts[priority] += 1
        self._of_all[priority] += 1
        return is_above

    def remove(self, team: Team, priority: int) -> bool:
        """Returns whether the team still has pods, all of a lower priority."""
        for counts in self._of_all, self._by_team[team]:
            counts[priority] -= 1
            if not counts[priority]:
                del counts[priority]
        if not counts:
            del self._by_team[team]
        return priority > max(counts, default=priority)
