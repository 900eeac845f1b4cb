"""Among equal priorities, preemption destroys the least GPU work."""

from itertools import combinations
from random import Random

import pytest

from tests.support.jobs import fabric
from tests.support.objects import GPU, changed, node, pod, replica, running, server, workload_object
from tests.support.scenario import Cluster, preempted


def since(hours, item):
    """The scenario begins at midnight."""
    return changed(item, "status.startTime", f"2025-12-31T{24 - hours:02}:00:00Z")


def victims(gpus, *items):
    return sorted(preempted(Cluster(*items).add(pod("urgent", {GPU: gpus}, priority=9))))


@pytest.mark.parametrize(("hours_of_the_large", "gone"), [(5, "small"), (1, "large")])
def test_work_is_gpus_times_run_time(hours_of_the_large, gone):
    pods = since(hours_of_the_large, running("large", gpus=range(4))), since(12, running("small", "b", gpus=[0]))

    assert victims(1, *server("a", "gggg"), *server("b", "g"), *pods) == [gone]


def test_two_young_pods_go_before_one_old_one():
    pods = since(9, running("old", gpus=[0, 1])), *(since(1, running(f"n{at}", "b", gpus=[at])) for at in (0, 1))

    assert victims(2, *fabric("ab", "gg"), *pods) == ["n0", "n1"]


def test_nodes_without_a_device_are_weighed_alike():
    def whole(name, on, gpus):
        return since(2, changed(pod(name, {GPU: gpus}, nodeName=on), "status.phase", "Running"))

    nodes = (changed(node(name), "status.allocatable", {GPU: gpus, "pods": 9}) for name, gpus in (("a", 8), ("b", 1)))

    assert victims(1, *nodes, whole("large", "a", 8), whole("small", "b", 1)) == ["small"]


def test_a_lower_priority_still_comes_first():
    pods = since(9, running("large", gpus=range(4))), since(1, running("small", "b", gpus=[0], priority=1))

    assert victims(1, *server("a", "gggg"), *server("b", "g"), *pods) == ["large"]


@pytest.mark.parametrize(
    "stranded",
    [
        [running("x", gpus=[0])],
        [replica("x", gpus=[0], nodeSelector={"kubernetes.io/hostname": "a"})],
        [replica("x", gpus=[0], kind="Job"), workload_object("Job", "x", backoffLimit=0)],
    ],
    ids=["no controller", "no other node", "no retries"],
)
def test_a_victim_that_can_restart_elsewhere_is_preferred(stranded):
    pods = since(2, stranded[0]), *stranded[1:], since(3, replica("mobile", "b", gpus=[0]))
    taken = running("fixed", "c", gpus=[0], priority=99, more={"cpu": 60})
    cluster = Cluster(*fabric("ab"), *server("c", "gg"), *pods, taken)

    assert preempted(cluster.add(pod("urgent", {GPU: 1, "cpu": 8}, priority=9))) == ["mobile"]


@pytest.mark.parametrize("kind", ["DaemonSet", "DaemonSet.apps.kruise.io"])
def test_a_daemon_is_never_a_victim(kind):
    daemon = replica("agent", gpus=[0], kind="DaemonSet")
    daemon["metadata"]["ownerReferences"][0]["apiVersion"] = f"{kind.partition('.')[2] or 'apps'}/v1"

    assert victims(1, *server("a", "g"), daemon) == []


@pytest.mark.parametrize("seed", range(40))
def test_no_set_of_victims_has_less_work(seed):
    rng, pods, prices = Random(seed), [], {}
    for on in "abc":
        free = list(range(8))
        while free:
            size, hours, priority = rng.choice((1, 1, 2, 4)), rng.randint(1, 23), rng.choice((0, 0, 1))
            gpus, free, name = free[:size], free[size:], f"{on}{free[0]}"
            pods.append(since(hours, running(name, on, gpus=gpus, priority=priority)))
            prices[name] = priority, len(gpus) * (6 * hours + 1), len(gpus)

    def cost(names):
        return max(prices[name][0] for name in names), sum(prices[name][1] for name in names)

    asked, on_nodes = rng.randint(1, 8), [[name for name in prices if name[0] == on] for on in "abc"]
    sets = (some for names in on_nodes for count in range(1, 9) for some in combinations(names, count))
    best = min(cost(some) for some in sets if sum(prices[name][2] for name in some) >= asked)

    assert cost(victims(asked, *fabric("abc", "gggggggg"), *pods)) == best


@pytest.mark.parametrize(
    ("labels", "annotations", "gone"),
    [
        ({"kai.scheduler/preemptibility": "non-preemptible"}, {}, []),
        ({}, {"volcano.sh/preemptable": "false", "descheduler.alpha.kubernetes.io/evict": "false"}, []),
        ({}, {"karpenter.sh/do-not-disrupt": "true"}, ["x"]),
    ],
)
def test_other_schedulers_words_for_never_preempt_are_honoured(labels, annotations, gone):
    assert victims(1, *server("a", "g"), replica("x", gpus=[0], labels=labels, annotations=annotations)) == gone


def test_a_pod_whose_replacement_would_be_created_on_the_node_stays():
    controller = workload_object("ReplicaSet", "x", template={"spec": {"nodeName": "a"}})

    assert victims(1, *server("a", "g"), replica("x", gpus=[0]), controller) == []
