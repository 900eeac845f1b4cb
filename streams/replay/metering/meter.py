"""Follows the engine's charges from instant to instant. It looks only at the pods that have changed."""

from dataclasses import dataclass
from typing import NamedTuple

from streams.allocation import Engine, PodInfo, State, pods_among
from streams.model import Policy
from streams.model.instants import SECOND, read_time
from streams.model.quota_resources import GPUS
from streams.replay.instant import Instant
from streams.replay.metering.account import TeamAccount
from streams.replay.metering.accounts import TeamAccounts
from streams.replay.metering.regrouping import Regrouping
from streams.replay.metering.waits import TeamWaits


class _Holding(NamedTuple):
    path: tuple[TeamAccount, ...]  # the account of the pod's team, and those of its ancestors
    model: str
    gpus: int


@dataclass(slots=True)
class _Residence:
    """A pod's time on a node."""

    holding: _Holding
    since: int
    grace: int
    claims: tuple[str, ...]
    work: int = 0  # up to `since`


class _Notice(NamedTuple):
    """An eviction. One that we decide may be refused, so it counts only if the pod leaves in time."""

    reason: str
    deadline: int | None = None  # None once it is known to have happened


class TeamMeter:
    def __init__(self, since: int | None = None, teams_of: Policy | None = None, with_trends: bool = False) -> None:
        """Instants before `since` only bring it up to date. With `teams_of`, the teams are that policy's."""
        self.regrouping = Regrouping(teams_of) if teams_of else None
        self._since, self._with_trends = since, with_trends
        self._time: int | None = None  # that of the latest instant; `now` is never before the start
        self._stays: dict[str, _Residence] = {}  # by UID
        self._notices: dict[str, _Notice] = {}  # likewise
        self._begin(0)

    def _begin(self, start: int) -> None:
        self.start = self.now = start
        self.accounts = TeamAccounts(start, self._with_trends)
        self.waits = TeamWaits(self.accounts, start)

    def add(self, engine: Engine, instant: Instant) -> None:
        if self._time is None:
            self._begin(instant.time if self._since is None else max(self._since, instant.time))
        # The partitions of a journal have clocks of their own.
        time = self._time = instant.time if self._time is None else max(self._time, instant.time)
        self.now = max(self.start, time)
        state = self.regrouping.follow(engine, instant.changed) if self.regrouping else engine.state
        state.teams.refresh()
        uids = self._touched(state, instant)
        tried, started = self._read_news(instant)
        for uid in (*instant.ended, *(uid for uid in uids if uid not in state.pods)):
            self._leave(uid, time)
            self.waits.end(uid, time, uid in started)

        infos = [state.pods[uid] for uid in uids if uid in state.pods]
        arrivals = self.waits.admit(state, infos, instant, tried)
        # A pod is judged by what its team had when it came, so those that start in this instant are counted later.
        starting = []
        for info in infos:
            if info.pod.uid in self.waits.living and info.pod.uid not in self._stays:
                starting.append(info)
            else:
                self._charge(state, info)
        self.waits.judge(arrivals)
        for info in starting:
            self._charge(state, info)
        for info in infos:
            self.waits.update(state, info, time)

    def finish(self, cut_at: int | None) -> None:
        """If the run was cut short, the evictions that are under way are left to the next period."""
        self.now = self.now if cut_at is None else max(self.now, cut_at)
        for uid, stay in self._stays.items():
            self._add_work(stay)
            if cut_at is None:
                self._count_eviction(uid, stay, self.now)
        for account in self.accounts.by_name.values():
            account.advance(self.now)

    def _touched(self, state: State, instant: Instant) -> set[str]:
        """The pods whose team or charge may have changed."""
        if self.accounts.follow(state, self.now):
            return {*state.pods, *self._stays, *self.waits.living}
        ledger, uids = state.ledger, set(pods_among(instant.changed))
        for key in instant.changed:
            if key.startswith("node/") and (node := ledger.nodes.get(key.removeprefix("node/"))):
                uids.update(node.residents)
        if ledger.claims.users:  # One pod pays for a shared claim, and another takes over when it ends.
            claims = {claim for uid in uids if (stay := self._stays.get(uid)) for claim in stay.claims}
            claims.update(use.claim for uid in uids if (each := ledger.residents.get(uid)) for use in each.claims)
            uids.update(uid for claim in claims for uid in ledger.claims.users.get(claim, ()))
        return uids

    def _read_news(self, instant: Instant) -> tuple[set[str], set[str]]:
        """Notes the evictions. Returns the pods that were pending within the instant, and those that were placed."""
        tried, started = set[str](), set[str]()
        for pod in instant.sightings:
            (started if pod.node else tried).add(pod.uid)
        for decision in instant.decisions:
            if decision.type == "reserve":
                tried.add(decision.uid)
                started.add(decision.uid)
            elif decision.type == "evict" and not decision.dry_run:
                deadline = read_time(decision.deadline or decision.time, "deadline")
                self._notices[decision.uid] = _Notice(str(decision.reason), deadline)
        for uid, reason in instant.evicted.items():
            self._notices[uid] = _Notice(reason)
        return tried, started

    def _charge(self, state: State, info: PodInfo) -> None:
        pod, uid = info.pod, info.pod.uid
        stay, charge = self._stays.get(uid), state.teams.charges.get(uid)
        if not (charge and (charge.amounts.get(GPUS) or pod.claim_refs)):
            if stay:
                self._hold(self._stays.pop(uid), -1)
            return
        resident = state.ledger.residents[uid]
        path, model = self.accounts.path_of(state, pod, resident.node), state.teams.kind_of(resident.node).model
        if stay and not state.ledger.row_of(resident.node).node:  # A node is often deleted before its pods are.
            model = stay.holding.model
        holding = _Holding(path, model, charge.amounts.get(GPUS, 0))
        if not stay:
            stay = self._stays[uid] = _Residence(holding, self.now, pod.lifecycle.grace_seconds * SECOND, ())
            self._hold(stay, 1)
        elif stay.holding != holding:
            self._hold(stay, -1)
            stay.holding = holding
            self._hold(stay, 1)
        stay.claims = tuple(use.claim for use in resident.claims)
        if pod.terminating and (reason := self._eviction_of(uid, stay, self._time or 0)):
            self._notices[uid] = _Notice(reason)

    def _leave(self, uid: str, time: int) -> None:
        if stay := self._stays.pop(uid, None):
            self._hold(stay, -1)
            if time >= self.start:
                self._count_eviction(uid, stay, time)
        self._notices.pop(uid, None)

    def _hold(self, stay: _Residence, sign: int) -> None:
        self._add_work(stay)
        path, model, gpus = stay.holding
        path[0].add_use(self.now, model, sign * gpus)

    def _add_work(self, stay: _Residence) -> None:
        work, stay.since = stay.holding.gpus * (self.now - stay.since), self.now
        stay.work += work
        for ancestor in stay.holding.path[1:]:
            ancestor.used_below += work

    def _eviction_of(self, uid: str, stay: _Residence, time: int) -> str | None:
        """The reason, if a pod that leaves at this time does so because it was evicted."""
        notice = self._notices.get(uid)
        return notice.reason if notice and (notice.deadline is None or time <= notice.deadline + stay.grace) else None

    def _count_eviction(self, uid: str, stay: _Residence, time: int) -> None:
        if reason := self._eviction_of(uid, stay, time):
            stay.holding.path[0].evictions[reason] += 1
            stay.holding.path[0].lost[reason] += stay.work
