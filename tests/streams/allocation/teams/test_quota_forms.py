"""Each project's quotas read into one model, and a wrong one stops no other team."""

import pytest
from pydantic import ValidationError

from streams.allocation import quota_problems, team_statuses
from streams.model import Policy
from streams.model.device_plugins import device_plugins
from streams.model.quota_resources import GPUS, ONE_GPU, in_own_names
from tests.support.objects import GPU, RATIO, changed
from tests.support.scenario import Cluster
from tests.support.teams import QUOTA, gpu_nodes, gpus_used, job, jobs, queue, quota, reclaimed, started

VOLCANO, KAI = "scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2"


def of_scheduler_plugins(namespace, least, most, name="quota"):
    item = quota(name, least, most, namespace=namespace, uid=f"quota-{namespace}")
    return item | {"apiVersion": "scheduling.x-k8s.io/v1alpha1"}


def kai(name, least, most, **spec):
    unlimited = {"quota": -1, "limit": -1}
    return queue(
        KAI, name, resources={"gpu": {"quota": least, "limit": most}, "cpu": unlimited, "memory": unlimited}, **spec
    )


@pytest.mark.parametrize(
    ("objects", "marks", "policy"),
    [
        ([quota("ns", 2, 3)], {}, {}),
        ([quota("t", 2, 3, namespaces=["x", "ns"])], {}, {}),
        ([quota("t", 2, 3), quota("ns", 0, 0)], {"labels": {QUOTA + "name": "t"}}, {}),
        ([quota("ns", 2, 3)], {"labels": {QUOTA + "name": "mistyped"}}, {}),
        ([of_scheduler_plugins("ns", 2, 3), of_scheduler_plugins("other", 0, 0)], {}, {}),
        (
            [queue(VOLCANO, "t", deserved={GPU: 2}, capability={GPU: 3}, parent="root"), queue(VOLCANO, "root")],
            {"annotations": {"scheduling.volcano.sh/queue-name": "t"}},
            {},
        ),
        ([kai("t", 2, 3)], {"labels": {"kai.scheduler/queue": "t"}}, {}),
        ([], {}, {"quotas": [{"name": "ns", "min": {"gpu": 2}, "max": {GPU: "3"}}]}),
        ([quota("ns", 0, 0)], {}, {"quotas": [{"name": "ns", "min": {GPU: 2}, "max": {GPU: 3}}]}),
    ],
)
def test_each_form_gives_a_guarantee_of_two_and_a_limit_of_three(objects, marks, policy):
    cluster = Cluster(*gpu_nodes(1), *objects, *(borrowers := jobs("borrower", 8)), teams=policy)

    assert len(reclaimed(cluster.add(*jobs("ns", 5, {GPU: 1, "cpu": 1}, **marks)))) == 2
    assert len(started(cluster.delete(*borrowers))) == 3
    assert (cluster.problems, quota_problems(cluster.engine.state)) == ([], [])


def test_a_pod_group_names_its_queue_even_if_it_comes_late():
    member = {"scheduling.k8s.io/group-name": "g"}
    metadata = {"name": "g", "namespace": "ns", "uid": "uid-g"}
    group = {"apiVersion": VOLCANO, "kind": "PodGroup", "metadata": metadata, "spec": {"minMember": 2, "queue": "t"}}
    cluster = Cluster(*gpu_nodes(1), queue(VOLCANO, "t", capability={GPU: 3}), *jobs("ns", 4, annotations=member))

    assert len(started(cluster.add(group))) == 3
    assert gpus_used(cluster) == {"t": 3}


def test_volcanos_guarantee_is_not_lent_and_an_unreclaimable_queue_keeps_what_it_borrows():
    kept = queue(VOLCANO, "kept", guarantee={"resource": {GPU: 2}})
    greedy = queue(VOLCANO, "greedy", reclaimable=False)
    cluster = Cluster(*gpu_nodes(1), kept, greedy, quota("b", 4, 8))

    assert len(started(cluster.add(*jobs("ns", 8, labels={QUOTA + "name": "greedy"})))) == 6
    assert reclaimed(cluster.add(job("b", "x"))) == []


def test_kai_has_its_own_units_and_minimum_running_time():
    resources = {
        "cpu": {"quota": 1500, "limit": -1},
        "memory": {"quota": 2, "limit": 5},
        "gpu": {"quota": 0.5, "limit": -1},
    }
    cluster = Cluster(*gpu_nodes(1), queue(KAI, "t", resources=resources, reclaimMinRuntime="1h"), quota("b", 4, 8))
    cluster.add(job("ns", "young", 8, labels={"kai.scheduler/queue": "t"}))

    status = team_statuses(cluster.engine.state)[1]
    assert (status.guarantee, status.limit["memory"]) == (
        {"cpu": 1500, "memory": 2 * 10**6, GPUS: ONE_GPU // 2},
        5 * 10**6,
    )
    assert reclaimed(cluster.add(job("b", "x")) + cluster.wait(3500)) == []
    assert reclaimed(cluster.wait(100)) == ["ns/young"]


def test_the_quotas_that_every_installation_has_change_nothing():
    made = (
        quota("koordinator-default-quota", None, {"cpu": "1E"}),
        queue(VOLCANO, "default", weight=1),
        kai("default-queue", 0, -1),
    )

    assert not Cluster(*made).engine.state.teams.active
    assert not Cluster(quota("a", 1, 1), teams={"read_quotas": False}).engine.state.teams.active


@pytest.mark.parametrize(
    ("wrong", "said", "used"),
    [
        ([quota("a", 4, 2)], ["its min of 4 GPUs is above its max of 2 GPUs; the max counts for both"], 2),
        ([quota("a", 1, 2, parent="gone")], ["its parent gone is no quota; it counts as having no parent"], 2),
        ([quota("a", 1, 2, parent="a")], ["its parents form a circle; it counts as having no parent"], 2),
        (
            [quota("a", 1, 3, parent="x"), quota("x", 1, 2, parent="y"), quota("y", 1, 1, parent="x")],
            ["its parents form a circle; it counts as having no parent"] * 2,
            2,
        ),
        (
            [quota("a", 1, 2), quota("a", 3, 3, namespace="z", uid="second")],
            ["an earlier quota has the same name; this one is ignored"],
            2,
        ),
        (
            [quota("a", 1, 2), quota("z", 1, 3, namespaces=["a"])],
            ["the namespace a belongs to the quota a; its pods must name this one"],
            2,
        ),
        (
            [quota("p", 1, 4), quota("a", 2, 2, parent="p")],
            ["it has 1 GPU to guarantee, and its children's mins add up to 2 GPUs; theirs shrink in proportion"],
            2,
        ),
        (
            [quota("a", 1, 2, annotations={QUOTA + "namespaces": "x,y"})],
            [f"""{QUOTA}namespaces must be a JSON list such as ["team-a"], not 'x,y'; it lists no namespace"""],
            2,
        ),
        (
            [quota("a", 1, {"gpu.topostream/A10": 1})],
            ["no node has GPUs of the model A10; that amount has no effect"],
            4,
        ),
    ],
)
def test_a_wrong_quota_is_named_and_mended(wrong, said, used):
    cluster = Cluster(*gpu_nodes(1), *wrong, quota("b", 2, 3), *jobs("a", 4), *jobs("b", 4))

    assert [each.message for each in quota_problems(cluster.engine.state)] == said
    assert gpus_used(cluster).items() >= {"a": used, "b": 3}.items()


@pytest.mark.parametrize("amount", ["lots", "-1"])
def test_a_quota_that_cannot_be_read_stops_only_its_own_new_pods(amount):
    cluster = Cluster(*gpu_nodes(1), quota("a", 4, 8), quota("b", 4, 8), job("a", "old", 6))
    cluster.modify(changed(quota("a", 4, 8), "spec.min", {GPU: amount}))

    lines = cluster.add(job("a", "new"), *jobs("b", 3))

    assert "a/new waits: invalid quota: a" in lines
    assert (started(lines), reclaimed(lines)) == (["b/j00", "b/j01"], [])
    assert "ElasticQuota a/a: spec.min" in str(cluster.problems[0])
    assert len(reclaimed(cluster.modify(quota("a", 4, 8)))) == 1


def test_use_is_given_back_in_the_quotas_own_names():
    named = (GPU, 8), (RATIO, 800), ("cpu", 4), ("memory", 2**40)
    used = {GPUS: 5 * ONE_GPU // 2, "cpu": 1500, "memory": 2**30}

    assert in_own_names(used, named, device_plugins(())) == {
        GPU: "2500m",
        RATIO: "250",
        "cpu": "1500m",
        "memory": "1Gi",
    }


@pytest.mark.parametrize(
    "given", [{"min": {GPU: "many"}}, {"max": {GPU: -1}}, {"weight": -1}, {"pool": "red"}, {"mni": {}}]
)
def test_a_wrong_quota_in_the_policy_is_refused(given):
    with pytest.raises(ValidationError):
        Policy(teams={"quotas": [{"name": "a"} | given]})


@pytest.mark.parametrize(("least", "most", "count"), [("8x", 8, 1), (8, "8x", 0)])
def test_a_parent_that_cannot_be_read_still_limits_its_children(least, most, count):
    cluster = Cluster(*gpu_nodes(2), quota("p", least, most), quota("a", 0, 16, parent="p"))

    assert len(started(cluster.add(*jobs("a", 2, 8)))) == count


def kai_queue(name, least, most, **spec):
    return queue(KAI, name, resources={"gpu": {"quota": least, "limit": most}}, **spec)


def in_queue(name, count):
    return jobs(name, count, 8, labels={"kai.scheduler/queue": name})


def test_a_queue_that_cannot_be_read_keeps_its_parent():
    children = (kai_queue(name, 0, -1, parentQueue="p") for name in "ab")
    cluster = Cluster(*gpu_nodes(2), kai_queue("p", 0, 8), *children, *in_queue("a", 1), *in_queue("b", 1))

    assert started(cluster.modify(kai_queue("a", "some", -1, parentQueue="p"))) == []
    assert gpus_used(cluster)["p"] == 8


@pytest.mark.parametrize(
    ("wrong", "warning", "count"),
    [
        (kai_queue("a", 0, 8, reclaimMinRuntime="5"), "spec.reclaimMinRuntime", 1),
        (kai_queue("a", -1, -1), "its guarantee of GPUs is unlimited", 2),
        (quota("a", None, {"nvidia.com/gpus": 8}), "no node has the resource nvidia.com/gpus", 2),
    ],
)
def test_a_doubtful_quota_applies_with_a_warning(wrong, warning, count):
    cluster = Cluster(*gpu_nodes(2), wrong, quota("b", 8, 16))

    assert len(started(cluster.add(*in_queue("a", 2)))) == count
    assert [each.message[: len(warning)] for each in quota_problems(cluster.engine.state)] == [warning]
