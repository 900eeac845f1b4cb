"""What is done for teams as time passes: past use is recorded, reclaims are tried again, and held quota is reviewed."""

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cycle.unit_placer import UnitPlacer
from streams.allocation.preemption.victim_search import VictimSearch
from streams.allocation.teams.quota_holds import QuotaHolds
from streams.allocation.teams.records import PastUse, TeamClock
from streams.allocation.teams.team import Team
from streams.model import Policy
from streams.model.instants import SECOND, microseconds

_DECAYS_PER_HALF_LIFE = 144
# Almost any change could let a reclaim succeed. To search after each would cost too much.
_BETWEEN_RECLAIMS = 10 * SECOND
_MOST_IDLE_TEAMS = 1000
_NO_PAST = PastUse()


class TeamUpkeep:
    def __init__(self, state: MutableState, units: UnitPlacer, search: VictimSearch, policy: Policy) -> None:
        self._state, self._teams, self._half_life = state, state.teams, microseconds(policy.teams.half_life)
        self._period = None if policy.hold_after is None else max(SECOND, microseconds(policy.hold_after))
        self._holds = (
            QuotaHolds(state, units, search, self._period, policy.hold_budget_percent) if self._period else None
        )

    @property
    def busy(self) -> bool:
        self._teams.refresh()
        unrecorded = self._teams.order.unrecorded
        unrecorded.difference_update([team for team in unrecorded if self._is_recorded(team)])
        return bool(unrecorded)

    @property
    def next_timer(self) -> int | None:
        clock = self._teams.clock
        return min((timer for timer in (clock.reclaim_at, clock.review_at) if timer is not None), default=None)

    def run_timers(self, now: int) -> None:
        state, teams = self._state, self._teams
        if not teams.active:
            return self._forget_all()
        if now - teams.clock.decayed_at >= max(SECOND, self._half_life // _DECAYS_PER_HALF_LIFE or 600 * SECOND):
            self._decay(now)
        state.choose_queue()
        if teams.clock.reclaim_at is not None and teams.clock.reclaim_at <= now:
            teams.clock = teams.clock._replace(wants_reclaim=False, reclaim_at=None)
            state.queue.note_reclaim()
        if teams.quota_holds and not self._holds:
            for uid in sorted(teams.quota_holds):
                state.release_quota_hold(uid)
        return self.step(now)

    def step(self, now: int) -> None:
        """To be called after each change of the engine's own making."""
        teams, retry, has_changed = self._teams, self._state.queue.retry, self.busy
        for team in list(teams.order.unrecorded):
            past = teams.past.get(team.key, _NO_PAST).until(now, self._half_life)._replace(borrowed=team.borrowed)
            self._state.set_past_use(team.key, past if past.average or past.borrowed else None)
        if retry.teams:
            self._note_freed_quota(now)
        if teams.clock.wants_reclaim and (has_changed or retry.nodes) and teams.order.borrowers():
            self._reclaim_by(now + _BETWEEN_RECLAIMS)

    def note_no_victims(self, now: int, matures_at: int | None) -> None:
        self._teams.clock = self._teams.clock._replace(wants_reclaim=True)
        if matures_at is not None:
            self._reclaim_by(max(matures_at, now + SECOND))

    def note_over_quota(self, now: int) -> None:
        if self._period and self._teams.clock.review_at is None:
            self._teams.clock = self._teams.clock._replace(review_at=now + self._period)

    def review_holds(self, now: int) -> None:
        """To be called once every waiting pod has been tried."""
        if (due := self._teams.clock.review_at) is not None and due <= now:
            self._teams.clock = self._teams.clock._replace(review_at=None)
            if self._holds and self._holds.review(now):
                self.note_over_quota(now)

    def _is_recorded(self, team: Team) -> bool:
        return self._teams.past.get(team.key, _NO_PAST).borrowed == team.borrowed

    def _reclaim_by(self, time: int) -> None:
        if (clock := self._teams.clock).reclaim_at is None or time < clock.reclaim_at:
            self._teams.clock = clock._replace(reclaim_at=time)

    def _note_freed_quota(self, now: int) -> None:
        """The queue tries the pods of that team at once. Those of its siblings, or with nobody to evict, must wait."""
        teams, has_borrowers = self._teams, bool(self._teams.order.borrowers())
        freed = filter(None, map(teams.tree.teams.get, self._state.queue.retry.teams))
        if any(level.is_below_guarantee for team in freed for level in team.path[has_borrowers:-1]):
            self.note_no_victims(now, None)
        if teams.clock.review_at is None and any(self._state.queue.over_quota()):
            self.note_over_quota(now)

    def _decay(self, now: int) -> None:
        teams, last = self._teams, self._teams.clock.decayed_at
        teams.refresh()
        for key, old in list(teams.past.items()):
            past, team = old.until(now, self._half_life, decay_from=last), teams.tree.teams.get(key)
            past = past._replace(borrowed=team.borrowed if team else 0)
            self._state.set_past_use(key, past if past.borrowed or past.average else None)
        teams.clock = teams.clock._replace(decayed_at=now)
        idle = sum(not (team.quota or team.residents) for team in teams.tree.teams.values())
        if idle > _MOST_IDLE_TEAMS + len(self._state.queue):  # Namespaces come and go.
            teams.forget()

    def _forget_all(self) -> None:
        state, teams = self._state, self._teams
        state.choose_queue()
        for key in list(teams.past):
            state.set_past_use(key, None)
        for uid in list(teams.quota_holds):
            state.set_quota_hold(uid, None)
        for key in list(teams.paid_up_at):
            state.set_paid_up_at(key, None)
        teams.clock = TeamClock()
