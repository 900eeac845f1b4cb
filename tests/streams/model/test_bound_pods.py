"""What a bound pod takes up while it is resized, or when a part of it cannot be read."""

import pytest

from connectors.kubernetes.kinds import trimmed
from streams.model.pod import read_pod
from tests.support.objects import GPU, REQUIRED, changed, device, node, pod, running
from tests.support.scenario import Cluster, outcome

INFEASIBLE = {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]}
DEFERRED = {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}]}


def holding(actual, allocated):
    return {"resources": {"requests": {"cpu": actual}}, "allocatedResources": {"cpu": allocated}}


@pytest.mark.parametrize("level", ["container", "pod"])
@pytest.mark.parametrize(
    ("wanted", "held", "state", "counted"),
    [
        (2, holding(12, 2), {}, 12),
        (2, holding(2, 12), {}, 12),
        (12, holding(2, 2), DEFERRED, 12),
        (1000, holding(1, 2), INFEASIBLE, 2),
        (1000, holding(1, 1), {"resize": "Infeasible"}, 1),
        (5, {}, INFEASIBLE, 5),
    ],
)
def test_a_resize(level, wanted, held, state, counted):
    if level == "pod":
        item = pod("x", {GPU: 1}, resources={"requests": {"cpu": wanted}}) | {"status": held | state}
    else:
        item = pod("x", {GPU: 1, "cpu": wanted}) | {"status": {"containerStatuses": [{"name": "main"} | held]} | state}

    assert dict(read_pod(trimmed(item)).shape.demand.totals) == {GPU: 1, "cpu": 1000 * counted, "pods": 1}


def test_overhead_counts_once_and_the_room_is_given_out_when_the_pod_has_shrunk():
    old = pod("old", nodeName="a", resources={"requests": {"cpu": 2}}, overhead={"cpu": 1})
    cluster = Cluster(node(room={"cpu": 16}), old | {"status": holding(13, 13)}, pod("x", {"cpu": 13}))

    assert cluster.opening == ["x waits: insufficient cpu"]
    assert cluster.modify(old | {"status": holding(3, 3)}) == ["x -> a"]


@pytest.mark.parametrize(
    ("operator", "value", "tolerated"),
    [("Gt", "950", True), ("Gt", "900", False), ("Lt", "80", True), ("Lt", "x", False)],
)
def test_a_toleration_may_compare_numbers(operator, value, tolerated):
    tainted = node(taints=[{"key": "sla", "value": value, "effect": "NoSchedule"}])
    item = pod("x", tolerations=[{"key": "sla", "operator": operator, "value": "900"}])

    assert outcome(item, tainted) == ("-> a" if tolerated else "waits: untolerated taint sla")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("spec.tolerations", [{"operator": "Matches"}]),
        (
            "spec.affinity.nodeAffinity",
            {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [{"operator": "New"}]}]}},
        ),
        ("spec.topologySpreadConstraints", [{"whenUnsatisfiable": "Later"}]),
        ("spec.preemptionPolicy", "Sometimes"),
        ("spec.priority", "high"),
        ("metadata.creationTimestamp", "yesterday"),
    ],
)
def test_a_bad_field_with_no_bearing_on_usage_is_reported_and_fences_nothing(field, value):
    odd = changed(running("odd", gpus=[0]), field, value)
    cluster = Cluster(node(), device("a", "gg"), odd, pod("x", {GPU: 1}))

    assert cluster.opening == ["x -> a gpu 1"]
    assert read_pod(odd).lifecycle.error
    assert "counts without that field" in str(cluster.problems[0])


def test_its_good_fields_still_count():
    apart = {"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": "kubernetes.io/hostname"}
    odd = running(
        "odd", priority=7, tolerations=[{"operator": "Matches"}], affinity={"podAntiAffinity": {REQUIRED: [apart]}}
    )

    assert read_pod(odd).priority == 7
    assert outcome(pod("x", labels={"app": "x"}), node(), odd) == "waits: anti-affinity of a placed pod"


def test_a_pod_of_unknown_priority_is_no_victim():
    full = node(), device("a", "g"), running("odd", gpus=[0], priority="high")

    assert outcome(pod("x", {GPU: 1}, priority=9), *full) == "waits: too few free gpu devices"


def test_an_unreadable_request_still_fences_the_node():
    assert outcome(pod("x"), node(), running("odd", more={"cpu": "lots"})) == "waits: node fenced"
