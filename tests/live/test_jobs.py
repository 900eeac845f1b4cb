"""Gangs, preemption and claims on the real broker and API server."""

import pytest

from streams.model.volumes import SELECTED_NODE
from tests.support.apps import HIGH, deployment
from tests.support.cluster_state import (
    allocation,
    assert_no_device_granted_twice,
    bound,
    count_bound,
    evicted,
    leaving,
    scheduled_condition,
)
from tests.support.jobs import HOST, POD_GROUP, claim, fabric, gathered, mounting, pod_group, storage_class, volume
from tests.support.objects import EVEN, GPU, PERCENT, RDMA, SAME_PCIE, budget, hint, node, pod
from tests.support.scenario import placed, preempted
from tests.support.servers.control_plane import PATHS
from tests.support.servers.processes import eventually

EIGHT_VFS = SAME_PCIE | hint(rdma={"vfSelector": {}, "allocateStrategy": "RequestsAsCount"})


def training_job(name, **spec):
    members = (
        pod(f"{name}-{rank}", {GPU: 8, RDMA: 8}, EIGHT_VFS, labels={POD_GROUP: name}, **spec) for rank in range(4)
    )
    return pod_group(name, 4, gathered()), *members


def sharing(name, on):
    return pod(name, {PERCENT: 30}, labels={"app": "notebook"}, nodeSelector={"kubernetes.io/hostname": on})


def nodes_of(kube, job):
    return "".join(bound(kube, f"{job}-{rank}").split()[0] for rank in range(4))


def test_a_gang_starts_in_one_block_survives_kill_9_and_preempts(stack, kube, kubeconfig, proxy):
    shared = [sharing("s0", "a"), sharing("s1", "a"), sharing("s2", "b"), sharing("s3", "e"), sharing("s4", "j")]
    guard = budget("notebooks", {"app": "notebook"}, maxUnavailable=0)
    kube.create(*fabric("abcd efghi | jkl", EVEN), *shared, guard)
    worker = stack.run(proxy.kubeconfig).ready()
    eventually(lambda: count_bound(kube) == len(shared), "the shared pods")

    group, *first, last = training_job("train")
    kube.create(group, *first)
    eventually(lambda: "3 of 4" in (scheduled_condition(kube, "train-0") or {}).get("message", ""), "the reason")
    proxy.most_binds = len(proxy.binds) + 2
    kube.create(last)
    eventually(lambda: count_bound(kube) == len(shared) + 2, "half of the gang")
    worker.kill()
    assert count_bound(kube) == len(shared) + 2
    worker = stack.run(kubeconfig)

    assert nodes_of(kube, "train") == "fghi"
    for rank in range(4):
        held = allocation(kube.pods()[f"train-{rank}"])
        assert (len(held["gpu"]), sum(len(each["extension"]["vfs"]) for each in held["rdma"])) == (8, 8)
    assert sum(each.gang is not None for each in stack.decisions()) == 4

    kube.create(*training_job("urgent", priorityClassName="system-cluster-critical"))
    # Three notebooks would be fewer victims, but their budget allows none.
    eventually(lambda: preempted(stack.transcript()), "the preemption")
    victims = preempted(stack.transcript())
    evicted(kube, *victims)
    assert victims == [f"train-{rank}" for rank in range(4)]
    conditions = kube.pods()["train-0"]["status"]["conditions"]
    assert {"DisruptionTarget": "PreemptionByScheduler"}.items() <= {
        each["type"]: each.get("reason") for each in conditions
    }.items()
    eventually(lambda: "Preempted on f by default/urgent-" in kube.kubectl("describe", "pod", "train-0"), "the Event")
    for name in victims[:3]:
        kube.delete("Pod", name)
    kube.create(sharing("thief", "f"))
    stack.decides("thief waits: node selector not matched, too few free gpu devices")
    assert not any(name.startswith("urgent") for name in placed(stack.transcript()))
    kube.delete("Pod", victims[3])

    assert nodes_of(kube, "urgent") == "fghi"
    assert leaving(kube) == set()
    assert_no_device_granted_twice(kube)
    assert worker.terminate() == 0
    stack.assert_journal_replays()


@pytest.mark.usefixtures("controllers")
def test_a_budget_is_breached_if_nothing_else_will_do(stack, kube, kubelet, kubeconfig):
    guard = budget("notebooks", {"app": "notebook"}, maxUnavailable=0)
    kube.create(*fabric("a"), deployment("notebook", 1, {PERCENT: 30}), guard)
    stack.run(kubeconfig)
    eventually(lambda: kube.objects("PodDisruptionBudget")["notebooks"]["status"]["currentHealthy"], "a healthy pod")

    kube.create(pod("urgent", {GPU: 1}, **HIGH))

    assert bound(kube, "urgent") == "a gpu 0"
    assert len(kubelet.evicted()) == 1


@pytest.fixture
def volume_controller(kube):
    with kube.running("kube-controller-manager", "--controllers=persistentvolume-binder-controller") as process:
        yield process


@pytest.mark.usefixtures("volume_controller")
def test_claims_are_bound_before_their_pod(stack, kube, kubeconfig):
    """The test plays the provisioner, which first gives up on the node."""
    classes = storage_class(), storage_class("cloud", "example.com/disks")
    kube.create(node("a"), node("b"), *classes, volume("disk", "b"), claim("data"), claim("new", "cloud"))
    worker = stack.run(kubeconfig).ready()

    def selected():
        return kube.objects("PersistentVolumeClaim")["new"]["metadata"].get("annotations", {}).get(SELECTED_NODE)

    kube.create(pod("slow", volumes=mounting("new")))
    assert eventually(selected, "the selected node") == "a"
    kube.create(pod("x", volumes=mounting("data")))
    assert bound(kube, "x") == "b"
    assert kube.objects("PersistentVolumeClaim")["data"]["spec"]["volumeName"] == "disk"

    kube.call("PATCH", PATHS["PersistentVolumeClaim"] + "/new", {"metadata": {"annotations": {SELECTED_NODE: None}}})
    assert eventually(selected, "another node") == "b"
    assert "nodeName" not in kube.pods()["slow"]["spec"]
    provisioned = volume("made", "b", "cloud", of="new")
    provisioned["spec"]["claimRef"]["uid"] = kube.objects("PersistentVolumeClaim")["new"]["metadata"]["uid"]
    kube.create(provisioned)

    assert bound(kube, "slow") == "b"
    assert stack.transcript() == ["slow -> a", "x -> b", "slow leaves a: bind-failed", "slow -> b"]

    kube.create(claim("last", "cloud"), pod("lost", volumes=mounting("last"), nodeSelector={HOST: "a"}))
    stack.decides("lost -> a")
    kube.delete("Node", "a")
    stack.decides("lost leaves a: bind-failed")
    assert worker.terminate() == 0
    stack.assert_journal_replays()
