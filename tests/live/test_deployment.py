"""The compose file and the manifests. No container runs here: their commands run against local servers."""

import json
import re
import subprocess
import sys

import pytest
import yaml

import topostream
from tests.support.apps import bare_pod
from tests.support.browser import ask
from tests.support.chart import container_of
from tests.support.cluster_state import bound, refused, runs
from tests.support.objects import GPU, node, pod, server
from tests.support.promises import name_of
from tests.support.servers.kafka import Kafka
from tests.support.servers.processes import BIN, LOOPBACK, ROOT, eventually, free_ports
from tests.support.stack import Stack, environment


@pytest.fixture(scope="module")
def services():
    command = [BIN / "docker-compose", "--profile", "cluster", "config", "--format", "json"]
    return json.loads(subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, check=True).stdout)[
        "services"
    ]


def test_compose_publishes_on_loopback_alone_and_checks_health(services):
    assert {port["host_ip"] for service in services.values() for port in service["ports"]} == {LOOPBACK}
    assert all(service["healthcheck"]["test"] for service in services.values())
    assert [name for name, service in services.items() if not service.get("profiles")] == ["demo", "kafka"]


def test_the_demo_decides_as_a_replay_does_on_a_broker_with_the_composed_settings(services, tmp_path):
    ports = dict(zip(("9092", "19092", "9093", "9464", "8464"), free_ports(5), strict=True))

    def local(text):
        return re.sub(r"(0\.0\.0\.0|127\.0\.0\.1|kafka):(\d+)", lambda match: f"{LOOPBACK}:{ports[match[2]]}", text)

    composed = services["kafka"]["environment"].items()
    settings = {key.removeprefix("KAFKA_").lower().replace("_", "."): local(value) for key, value in composed}
    broker = Kafka(tmp_path, **settings | {"log.dirs": tmp_path / "data"})
    broker.port, broker.address = ports["9092"], local("127.0.0.1:9092")
    demo, stack, expected = services["demo"], Stack(broker, "topostream", tmp_path), []
    topostream.replay(ROOT / "examples/day.jsonl", on_decision=expected.append)
    with broker:
        try:
            worker = stack.spawn(*demo["command"], **{key: local(value) for key, value in demo["environment"].items()})
            _, _, *check = map(local, demo["healthcheck"]["test"])
            worker.until(
                lambda: subprocess.run([sys.executable, *check], capture_output=True).returncode == 0, "it is healthy"
            )
            worker.says("the simulation has ended")

            assert stack.decisions() == expected
            assert any(
                each["object"].get("spec", {}).get("nodeName") for each in stack.values("pods") if "object" in each
            )
            stack.assert_journal_replays()
            latest = ask(f"http://{local('0.0.0.0:8464')}/", "decisions", limit=1)["decisions"]
            assert [each["id"] for each in latest] == [expected[-1].id]
            assert {port["target"] for port in demo["ports"]} == {8464, 9464}
        finally:
            stack.close()


@pytest.mark.only_on("kafka")
def test_the_cluster_profile_binds(services, stack, kube, kubeconfig):
    (mount,) = services["cluster"]["volumes"]
    kube.create(*server("a"), pod("x", {GPU: 1}))

    stack.spawn(*(kubeconfig if part == mount["target"] else part for part in services["cluster"]["command"]))

    assert bound(kube, "x") == "a gpu 0"


@pytest.mark.only_on("kafka")
def test_the_deployment_is_accepted_and_its_command_binds(stack, kube, kubeconfig):
    manifest = ROOT / "config/manifests/deployment.yaml"
    kube.kubectl("label", "namespace", "topostream", "pod-security.kubernetes.io/warn=restricted")
    kube.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f", manifest)
    by_kind = {each["kind"]: each for each in yaml.safe_load_all(manifest.read_text())}
    arguments, _ = container_of(by_kind["Deployment"], stack.folder, lambda kind, _: by_kind[kind])
    kube.create(*server("a"), pod("x", {GPU: 1}))

    stack.spawn(*arguments, KUBECONFIG=kubeconfig)

    assert bound(kube, "x") == "a gpu 0"


def test_our_pod_preempts_no_job_and_blocks_no_drain(kube, controllers):
    kube.create(node("a"), bare_pod("job", {"cpu": 64}, schedulerName="default-scheduler"))
    runs(kube, "job")

    kube.kubectl("apply", "-f", ROOT / "config/manifests/embedded/deployment.yaml")

    assert "not eligible due to preemptionPolicy=Never" in refused(kube, "topostream")
    kube.create(node("b"))
    (ours,) = runs(kube, "topostream")
    budget = "/apis/policy/v1/namespaces/topostream/poddisruptionbudgets/topostream"
    eventually(lambda: kube.call("GET", budget)["status"]["disruptionsAllowed"], "the budget to allow it")
    path = f"/api/v1/namespaces/topostream/pods/{name_of(ours)}"
    for ready in "True", "False":
        status = {"status": {"conditions": [{"type": "Ready", "status": ready}]}}
        kube.call("PATCH", f"{path}/status", status)
        healthy = int(ready == "True")
        eventually(lambda n=healthy: kube.call("GET", budget)["status"]["currentHealthy"] == n, "the budget's count")
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(ours)}}
        assert kube.call("POST", f"{path}/eviction?dryRun=All", eviction)["status"] == "Success"
