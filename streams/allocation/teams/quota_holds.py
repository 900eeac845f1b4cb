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
from streams.allocation.teams.causes import NOT_LENT, QUOTA_HELD, TEAM_LIMIT, quota_cause
from streams.allocation.teams.limits import Excess
from streams.allocation.teams.records import QuotaHold
from streams.model.services import is_service

# All are in multiples of `holdAfter`.
_PERIODS_OF_PATIENCE = 12  # a pod that runs for longer during the wait, and for half of it, is not waited for
_PERIODS_FOR_ROOM = 6  # the quota stays held for so long while its pod lacks only room
_PERIODS_OF_BUDGET = 72  # so much of its budget can be saved up, as for room


class QuotaHolds:
    def __init__(self, state: MutableState, units: UnitPlacer, search: VictimSearch, period: int, percent: int) -> None:
        self._state, self._teams, self._units, self._search, self._period = state, state.teams, units, search, period
        self._percent = percent

    def review(self, now: int) -> bool:
        """Returns whether the next review could differ, even if nothing else changes."""
        state, teams, waiting = self._state, self._teams, self._waiting_by_limit()
        for uid, hold in sorted(teams.quota_holds.items()):
            if any(cause == QUOTA_HELD for cause, _ in waiting.get(hold.team, ())):
                self._charge(hold, now)
            self._review(uid, hold, now)
        for key in [key for key, time in teams.paid_up_at.items() if time <= now - _PERIODS_OF_BUDGET * self._period]:
            state.set_paid_up_at(key, None)

        is_unfinished, has_room = False, dict[Hashable, bool]()
        for key, listed in sorted(waiting.items()):
            infos = [
                info for cause, info in listed if cause in (TEAM_LIMIT, NOT_LENT) and key not in teams.quota_holders
            ]
            can_pay = teams.paid_up_at.get(key, now) <= now
            due = [info for info in infos if can_pay and now - (info.waiting_since or 0) >= self._period]
            is_unfinished |= len(due) < len(infos)
            any(self._hold_for(info, now, has_room) for info in sorted(due, key=lambda each: queue_order(each.pod)))
        return is_unfinished or bool(teams.quota_holds)

    def _waiting_by_limit(self) -> dict[str, list[tuple[str, PodInfo]]]:
        """By the key of the team whose limit it is, and each with the summary of its cause."""
        found = defaultdict(list)
        for info in self._state.queue.over_quota():
            if cause := quota_cause(info.causes):
                found[f"{self._teams.of(info.pod).pool}/{cause.detail}"].append((cause.summary, info))
        return found

    def _charge(self, hold: QuotaHold, now: int) -> None:
        """The quota that stands idle is paid for with time in which the team gets no new hold."""
        self._teams.refresh()
        if team := self._teams.tree.teams.get(hold.team):
            limit = (team.limit if team.parent else team.guarantee).get(hold.resource, 0)
            if (idle := min(hold.amount, limit - team.counted(hold.resource) - team.idle_below[hold.resource])) > 0:
                earliest = max(now - _PERIODS_OF_BUDGET * self._period, self._teams.paid_up_at.get(hold.team, 0))
                self._state.set_paid_up_at(hold.team, earliest + 100 * self._period * idle // (self._percent * limit))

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
        if self._teams.paid_up_at.get(excess.team.key, now) > now or not self._is_worth_it(info, excess, now):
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
