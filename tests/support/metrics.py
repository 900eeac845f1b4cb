"""A worker's metrics, with a sample in each."""

from connectors.topics.messages import DEAD_LETTERS, Outgoing
from streams.agents.metrics import ACTIVE, Metrics, figures_for_metrics
from streams.steps.team_reporter import INTERVAL, TeamReporter
from tests.support.objects import server
from tests.support.scenario import Cluster
from tests.support.teams import quota


def every_metric():
    found, badly_planned = Metrics(), {"node.koordinator.sh/secondary-device-well-planned": "false"}
    engine, teams = Cluster(*server("a", "gG", labels=badly_planned), quota("team", 1, 2)).engine, TeamReporter(0, {})
    teams.step(engine, [], INTERVAL)
    found.status.engines[0] = figures_for_metrics(engine, teams.figures)
    found.status.set_role("binder", ACTIVE)
    found.status.lags["binder"] = lambda: {"decisions": 0}
    found.note_dead_letters([Outgoing(DEAD_LETTERS, None, b'{"topic": "pods", "offset": 0, "cause": ""}')])
    return list(found.registry.collect())
