"""A hold never makes a rolling update wait."""

import pytest

from tests.support.jobs import fabric, gang
from tests.support.objects import GPU, changed, owned, pod, replica, running, server
from tests.support.scenario import Cluster, held, placed

BIG = pod("big", {GPU: 4})
LABELS = {"ReplicaSet": "pod-template-hash", "StatefulSet": "controller-revision-hash"}


def of_revision(revision, kind, service):
    return {"labels": {LABELS[kind]: revision}}, f"{service}-{revision}" if kind == "ReplicaSet" else service


def old(name, minor, on="a", kind="ReplicaSet"):
    options, owner = of_revision("v1", kind, "web")
    return replica(name, on, of=owner, kind=kind, gpus=[minor], **options)


def new(name, revision="v2", kind="ReplicaSet", service="web"):
    options, owner = of_revision(revision, kind, service)
    return owned(pod(name, {GPU: 1}, **options), owner, kind)


def starving(*items):
    cluster = Cluster(*items)
    cluster.wait(600)
    assert held(cluster)
    return cluster


def test_a_surge_pod_takes_held_room_and_the_rest_stays_held():
    cluster = starving(*server("a", "gggg"), old("old", 0), BIG)
    cluster.add(pod("small", {GPU: 1}))

    assert placed(cluster.add(new("surge"))) == {"surge": "a"}
    assert not placed(cluster.delete(old("old", 0)))
    assert "after the end of default/surge" in cluster.engine.try_pod(cluster.engine.state.pods["uid-big"].pod).message


def test_so_does_one_whose_old_pod_is_not_in_the_way_of_the_hold():
    cluster = starving(*server("a", "gggg"), *server("b", "g"), running("job", gpus=[0]), old("old", 0, "b"), BIG)

    assert placed(cluster.add(new("surge"))) == {"surge": "a"}


def test_a_surge_pod_that_had_to_wait_takes_room_that_comes_free_under_the_hold():
    job = running("job", gpus=[1, 2, 3])
    cluster = starving(*server("a", "gggg"), old("old", 0), job, BIG)
    cluster.add(pod("small", {GPU: 1}), new("surge"))

    assert placed(cluster.delete(job)) == {"surge": "a"}


@pytest.mark.parametrize("kind", LABELS)
def test_pods_that_come_only_after_the_old_ones_have_gone_get_their_room_back(kind):
    olds = old("web-0", 0, kind=kind), old("web-1", 1, kind=kind)
    cluster = starving(*server("a", "gggg"), *olds, running("job", gpus=[2]), BIG)
    cluster.delete(*olds)

    assert [placed(cluster.add(new(name, kind=kind))) for name in "xy"] == [{"x": "a"}, {"y": "a"}]


def test_a_gang_that_rolls_out_passes_too():
    members = [owned(each, "web-v2") for each in gang("group", 2, labels={"pod-template-hash": "v2"})]
    cluster = starving(*server("a", "gggg"), old("old", 0), BIG)

    assert len(placed(cluster.add(*members))) == 2


@pytest.mark.parametrize("item", [new("more", "v1"), new("first", service="other")], ids=["scale-up", "new service"])
def test_other_pods_of_services_do_not(item):
    assert not placed(starving(*server("a", "gggg"), old("old", 0), BIG).add(item))


def test_a_surge_pod_does_not_take_a_preemptors_room():
    pods = changed(old("old", 0, "b"), "spec.priority", 9), running("low", gpus=[0])
    cluster = Cluster(*fabric("ab", "gg"), *pods, running("x", "b", gpus=[1], priority=9))
    cluster.add(pod("urgent", {GPU: 2}, priority=5))

    assert not placed(cluster.add(new("surge")))


def test_a_rollout_does_not_count_as_the_end_of_a_lapsed_holds_blocker():
    cluster = starving(*server("a", "gggg"), old("old", 0), BIG)
    cluster.add(pod("wide", {GPU: 2}))
    assert placed(cluster.wait(5 * 3600)) == {"wide": "a"}
    cluster.delete(pod("wide"))

    cluster.add(new("surge"))
    cluster.delete(old("old", 0))
    cluster.wait(20 * 3600)
    assert held(cluster) == {}
