"""A working scheduler, on the real broker and API server, under the shipped roles."""

import json
import os
import pty
import re
import subprocess
import sys

import pytest

from connectors.topics.messages import TOPICS
from tests.support.cluster_state import bound, placement, scheduled_condition
from tests.support.command import COMMAND
from tests.support.objects import (
    ALLOCATED,
    GPU,
    JOINT,
    RDMA,
    WELL_PLANNED,
    changed,
    container,
    device,
    node,
    pod,
    running,
    server,
)
from tests.support.servers.control_plane import DEVICE_CRD, PATHS
from tests.support.servers.processes import ROOT, Process, eventually
from tests.support.stack import environment

SECRET = "do-not-record-this"


def test_hello_gpu_from_apply_to_delete(stack, kube, kubeconfig):
    kube.kubectl("apply", "-f", ROOT / "examples/node.yaml")
    worker = stack.run(kubeconfig).ready()
    manifest = stack.folder / "big.json"
    leaky = container({GPU: 8}, env=[{"name": "TOKEN", "value": SECRET}], command=[SECRET])
    manifest.write_text(json.dumps(changed(pod("big", containers=[leaky]), "metadata.uid", None)))
    kube.create(pod("theirs", {GPU: 1}, schedulerName="default-scheduler"))

    kube.kubectl("apply", "-f", ROOT / "examples/hello-gpu.yaml")
    assert bound(kube, "hello-gpu") == "node-1 gpu 0,1 rdma 0,1"
    hello = kube.pods()["hello-gpu"]["metadata"]
    assert hello["annotations"][ALLOCATED] == json.dumps(stack.decisions()[0].devices, separators=(",", ":"))
    assigned = "Assigned default/hello-gpu to node-1 with gpu 0,1 + rdma 0,1"
    eventually(lambda: assigned in kube.kubectl("describe", "pod", "hello-gpu"), "the Scheduled Event")

    kube.kubectl("apply", "-f", manifest)
    eventually(lambda: "FailedScheduling" in kube.kubectl("describe", "pod", "big"), "the FailedScheduling Event")
    condition = scheduled_condition(kube, "big")
    assert (condition["status"], condition["reason"]) == ("False", "Unschedulable")
    assert condition["message"].startswith("No node can take nvidia.com/gpu 8: insufficient nvidia.com/gpu on 1 node.")
    assert worker.metrics()["pending_pods"] == 1

    kube.delete("Pod", "hello-gpu")
    assert bound(kube, "big") == "node-1 gpu 0,1,2,3,4,5,6,7"
    assert scheduled_condition(kube, "big")["status"] == "True"
    assert placement(kube.pods()["theirs"]) is None
    assert stack.transcript() == [
        "hello-gpu -> node-1 gpu 0,1 rdma 0,1 (pcie)",
        "big waits: insufficient nvidia.com/gpu",
        "hello-gpu leaves node-1: deleted",
        "big -> node-1 gpu 0,1,2,3,4,5,6,7",
    ]
    about_hello = [value and json.loads(value)["type"] for key, value in stack.records("pods") if key == hello["uid"]]
    assert (about_hello[0], about_hello[-2:]) == ("ADDED", ["DELETED", None])

    eventually(lambda: worker.metrics()["binds_total"] == 2)
    metrics = worker.metrics()
    assert metrics['decisions_total{type="reserve"}'] == metrics["bind_latency_seconds_count"] == 2
    assert metrics["secondary_checks_run_total"] == 2
    assert metrics["decision_latency_seconds_count"] >= 3
    assert 'lag_records{topic="pods"}' in metrics
    documented = (ROOT / "docs/running.md").read_text()
    families = re.findall(r"# TYPE (topostream_\w+)(?<!_created) ", worker.get("/metrics")[1])
    without_teams = re.findall(r"^\| `(topostream_(?!team_|wrong_quotas)\w+)", documented, re.MULTILINE)
    assert sorted(families) == sorted(without_teams)
    assert worker.get("/healthz") == (200, "ok\n")

    assert worker.terminate() == 0
    assert "warning" not in worker.log
    stack.assert_journal_replays()
    everything = b"".join(value or b"" for topic in TOPICS for _, value in stack.records(topic, "read_uncommitted"))
    assert b'"big"' in everything
    assert SECRET.encode() not in everything


@pytest.mark.only_on("kafka")
def test_subscribers_and_tail(stack, kube, kubeconfig):
    kube.create(*server("a"))
    stack.run(kubeconfig).ready()
    script = ROOT / "examples/subscriber.py"
    subscriber = Process(
        [sys.executable, script, stack.kafka.address, f"{stack.prefix}.decisions"], stack.folder / "out"
    )
    stack.workers.append(subscriber)
    kube.create(pod("first", {GPU: 1}))
    following = stack.spawn("tail")
    following.says('"pod":"default/first"')

    kube.create(pod("second", {GPU: 1}))

    following.says('"pod":"default/second"')
    assert following.terminate() == 0
    assert following.log.encode() == b"".join(value + b"\n" for _, value in stack.records("decisions"))
    subscriber.until(lambda: subscriber.log == "reserve default/first a\nreserve default/second a\n", "both lines")
    assert json.loads(stack.command("tail", "--last=1", "--no-follow").stdout)["pod"] == "default/second"
    assert '"name":"a"' in stack.command("tail", "topology", "--from-beginning", "--no-follow").stdout

    stack.publish("decisions", b"x", b"\x1b[2Jnot a decision")
    screen, terminal = pty.openpty()
    arguments = "tail", "--kafka", stack.kafka.address, "--prefix", stack.prefix, "--no-follow"
    subprocess.run([*COMMAND, *arguments], stdout=terminal, env=environment(), check=True)
    shown = os.read(screen, 4096).decode()
    assert "reserve        default/second  a  gpu 1\r\n\\x1b[2Jnot a decision" in shown


def test_without_the_device_crd_node_totals_serve_until_it_appears(stack, kube, kubeconfig):
    kube.kubectl("delete", "-f", DEVICE_CRD)
    try:
        kube.create(node("a", room={GPU: 1}), pod("early", {GPU: 1}))
        worker = stack.run(kubeconfig).ready()
        assert bound(kube, "early") == "a"
    finally:
        kube.define_kinds()

    kube.create(*server("b"), pod("late", {GPU: 1, RDMA: 100}, JOINT))

    assert bound(kube, "late") == "b gpu 0 rdma 0"
    assert worker.log.count("the Device API has appeared") == 1


def test_the_gauge_of_nodes_that_are_not_well_planned(stack, kube, kubeconfig):
    admits_it = dict.fromkeys(WELL_PLANNED, "false")
    kube.create(*server("boastful", "g n", labels=WELL_PLANNED), *server("good", labels=WELL_PLANNED))
    kube.create(*server("honest", labels=admits_it))
    worker = stack.run(kubeconfig).ready()

    def flagged():
        series = worker.metrics().items()
        return [name.split('"')[1] for name, value in series if name.startswith("secondary_device_not") and value == 1]

    assert flagged() == ["honest"]
    kube.create(pod("x", {GPU: 1, RDMA: 100}, JOINT))
    assert bound(kube, "x") == "good gpu 0 rdma 0"
    assert flagged() == ["boastful", "honest"]
    assert worker.metrics()["secondary_checks_skipped_total"] == 2

    kube.delete("Node", "boastful")
    kube.delete("Node", "honest")
    eventually(lambda: flagged() == [], "the series to go")


def test_updates_that_change_nothing_stop_before_the_topology_topic(stack, kube, kubeconfig):
    kube.create(*server("a"))
    stack.run(kubeconfig).ready()
    listed = len([row for row in stack.values("topology") if "node" in row])  # one or two, for the Node and its Device
    heartbeat = {"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}

    kube.call("PATCH", PATHS["Node"] + "/a/status", {"status": {"conditions": [heartbeat]}})
    kube.call("PATCH", PATHS["Node"] + "/a", {"metadata": {"annotations": {"koordinator.sh/note": "1"}}})
    kube.call("PATCH", PATHS["Node"] + "/a", {"spec": {"unschedulable": True}})

    def cordons():
        return [row["node"]["spec"].get("unschedulable") for row in stack.values("topology") if "node" in row]

    eventually(lambda: True in cordons(), "the cordon")
    assert cordons() == [None] * listed + [True]
    assert len([each for each in stack.values("nodes") if "object" in each]) == 3


@pytest.mark.only_on("kafka")
def test_bad_records_go_to_the_dead_letter_topic_and_stop_nothing(stack, kube, kubeconfig, scheduler):
    kube.create(*server("a"))
    worker = scheduler(descheduler={"strategies": ["defragment"], "interval": "1s"}).ready()
    poisoned = "pods", "nodes", "devices", "slices", "topology", "outcomes", "decisions"

    for topic in (*poisoned, "state", "journal"):
        stack.publish(topic, b"junk", b"\xff{not json")
    stack.publish("state", b"", b"[]")
    kube.create(node("b"), changed(device("b"), "spec.devices.0.type", "GPU"))
    eventually(lambda: len(stack.values("dead-letters")) == len(poisoned) + 1, "the dead letters")

    eventually(lambda: (b"", b"[]") in stack.records("descheduler-view"), "the row with an empty key")
    letters = stack.values("dead-letters")
    assert sorted(each["topic"] for each in letters if each["key"] == "junk") == sorted(poisoned)
    assert all("not valid" in each["cause"] or "lower-case" in each["cause"] for each in letters)
    assert worker.terminate() == 0
    stack.run(kubeconfig)
    kube.create(pod("x", {GPU: 1}))
    assert bound(kube, "x") == "a gpu 0"


def test_a_cluster_is_recorded_with_read_only_rights_and_replays(stack, kube):
    kube.kubectl("create", "serviceaccount", "recorder", "-n", "topostream")
    binding = "--clusterrole=topostream-reader", "--serviceaccount=topostream:recorder"
    kube.kubectl("create", "clusterrolebinding", "recorder", *binding)
    reader, out = kube.kubeconfig("recorder", {"token": kube.token_of("recorder")}), stack.folder / "day.jsonl"
    kube.create(*server("a", "gg"), running("old", gpus=[0]))
    recorder = stack.spawn("record", "--kubeconfig", reader, "--out", out)
    present = 3 + len(kube.call("GET", "/api/v1/namespaces")["items"])
    recorder.says(f"recorded {present} objects")

    kube.create(pod("x", containers=[container({GPU: 2}, env=[{"name": "TOKEN", "value": SECRET}])]))
    eventually(lambda: '"name":"x"' in out.read_text())
    kube.delete("Pod", "old")
    eventually(lambda: "DELETED" in out.read_text())

    assert recorder.terminate() == 0
    assert SECRET not in out.read_text()
    replayed = stack.command("replay", out, "--strict", "--out", "-").stdout.splitlines()
    assert [json.loads(line)["type"] for line in replayed] == ["unschedulable", "reserve"]
    assert stack.command("record", "--kubeconfig", reader, "--out", "-", "--seconds", "0").stdout.count("\n") == present

    refused = stack.command("run", "--kubeconfig", reader)
    assert refused.returncode == 2
    for right in "get pods", "create pods/binding", "create pods/eviction", "patch pods/status", "get leases":
        assert right in refused.stderr
    assert "watch" not in refused.stderr
