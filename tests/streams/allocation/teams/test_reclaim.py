"""A team takes back its guarantee, and nothing is evicted unless that starts its pod."""

import pytest

from streams.model.events import PodEnded
from tests.support.objects import GPU, MODEL, PERCENT, budget, changed, node, running, server
from tests.support.scenario import Cluster, placed, preempted
from tests.support.teams import NON_PREEMPTIBLE, gang_of, gpu_nodes, gpus_used, job, jobs, quota, reclaimed, started

HALVES = quota("a", 4, 8), quota("b", 4, 8)


def test_a_borrower_gives_way_whatever_its_priority_and_resumes_afterwards():
    cluster = Cluster(*gpu_nodes(1), *HALVES, *jobs("a", 4, 2, kind="Job", priority=100))

    lines = cluster.add(owner := job("b", "owner", 4))

    assert (len(reclaimed(lines)), lines[-1]) == (2, "b/owner waits: held room not yet free")
    assert cluster.decisions[-2].to_dict().items() >= {"type": "evict", "reason": "reclaim", "for": "b/owner"}.items()
    assert started(cluster.wait(30)) == ["b/owner"]
    assert cluster.wait(86_400) == []
    assert len(started(cluster.delete(owner))) == 2


def test_a_pod_that_would_leave_its_team_above_the_min_evicts_nobody():
    cluster = Cluster(*gpu_nodes(1), *HALVES, *jobs("a", 8))

    assert reclaimed(cluster.add(job("b", "greedy", 5))) == []
    assert len(reclaimed(cluster.add(*jobs("b", 6)))) == 4
    cluster.wait(600)
    assert gpus_used(cluster) == {"a": 4, "b": 4}


def test_the_last_victim_may_take_its_team_below_the_min():
    cluster = Cluster(*gpu_nodes(1), *HALVES, job("a", "whole", 8, kind="Job"))

    assert reclaimed(cluster.add(job("b", "x"))) == ["a/whole"]
    assert started(cluster.wait(3600)) == ["b/x"]


@pytest.mark.parametrize(("members", "victims"), [(2, 2), (3, 0)])
def test_a_borrowers_gang_goes_whole_and_once_or_not_at_all(members, victims):
    fixed = job("c", "fixed", 8, labels=NON_PREEMPTIBLE)
    cluster = Cluster(*gpu_nodes(3), quota("a", 0, 24), quota("b", 24, 24), fixed, *gang_of("a", "g", 2, kind="Job"))

    lines = cluster.add(*gang_of("b", "ours", members)) + cluster.wait(3600)

    assert (len(reclaimed(lines)), len(started(lines))) == (victims, victims)


def test_half_a_gpu_here_and_one_and_a_half_there_is_no_use_to_a_pod_of_two():
    def sharer(team, name, on, gpu, share):
        return running(name, on, gpus=[gpu], share=share, namespace=team)

    owned = sharer("c", "c1", "x", 0, 100), sharer("c", "c2", "x", 1, 50), sharer("c", "c3", "y", 0, 50)
    lent = sharer("a", "a1", "x", 1, 50), sharer("a", "a2", "y", 0, 50), sharer("a", "a3", "y", 1, 100)
    cluster = Cluster(*server("x", "gg"), *server("y", "gg"), quota("b", 2, 4), quota("c", 2, 4), *owned, *lent)

    assert reclaimed(cluster.add(job("b", "two", 2)) + cluster.wait(60)) == []
    assert len(reclaimed(cluster.add(job("b", "half", {PERCENT: 50})))) == 1


def test_victims_come_from_the_team_that_the_order_puts_last():
    teams = quota("a", 0, 8), quota("b", 0, 8), quota("c", 3, 8)
    cluster = Cluster(*gpu_nodes(1), *teams, *jobs("a", 3))
    cluster.add(*jobs("b", 5, priority=5, preemptionPolicy="Never"))

    assert cluster.add(job("b", "more"))[0].startswith("b/more waits")
    assert [name[0] for name in reclaimed(cluster.add(*jobs("c", 2)))] == ["b", "b"]


@pytest.mark.parametrize("parent", [None, "dept"])
def test_seven_of_eight_start_if_one_victim_never_ends_and_the_eighth_looks_again(parent):
    teams = quota("dept", 9, 9), quota("a", 0, 9, parent=parent), quota("b", 8, 8, parent=parent)
    cluster = Cluster(*gpu_nodes(9, 1), *teams[not parent :], *jobs("a", 9))
    engine = cluster.engine
    cluster.replay._carry_out = lambda *_: False  # No evicted pod ends by itself.

    assert len(reclaimed(cluster.add(*jobs("b", 8)))) == 8
    for uid in sorted(engine.state.victims)[1:]:
        engine.apply(PodEnded(uid, "deleted"))
    assert len(started(cluster.wait(30))) == 7
    (stuck,) = (each.pod for each in engine.state.victims.values() if each.pod.uid in engine.state.pods)
    cluster.modify(changed(job("a", stuck.name), "metadata.deletionTimestamp", "2026-01-01T00:00:32Z"))
    assert len(reclaimed(cluster.wait(400))) == 1


def test_a_sibling_gives_back_the_parents_quota_although_there_is_room():
    teams = quota("dept", 4, 4), quota("a", 2, 4, parent="dept"), quota("b", 2, 4, parent="dept")
    cluster = Cluster(*gpu_nodes(2), *teams, *jobs("a", 4, kind="Job"), *jobs("c", 4))

    assert [name[0] for name in reclaimed(cluster.add(job("b", "x", 2)))] == ["a", "a"]
    assert started(cluster.wait(3600)) == ["b/x"]


def test_a_parents_guarantee_protects_and_serves_its_children():
    teams = quota("x", 4, 8), quota("x1", 0, 8, parent="x"), quota("y", 4, 8), quota("y1", 0, 8, parent="y")
    cluster = Cluster(*gpu_nodes(1), *teams, *jobs("x1", 8))

    assert len(reclaimed(cluster.add(*jobs("y1", 8)) + cluster.wait(3600))) == 4


def test_guarantees_shrink_with_the_cluster_and_grow_again():
    cluster = Cluster(*gpu_nodes(1), quota("a", 12, 16), quota("b", 4, 16), *jobs("b", 16))

    assert len(reclaimed(cluster.add(*jobs("a", 12)))) == 6
    cluster.wait(30)
    cluster.add(*gpu_nodes(1, prefix="new"))
    assert gpus_used(cluster) == {"a": 12, "b": 4}


def test_a_guarantee_of_one_model_is_reclaimed_on_that_model():
    nodes = *gpu_nodes(1, 2, "a", labels={MODEL: "A100"}), *gpu_nodes(1, 2, "h", labels={MODEL: "H100"})
    cluster = Cluster(*nodes, quota("b", {"gpu.topostream/H100": 1}), *jobs("a", 4))

    assert len(reclaimed(cluster.add(*jobs("b", 2)))) == 1
    assert placed(cluster.wait(3600)) == {"b/j00": "h0"}


def test_a_young_job_is_reclaimed_only_once_it_has_had_its_minimum_running_time():
    cluster = Cluster(*gpu_nodes(1), *HALVES, job("a", "young", 8), teams={"min_runtime": "30m"})

    assert reclaimed(cluster.add(job("b", "x")) + cluster.wait(1798)) == []
    assert reclaimed(cluster.wait(2)) == ["a/young"]


def test_a_disruption_budget_weighs_before_the_order_of_teams():
    guard = changed(budget("guard", {"app": "web"}, maxUnavailable=0), "metadata.namespace", "a")
    cluster = Cluster(*gpu_nodes(1), quota("c", 1, 8), guard, *jobs("a", 7, labels={"app": "web"}), job("b", "only"))

    assert reclaimed(cluster.add(job("c", "x"))) == ["b/only"]


@pytest.mark.parametrize(
    ("victim", "owner", "policy"),
    [
        ({"labels": NON_PREEMPTIBLE}, {}, {}),
        ({"priority": 2_000_000_000}, {}, {}),
        ({}, {"preemptionPolicy": "Never"}, {}),
        ({}, {}, {"preemption": False}),
        ({}, {}, {"teams": {"reclaim": "never"}}),
    ],
)
def test_what_forbids_a_reclaim(victim, owner, policy):
    cluster = Cluster(*gpu_nodes(1), quota("b", 8, 8), job("a", "victim", 8, **victim), **policy)

    assert cluster.add(job("b", "x", **owner)) + cluster.wait(3600) == ["b/x waits: insufficient nvidia.com/gpu"]


def test_a_guarantee_of_gpus_evicts_no_pod_that_has_none():
    cluster = Cluster(*gpu_nodes(1), quota("b", 8, 8), job("web", "server", {"cpu": 64}), job("a", "borrower"))

    assert reclaimed(cluster.add(job("b", "x", {GPU: 1, "cpu": 1})) + cluster.wait(60)) == []


def test_a_team_that_begins_to_borrow_may_then_lose_a_pod_that_was_safe():
    on = [{"nodeSelector": {"kubernetes.io/hostname": name}} for name in ("n0", "n1")]
    cluster = Cluster(*gpu_nodes(2, 4), *HALVES, job("a", "first", 4, **on[0]))

    assert reclaimed(cluster.add(job("b", "x", 4, **on[0]))) == []
    assert reclaimed(cluster.add(job("a", "second", 4)) + cluster.wait(10)) == ["a/first"]


def test_a_priority_takes_another_teams_borrowed_gpus_and_no_more():
    cluster = Cluster(*gpu_nodes(1), quota("a", 6, 8), *jobs("a", 8))

    assert preempted(cluster.add(job("b", "three", 3, priority=9))) == []
    assert len(preempted(cluster.add(job("b", "two", 2, priority=9)))) == 2
    assert len(preempted(cluster.add(job("a", "own", 3, priority=5)))) == 3


def test_no_priority_takes_over_the_room_that_was_reclaimed():
    cluster = Cluster(
        *gpu_nodes(1),
        quota("b", 8, 8),
        job("a", "victim", 8),
    )
    cluster.add(job("b", "owner", 8))
    cluster.add(job("a", "urgent", 8, priority=9))

    assert started(cluster.wait(3600)) == ["b/owner"]


@pytest.mark.parametrize(("mode", "used"), [("guarantee", {"a": 7, "b": 1}), ("fairShare", {"a": 4, "b": 4})])
def test_pods_are_evicted_for_a_fair_share_only_if_the_policy_says_so(mode, used):
    cluster = Cluster(
        *gpu_nodes(1), quota("a", 1, 8), quota("b", 1, 8), *jobs("a", 8, kind="Job"), teams={"reclaim": mode}
    )
    cluster.add(*jobs("b", 8, kind="Job"))
    cluster.wait(3600)

    assert gpus_used(cluster) == used
    assert reclaimed(cluster.wait(7 * 86_400)) == []


def test_a_guarantee_of_mig_slices_is_reclaimed():
    mig = "nvidia.com/mig-1g.10gb"
    teams = quota("a", {mig: 3}), quota("b", {mig: 4})
    cluster = Cluster(node(room={mig: 7}), *teams, *jobs("b", 7, {mig: 1}, kind="Job"))

    assert len(reclaimed(cluster.add(*jobs("a", 4, {mig: 1})))) == 3
    assert len(started(cluster.wait(600))) == 3


def test_a_victim_that_leaves_its_team_the_guarantee_goes_before_a_lower_priority():
    cluster = Cluster(*gpu_nodes(2), quota("a", 8, 16), quota("b", 8, 16), *gang_of("b", "g", 2, 4))
    cluster.add(job("b", "small", priority=100))

    assert reclaimed(cluster.add(job("a", "p", 8))) == ["b/small"]
