"""Pods that arrive together are tried in the fair order too."""

from tests.support.scenario import Cluster
from tests.support.teams import gpu_nodes, job, quota, started


def test_a_guaranteed_pod_goes_before_an_equal_one_whose_team_has_another_parent():
    cluster = Cluster(*gpu_nodes(1, 1), quota("p", 1), quota("a", 1, parent="p"), teams={"reclaim": "never"})

    assert started(cluster.add(job("bare", "x"), job("a", "y"))) == ["a/y"]
