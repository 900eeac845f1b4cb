"""Objects that are larger than the topics allow."""

import pytest

from tests.support.cluster_state import bound, placement
from tests.support.live_claims import events_of
from tests.support.objects import GPU, changed, pod, running, server
from tests.support.servers.processes import eventually

LIMIT = 40_000
PADDING = {f"label-{number}": "x" * 60 for number in range(LIMIT // 60)}


def large(item):
    return changed(item, "metadata.labels", PADDING)


@pytest.mark.only_on("kafka")
def test_they_are_named_and_fenced_or_refused_until_the_limit_is_raised(stack, kube, kubeconfig):
    def limit(size):
        stack.kafka.configure_topics(stack.prefix, lambda _: {"max.message.bytes": size})

    limit(LIMIT)
    (node_b, device_b), (node_c, device_c) = server("b", "g"), server("c", "g")
    kube.create(*server("a", "g"), large(running("holder", gpus=[0])), large(node_b), device_b, node_c, large(device_c))
    # Together, the gated pods are larger than a batch may be.
    gated = (pod(f"gated-{number}", schedulingGates=[{"name": "later"}]) for number in range(100))
    kube.create(*server("d", "g"), large(pod("huge")), pod("first", {GPU: 1}), *gated)
    worker = stack.run(kubeconfig)
    assert bound(kube, "first") == "d gpu 0"
    kube.create(pod("second", {GPU: 1}))

    (waiting,) = eventually(lambda: [each for each in stack.decisions() if each.pod == "default/second"])
    assert {"node fenced", "unreadable Node object", "unreadable Device object"} <= waiting.rejections.keys()
    for name in ("Pod default/holder", "Pod default/huge", "Node b", "Device c"):
        worker.says(f"{name}: too large for the topics")
    assert eventually(lambda: events_of(kube, "huge")).startswith("The pod is too large for the topics")
    assert not placement(kube.pods()["huge"])
    assert "starting again" not in worker.log

    limit(2**23)
    assert bound(kube, "huge")
    assert bound(kube, "second") in ("b gpu 0", "c gpu 0")

    # The topics and the state now hold records that could not be written again.
    limit(LIMIT)
    kube.create(*server("e", "g"), large(pod("late")))
    worker.says("Pod default/late: too large for the topics")
    kube.create(pod("last", {GPU: 1}))
    assert bound(kube, "last") == "e gpu 0"
