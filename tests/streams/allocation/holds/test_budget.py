"""Held room has a price and a limit."""

from math import inf
from random import Random

import pytest

from tests.support.jobs import HOST, fabric, gang
from tests.support.objects import GPU, asking, pod, pooled, replica, running, server
from tests.support.scenario import Cluster, held, placed, preempted, record_at

HOUR = 3600
SERVICE, BIG = running("service", gpus=[0]), pod("big", {GPU: 4})


def small(count, prefix="s"):
    return [pod(f"{prefix}{number}", {GPU: 1}) for number in range(count)]


def stuck(**policy):
    """Three GPUs are idle for big's sake, and three small pods want them."""
    cluster = Cluster(*server("a", "gggg"), SERVICE, BIG, **policy)
    cluster.wait(600)
    assert not placed(cluster.add(*small(3)))
    return cluster


def messages_to(name, cluster):
    return [each.message for each in cluster.decisions if each.pod == f"default/{name}" and each.message]


def test_a_hold_lapses_when_its_budget_is_spent_and_says_so():
    cluster = stuck()

    # The bucket has 8 GPU-hours, and loses 3 GPUs less the 0.16 that it earns.
    assert not placed(cluster.wait(int(2.7 * HOUR)))
    assert len(placed(cluster.wait(int(0.2 * HOUR)))) == 3
    assert "its hold has lapsed" in messages_to("big", cluster)[-1]
    assert "default/service" in messages_to("big", cluster)[-1]


def test_room_that_nobody_else_wants_is_held_for_nothing():
    cluster = Cluster(*server("a", "gggg"), SERVICE, BIG, pod("picky", {GPU: 1}, nodeSelector={"disk": "ssd"}))
    cluster.wait(20 * HOUR)

    assert held(cluster) == {"big": "a"}
    assert cluster.engine.next_timer is None


def test_pods_without_gpus_are_not_kept_out_for_ever_either():
    cluster = Cluster(*server("a", "g"), running("service", more={"cpu": 1}), pod("big", {"cpu": 64}))
    cluster.wait(600)

    assert not placed(cluster.add(pod("small", {"cpu": 32})))
    assert placed(cluster.wait(6 * HOUR)) == {"small": "a"}


def test_a_hold_on_a_whole_pool_does_not_keep_one_small_pod_out_for_long():
    cluster = Cluster(*fabric("abcdefghij", "gggg"), SERVICE, *gang("whole", 10, {GPU: 4}))
    cluster.wait(600)

    assert placed(cluster.add(*small(1)) + cluster.wait(HOUR))


def test_holds_that_keep_a_gang_out_only_together_are_charged():
    pods = SERVICE, running("other", "b", gpus=[0]), BIG, pod("next", {GPU: 4})
    cluster = Cluster(*fabric("ab", "gggg"), *pods)
    cluster.wait(4 * HOUR)
    assert len(held(cluster)) == 2

    assert len(placed(cluster.add(*gang("wide", 2, {GPU: 3})) + cluster.wait(12 * HOUR))) == 2


def test_a_hold_that_keeps_a_pod_from_preempting_is_charged():
    pods = running("service", gpus=[0], priority=9), running("low", gpus=[1, 2, 3])
    cluster = Cluster(*server("a", "gggg"), *pods, pod("big", {GPU: 4}, priority=9))
    cluster.wait(600)

    assert not preempted(cluster.add(pod("middle", {GPU: 1}, priority=5)))
    assert preempted(cluster.wait(12 * HOUR)) == ["low"]


def test_one_pods_overdraft_does_not_deny_the_next_its_hold():
    cluster = stuck()
    cluster.wait(3 * HOUR)
    cluster.delete(SERVICE, *small(2))
    cluster.add(*small(3, "t"))
    cluster.wait(5 * HOUR)
    assert "big" in placed(cluster.delete(small(3)[2]))
    budget = cluster.engine.state.hold_budgets["default"]
    assert budget.spent > 2 * budget.size

    cluster.delete(BIG)
    cluster.add(pod("next", {GPU: 4}))
    cluster.wait(600)
    assert held(cluster) == {"next": "a"}


def test_a_hold_that_costs_nothing_outlasts_the_lapse_of_another():
    pods = SERVICE, running("other", "b", gpus=[0]), BIG, pod("next", {GPU: 4})
    cluster = Cluster(*fabric("ab", "gggg"), *pods)
    cluster.wait(4 * HOUR)
    cluster.add(pod("picky", {GPU: 1}, nodeSelector={HOST: "a"}))
    cluster.wait(12 * HOUR)

    assert held(cluster) == {"next": "b"}


def test_an_overcommitted_gpu_does_not_hide_one_that_is_held_idle():
    cluster = Cluster(*server("a", "gg"), SERVICE, running("twice", gpus=[0]), pod("big", {GPU: 2}))
    cluster.wait(600)

    assert placed(cluster.add(*small(1)) + cluster.wait(6 * HOUR))


def test_a_budget_of_the_whole_pool_is_never_spent():
    assert not placed(stuck(hold_budget_percent=100).wait(20 * HOUR))


def test_one_node_of_a_large_pool_may_stay_held():
    others = [running(f"on-{name}", name, gpus=range(4)) for name in "bcdefghijklmnopqrstuvwxyz"]
    cluster = Cluster(*fabric("abcdefghijklmnopqrstuvwxyz", "gggg"), SERVICE, *others, BIG)
    cluster.wait(600)
    cluster.add(*small(3))

    assert not placed(cluster.wait(20 * HOUR))


def test_a_large_pool_does_not_pay_for_a_small_one():
    large = [item for number in range(50) for item in pooled(f"n{number}", "large", "gggg")]
    cluster = Cluster(*large, *pooled("a", "small", "gggg"), SERVICE, asking("big", "small", 4), pool_label="pool")
    cluster.wait(600)
    cluster.add(*(asking(f"s{number}", "small") for number in range(3)))

    assert len(placed(cluster.wait(3 * HOUR))) == 3


def test_no_hold_goes_behind_a_pod_that_has_outlasted_one():
    cluster = stuck()
    cluster.add(pod("twin", {GPU: 4}))
    cluster.wait(18 * HOUR)
    cluster.delete(*small(3))

    assert held(cluster) == {}


def test_the_hold_returns_when_the_pods_in_its_way_have_ended():
    cluster = stuck()
    cluster.wait(3 * HOUR)
    cluster.delete(SERVICE)

    assert held(cluster) == {"big": "a"}
    assert "room is held for it on a" in messages_to("big", cluster)[-1]
    assert not placed(cluster.add(*small(4, "t")))
    assert placed(cluster.delete(*small(3))) == {"big": "a"}


def test_a_lapsed_hold_tries_other_room_once_the_bucket_has_filled_a_little():
    jobs = [running(f"job{minor}", "b", gpus=[minor]) for minor in range(4)]
    cluster = Cluster(*fabric("ab", "gggg"), SERVICE, *jobs, BIG)
    cluster.wait(600)
    cluster.add(*small(3))
    cluster.wait(4 * HOUR)
    assert held(cluster) == {}

    cluster.wait(3 * HOUR)
    assert held(cluster) == {"big": "b"}


def test_room_behind_a_service_is_the_last_choice():
    pods = replica("web", "a", gpus=[0]), replica("job", "b", gpus=[0, 1, 2], kind="Job")
    cluster = Cluster(*fabric("ab", "gggg"), *pods, BIG)
    cluster.wait(600)

    assert held(cluster) == {"big": "b"}


def test_a_hold_that_stands_still_does_not_deny_the_next_pod_its_own():
    pods = SERVICE, running("job", "b", gpus=[0, 1])
    cluster = Cluster(*fabric("ab", "gggg"), *pods, BIG, pod("next", {GPU: 4}))
    cluster.wait(3 * HOUR)
    assert held(cluster) == {"big": "a"}

    cluster.wait(HOUR)
    assert held(cluster) == {"big": "a", "next": "b"}


def beside_small_jobs(hours, job_hours, *items, **policy):
    """A gang wants all of four nodes at 70% load. Gives the GPU use in per cent, and the hour when the gang started."""
    cluster, rng, second = Cluster(*fabric("abcd", "gggg"), *items, **policy), Random(1), 2
    changes = [(round(job_hours * HOUR), "ADDED", member) for member in gang("whole", 4, {GPU: 4})]
    while (second := second + round(rng.expovariate(0.7 * 16 / HOUR / job_hours))) < hours * HOUR:
        job = pod(f"job{len(changes)}", {GPU: 1})
        changes += (second, "ADDED", job), (second + round(job_hours * HOUR), "DELETED", job)
    records = [record_at(*change) for change in sorted(changes, key=lambda each: each[0])]
    used, since, busy, started = 0, 0, 0, inf
    for instant in cluster.replay.run([records]):
        if (hour := (instant.time - cluster.now) / 1e6 / HOUR) <= hours:
            used, since, busy = used + busy * (hour - since), hour, cluster.engine.gpu_percent()[0]
        if any(each.type == "reserve" and each.gang for each in instant.decisions):
            started = hour
    return used / since / 16, started


def test_a_gang_that_can_never_start_costs_the_pool_little():
    with_holds, _ = beside_small_jobs(48, 0.5, SERVICE)
    without, _ = beside_small_jobs(48, 0.5, SERVICE, hold_after=None)
    unlimited, _ = beside_small_jobs(48, 0.5, SERVICE, hold_budget_percent=100)

    assert unlimited < 10 < without - 3 < with_holds


@pytest.mark.parametrize(("job_hours", "within_hours"), [(0.5, 2), (4, 24), (12, 96)])
def test_a_gang_starts_although_draining_the_pool_costs_more_than_the_bucket_holds(job_hours, within_hours):
    _, started = beside_small_jobs(2 * within_hours, job_hours)
    _, without_holds = beside_small_jobs(2 * within_hours, job_hours, hold_after=None)

    assert started < within_hours < without_holds
