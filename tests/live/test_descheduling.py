"""Moves on the real broker and API server. A test plays the controllers itself where it must choose their moment."""

import json

import pytest

from tests.support.apps import stateful_set
from tests.support.cluster_state import assert_no_device_granted_twice, bound, evicted, leaving, placement, runs
from tests.support.moves import blocked_by, in_the_way, replacement
from tests.support.objects import GPU, budget, changed, pod, replica, server, workload_object
from tests.support.servers.control_plane import PATHS
from tests.support.servers.processes import eventually

GUARDED = {"app": "guarded"}
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


@pytest.fixture
def start(scheduler, kubeconfig):
    def start(through=kubeconfig, **options):
        settings = {"strategies": ["defragment"], "dryRun": False, "interval": "300ms", "minRuntime": "0"} | options
        return scheduler(through, descheduler=settings).ready()

    return start


def create(kube, *items):
    for item in kube.create(*items):
        if item["kind"] == "Pod" and item["spec"].get("nodeName"):
            kube.call("PATCH", f"{PATHS['Pod']}/{item['metadata']['name']}/status", {"status": READY})


def allow(kube, evictions):
    status = {"observedGeneration": 1, "disruptionsAllowed": evictions, "currentHealthy": 1, "expectedPods": 1}
    kube.call("PATCH", f"{PATHS['PodDisruptionBudget']}/guard/status", {"status": status})


def after_rounds(worker, count=3):
    before = worker.metrics()["descheduler_rounds_total"]
    eventually(lambda: worker.metrics()["descheduler_rounds_total"] >= before + count, "more rounds")


def no_room_is_held(worker):
    eventually(lambda: worker.metrics()["holds"] == 0, "the holds to end")


@pytest.mark.usefixtures("controllers")
def test_a_replacement_of_the_same_name_after_the_victim_ends(stack, kube, kubelet, start):
    kube.create(*server("a", "gg"), stateful_set("x", 1, {GPU: 1}, grace=600), pod("elsewhere", nodeName="unknown"))
    worker = start(skipCheckExpectedReplicas=True)
    (victim,) = runs(kube, "x")
    kube.create(*server("b", "g"), pod("big", {GPU: 2}))

    evicted(kube, "x-0")
    kube.create(pod("thief", {GPU: 1}))
    eventually(lambda: any(line.startswith("thief waits") for line in stack.transcript()), "thief to be refused")
    assert worker.metrics()["holds"] == 2
    eventually(lambda: "so that default/big can start" in kube.kubectl("describe", "pod", "x-0"), "the Event")
    kubelet.succeed(victim)

    assert bound(kube, "big") == "a gpu 0,1"
    assert [placement(each) for each in runs(kube, "x")] == ["b gpu 0"]
    no_room_is_held(worker)
    after_rounds(worker)
    assert (leaving(kube), placement(kube.pods()["thief"])) == (set(), None)
    assert [line for line in stack.transcript() if " moves " in line] == ["x-0 moves from a to b: defragment for big"]
    metrics = worker.metrics()
    assert metrics['evictions_total{result="evicted"}'] == 1
    assert metrics["descheduler_match_rejected_total"] > 0 < metrics["descheduler_filter_runs_total"]
    assert_no_device_granted_twice(kube)
    assert worker.terminate() == 0
    assert "warning" not in worker.log
    stack.assert_journal_replays()


def test_a_new_name_before_the_victim_ends_across_a_crash(stack, kube, start):
    victim = in_the_way()
    create(kube, *blocked_by(victim))
    first = start()
    evicted(kube, "x")
    eventually(lambda: any(key.endswith("position") for key, _ in stack.records("descheduler-view")), "the table")
    first.kill()

    kube.create(pod("thief", {GPU: 1}), replacement(victim, "x-2"))
    second = start()

    assert bound(kube, "x-2") == "b gpu 0"
    after_rounds(second)
    assert placement(kube.pods()["big"]) is None
    kube.delete("Pod", "x")
    assert bound(kube, "big") == "a gpu 0,1"
    no_room_is_held(second)
    assert (leaving(kube), placement(kube.pods()["thief"])) == (set(), None)
    assert second.terminate() == 0
    stack.assert_journal_replays()


def test_a_dry_run_and_the_objects_that_protect_a_pod(stack, kube, start):
    template = {"metadata": {"labels": GUARDED}, "spec": {"containers": [{"name": "main", "image": "busybox"}]}}
    owner = workload_object("ReplicaSet", "x", replicas=1, selector={"matchLabels": GUARDED}, template=template)
    owner, _ = kube.create(owner, budget("guard", GUARDED, minAvailable=0))
    victim = changed(in_the_way(labels=GUARDED), "metadata.ownerReferences.0.uid", owner["metadata"]["uid"])
    allow(kube, 1)
    create(kube, *blocked_by(victim))
    worker = start(dryRun=True)

    def plans():
        after_rounds(worker)
        return [line for line in stack.transcript() if " move" in line]

    assert plans() == []  # It is the only replica.
    allow(kube, 0)
    eventually(lambda: b'"disruptionsAllowed":0' in stack.records("cluster")[-1][1], "the budget's status")
    kube.call("PATCH", f"{PATHS['ReplicaSet']}/x", {"spec": {"replicas": 3}})
    assert plans() == []
    allow(kube, 1)
    stack.decides("x would move from a to b: defragment for big")
    assert len(plans()) == 1
    kube.create(pod("small", {GPU: 1}, nodeSelector={"kubernetes.io/hostname": "b"}))
    assert bound(kube, "small") == "b gpu 0"
    assert leaving(kube) == set()
    assert worker.terminate() == 0
    stack.assert_journal_replays()


def test_a_budget_that_closes_after_the_plan_stops_all_of_it_and_nothing_leaks(stack, kube, proxy, start):
    victims = replica("x", gpus=[0]), replica("y", gpus=[1], labels=GUARDED)
    create(kube, *server("a", "ggg"), *server("b", "gg"), *victims, budget("guard", GUARDED, minAvailable=0))
    allow(kube, 1)
    proxy.holding_evictions = True
    worker = start(through=proxy.kubeconfig)
    kube.create(pod("big", {GPU: 3}))
    eventually(lambda: proxy.evictions, "the plan")
    assert worker.metrics()["holds"] == 3

    allow(kube, 0)
    proxy.holding_evictions = False

    worker.says("default/y was not evicted from a")
    assert "disruption budget" in worker.log
    no_room_is_held(worker)
    kube.create(pod("pair", {GPU: 2}), pod("single", {GPU: 1}, nodeSelector={"kubernetes.io/hostname": "a"}))
    assert (bound(kube, "pair"), bound(kube, "single")) == ("b gpu 0,1", "a gpu 2")
    assert leaving(kube) == set()
    assert {each["pod"] for each in stack.values("outcomes")} == {"default/x", "default/y"}
    assert worker.terminate() == 0
    stack.assert_journal_replays()


def test_a_namesake_of_the_victim_is_not_evicted(stack, kube, proxy, start):
    create(kube, *blocked_by(in_the_way()))
    proxy.holding_evictions = True
    worker = start(through=proxy.kubeconfig)
    eventually(lambda: proxy.evictions, "the plan")

    kube.delete("Pod", "x")
    kube.create(replacement(in_the_way(), "x"))
    assert (bound(kube, "big"), bound(kube, "x")) == ("a gpu 0,1", "b gpu 0")
    proxy.holding_evictions = False

    worker.says("default/x: Evicted from a")
    assert (leaving(kube), stack.values("outcomes")) == (set(), [])


def test_a_simulated_cluster_is_defragmented(stack):
    log, policy = stack.folder / "log.json", stack.folder / "policy.yaml"
    log.write_text(json.dumps({"kind": "List", "items": blocked_by(in_the_way())}))
    policy.write_text("descheduler: {strategies: [defragment], dryRun: false, interval: 300ms, minRuntime: 0}")

    stack.spawn("run", "--simulate", log, "--policy", policy).ready()

    stack.decides("big -> a gpu 0,1")
    stack.decides("x -> b gpu 0")
