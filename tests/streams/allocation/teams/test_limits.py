"""A team gets no more than its max, and nothing else keeps it from free room but a min that is not lent."""

import pytest

from tests.support.objects import CORE, GPU, MEMORY, MIG, MODEL, PERCENT, RATIO, changed, node, running, server
from tests.support.scenario import Cluster, placed, preempted
from tests.support.teams import NON_PREEMPTIBLE, QUOTA, gang_of, gpu_nodes, gpus_used, job, jobs, quota, started

A100 = "gpu.topostream/A100"


def test_a_team_borrows_up_to_its_limit():
    cluster = Cluster(*gpu_nodes(1), quota("a", 2, 5), quota("b", 6, 8))

    lines = cluster.add(*jobs("a", 7))

    assert len(started(lines)) == 5
    assert lines[5:] == ["a/j05 waits: team limit reached: a", "a/j06 waits: team limit reached: a"]
    assert cluster.last.message == "The pod asks for 1 GPU, but its team a has 0 GPUs left of its limit of 5 GPUs."
    assert cluster.last.reason == "over-quota"


def test_the_next_pod_starts_when_one_ends_or_the_limit_is_raised_or_the_quota_is_deleted():
    pods = jobs("a", 5)
    cluster = Cluster(*gpu_nodes(1), quota("a", 0, 1), *pods)

    assert started(cluster.delete(pods[0])) == ["a/j01"]
    assert started(cluster.modify(quota("a", 0, 2))) == ["a/j02"]
    assert started(cluster.delete(quota("a"))) == ["a/j03", "a/j04"]


def test_a_waiting_pod_uses_no_quota_and_holds_up_no_smaller_one():
    cluster = Cluster(*gpu_nodes(1), quota("a", 0, 4), job("a", "nowhere", 4, nodeSelector={"no": "node"}))

    assert started(cluster.add(job("a", "huge", 8), job("a", "small", 4))) == ["a/small"]
    assert "its team a has a limit of 4 GPUs" in cluster.decisions[-2].message


def test_only_the_resources_that_a_pod_requests_are_checked():
    cluster = Cluster(*server(), running("old", gpus=[0, 1], namespace="a"), quota("a", 0, {GPU: 1, "cpu": 2}))

    assert started(cluster.add(job("a", "cpu", {"cpu": 2}), job("a", "gpu"), job("a", "more", {"cpu": 1}))) == ["a/cpu"]


@pytest.mark.parametrize("limit", [{GPU: 2}, {PERCENT: 200}, {RATIO: 200, CORE: 200, GPU: 2}, {"amd.com/gpu": 2}])
@pytest.mark.parametrize(
    ("asked", "fit"), [({GPU: 1}, 2), ({PERCENT: 50}, 4), ({RATIO: 25, CORE: 50}, 8), ({MEMORY: "40Gi"}, 4)]
)
def test_every_way_of_asking_counts_in_gpus(limit, asked, fit):
    cluster = Cluster(*server(), quota("a", 0, limit))

    assert len(started(cluster.add(*jobs("a", 10, asked)))) == fit
    assert gpus_used(cluster) == {"a": 2}


def test_slices_count_as_their_part_of_a_card():
    sliced = node("sliced", room={GPU: 8}, labels={"nvidia.com/gpu.count": "2", "nvidia.com/gpu.replicas": "4"})

    assert len(started(Cluster(sliced, quota("a", 0, 1)).add(*jobs("a", 8)))) == 4
    assert len(started(Cluster(node(room={MIG: 14}), quota("a", 0, 1)).add(*jobs("a", 14, {MIG: 1})))) == 7


def test_a_limit_on_a_model_sends_pods_to_the_others():
    nodes = *gpu_nodes(1, 4, "a", labels={MODEL: "A100"}), *gpu_nodes(1, 2, "h", labels={MODEL: "H100"})
    cluster = Cluster(*nodes, quota("a", 0, {A100: 1}))

    assert sorted(placed(cluster.add(*jobs("a", 5))).values()) == ["a0", "h0", "h0"]
    assert cluster.last.rejections == {"team limit reached: a": 1, "insufficient nvidia.com/gpu": 1}
    cluster.add(job("a", "choosy", nodeSelector={MODEL: "A100"}))
    assert (cluster.last.reason, cluster.last.message.endswith("limit of 1 A100 GPU.")) == ("over-quota", True)


def test_a_parent_limits_its_children_together():
    teams = quota("dept", 0, 3), quota("a", 0, 8, parent="dept"), quota("b", 0, 8, parent="dept")
    cluster = Cluster(*gpu_nodes(1), *teams, *(pods := jobs("a", 3)))

    assert cluster.add(job("b", "x")) == ["b/x waits: team limit reached: dept"]
    assert started(cluster.delete(pods[0])) == ["b/x"]


def test_a_gang_starts_whole_within_the_limit_or_not_at_all():
    cluster = Cluster(*gpu_nodes(4), quota("a", 0, 24), first := job("a", "first", 1))

    assert started(cluster.add(*gang_of("a", "g", 3))) == []
    assert cluster.last.message.startswith("The gang a/g asks for 24 GPUs, but its team a has 23 GPUs left")
    assert len(started(cluster.delete(first))) == 3


def test_an_elastic_gang_grows_only_to_the_limit():
    assert len(started(Cluster(*gpu_nodes(4), quota("a", 0, 24)).add(*gang_of("a", "g", 4, minimum=2)))) == 3


def test_a_guarantee_that_is_not_lent_stays_idle():
    cluster = Cluster(*gpu_nodes(1), quota("a", 0, 8), quota("b", 3, 8, lends=False))

    assert len(started(cluster.add(*jobs("a", 8)))) == 5
    assert (
        cluster.last.message == "The pod asks for 1 GPU, but the pool has 3 GPUs left, and 3 GPUs must stay idle for b."
    )
    assert cluster.last.reason is None, "a new node would help"
    assert len(started(cluster.add(*jobs("b", 3)))) == 3
    assert len(started(cluster.add(node("new", room={GPU: 2})))) == 2


def test_what_a_child_does_not_lend_is_kept_within_its_parent_too():
    teams = quota("dept", 4, 4), quota("a", 1, 4, parent="dept"), quota("b", 3, 4, parent="dept", lends=False)
    cluster = Cluster(*gpu_nodes(1), *teams, *jobs("a", 4), *jobs("c", 8))

    assert gpus_used(cluster) == {"a": 1, "dept": 1, "c": 4}


def test_non_preemptible_pods_must_fit_the_min():
    cluster = Cluster(*gpu_nodes(1), quota("a", 2, 8))

    lines = cluster.add(*jobs("a", 3, labels=NON_PREEMPTIBLE), job("a", "x"))

    assert started(lines) == ["a/j00", "a/j01", "a/x"]
    assert "a/j02 waits: non-preemptible pod beyond its team's guarantee: a" in lines


def test_a_team_at_its_limit_preempts_its_own_pods_wherever_they_run():
    low = [job("a", f"low{index}", 2, nodeSelector={"kubernetes.io/hostname": f"n{index}"}) for index in range(2)]
    cluster = Cluster(*gpu_nodes(3), quota("a", 0, 4), *low, job("b", "other", 2))

    assert preempted(cluster.add(job("a", "high", 4, priority=5))) == ["a/low0", "a/low1"]
    assert cluster.add(job("a", "late", 1)) == ["a/late waits: team limit reached: a"]
    assert started(cluster.wait(30)) == ["a/high"]


def test_a_pod_that_is_relabelled_frees_its_old_teams_quota():
    first = job("a", "first")
    cluster = Cluster(*gpu_nodes(1), quota("a", 0, 1), quota("b", 0, 1), first, job("a", "second"))

    assert started(cluster.modify(changed(first, "metadata.labels", {QUOTA + "name": "b"}))) == ["a/second"]


def overtaken_for(minutes, **policy):
    """A small job ends and another comes every five minutes, until the large one starts."""
    small = jobs("a", 4)
    cluster = Cluster(*gpu_nodes(2), quota("a", 0, 4), *small, job("a", "large", 4), **policy)
    for step in range(minutes // 5):
        lines = cluster.wait(300) + cluster.add(new := job("a", f"new{step}"))
        small.append(new)
        if "a/large" in started(lines + cluster.delete(small.pop(0))):
            return 5 * step + 5
    return None


def test_quota_is_held_for_a_large_job_that_small_ones_keep_overtaking():
    assert overtaken_for(120) == 25
    assert overtaken_for(120, hold_after=None) is None


def test_held_quota_costs_other_teams_nothing_and_lapses_behind_a_pod_that_never_ends():
    cluster = Cluster(*gpu_nodes(1), quota("a", 0, 4), job("a", "endless"), job("a", "large", 4))
    cluster.wait(600)

    assert cluster.add(job("a", "small")) == ["a/small waits: quota held for a larger pod: a"]
    assert len(started(cluster.add(*jobs("b", 6)))) == 6
    assert started(cluster.wait(6000)) == []
    assert started(cluster.wait(1200)) == ["a/small"]


@pytest.mark.parametrize(
    ("blocker", "large"),
    [
        (job("a", "service", kind="ReplicaSet"), job("a", "large", 4)),
        (job("a", "ends"), job("a", "large", 4, nodeSelector={"no": "node"})),
        (job("a", "ends"), job("a", "large", 5)),
    ],
)
def test_no_quota_is_held_for_a_pod_that_would_never_start(blocker, large):
    cluster = Cluster(*gpu_nodes(1), quota("a", 0, 4), blocker)
    cluster.add(large)
    cluster.wait(1800)

    assert started(cluster.add(job("a", "small"))) == ["a/small"]


@pytest.mark.parametrize(("percent", "hours", "is_held"), [(4, 1, False), (4, 48, True), (100, 1, True)])
def test_a_team_whose_held_quota_stood_idle_gets_no_new_hold_for_a_while(percent, hours, is_held):
    slow, large, small = job("a", "slow"), job("a", "large", 8), job("a", "small")
    cluster = Cluster(*gpu_nodes(2), quota("a", 0, 8), slow, hold_budget_percent=percent)
    cluster.add(large)
    cluster.wait(600)
    cluster.add(small)
    cluster.wait(6000)
    assert started(cluster.delete(slow) + cluster.delete(large)) == ["a/large", "a/small"]

    cluster.wait(3600 * hours)
    cluster.add(job("a", "second", 8))
    cluster.wait(1200)

    assert started(cluster.add(job("a", "late"))) == ([] if is_held else ["a/late"])
