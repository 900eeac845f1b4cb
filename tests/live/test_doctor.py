"""`topostream doctor` on the real API server and broker."""

import json
import shutil
import socket
from datetime import UTC, datetime, timedelta

import pytest
from aiokafka.admin import NewTopic

from connectors.kafka.requirements import SETTINGS
from connectors.kubernetes.lease import SCHEDULER_NAMES
from tests.support import dra
from tests.support.cluster_state import bound
from tests.support.objects import GPU, container, node, owned, pod, running, server
from tests.support.servers.kafka import PASSWORD, POWERLESS_USER
from tests.support.servers.processes import LOOPBACK, eventually
from tests.support.users import released_rules, user_with

LEASES = "/apis/coordination.k8s.io/v1/namespaces/{}/leases"
OURS = "--rights-of", "topostream/topostream"


@pytest.fixture(autouse=True)
def no_leases(kube):
    """Those of earlier tests' workers would look like other installations."""
    for each in kube.call("GET", "/apis/coordination.k8s.io/v1/leases")["items"]:
        if (name := each["metadata"]["name"]).endswith(("-binder", "-connectors")):
            kube.call("DELETE", f"{LEASES.format(each['metadata']['namespace'])}/{name}")


class Report:
    def __init__(self, stack, kubeconfig, *options, **settings):
        result = stack.command("doctor", "--json", "--kubeconfig", kubeconfig, *options, **settings)
        assert result.stdout, result.stderr
        self.code, self.stderr, self.findings = result.returncode, result.stderr, json.loads(result.stdout)["findings"]
        assert [each for each in self.findings if each["level"] != "ok" and not each["remedy"]] == []

    def kinds(self, *levels):
        return sorted(each["kind"] for each in self.findings if each["level"] in levels)

    def __getitem__(self, kind):
        (found,) = (each for each in self.findings if each["kind"] == kind)
        return found


def lease(kube, name, seconds_ago=0, names=None):
    renewed = (datetime.now(UTC) - timedelta(seconds=seconds_ago)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    metadata = {"name": name, "annotations": {SCHEDULER_NAMES: names} if names else {}}
    spec = {"holderIdentity": "someone", "leaseDurationSeconds": 60, "renewTime": renewed}
    kube.call("POST", LEASES.format("default"), {"metadata": metadata, "spec": spec})


def koordlet(kube, on, gates):
    agent = container({}, "koordlet", command=["/koordlet"], args=[f"-feature-gates={gates}", "--v=4"])
    item = pod(f"koordlet-{on}", nodeName=on, schedulerName="default-scheduler", containers=[agent])
    kube.create(owned(item, "koordlet", "DaemonSet"))
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    kube.call("PATCH", f"/api/v1/namespaces/default/pods/koordlet-{on}/status", {"status": status})


def stored(stack):
    if stack.kafka:
        topics = stack.kafka.administer(lambda admin: admin.list_topics())
        return {name: stack.records(name.partition(".")[2]) for name in topics if name.startswith(f"{stack.prefix}.")}
    return {path: path.stat().st_mtime_ns for each in stack.folder.glob("kept") for path in (each, *each.iterdir())}


def test_before_during_and_after_an_installation_it_writes_nothing(stack, kube, kubeconfig, proxy):
    kube.create(*server("a"), pod("x", {GPU: 1}))
    koordlet(kube, "a", "AllAlpha=true")
    admin, requests = proxy.kubeconfig_like(kube.admin_kubeconfig), set()
    proxy.holds = lambda method, path, _: requests.add((method, path.rpartition("/")[2]))

    # The tests' own reading of a worker's file makes files beside it, so this folder is apart.
    kept = () if stack.kafka else ("--data", stack.folder / "kept")

    before = Report(stack, admin, *OURS, *kept)
    assert (before.code, before.kinds("fault", "warning", "unchecked")) == (0, ["installations/not-running"])
    assert "1 pod pending" in before["installations/not-running"]["message"]
    assert stored(stack) == {}

    worker = stack.run(kubeconfig)
    bound(kube, "x")
    holder = f"{LEASES.format('topostream')}/{stack.prefix}-{'connectors' if stack.kafka else 'binder'}"
    eventually(lambda: SCHEDULER_NAMES in json.dumps(kube.call("GET", holder)))
    during, second = Report(stack, admin, *OURS), Report(stack, admin, *OURS, "--prefix", "second")
    assert (during.code, during.kinds("fault", "warning", "unchecked")) == (0, [])
    assert {"rights/complete", "agents/koordlet", "schedulers/none", "installations/running"} < {*during.kinds("ok")}
    assert (second.code, second["installations/same-name"]["objects"]) == (1, [f"topostream/{stack.prefix}"])

    assert worker.terminate() == 0
    if kept:
        shutil.copytree(stack.folder / "data-0", kept[1])
    left = stored(stack)
    after = Report(stack, admin, *OURS, *kept)
    assert after["kafka/topics" if stack.kafka else "data/file"]["level"] == "ok"
    assert after["installations/not-running"]["level"] == "note"
    assert stored(stack) == left != {}
    posts = {("POST", "selfsubjectreviews"), ("POST", "subjectaccessreviews")}
    assert {each for each in requests if each[0] != "GET"} == posts


@pytest.mark.only_on("sqlite")
class TestCluster:
    def test_each_source_of_devices_and_what_applies_our_choice(self, stack, kube):
        kube.create(*server("a"), *server("b"), *server("c"), *dra.dra_server("d"), node("e", room={GPU: 8}))
        kube.create(running("theirs", "a", gpus=[0]), pod("ours", nodeName="a"), running("done", "b", gpus=[0]))
        kube.call("PATCH", "/api/v1/namespaces/default/pods/done/status", {"status": {"phase": "Succeeded"}})
        kube.create(pod("beside-done", nodeName="b"))
        koordlet(kube, "a", "Accelerators=true,GPUEnvInject=true,RDMADeviceInject=true")
        koordlet(kube, "b", "Accelerators=true,GPUEnvInject=true")

        report = Report(stack, kube.admin_kubeconfig)

        kinds = "koordlet", "koordlet-gate", "no-koordlet", "dra", "plugin-only"
        assert [report[f"agents/{kind}"]["objects"] for kind in kinds] == [["a"], ["b"], ["c"], ["d"], ["e"]]
        assert report["devices/device"]["message"] == "Device objects list 24 GPUs, 24 NICs on 3 nodes"
        assert report["devices/no-class"]["level"] == "warning"
        assert report["schedulers/same-nodes"]["objects"] == ["a"]
        assert "devices.scheduling.koordinator.sh" in report["crds/served"]["objects"]
        assert report["rights/own"]["level"] == "note"
        assert report.code == 0

    def test_the_rights_are_those_of_the_account_that_is_named_as_the_prefix(self, stack, kube):
        rules = [rule for rule in released_rules() if "pods/binding" not in rule["resources"]]
        own = user_with(kube, rules)

        by_admin, by_itself = (Report(stack, each, "--prefix", own.stem) for each in (kube.admin_kubeconfig, own))

        for report in by_admin, by_itself:
            assert (report.code, own.stem in report["rights/required"]["message"]) == (1, True)
            assert "create pods/binding" in report["rights/required"]["objects"]
            lacked = [
                right for each in report.findings if each["kind"] == "rights/optional" for right in each["objects"]
            ]
            assert "watch resourceslices.resource.k8s.io" in lacked
            assert "watch workloads.scheduling.k8s.io" not in lacked  # The cluster has no such kind.

    def test_what_a_user_may_not_read_is_unchecked_and_not_absent(self, stack, kube):
        kube.create(*server("a"))
        (admin,) = json.loads(kube.admin_kubeconfig.read_text())["users"]

        report = Report(stack, kube.kubeconfig("guest", admin["user"] | {"as": "guest"}))

        unread = {f"{area}/unread" for area in ("rights", "devices", "agents", "schedulers", "installations")}
        assert (report.code, {*report.kinds("unchecked")}) == (0, unread)
        assert [kind for kind in report.kinds("ok", "note", "warning") if not kind.startswith(("crds", "data"))] == []

    def test_other_installations_and_a_missing_namespace(self, stack, kube):
        (policy := stack.folder / "policy.yaml").write_text("schedulerNames: [gpu, batch]")
        lease(kube, "clash-binder", names="batch,third")
        lease(kube, "apart-binder", names="topostream")
        lease(kube, "crashed-binder", 3600, names="gpu")
        lease(kube, "unrelated-binder")
        lease(kube, "old-binder")
        lease(kube, "old-connectors")

        report = Report(stack, kube.admin_kubeconfig, "--policy", policy, "--lease-namespace", "absent", *OURS)

        found = [report[f"installations/{kind}"]["objects"] for kind in ("same-name", "stopped", "unread")]
        assert found == [["default/clash"], ["default/crashed"], ["default/old"]]
        assert report.kinds("fault") == ["installations/same-name", "rights/namespace", "rights/required"]

    def test_as_the_schedulers_account_it_finds_the_leases_beside_that(self, stack, kube):
        kube.kubectl("create", "serviceaccount", stack.prefix)
        kube.kubectl("create", "role", stack.prefix, "--verb=get", "--resource=leases")
        binding = f"--role={stack.prefix}", f"--serviceaccount=default:{stack.prefix}"
        kube.kubectl("create", "rolebinding", stack.prefix, *binding)
        lease(kube, f"{stack.prefix}-binder", names="gpu")

        report = Report(stack, kube.kubeconfig("inside", {"token": kube.token_of(stack.prefix, "default")}))

        assert report["installations/running"]["message"].endswith("holds its Lease, and answers to gpu")
        assert "update leases.coordination.k8s.io in the namespace default" in report["rights/required"]["objects"]
        assert "for a second installation" in report["installations/unread"]["message"]

    def test_a_list_that_never_ends_costs_only_its_own_checks(self, stack, kube, proxy):
        kube.create(*server("a"))
        proxy.holds = lambda _, path, __: path.endswith("/pods")

        report = Report(stack, proxy.kubeconfig_like(kube.admin_kubeconfig), "--timeout", "5")

        assert report.kinds("unchecked") == ["agents/unread", "schedulers/unread"]
        assert "the time ran out while trying to list pods" in report["schedulers/unread"]["message"]


@pytest.mark.only_on("kafka")
class TestKafka:
    def test_every_wrong_topic_is_named(self, stack, kube):
        changes = {
            "state": {"cleanup.policy": "delete"},
            "journal": {"retention.ms": 5},
            "pods": {"max.message.bytes": 2**20},
            "nodes": {"min.insync.replicas": 2},
        }

        def topic(name):
            settings = SETTINGS[name] | {"max.message.bytes": 2**23} | changes.get(name, {})
            texts = {key: str(value) for key, value in settings.items()}
            return NewTopic(f"{stack.prefix}.{name}", 2 if name == "devices" else 1, 1, None, texts)

        stack.kafka.administer(lambda admin: admin.create_topics([topic(name) for name in [*changes, "devices"]]))

        report = Report(stack, kube.admin_kubeconfig)

        assert report.kinds("fault") == ["kafka/out-of-sync", "kafka/partitions", *["kafka/topic-setting"] * 2]
        assert report["kafka/out-of-sync"]["objects"] == [f"{stack.prefix}.nodes"]
        assert f"{stack.prefix}.pods takes records of up to 1048576" in report["kafka/small-records"]["message"]
        assert (report.code, len(report["kafka/missing-topics"]["objects"])) == (1, len(SETTINGS) - 5)

    def test_a_user_who_may_not_create_the_topics(self, stack, kube):
        settings = {"PROTOCOL": "SASL_SSL", "CA_FILE": stack.kafka.certificate, "MECHANISM": "PLAIN"}
        settings |= {"USERNAME": POWERLESS_USER, "PASSWORD": PASSWORD}
        variables = {f"TOPOSTREAM_KAFKA_{key}": value for key, value in settings.items()}

        report = Report(stack, kube.admin_kubeconfig, "--kafka", stack.kafka.secure_address, **variables)

        assert "Authorization failed" in report["kafka/cannot-create"]["message"]
        assert (report.code, report.kinds("unchecked")) == (1, ["kafka/unread"])

    def test_a_server_that_is_silent_or_refuses_us_hides_nothing_of_the_other(self, stack, kube):
        with socket.create_server((LOOPBACK, 0)) as silent:
            port, mute = silent.getsockname()[1], stack.folder / "mute.kubeconfig"
            mute.write_text(kube.admin_kubeconfig.read_text().replace(f":{kube.port}", f":{port}"))
            neither = Report(stack, mute, "--kafka", f"{LOOPBACK}:{port}", "--timeout", "1")
        refused = Report(stack, kube.kubeconfig("wrong", {"token": "hunter2"}))

        assert (neither.code, neither.kinds("unchecked")) == (2, ["cluster/unreachable", "kafka/unreachable"])
        assert (refused.code, refused["kafka/brokers"]["level"]) == (2, "ok")
        assert refused.stderr.endswith("refused our credentials\n")
