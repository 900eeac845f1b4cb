"""A guarantee that is not lent keeps nobody waiting beyond what it keeps idle."""

from tests.support.objects import GPU
from tests.support.scenario import Cluster
from tests.support.teams import NON_PREEMPTIBLE, gpu_nodes, job, jobs, quota, reclaimed, started


def test_a_pod_starts_once_a_nomination_has_taken_up_the_idle_guarantee():
    borrowers = job("b", "two", 2, nodeName="n0"), job("b", "one", 1, nodeName="n1")
    cluster = Cluster(*gpu_nodes(2, 3), quota("a", 3, lends=False), *borrowers, job("c", "x"))
    assert cluster.opening == ["c/x waits: room kept for a team that does not lend"]

    lines = cluster.add(job("a", "owner", 3))

    assert (len(reclaimed(lines)), started(lines)) == (1, ["c/x"])


def test_a_reclaim_passes_over_a_victim_whose_room_would_be_kept_idle():
    kept = quota("a", {GPU: "1500m"}, lends=False, weight=1)
    cluster = Cluster(*gpu_nodes(1, 4), kept, quota("b", 1, weight=100), quota("c", 1), *jobs("a", 2), *jobs("b", 2))

    (victim,) = reclaimed(cluster.add(job("c", "owner")))

    assert (victim[0], started(cluster.wait(30))) == ("b", ["c/owner"])


def test_nobody_borrows_what_a_reclaims_victim_will_leave_idle():
    other = job("c", "other", 4, nodeName="n1", labels=NON_PREEMPTIBLE)
    quotas = quota("a", 2, lends=False), quota("b", 4)
    cluster = Cluster(*gpu_nodes(2, 4), *gpu_nodes(1, 2, "small"), *quotas, job("a", "big", 4, nodeName="n0"), other)
    assert reclaimed(cluster.add(job("b", "owner", 4))) == ["a/big"]

    assert cluster.add(job("c", "x", 2)) == ["c/x waits: room kept for a team that does not lend"]
    assert started(cluster.wait(30)) == ["b/owner"]
