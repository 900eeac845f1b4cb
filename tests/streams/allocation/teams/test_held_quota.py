"""How room that is held for a pod counts against limits and guarantees."""

from tests.support.objects import changed
from tests.support.scenario import Cluster, preempted
from tests.support.teams import NON_PREEMPTIBLE, gpu_nodes, job, quota, reclaimed, started


def test_a_new_pod_does_not_take_a_reclaimers_quota_because_another_pod_is_leaving():
    old = job("a", "old", 2, nodeName="small0")
    leaving = changed(old, "metadata.deletionTimestamp", "2026-01-01T01:00:00Z")
    cluster = Cluster(*gpu_nodes(1, 4), *gpu_nodes(2, 2, "small"), quota("a", 4, 6), job("b", "lent", 4), leaving)
    assert reclaimed(cluster.add(job("a", "owner", 4))) == ["b/lent"]

    assert cluster.add(job("a", "extra", 2)) == ["a/extra waits: team limit reached: a"]
    assert started(cluster.wait(30)) == ["a/owner"]
    assert started(cluster.delete(old)) == ["a/extra"]


def test_a_hold_against_starvation_does_not_lend_its_teams_guarantee():
    in_the_way = job("b", "fixed", 1, nodeName="n1", labels=NON_PREEMPTIBLE)
    own = job("a", "first", 4, nodeName="n0"), job("a", "second", 4)
    cluster = Cluster(*gpu_nodes(2, 4), *gpu_nodes(1, 2, "small"), quota("a", 8, lends=False), in_the_way, *own)
    cluster.wait(601)

    assert cluster.add(job("b", "two", 2)) == ["b/two waits: room kept for a team that does not lend"]
    assert started(cluster.add(job("b", "one"))) == ["b/one"]


def test_another_teams_hold_against_starvation_takes_no_room_from_the_pool_beside_its_own():
    quotas = quota("a", 1, lends=False), quota("b"), quota("c")
    pods = job("b", "first", 3, nodeName="n0"), job("b", "second", 4)
    cluster = Cluster(*gpu_nodes(1, 4), *gpu_nodes(2, 2, "small"), *quotas, *pods)
    cluster.wait(601)

    assert started(cluster.add(job("c", "x", 2))) == ["c/x"]


def test_a_reclaimer_does_not_lose_its_room_to_a_later_preemption_on_its_node():
    cluster = Cluster(*gpu_nodes(1, 4), quota("a", 3), job("b", "lent", 2), job("a", "low", 2, priority=1))
    assert reclaimed(cluster.add(job("a", "owner", priority=1))) == ["b/lent"]
    cluster.wait(10)
    assert preempted(cluster.add(job("a", "urgent", 3, priority=9))) == ["a/low"]

    assert started(cluster.wait(20)) == ["a/owner"]
    assert started(cluster.wait(20)) == ["a/urgent"]


def test_a_priority_does_not_take_over_the_room_that_a_team_has_made_within_its_guarantee():
    """The victim would take the room back from that borrower, and be preempted again, for ever."""
    cluster = Cluster(*gpu_nodes(1, 2), quota("a", 1), job("a", "low", kind="Job"))
    assert preempted(cluster.add(job("a", "mid", 2, priority=5))) == ["a/low"]

    lines = cluster.add(job("b", "high", 2, priority=9)) + cluster.wait(3600)

    assert (started(lines), preempted(lines)) == (["a/mid"], [])


def test_a_pod_that_evicts_for_quota_beside_a_hold_against_starvation_waits_for_its_victim():
    pods = job("b", "fixed", nodeName="n0"), job("a", "low", nodeName="small0"), job("a", "big", 4, priority=5)
    never = changed(pods[2], "spec.preemptionPolicy", "Never")
    cluster = Cluster(*gpu_nodes(1, 4), *gpu_nodes(1, 2, "small"), quota("a", 0, 5), *pods[:2], never)
    cluster.wait(601)

    lines = cluster.add(job("a", "urgent", priority=5, nodeSelector={"kubernetes.io/hostname": "small0"}))

    assert (preempted(lines), started(lines), started(cluster.wait(30))) == (["a/low"], [], ["a/urgent"])
