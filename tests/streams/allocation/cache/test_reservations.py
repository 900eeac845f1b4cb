"""Koordinator's Reservations, on nodes that we share with it."""

import json

import pytest

from streams.binding.view import View
from streams.model.koordinator.allocation import read_allocations
from tests.support.jobs import reservation
from tests.support.objects import ALLOCATED, GPU, changed, node, pod, running, server
from tests.support.scenario import Cluster, outcome

PAIR = running("", gpus=[0, 1], more={"cpu": 40})
KEPT = reservation("kept", PAIR)


def owner(**options):
    item = running("owner", **options)
    item["metadata"]["annotations"]["scheduling.koordinator.sh/reservation-allocated"] = '{"name":"kept"}'
    return item


def test_its_devices_and_totals_are_taken_until_it_ends():
    cluster = Cluster(*server("a", "ggg"), KEPT)

    assert cluster.add(pod("x", {GPU: 1}), pod("y", {GPU: 1}), pod("z", {"cpu": 25})) == [
        "x -> a gpu 2",
        "y waits: too few free gpu devices",
        "z waits: insufficient cpu",
    ]
    assert "free room on a is held for Reservation/kept" in cluster.last.message
    assert cluster.modify(reservation("kept", PAIR, "Failed")) == ["y -> a gpu 0", "z -> a"]


@pytest.mark.parametrize(
    "idle", [changed(KEPT, "status", {"phase": "Pending"}), reservation("kept", PAIR, "Succeeded")]
)
def test_one_without_a_node_or_at_its_end_holds_nothing(idle):
    assert outcome(pod("x", {GPU: 2}), *server("a", "gg"), idle) == "-> a gpu 0,1"


def test_its_own_pod_is_not_counted_twice():
    inside = owner(gpus=[0], more={"cpu": 30})
    cluster = Cluster(*server("a", "ggg"), KEPT, inside)

    assert cluster.add(pod("x", {GPU: 1, "cpu": 24})) == ["x -> a gpu 2"]
    assert cluster.add(pod("y", {GPU: 1})) == ["y waits: too few free gpu devices"]
    assert cluster.delete(inside) == []


def test_neither_it_nor_its_pod_is_preempted():
    assert outcome(pod("x", {GPU: 1}, priority=9), *server("a", "gg"), KEPT, owner(gpus=[0])).startswith("waits")


def test_one_that_names_no_devices_fences_them():
    cluster = Cluster(*server("a"), changed(KEPT, "metadata.annotations", {}))

    assert cluster.add(pod("x", {GPU: 1})) == ["x waits: gpu fenced"]
    assert "Reservation/kept" in cluster.last.message


def test_one_that_cannot_be_read_closes_its_node():
    cluster = Cluster(node(), changed(KEPT, "status.allocatable", {"cpu": "lots"}), pod("x"))

    assert cluster.opening == ["x waits: node fenced"]
    assert "takes no more pods" in str(cluster.problems[0])


def test_an_event_without_a_uid_means_the_one_of_that_name():
    cluster = Cluster(*server("a", "gg"), KEPT, pod("x", {GPU: 1}))

    assert cluster.delete(changed(KEPT, "metadata.uid", None)) == ["x -> a gpu 0"]


def test_the_binder_refuses_a_grant_on_its_devices():
    view, allocations = (
        View(),
        read_allocations(json.loads(running("", gpus=[1])["metadata"]["annotations"][ALLOCATED])),
    )
    for item in (*server("a"), KEPT, pod("x", {GPU: 1})):
        view.apply(item, deleted=False)

    assert view.assume("uid-x", "a", allocations) == "gpu 1 is taken"
    view.apply(KEPT, deleted=True)
    assert view.assume("uid-x", "a", allocations) is None
