"""A pod that is marked for another project's evictor is not moved."""

import pytest

from tests.support.moves import blocked_by, descheduled, in_the_way, moves, reasons
from tests.support.objects import changed, device, node, replica, server

EVICT = "descheduler.alpha.kubernetes.io/evict"
KARPENTER = "karpenter.sh/do-not-disrupt"
AUTOSCALER = "cluster-autoscaler.kubernetes.io/safe-to-evict"
VOLCANO = "volcano.sh/preemptable"
KAI = "kai.scheduler/preemptibility"


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        *(("annotations", KARPENTER, value) for value in ("true", True, " True", "for ever", "99999999d")),
        *(("annotations", AUTOSCALER, value) for value in ("false", "on-completion")),
        *(("annotations", EVICT, value) for value in ("false", False, "No")),
        ("annotations", "karpenter.sh/do-not-evict", "true"),
        ("annotations", "descheduler.alpha.kubernetes.io/prefer-no-eviction", ""),
        ("annotations", VOLCANO, "false"),
        ("labels", VOLCANO, "false"),
        ("labels", KAI, "non-preemptible"),
    ],
)
def test_it_stays_even_if_it_also_volunteers(part, key, value):
    marks = {"annotations": {EVICT: "true"}, "labels": {}}
    marks[part][key] = value
    cluster = descheduled(*blocked_by(in_the_way(**marks)))

    assert (moves(cluster), reasons(cluster)["x"]) == ([], f"it is protected by {key}")


@pytest.mark.parametrize(
    "marks",
    [
        {"annotations": {KARPENTER: "false"}},
        {"annotations": {AUTOSCALER: "true"}},
        {"annotations": {VOLCANO: "true"}, "labels": {VOLCANO: "false"}},
        {"annotations": {EVICT: ""}},
        {"labels": {KAI: "preemptible"}},
    ],
)
def test_a_value_that_allows_it_does_not_protect(marks):
    assert moves(descheduled(*blocked_by(in_the_way(**marks))))


@pytest.mark.parametrize(("more", "is_moved"), [({}, True), ({AUTOSCALER: "false"}, False)])
def test_a_duration_runs_from_the_pods_start(more, is_moved):
    victim = changed(in_the_way(annotations={KARPENTER: "30m"} | more), "status.startTime", "2026-01-01T00:00:00Z")
    cluster = descheduled(*blocked_by(victim))

    assert moves(cluster) + cluster.wait(1700) == []
    assert ("x moves from a to b: defragment for big" in cluster.wait(200)) == is_moved


@pytest.mark.parametrize("key", [KARPENTER, "cluster-autoscaler.kubernetes.io/scale-down-disabled"])
def test_a_protected_node_keeps_its_pods_until_the_mark_is_removed(key):
    marked = changed(node("a"), "metadata.annotations", {key: "true"})
    cluster = descheduled(marked, device("a", "G"), *server("b", "g"), replica("x", gpus=[0]))

    assert (moves(cluster), reasons(cluster)["x"]) == ([], f"its node is protected by {key}")
    assert "x moves from a to b: device-failed" in cluster.modify(node("a")) + cluster.wait(60)


@pytest.mark.parametrize(
    ("marks", "job"),
    [
        ({"kind": "PyTorchJob", "of": "ddp"}, "ddp"),
        ({"labels": {"training.kubeflow.org/job-name": "mpi"}}, "mpi"),
        ({"labels": {"ray.io/cluster": "ray"}}, "ray"),
        ({"labels": {"jobset.sigs.k8s.io/jobset-name": "set"}}, "set"),
        ({"labels": {"batch.kubernetes.io/job-name": "job", "batch.kubernetes.io/job-completion-index": "0"}}, "job"),
    ],
)
def test_one_rank_of_a_job_stays_even_without_a_gang(marks, job):
    cluster = descheduled(*blocked_by(in_the_way(annotations={EVICT: "true"}, **marks)))

    assert (moves(cluster), reasons(cluster)["x"]) == ([], f"it is one rank of the job {job}")


def test_a_pod_of_a_job_without_indexes_is_no_rank():
    assert moves(descheduled(*blocked_by(in_the_way(labels={"batch.kubernetes.io/job-name": "job"}))))
