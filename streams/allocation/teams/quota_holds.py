"""Holds quota for a pod or gang that its team's limit has kept waiting, so that smaller pods cannot overtake for ever.

No room is held meanwhile, so other teams lose nothing.
"""

from collections import defaultdict
from collections.abc import Hashable

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.cycle.unit import SchedulingUnit, unit_of
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.preemption.victim_search import VictimSearch
from streams.allocation.queue.order import queue_order
from streams.allocation.teams.causes import NOT_LENT, TEAM_LIMIT, quota_cause
from streams.allocation.teams.limits import Excess
from streams.allocation.teams.records import QuotaHold
from streams.model.services import is_service

# Both are in multiples of `holdAfter`.
_PERIODS_OF_PATIENCE = 12  # a pod that runs for longer during the wait, and for half of it, is not waited for
_PERIODS_FOR_ROOM = 18  # the quota stays held for so long while its pod lacks only room


class QuotaHolds:
    def __init__(self, state: MutableState, units: UnitPlacer, search: VictimSearch, period: int) -> None:
        self._state, self._teams, self._units, self._search, self._period = state, state.teams, units, search, period

    def review(self, now: int) -> bool:
        """Returns whether the next review could differ, even if nothing else changes."""
        state, has_young = self._state, False
        for uid, hold in sorted(self._teams.quota_holds.items()):
            self._review(uid, hold, now)
        by_limit: dict[tuple[str, str], list[PodInfo]] = defaultdict(list)
        for info in state.queue.over_quota():
            cause, since = quota_cause(info.causes), info.waiting_since
            if cause and cause.summary in (TEAM_LIMIT, NOT_LENT) and since is not None:
                has_young |= now - since < self._period
                by_limit[self._teams.of(info.pod).pool, cause.detail] += [info] * (now - since >= self._period)
        has_room: dict[Hashable, bool] = {}
        for (pool, name), infos in sorted(by_limit.items()):
            if f"{pool}/{name}" not in self._teams.quota_holders:
                any(
                    self._hold_for(info, now, has_room)
                    for info in sorted(infos, key=lambda each: queue_order(each.pod))
                )
        return has_young or bool(self._teams.quota_holds)

    def _review(self, uid: str, hold: QuotaHold, now: int) -> None:
        if uid not in self._state.queue:
            return self._state.release_quota_hold(uid)
        info = self._state.pods[uid]
        excess = self._excess(unit_of(info, self._state))
        if excess and excess.team.key == hold.team and self._is_worth_it(info, excess, now):
            return self._state.set_quota_hold(uid, QuotaHold(hold.team, excess.resource, excess.asked, now))
        if excess or now - hold.needed_at >= _PERIODS_FOR_ROOM * self._period:
            self._state.release_quota_hold(uid)
        return None

    def _hold_for(self, info: PodInfo, now: int, has_room: dict[Hashable, bool]) -> bool:
        unit = unit_of(info, self._state)
        excess = self._excess(unit)
        if not excess or excess.held_for or excess.team.key in self._teams.quota_holders:
            return False
        if not self._is_worth_it(info, excess, now):
            return False
        with self._teams.without_limits():
            if (key := self._units.pods.equivalence_key(info.pod)) not in has_room:
                has_room[key] = not self._units.prefilter(unit) and bool(self._search.pods_to_wait_for(unit))
        if has_room[key]:
            self._state.set_quota_hold(info.pod.uid, QuotaHold(excess.team.key, excess.resource, excess.asked, now))
        return has_room[key]

    def _excess(self, unit: SchedulingUnit) -> Excess | None:
        with unit.without_its_holds(self._state):
            found = self._units.pods.limits.least_excess(unit.pods, unit.needed)
        self._teams.refresh()
        return found and found[1]

    def _is_worth_it(self, info: PodInfo, excess: Excess, now: int) -> bool:
        """Whether the pod would be within the limit beside those that may never end."""
        state, since, lasting = self._state, info.waiting_since or 0, 0
        patience = max(_PERIODS_OF_PATIENCE * self._period, (now - since) // 2)
        for other in filter(None, map(state.pods.get, excess.team.residents)):
            if is_service(other.pod) or now - max(other.started_at, since) >= patience:
                lasting += self._teams.charges[other.pod.uid].amounts.get(excess.resource, 0)
        return lasting + excess.asked + excess.unlent <= excess.limit
