"""Looks at a partition's teams every few seconds, with no I/O, for the metrics, the warnings and the binder."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from connectors.topics.messages import QUOTA_STATUS, Incoming, Outgoing
from streams.allocation import Engine, QuotaProblem, TeamStatus, quota_problems, team_statuses
from streams.binding.quota_reports import QuotaReport, read_quota_report
from streams.model import Decision
from streams.model.decision import RECLAIM
from streams.model.ecosystem import scheduler_plugins
from streams.model.instants import SECOND, format_time
from streams.model.koordinator.elastic_quota import ELASTIC_QUOTA
from streams.model.objects import complaint_about
from streams.model.quota import Quota
from streams.model.quota_resources import in_own_names

INTERVAL = 5 * SECOND
SETTLING = 10 * SECOND  # A parent, or the nodes of a model, may be applied a little after the quota.

_ELASTIC = ELASTIC_QUOTA, scheduler_plugins.ELASTIC_QUOTA  # the kinds that have a namespace, and a status that we write
_Problem = tuple[str, str]  # a quota's UID, and the message


class TeamFigures(NamedTuple):
    """It is never changed, so a scrape may read it while the engine decides."""

    teams: tuple[tuple[TeamStatus, int], ...]  # each with the number of its pods that were reclaimed
    wrong_quotas: int


class TeamReporter:
    """Every partition has all quotas. So the first reports what is wrong with them, and the others only add what
    depends on their nodes."""

    def __init__(self, partition: int, published: Mapping[str, Incoming]) -> None:
        """`published` is the partition's part of the `quota-status` topic."""
        self.figures: TeamFigures | None = None
        self.due: int | None = 0  # when `step` must be called, even if nothing happens
        self._is_first, self._looked_at = not partition, 0
        self._published = {uid: message.value for uid, message in published.items()}
        self._told = dict(_problems_in(published.values()))  # with the time of each
        self._unsettled: dict[_Problem, int] = {}  # when each was first seen
        self._reclaimed = Counter[tuple[str, str]]()  # by pool and team

    def step(self, engine: Engine, decisions: Iterable[Decision], now: int) -> tuple[list[Outgoing], list[str]]:
        """To be called after each tick. Gives the records to publish, and the warnings."""
        if not (engine.state.teams.active or self._published or self.figures):
            self.due = None
            return [], []
        self._count_reclaims(engine, decisions)
        if now < self._looked_at + INTERVAL:
            self.due = self._looked_at + INTERVAL
            return [], []
        self._looked_at, teams = now, engine.state.teams
        statuses = team_statuses(engine.state) if teams.active else []
        pools = {share.pool for share in teams.capacity.nodes.values()} if teams.active else set()
        problems = list(self._problems(engine, statuses)) if teams.active else []
        warnings = self._settle(problems, now)
        self.due = now + INTERVAL if self._unsettled else None
        self.figures = self._figures(engine, statuses, pools) if teams.active else None
        reports = self._reports(engine, statuses, pools, problems)
        return self._changes({uid: report.to_json() for uid, report in reports.items()}), warnings

    def _count_reclaims(self, engine: Engine, decisions: Iterable[Decision]) -> None:
        teams = engine.state.teams
        for victim in (each for each in decisions if each.type == "evict" and each.reason == RECLAIM):
            teams.refresh()
            if charge := teams.charges.get(victim.uid):
                self._reclaimed.update((team.pool, team.name) for team in charge.team.path)

    def _problems(self, engine: Engine, statuses: list[TeamStatus]) -> Iterator[QuotaProblem]:
        found = quota_problems(engine.state)
        if not self._is_first:
            everywhere = {(quota.uid, message) for quota, message in engine.state.teams.tree.problems}
            yield from (each for each in found if (each.quota.uid, each.message) not in everywhere)
            return
        unreadable = (each.quota for each in statuses if each.quota and each.quota.error)
        yield from (*found, *(QuotaProblem(quota, complaint_about(quota)) for quota in unreadable))

    def _settle(self, problems: list[QuotaProblem], now: int) -> list[str]:
        """Gives a warning for each problem that has now lasted long enough."""
        told, unsettled, warnings = self._told, self._unsettled, []
        self._told, self._unsettled = {}, {}
        for quota, message in dict.fromkeys(problems):
            key = quota.uid, message
            if key in told:
                self._told[key] = told[key]
            elif quota.error or now - unsettled.get(key, now) >= SETTLING:
                self._told[key] = format_time(now)
                warnings.append(f"{quota.title}: {message}")
            else:
                self._unsettled[key] = unsettled.get(key, now)
        return warnings

    def _figures(self, engine: Engine, statuses: list[TeamStatus], pools: set[str]) -> TeamFigures:
        here = pools | {each.pool for each in statuses if each.waiting_pods}
        teams = tuple((each, self._reclaimed[each.pool, each.name]) for each in statuses if each.pool in here)
        self._reclaimed = Counter({(each.pool, each.name): count for each, count in teams if count})
        counted_elsewhere = set() if self._is_first else {each.quota.uid for each in engine.state.teams.tree.problems}
        return TeamFigures(teams, len({uid for uid, _ in self._told} - counted_elsewhere))

    def _reports(
        self, engine: Engine, statuses: list[TeamStatus], pools: set[str], problems: list[QuotaProblem]
    ) -> dict[str, QuotaReport]:
        reports, plugins = {}, engine.state.ledger.plugins
        for team in statuses if engine.policy.teams.write_status else ():
            quota, has_nodes = team.quota, team.pool in pools
            if quota and quota.kind in _ELASTIC and not quota.error and (has_nodes or self._is_first):
                used = in_own_names(team.used, tuple(dict(quota.guarantee + quota.limit).items()), plugins)
                reports[quota.uid] = _report_on(quota)._replace(has_nodes=has_nodes, used=used)
        for quota, message in problems:
            if since := self._told.get((quota.uid, message)):
                reports.setdefault(quota.uid, _report_on(quota)).problems[message] = since
        return reports

    def _changes(self, values: dict[str, bytes | None]) -> list[Outgoing]:
        before, self._published = self._published, values
        changed = {uid: value for uid, value in values.items() if value != before.get(uid)}
        gone = dict.fromkeys(uid for uid in before if uid not in values)
        return [Outgoing(QUOTA_STATUS, uid, value) for uid, value in (changed | gone).items()]


def _report_on(quota: Quota) -> QuotaReport:
    return QuotaReport(quota.kind, quota.namespace if quota.kind in _ELASTIC else "", quota.name, False, None, {})


def _problems_in(published: Iterable[Incoming]) -> Iterator[tuple[_Problem, str]]:
    for record in published:
        with suppress(ValueError):  # The binder reports a bad record.
            problems = read_quota_report(record.value or b"").problems
            yield from (((record.key, message), since) for message, since in problems.items())
