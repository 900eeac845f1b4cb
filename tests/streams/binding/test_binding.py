"""The binder's last check, and its stamps."""

import json
from random import Random

import pytest

from streams.binding.orders import read_order
from streams.binding.stamp import is_superseded, stamped
from streams.binding.view import View
from streams.model.koordinator.allocation import read_allocations
from tests.support.objects import ALLOCATED, GPU, PERCENT, RATIO, RDMA, changed, device, node, pod, running


def gpu(minor, share=100):
    return {"gpu": [{"minor": minor, "resources": {RATIO: str(share)}}]}


VF = {"rdma": [{"minor": 0, "resources": {RDMA: "1"}, "extension": {"vfs": [{"busID": "0000:00:00.1"}]}}]}


def view_of(*items):
    view = View()
    for item in (node(room={"cpu": 4}), device("a", "ggGn"), *items):
        view.apply(item, deleted=False)
    return view


def claim(view, name, devices, on="a"):
    return view.assume(f"uid-{name}", on, read_allocations(devices))


@pytest.mark.parametrize(
    ("asked", "devices", "others", "objection"),
    [
        ({PERCENT: 50}, gpu(0, 50), [running("old", gpus=[0], share=50)], None),
        ({PERCENT: 51}, gpu(0, 51), [running("old", gpus=[0], share=50)], "gpu 0 is taken"),
        ({GPU: 1}, gpu(0), [changed(running("old", gpus=[0]), "status.phase", "Failed")], None),
        ({GPU: 1}, gpu(2), [], "gpu 2 is missing or unhealthy"),
        ({GPU: 1}, gpu(7), [], "gpu 7 is missing or unhealthy"),
        ({GPU: 1}, gpu(0), [pod("vague", {GPU: 1}, nodeName="a")], "gpu fenced"),
        ({GPU: 1}, {}, [], "the node has a Device object, and the grant names no device"),
        ({RDMA: 1}, VF, [pod("old", {RDMA: 1}, {ALLOCATED: json.dumps(VF)}, nodeName="a")], "a VF of rdma 0 is taken"),
        ({"cpu": 3}, {}, [pod("old", {"cpu": 2}, nodeName="a")], "insufficient cpu"),
    ],
)
def test_a_grant_is_checked_against_the_api_servers_pods(asked, devices, others, objection):
    assert claim(view_of(pod("x", asked), *others), "x", devices) == objection


@pytest.mark.parametrize("seed", range(40))
def test_a_second_check_is_skipped_only_if_it_would_pass(seed):
    rng, has_device = Random(seed), seed % 4
    view, forgetful = View(), View()
    assumed = {}

    def see(item, deleted=False):
        for each in (view, forgetful):
            each.apply(item, deleted)

    def bound(item, devices):
        recorded = changed(item, "metadata.annotations", {ALLOCATED: json.dumps(devices)} if devices else {})
        return changed(recorded, "spec.nodeName", "a")

    for item in (node(room={"cpu": 12, GPU: 4, "nvidia.com/gpumem": 100}), device("a", "gggg"))[
        : 2 if has_device else 1
    ]:
        see(item)
    for number in range(40):
        asked, share = rng.choice([({GPU: 1}, 100), ({PERCENT: 50}, 50), ({"nvidia.com/gpumem": 1}, 0), ({}, 0)])
        item = pod(name := f"p{number}", asked | {"cpu": rng.randrange(3)})
        devices = gpu(rng.randrange(4), share) if share and has_device else {}
        if (step := rng.random()) < 0.6:
            see(item)
            refusal = claim(view, name, devices)
            assert refusal == claim(forgetful, name, devices)
            assumed |= {} if refusal else {name: (item, devices)}
        elif step < 0.65:  # Another scheduler's pod.
            see(bound(item, devices))
        elif assumed:
            item, granted = assumed.pop(rng.choice(sorted(assumed)))
            see(bound(item, granted if step < 0.8 else devices), deleted=step > 0.85)
        for name in rng.sample(sorted(assumed), len(assumed) // 2):
            forgetful._fitting.clear()
            assert view.recheck(f"uid-{name}") == forgetful.recheck(f"uid-{name}")


def test_a_later_bind_that_fences_the_node_stops_an_earlier_one():
    view, other_plugins = View(), "nvidia.com/gpumem"
    for item in (
        node(room={GPU: 4, PERCENT: 400, other_plugins: 100}),
        pod("x", {GPU: 1}),
        pod("y", {other_plugins: 1}),
    ):
        view.apply(item, deleted=False)

    assert (claim(view, "x", {}), claim(view, "y", {})) == (None, None)
    assert view.recheck("uid-x") == "gpu fenced"


def test_binds_to_one_node_do_not_have_each_other_checked_again(monkeypatch):
    view = view_of(x := pod("x", {GPU: 1}), pod("y", {GPU: 1}))
    assert (claim(view, "x", gpu(0)), claim(view, "y", gpu(1))) == (None, None)
    monkeypatch.setattr(view, "_conflict", lambda *_: "checked again")

    assert view.recheck("uid-x") is None
    view.apply(
        changed(changed(x, "spec.nodeName", "a"), "metadata.annotations", {ALLOCATED: json.dumps(gpu(0))}), False
    )
    assert view.recheck("uid-y") is None
    view.apply(running("other", gpus=[1]), False)
    assert view.recheck("uid-y") == "checked again"


def test_a_bind_to_a_node_that_does_not_exist_is_refused():
    assert claim(view_of(pod("x")), "x", {}, on="b") == "the node does not exist"


def test_a_bind_in_flight_counts_until_it_is_released_or_its_pod_ends():
    view = view_of(pod("x", {GPU: 1}), pod("y", {GPU: 1}), pod("z", {GPU: 1}))
    assert claim(view, "x", gpu(0)) is None

    view.apply(pod("x", {GPU: 1}, labels={"changed": "yes"}), deleted=False)
    assert claim(view, "y", gpu(0)) == "gpu 0 is taken"
    view.forget("uid-x")
    assert claim(view, "y", gpu(0)) is None

    view.apply(running("y", gpus=[0]), deleted=False)
    view.forget("uid-y")
    assert claim(view, "z", gpu(0)) == "gpu 0 is taken"
    view.apply(running("y"), deleted=True)
    assert claim(view, "z", gpu(0)) is None


def order(number=9, time="2026-01-01T00:00:05Z", **more):
    fields = {"id": f"default/{number}", "type": "reserve", "time": time, "pool": "default", "pod": "default/x"}
    return read_order(json.dumps(fields | {"uid": "uid-x", "node": "a", "added-later": 1} | more).encode())


@pytest.mark.parametrize(
    ("found", "superseded"),
    [
        (order(), True),
        (order(10), True),
        (order(8), False),
        (order(1, "2026-01-01T00:00:05.001Z"), True),
        (order(500, "2025-01-01T00:00:00Z"), False),
    ],
)
def test_no_binder_acts_on_a_decision_that_is_not_newer_than_the_pods_stamp(found, superseded):
    assert is_superseded(order().decision, stamped("It failed.", found.decision)) == superseded


def test_another_schedulers_message_supersedes_nothing():
    assert not is_superseded(order().decision, "0/3 nodes are available (topostream decision default/99 at noon)")


def test_an_old_allocation_is_emptied_when_the_grant_has_no_devices():
    assert order().annotations(pod("x")) == {}
    assert order().annotations(pod("x", None, {ALLOCATED: json.dumps(gpu(0))})) == {ALLOCATED: "{}"}
