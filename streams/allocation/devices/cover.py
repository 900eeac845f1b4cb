"""Finds the fewest NUMA nodes, then the fewest PCIe groups, that have the devices which a pod needs.

A need or a supply is a vector with one count for each device type. Taking a group gives its own devices. Taking the
first group of a zone (a NUMA node) also gives the devices that are counted for the whole zone.

A branch is dropped when even its best groups could not meet the need, and each answer is memoized. So the work is
polynomial in the number of groups, and nearly linear for real servers.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, islice
from operator import add
from typing import NamedTuple

Vector = tuple[int, ...]


class NumaZone(NamedTuple):
    supply: Vector
    groups: tuple[Vector, ...]


class _CoverStep(NamedTuple):
    group: int  # the group that is taken or skipped next
    opened: bool  # whether a group of its zone has been taken already
    zones_left: int
    groups_left: int
    need: Vector


class _Bound(NamedTuple):
    """The most that the remaining groups could supply of one device type."""

    by_groups: list[int]  # by the number of groups taken
    by_zones: list[int]  # by the number of zones opened
    in_open_zone: int


@lru_cache(maxsize=4096)
def smallest_covers(
    zones: tuple[NumaZone, ...], need: Vector, most_zones: int, most_groups: int, limit: int
) -> tuple[list[int], ...]:
    """Up to `limit` of the smallest sets of groups that meet the need, earliest groups first.

    Groups are numbered across all zones. Only counts matter here, so many states of a node share one answer.
    """
    search = _Covers(zones)
    most_zones, most_groups = min(most_zones, len(zones)), min(most_groups, search.size)

    def start(zone_count: int, group_count: int) -> _CoverStep:
        return _CoverStep(0, False, zone_count, group_count, need)

    zone_counts = range(1, min(most_zones, most_groups) + 1)
    if fewest := next((count for count in zone_counts if search.possible(start(count, most_groups))), None):
        starts = (start(fewest, count) for count in range(fewest, most_groups + 1))
        return tuple(islice(search.covers(next(filter(search.possible, starts))), limit))
    return ()


class _Covers:
    def __init__(self, zones: Sequence[NumaZone]) -> None:
        self._zones = zones
        self._groups = [(number, group) for number, zone in enumerate(zones) for group in zone.groups]
        self.size = len(self._groups)
        self._bounds: dict[tuple[int, bool], list[_Bound]] = {}
        self._known: dict[_CoverStep, bool] = {}

    def possible(self, step: _CoverStep) -> bool:
        if not any(step.need):
            return True
        if step.group == self.size or not step.groups_left:
            return False
        if step not in self._known:
            self._known[step] = self._within_bounds(step) and (
                self._possible_with(step) or self.possible(self._leave(step))
            )
        return self._known[step]

    def covers(self, step: _CoverStep) -> Iterator[list[int]]:
        if not any(step.need):
            yield []
            return
        while self.possible(step):
            if self._possible_with(step):
                yield from ([step.group, *rest] for rest in self.covers(self._take(step)))
            step = self._leave(step)

    def _possible_with(self, step: _CoverStep) -> bool:
        return (step.opened or step.zones_left > 0) and self.possible(self._take(step))

    def _take(self, step: _CoverStep) -> _CoverStep:
        zone, supply = self._groups[step.group]
        if not step.opened:
            supply = tuple(map(add, supply, self._zones[zone].supply))
        need = tuple([wanted - got if wanted > got else 0 for wanted, got in zip(step.need, supply, strict=True)])
        zones_left = step.zones_left - (not step.opened)
        return _CoverStep(step.group + 1, self._zone_goes_on(step.group), zones_left, step.groups_left - 1, need)

    def _leave(self, step: _CoverStep) -> _CoverStep:
        return _CoverStep(step.group + 1, step.opened and self._zone_goes_on(step.group), *step[2:])

    def _zone_goes_on(self, group: int) -> bool:
        return group + 1 < self.size and self._groups[group + 1][0] == self._groups[group][0]

    def _within_bounds(self, step: _CoverStep) -> bool:
        key = step.group, step.opened
        if key not in self._bounds:
            self._bounds[key] = self._bounds_from(*key)
        for wanted, bound in zip(_with_sum(step.need), self._bounds[key], strict=True):
            by_groups = bound.by_groups[min(step.groups_left, len(bound.by_groups) - 1)]
            by_zones = bound.by_zones[min(step.zones_left, len(bound.by_zones) - 1)]
            if wanted > by_groups or wanted > by_zones + bound.in_open_zone:
                return False
        return True

    def _bounds_from(self, first: int, opened: bool) -> list[_Bound]:
        open_zone = self._groups[first][0] if opened else None
        bounds = []
        supplies = [(zone, _with_sum(supply)) for zone, supply in self._groups[first:]]
        for dimension in range(len(supplies[0][1])):
            by_zone: dict[int, list[int]] = {}
            for zone, supply in supplies:
                by_zone.setdefault(zone, []).append(supply[dimension])
            for zone, counts in by_zone.items():
                if zone != open_zone:
                    # The best case is that the zone's own supply arrives with its largest group.
                    counts[counts.index(max(counts))] += _with_sum(self._zones[zone].supply)[dimension]
            by_groups = _best_sums([count for counts in by_zone.values() for count in counts])
            by_zones = _best_sums([sum(counts) for zone, counts in by_zone.items() if zone != open_zone])
            bounds.append(_Bound(by_groups, by_zones, 0 if open_zone is None else sum(by_zone[open_zone])))
        return bounds


def _with_sum(vector: Vector) -> Vector:
    """Appends the total as one more count. It rules out groups that have much of one type and little of another."""
    return (*vector, sum(vector)) if len(vector) > 1 else vector


def _best_sums(counts: list[int]) -> list[int]:
    return list(accumulate(sorted(counts, reverse=True), initial=0))
