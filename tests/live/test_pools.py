"""Two workers that share pools, through a change of pool, of policy, and of every topic. `make faults` does more."""

import json

import pytest

from connectors.topics.messages import TOPICS
from tests.support.browser import ask
from tests.support.cluster_state import bound
from tests.support.objects import GPU, device, node, pod
from tests.support.servers.control_plane import PATHS
from tests.support.servers.processes import eventually

RED = {"pool": "red"}


@pytest.mark.only_on("kafka")
def test_a_day_in_the_life_of_two_workers(stack, kube, kubeconfig, write):
    policy = write("poolLabel: pool\n", "policy.yaml")
    kube.create(node("a"), device("a", "ggg"), node("b", labels=RED), device("b", "gggg"))
    workers = [stack.spawn("run", "--kubeconfig", kubeconfig, "--policy", policy, "--partitions=2") for _ in "12"]
    eventually(lambda: [each.metrics().get("gpus") for each in workers] in ([3, 4], [4, 3]), "a pool on each worker")

    kube.create(pod("x", {GPU: 2}), pod("y", {GPU: 1}, nodeSelector=RED))
    assert (bound(kube, "x"), bound(kube, "y")) == ("a gpu 0,1", "b gpu 0")
    kube.create(pod("z", {GPU: 2}))
    stack.decides("z waits: too few free gpu devices")
    kube.call("PATCH", f"{PATHS['Node']}/b", {"metadata": {"labels": {"pool": None}}})
    assert bound(kube, "z") == "b gpu 1,2"

    policy.write_text("poolLabel: pool\npacking: spread\n")
    eventually(lambda: [each.get("policy", {}).get("packing") for each in stack.values("journal")].count("spread") == 2)
    policy.write_text("packing: [")
    workers[0].says("keeping the policy as it was")
    assert workers[0].metrics()["policy_invalid"] == 1

    stack.assert_journal_replays()
    tailed = stack.command("tail", "--from-beginning", "--no-follow").stdout.splitlines()
    assert sorted(json.loads(line)["id"] for line in tailed) == ["default/1", "default/2", "default/3", "red/1"]
    assert [ask(workers[0].page, "explain", pod=name)["placement"]["node"] for name in "xyz"] == ["a", "b", "b"]

    stack.kafka.administer(lambda admin: admin.delete_topics([f"{stack.prefix}.{each}" for each in TOPICS]))
    for worker in workers:
        worker.says("topics have been deleted")
    kube.create(pod("last", {GPU: 1}), pod("least", {GPU: 1}))
    assert {bound(kube, "last"), bound(kube, "least")} == {"a gpu 2", "b gpu 3"}
