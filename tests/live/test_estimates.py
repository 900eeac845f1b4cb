"""Expected starts on a running pipeline."""

import json

from tests.support.browser import ask
from tests.support.cluster_state import bound, scheduled_condition
from tests.support.objects import GPU, node, pod, server
from tests.support.servers.processes import eventually


def failures_of(kube, name):
    uid = kube.pods()[name]["metadata"]["uid"]
    events = kube.call("GET", f"/api/v1/events?fieldSelector=involvedObject.uid={uid},reason=FailedScheduling")["items"]
    return sorted((each["message"] for each in events), key=len)


def test_the_event_explain_and_the_page_give_the_same_start(stack, kube, kubeconfig):
    kube.create(*server("a", "gg"), pod("x", {GPU: 2}, activeDeadlineSeconds=7200))
    worker = stack.run(kubeconfig)
    bound(kube, "x")
    kube.create(pod("p", {GPU: 2}), pod("huge", {GPU: 3}))

    eventually(lambda: len(failures_of(kube, "p")) == 2, lambda: f"an estimate after {failures_of(kube, 'p')}")

    why, with_estimate = failures_of(kube, "p")
    estimate = json.loads(stack.command("explain", "p", "--json").stdout)["estimate"]
    assert 7000 < estimate["seconds_left"] < 7200
    assert with_estimate.startswith(f"{why} It is expected to start by {estimate['start']}. ")
    assert ask(worker.page, "explain", pod="p")["estimate"]["start"] == estimate["start"]
    assert "expected" not in scheduled_condition(kube, "p")["message"]
    assert len(failures_of(kube, "huge")) == 1
    assert len(stack.decisions()) == 3

    kube.create(node("without-gpus"))  # The Event for a new cause repeats the estimate.
    eventually(lambda: len(failures_of(kube, "p")) == 3, "an Event for the new cause")
    assert estimate["start"] in failures_of(kube, "p")[-1]
    stack.assert_journal_replays()
    assert "estimating" not in worker.log
