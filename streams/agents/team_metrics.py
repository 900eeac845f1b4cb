"""The metrics by team. A worker whose partitions have no teams has none of them."""

from collections.abc import Iterator, Sequence
from math import inf

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from streams.allocation import TeamStatus
from streams.model.quota import UNLIMITED
from streams.model.quota_resources import NON_PREEMPTIBLE, QuotaAmounts, unit_of_resource
from streams.steps.team_reporter import TeamFigures

_TEAM = ("pool", "team")
_MEANINGS = {
    "used": "What the team's bound and reserved pods have",
    "guarantee": "Its min, as far as its pool can back it",
    "limit": "Its max",
    "borrowed": "What it uses beyond its guarantee",
    "pending": "What its waiting pods ask for",
}


def team_metrics(partitions: Sequence[TeamFigures]) -> Iterator[Metric]:
    if not partitions:
        return
    # For a moment two partitions may have a pool that is moving, and Prometheus refuses a series that comes twice.
    teams = {(team.pool, team.name): (team, count) for each in partitions for team, count in each.teams}
    labels = *_TEAM, "resource"
    gauges = {name: GaugeMetricFamily(f"topostream_team_{name}", why, labels=labels) for name, why in _MEANINGS.items()}
    pending = GaugeMetricFamily("topostream_team_pending_pods", "Its pods that have no reservation", labels=_TEAM)
    reclaimed = CounterMetricFamily("topostream_team_reclaimed_pods", "Its pods chosen for a reclaim", labels=_TEAM)
    for key, (team, count) in teams.items():
        pending.add_metric(key, team.waiting_pods)
        reclaimed.add_metric(key, count)
        for name, amounts in _amounts_of(team).items():
            for resource, amount in amounts.items():
                value = inf if amount >= UNLIMITED else amount / unit_of_resource(resource)
                gauges[name].add_metric((*key, resource), value)
    yield from (*gauges.values(), pending, reclaimed)
    wrong = sum(each.wrong_quotas for each in partitions)
    yield GaugeMetricFamily("topostream_wrong_quotas", "Quotas that have been named in a warning", wrong)


def _amounts_of(team: TeamStatus) -> dict[str, QuotaAmounts]:
    limit = {name: amount for name, amount in team.limit.items() if not name.startswith(NON_PREEMPTIBLE)}
    return {
        "used": {name: team.used.get(name, 0) for name in (team.resource, *team.minimum, *limit)},
        "guarantee": {name: team.guarantee.get(name, 0) for name in (team.resource, *team.minimum)},
        "limit": limit,
        "borrowed": {team.resource: team.borrowed},
        "pending": {team.resource: team.waiting},
    }
