"""Takeovers and rebalances on Kafka. `benchmarks.handover` times them."""

import asyncio
from contextlib import aclosing

import pytest

from connectors.kubernetes import shared_watches
from connectors.kubernetes.api import open_api
from connectors.kubernetes.changes import Listed
from connectors.kubernetes.forbidden import ForbiddenKinds
from connectors.kubernetes.kinds import KIND_NAMED
from tests.support.cluster_state import bound, placement
from tests.support.objects import GPU, device, node, pod, server
from tests.support.promises import name_of
from tests.support.servers.processes import eventually


def owners_of(stack, partition):
    """How many allocation agents have had it. Each begins with a snapshot or with its policy."""
    entries = (each.value for each in stack.read("journal") if each.partition == partition)
    return sum(b'"type":"SNAPSHOT"' in each or b'"type":"POLICY"' in each for each in entries)


@pytest.mark.only_on("kafka")
def test_a_standby_takes_over_without_a_list(stack, kube, kubeconfig, proxy):
    kube.create(*server("a", "ggg"), pod("first", {GPU: 1}))
    leader = stack.run(kubeconfig).ready()
    standby = stack.run(proxy.kubeconfig).ready()
    kube.create(pod("second", {GPU: 1}))
    assert (bound(kube, "first"), bound(kube, "second")) == ("a gpu 0", "a gpu 1")
    assert proxy.pod_reads == ["list", "watch"], "the connectors and the binder share them"

    leader.terminate()
    kube.delete("Pod", "first")
    kube.create(pod("third", {GPU: 2}))

    assert bound(kube, "third") == "a gpu 0,2"
    assert proxy.pod_reads.count("list") == 1, standby.log
    stack.assert_journal_replays()


@pytest.mark.only_on("kafka")
def test_a_standby_whose_watch_has_stalled_lists_again(stack, kube, kubeconfig, proxy):
    kube.create(*server("a", "g"), pod("waits", {GPU: 1}, nodeSelector={"later": "yes"}))
    leader = stack.run(kubeconfig).ready()
    standby = stack.run(proxy.kubeconfig).ready()
    proxy.holding_pod_watches = True
    kube.create(pod("unseen", {GPU: 1}))
    assert bound(kube, "unseen") == "a gpu 0"

    leader.terminate()
    standby.says("the topics differ from what our watches have shown")
    kube.create(node("b", labels={"later": "yes"}), device("b", "g"))

    assert bound(kube, "waits") == "b gpu 0"
    assert proxy.pod_reads.count("list") == 3, "the binder has listed again too"
    assert placement(kube.pods()["unseen"]) == "a gpu 0"


@pytest.mark.only_on("kafka")
def test_a_rebalance_restarts_only_what_moves_or_was_overwritten(stack, kube, kubeconfig, write):
    options = "--kubeconfig", kubeconfig, "--policy", write("poolLabel: pool\n", "policy.yaml"), "--partitions=2"
    kube.create(node("a"), device("a", "gg"), node("b", labels={"pool": "red"}), device("b", "ggg"))
    first = stack.spawn("run", *options).ready()
    stack.publish("topology", b"a", None)  # as by a deposed owner that wakes, and then rejoins the group

    second = stack.spawn("run", *options).ready()
    eventually(lambda: [each.metrics().get("gpus") for each in (first, second)] == [2, 3], "a pool on each worker")
    second.terminate()
    kube.create(pod("x", {GPU: 1}), pod("y", {GPU: 1}, nodeSelector={"pool": "red"}))

    assert (bound(kube, "x"), bound(kube, "y")) == ("a gpu 0", "b gpu 0")
    assert (owners_of(stack, 0), owners_of(stack, 1)) == (1, 3)


async def test_a_subscriber_that_falls_behind_gets_a_list_and_does_not_hold_up_the_other(kube, monkeypatch):
    monkeypatch.setattr(shared_watches, "MOST_CHANGES_QUEUED", 2)
    async with open_api(str(kube.admin_kubeconfig)) as api, asyncio.timeout(60):
        watches = shared_watches.SharedWatches(api, ForbiddenKinds(api))
        async with (
            aclosing(watches.subscribe(KIND_NAMED["Pod"]).updates()) as quick,
            aclosing(watches.subscribe(KIND_NAMED["Pod"]).updates()) as slow,
        ):
            lists = await asyncio.gather(anext(quick), anext(slow))
            assert lists[0] is lists[1]
            for name in "abcd":
                kube.create(pod(name))
                assert [name_of(item) for _, item in await anext(quick)] == [name]

            assert isinstance(caught_up := await anext(slow), Listed)
            assert list(map(name_of, caught_up.items)) == list("abcd")
