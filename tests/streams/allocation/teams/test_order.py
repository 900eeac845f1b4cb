"""Who goes first: teams below their guarantee, and then the one that has borrowed least for its weight."""

import pytest

from streams.allocation import fair_shares_by_team, in_fair_order, team_statuses
from streams.model.quota_resources import ONE_GPU
from tests.support.objects import GPU, labelled, node
from tests.support.scenario import Cluster, preempted
from tests.support.teams import gpu_nodes, gpus_used, job, jobs, quota, reclaimed, started

FAIR = {"fair_share": True}


@pytest.mark.parametrize(("teams", "first"), [({}, "a/j08"), (FAIR, "b/single")])
@pytest.mark.parametrize("waited", [1, 3600])
def test_a_single_pod_need_not_queue_behind_another_teams_sweep(teams, first, waited):
    sweep = jobs("a", 40)
    cluster = Cluster(*gpu_nodes(1), *sweep, teams=teams)
    cluster.wait(waited)
    cluster.add(job("b", "single"))

    assert in_fair_order(cluster.engine.state)[0].pod.full_name == first
    assert started(cluster.delete(sweep[0])) == [first]


def test_within_a_team_it_is_priority_and_then_age():
    cluster = Cluster(quota("a", 0, 8), job("a", "old"))
    cluster.add(job("a", "new"), job("a", "urgent", priority=1))

    assert started(cluster.add(*gpu_nodes(1))) == ["a/urgent", "a/old", "a/new"]


def test_a_pod_within_its_guarantee_goes_before_one_that_would_borrow():
    cluster = Cluster(quota("a", 2, 8), quota("b", 6, 8), job("a", "large", 8))
    cluster.add(job("b", "small", 4))

    assert started(cluster.add(*gpu_nodes(1))) == ["b/small"]


def test_ten_equal_borrowers_use_all_three_spare_gpus():
    names = [f"t{index}" for index in range(10)]
    pods = [each for name in names for each in jobs(name, 3)]
    cluster = Cluster(*gpu_nodes(13, 1), *(quota(name, 1, 13) for name in names), *pods)

    assert sorted(gpus_used(cluster).values()) == [1] * 7 + [2] * 3


def test_departments_share_before_their_teams_do():
    teams = [quota(name, 0, 12, parent=name[0] if name[1:] else None) for name in ("x", "y", "x1", "x2", "x3", "y1")]
    cluster = Cluster(*gpu_nodes(3, 4), *teams, *(each for name in ("x1", "x2", "x3", "y1") for each in jobs(name, 12)))

    assert gpus_used(cluster) == {"x": 6, "x1": 2, "x2": 2, "x3": 2, "y": 6, "y1": 6}


def next_after_a_pause(hours, **teams):
    """Team a has had the node for a day. After a pause, both teams ask for it, and a asks first."""
    cluster = Cluster(*gpu_nodes(1), earlier := job("a", "earlier", 8), teams=FAIR | teams)
    cluster.wait(86_400)
    cluster.delete(earlier)
    cluster.wait(3600 * hours)
    return started(cluster.add(job("a", "next", 8), job("b", "next", 8)))


def test_past_use_counts_and_fades():
    assert next_after_a_pause(1) == ["b/next"]
    assert next_after_a_pause(24 * 30) == ["a/next"]
    assert next_after_a_pause(1, half_life="0s") == ["a/next"]


def test_past_use_halves_with_each_half_life():
    cluster = Cluster(*gpu_nodes(1), quota("a", 2, 8), first := job("a", "first", 8))
    cluster.wait(86_399)
    cluster.delete(first)

    def past():
        return next(each.past_borrowed for each in team_statuses(cluster.engine.state)) / ONE_GPU

    assert past() == pytest.approx(3, abs=0.001)
    cluster.wait(86_399)
    cluster.add(job("b", "tick", {"cpu": 1}))
    assert past() == pytest.approx(1.5, abs=0.001)


def test_a_priority_does_not_undo_the_order():
    first = job("a", "first", 4, priority=9)
    cluster = Cluster(*gpu_nodes(1), first, job("a", "second", 4, priority=9), teams=FAIR)
    cluster.add(job("a", "third", 4, priority=9), job("b", "modest", 4))

    lines = cluster.delete(first)

    assert (started(lines), preempted(lines)) == (["b/modest"], [])


def test_quotas_apply_only_in_their_pool():
    nodes = [labelled(name, name) | {"status": node(room={GPU: 2})["status"]} for name in ("red", "blue")]
    cluster = Cluster(*nodes, quota("a", 0, 1, labels={"pool": "red"}), pool_label="pool")

    assert len(started(cluster.add(*jobs("a", 2, nodeSelector={"pool": "red"})))) == 1
    in_blue = [
        *jobs("a", 2, prefix="blue", nodeSelector={"pool": "blue"}),
        job("b", "x", nodeSelector={"pool": "blue"}),
    ]
    assert started(cluster.add(*in_blue)) == ["a/blue00", "a/blue01"]


def shares(cluster, names, unit):
    found = fair_shares_by_team(cluster.engine.state)
    return [found["default", name] / unit for name in names]


@pytest.mark.parametrize(
    ("last_weight", "runtimes", "used"), [(80, [5, 20, 35, 40], [5, 20, 35, 40]), (0, [5, 20, 40, 15], [5, 20, 40, 35])]
)
def test_koordinators_first_example(last_weight, runtimes, used):
    """A team with no weight is owed only its min. It still gets the GPUs that would otherwise be idle."""
    rows = list(zip("abcd", (10, 15, 20, 15), (5, 20, 40, 70), (40, 60, 50, last_weight), strict=True))
    teams = [quota(name, least, 100, weight={GPU: weight, "cpu": 1}) for name, least, _, weight in rows]
    cluster = Cluster(*gpu_nodes(25, 4), *teams, *(each for name, _, asked, _ in rows for each in jobs(name, asked)))

    assert shares(cluster, "abcd", ONE_GPU) == runtimes
    assert list(gpus_used(cluster).values()) == used


@pytest.mark.parametrize(
    ("cpus", "asking", "guarantee", "runtimes"),
    [
        (200, "abc", 66_666, [66.667, 66.667, 66.666]),
        (200, "ac", 66_666, [100, 0, 100]),
        (600, "abc", 100_000, [200] * 3),
    ],
)
def test_koordinators_second_example(cpus, asking, guarantee, runtimes):
    teams = [
        quota("p", {"cpu": 300}, {"cpu": 1000}),
        *(quota(name, {"cpu": 100}, {"cpu": 1000}, parent="p") for name in "abc"),
    ]
    pods = [each for name in asking for each in jobs(name, 50, {"cpu": 4})]
    cluster = Cluster(node(room={"cpu": cpus, "pods": 500}), *teams, *pods)

    children = team_statuses(cluster.engine.state)[1:]
    assert shares(cluster, "abc", 1000) == runtimes
    assert [each.guarantee["cpu"] for each in children] == [guarantee] * 3
    assert [each.used["cpu"] / 1000 for each in children] == pytest.approx(runtimes, abs=4)


def test_a_priority_still_evicts_a_pod_that_only_filled_a_gap():
    peer = job("c", "peer", 6, priority=9)
    cluster = Cluster(*gpu_nodes(1), peer, teams=FAIR)
    cluster.add(job("a", "large", 8, priority=9))
    cluster.add(job("b", "filler", 2))

    assert preempted(cluster.delete(peer)) == ["b/filler"]


@pytest.mark.parametrize(("allowed", "victim"), [(True, "b/lowest"), (False, "a/low")])
def test_priorities_can_be_kept_within_each_team(allowed, victim):
    running = job("a", "low", 4, priority=1), job("b", "lowest", 4)
    cluster = Cluster(*gpu_nodes(1), *running, teams=FAIR | {"preempt_other_teams": allowed})

    assert preempted(cluster.add(job("a", "high", 4, priority=9))) == [victim]


def test_a_guarantee_takes_no_pod_past_a_higher_priority_of_its_own_team():
    cluster = Cluster(quota("a", 2, 8), job("a", "small", 2), job("a", "urgent", 8, priority=9))
    assert [each.pod.name for each in in_fair_order(cluster.engine.state)] == ["urgent", "small"]

    lines = cluster.add(*gpu_nodes(1))

    assert (started(lines), preempted(lines)) == (["a/urgent"], [])


def test_the_guarantee_counts_again_once_the_higher_priority_has_started():
    cluster = Cluster(quota("a", 6, 8), quota("b", 2, 8), job("b", "large", 7))
    cluster.add(job("a", "urgent", 1, priority=9), job("a", "next", 2))

    assert started(cluster.add(*gpu_nodes(1))) == ["a/urgent", "a/next"]


def test_a_pod_that_reclaimed_is_not_evicted_at_once_by_its_own_team():
    borrower = job("b", "borrower", 8, priority=9)
    cluster = Cluster(*gpu_nodes(1), quota("a", 2, 8), quota("b", 0, 8), borrower)
    cluster.add(job("a", "urgent", 8, priority=5))
    assert reclaimed(cluster.add(job("a", "small", 2))) == ["b/borrower"]

    lines = cluster.delete(borrower) + cluster.wait(60)

    assert len(started(lines)) == 1
    assert preempted(lines) == []
