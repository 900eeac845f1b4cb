"""A live page makes forecasts for only a part of the time."""

from tests.support.scenario import Cluster
from tests.support.teams import gpu_nodes
from tests.support.timed import HOUR, timed
from topostream.web import paced_forecast


def test_a_slow_forecast_serves_all_questions_for_nine_times_as_long(monkeypatch):
    clock = iter((0, 0, 2, 2, 19, 21, 23, 23))
    monkeypatch.setattr(paced_forecast, "monotonic", lambda: next(clock))
    cluster, paced = Cluster(*gpu_nodes(1, 1), timed("a", 1, HOUR), timed("b", 1, HOUR)), paced_forecast.PacedForecast()

    def reasons():
        return [each.unknown for each in paced([cluster.engine], cluster.now, ["uid-b", "uid-c"]).values()]

    reasons()
    cluster.add(timed("c"))

    assert [reasons(), reasons()] == [[None, "too-new"], [None, None]]
