"""Counts the engine's work, and ends a tick that has done enough of it."""

from dataclasses import dataclass

# What each takes, in tenths of an ordinary pod's cycle.
_WOKEN, _TRIED, _BOUNDED, _SEARCHED, _REVIEWED, _BUILT, _REVISED = 2, 8, 4, 12, 3, 12, 1
_WORK_PER_TICK = 5_500  # a little more than that of a full tick of ordinary pods


@dataclass(slots=True)
class Counters:
    """How much work the engine has done. That depends on what was cached, so it is not part of the state."""

    nodes_scored: int = 0
    device_states_checked: int = 0
    secondary_checks_run: int = 0
    secondary_checks_skipped: int = 0
    well_planned_broken: int = 0
    pods_woken: int = 0  # like the next, it counts each member of a gang
    pods_tried: int = 0
    victim_nodes_bounded: int = 0
    victim_nodes_searched: int = 0
    queue_checks: int = 0  # each is for many waiting pods at once, and shows whether to wake them
    gangs_reviewed: int = 0
    caches_built: int = 0  # each has the scores of all nodes for a new size of pod, or their matches for new node rules
    sizes_revised: int = 0  # the sizes of pod, each with its selector, that revisions of the mix have read

    @property
    def work(self) -> int:
        of_victims = _BOUNDED * self.victim_nodes_bounded + _SEARCHED * self.victim_nodes_searched
        of_pods = _WOKEN * self.pods_woken + _TRIED * self.pods_tried + _BUILT * self.caches_built
        return of_pods + of_victims + _REVIEWED * self.gangs_reviewed + _REVISED * self.sizes_revised


class TickBudget:
    """A tick can end after any cycle. Work depends on the caches, so a journal records the number of cycles instead."""

    def __init__(self, counters: Counters) -> None:
        self.cut_after: int | None = None  # how many cycles the latest tick ran, if it was ended here
        self._counters = counters
        self._most_cycles: int | None = None
        self._cycles = self._work = self._most_work = 0
        self._in_vain = 0  # the work of this sweep's cycles that decided nothing

    def begin(self, cycles: int | None, work_before: int, starts_over: bool) -> None:
        """Events make a sweep start over. It gets that work back, or they could keep it from the queue's end."""
        self.cut_after, self._most_cycles, self._cycles, self._work = None, cycles, 0, self._counters.work
        self._most_work = work_before + _WORK_PER_TICK
        if starts_over:
            self._most_work, self._in_vain = self._most_work + self._in_vain, 0

    def note_rest(self) -> None:
        self._in_vain = 0

    def ends_after_cycle(self, has_decided: bool, can_resume: bool) -> bool:
        before, self._work = self._work, self._counters.work
        self._in_vain += 0 if has_decided else self._work - before
        self._cycles += 1
        if self._most_cycles is None:
            is_over = can_resume and self._work >= self._most_work
        else:
            is_over = self._cycles == self._most_cycles
        self.cut_after = self._cycles if is_over else None
        return is_over
