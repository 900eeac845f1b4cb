"""What the API server says of a pod's end reaches the scheduler, the audit and a recording."""

import json

from tests.support.cluster_state import bound
from tests.support.objects import GPU, changed, pod, server
from tests.support.servers.processes import eventually

PODS = "/api/v1/namespaces/default/pods"


def test_a_rejection_and_an_eviction(stack, kube, kubeconfig):
    kube.create(*server("a", "gg"))
    out = stack.folder / "day.jsonl"
    recorder = stack.spawn("record", "--kubeconfig", kubeconfig, "--out", out)
    stack.run(kubeconfig).ready()
    recorder.says("recorded")

    kube.create(pod("first", {GPU: 1}))
    assert bound(kube, "first") == "a gpu 0"
    status = {"status": {"phase": "Failed", "reason": "UnexpectedAdmissionError"}}
    kube.kubectl("patch", "pod", "first", "--subresource=status", "--type=merge", "-p", json.dumps(status))
    stack.decides("first leaves a: finished")
    kube.create(changed(pod("retry", {GPU: 1}), "metadata.annotations", {"karpenter.sh/do-not-disrupt": "true"}))
    assert bound(kube, "retry") == "a gpu 1"
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "retry"}}
    kube.call("POST", f"{PODS}/retry/eviction", eviction)
    eventually(lambda: "DisruptionTarget" in out.read_text())
    assert recorder.terminate() == 0

    assert "karpenter.sh/do-not-disrupt" in out.read_text()
    assert any(b"karpenter.sh/do-not-disrupt" in (value or b"") for _, value in stack.records("state"))
    assert json.loads(stack.command("compare", out, "--json").stdout)["columns"][0]["evictions"] == 1
    for source in [out], []:
        findings = json.loads(stack.command("audit", *source, "--json").stdout)["findings"]
        assert [each["devices"] for each in findings if each["kind"] == "suspect-device"] == [["gpu 0"]]
    stack.assert_journal_replays()
