"""How `doctor` judges what it has read. tests/live reads real servers."""

import os
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
import yaml

from connectors.kafka.health import BrokerHealth
from connectors.kubernetes.kinds import WATCHED
from connectors.kubernetes.lease import SCHEDULER_NAMES
from connectors.kubernetes.rights import Right
from connectors.sqlite.database import Database
from connectors.sqlite.folder import DataFolder
from connectors.sqlite.health import read_folder
from streams.model import Policy
from tests.support import dra
from tests.support.command import topostream
from tests.support.objects import GPU, RATIO, changed, device, node, owned, pod, running, server
from tests.support.servers.processes import ROOT
from tests.support.stack import environment
from topostream.doctor.access import every_right
from topostream.doctor.broker import check_broker
from topostream.doctor.checks import Unread
from topostream.doctor.data_folder import check_folder
from topostream.doctor.facts import KOORDLET, OLD_DRA, ClusterFacts, Intended, Reviewed
from topostream.doctor.report import check_cluster

KINDS = "Node", "Pod", "Device", "ResourceSlice", "DeviceClass"
MIB = 2**20


def checked(*items, unread=(), absent=(), leases=(), lacking=(), policy=None, instead_of=""):
    objects = {kind: [each for each in items if each["kind"] == kind] for kind in KINDS}
    facts = ClusterFacts(
        now=0,
        namespace="topostream",
        lacks_namespace=False,
        served={name: name not in absent for name in (OLD_DRA, *(kind.name for kind in WATCHED if kind.is_custom))},
        objects=objects | dict.fromkeys(unread, Unread("no", "ask")),
        leases=list(leases),
        other_leases=None,
        own_leases=None,
        reviewed=Reviewed("it", frozenset(lacking), instead_of=instead_of),
        unreviewed=None,
    )
    return list(check_cluster(facts, Intended("topostream", None, policy and Policy.model_validate(policy), None)))


def found(checks, area=""):
    """All but what is in order, as KIND: LEVEL."""
    assert [each for each in checks if each.level != "ok" and not each.remedy] == []
    assert [each.kind for each in checks if f"`{each.kind}`" not in (ROOT / "docs/json.md").read_text()] == []
    return [f"{each.kind}: {each.level}" for each in checks if each.kind.startswith(area) and each.level != "ok"]


def koordlet(*arguments, phase="Running"):
    item = owned(pod("koordlet", nodeName="a", schedulerName="default-scheduler"), "koordlet", "DaemonSet")
    return changed(item, "status.phase", phase) | {KOORDLET: list(arguments)}


def lease(name, names=None, holder="someone"):
    metadata = {"name": name, "namespace": "topostream", "annotations": {SCHEDULER_NAMES: names} if names else {}}
    return {"metadata": metadata, "spec": {"holderIdentity": holder, "renewTime": "1970-01-01T00:00:00Z"}}


def test_every_right_of_the_shipped_roles_is_checked():
    roles = yaml.safe_load_all((ROOT / "config/manifests/rbac.yaml").read_text())
    rules = [rule for role in roles for rule in role.get("rules", ())]
    shipped = {(verb, name) for rule in rules for verb in rule["verbs"] for name in rule["resources"]}
    reviewed = {(each.verb, f"{each.resource}/{each.subresource}".rstrip("/")) for each in every_right("a")}

    # The jobs are read only to admit their PodGroups, and the writes to a claim are patches.
    rest = {(verb, name) for verb, name in shipped - reviewed if not (verb == "get" and name.endswith("jobs"))}
    assert rest == {("update", "resourceclaims/status"), ("update", "resourceclaims/binding")}


def test_a_right_counts_only_where_it_would_be_used():
    reservations = [Right("watch", "reservations", "scheduling.koordinator.sh")]
    status = [Right("patch", "elasticquotas", "scheduling.sigs.k8s.io")]

    assert found(checked(lacking=reservations), "rights") == ["rights/required: fault"]
    assert found(checked(lacking=reservations, absent=["Reservation"]), "rights") == []
    assert found(checked(lacking=status), "rights") == ["rights/optional: warning"]
    assert found(checked(lacking=status, policy={"teams": {"writeStatus": False}}), "rights") == []


def test_a_user_who_could_not_run_it_is_no_fault_while_another_does():
    viewer = {"lacking": [Right("delete", "pods")], "instead_of": "topostream/topostream"}

    assert found(checked(**viewer), "rights") == ["rights/own: note", "rights/required: fault"]
    assert found(checked(**viewer, leases=[lease("topostream-binder")]), "rights") == ["rights/unread: unchecked"]


def test_missing_kinds():
    assert found(checked(absent=["PodGroup"]), "crds") == []  # Volcano's will do.
    assert found(checked(absent=["ResourceSlice"]), "crds") == ["crds/no-dra: warning"]
    bare = [each for each in checked(absent=[OLD_DRA, *(kind.name for kind in WATCHED)]) if each.kind[:4] == "crds"]
    assert found(bare) == [*["crds/missing: note"] * 4, "crds/no-dra: note"]
    assert all((ROOT / each.remedy.split()[-1]).exists() for each in bare[:4])


@pytest.mark.parametrize(
    ("items", "unread", "expected"),
    [
        ([node()], [], ["none: warning"]),
        ([node()], ["Device"], ["unread: unchecked"]),
        ([node("b"), device("gone")], [], ["none: warning"]),
        (server(flat=True), [], ["no-topology: warning"]),
        ([node(), changed(device(), "spec.devices.1.minor", 0)], [], ["unreadable: warning", "none: warning"]),
        ([node(room={RATIO: 800, GPU: 8})], [], ["no-device: warning"]),
        ([node(room={RATIO: 800, GPU: 8})], ["Device"], ["unread: unchecked"]),
        ([node(room={"example.com/gpu": 2})], [], ["unknown: note", "none: warning"]),
        ([node(room={GPU: 1, "nvidia.com/gpumem": 80})], [], []),
        ([*dra.dra_server(), dra.gpu_class()], [], []),
        (dra.dra_server(), ["DeviceClass"], ["unread: unchecked"]),
        (
            [dra.resource_slice("a", "gpu.example.com", [dra.slice_device("x")]), dra.gpu_class()],
            [],
            ["no-topology: warning"],
        ),
    ],
)
def test_device_sources(items, unread, expected):
    assert found(checked(*items, unread=unread), "devices") == [f"devices/{each}" for each in expected]


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        (koordlet("--feature-gates", "A=true, GPUEnvInject=true", "-v=4"), []),
        (koordlet("sh", "-c", "/koordlet \\\n -feature-gates=AllAlpha=true \\\n -v=4"), []),
        (koordlet("-feature-gates=GPUEnvInject=false,AllAlpha=true"), ["agents/koordlet-gate: warning"]),
        (koordlet("-feature-gates=A=true", "-other=GPUEnvInject=true"), ["agents/koordlet-gate: warning"]),
        (koordlet("-feature-gates=A=true,$(MORE)"), ["agents/unread: unchecked"]),
        (koordlet("/start.sh"), ["agents/unread: unchecked"]),
        (koordlet("-feature-gates=GPUEnvInject=true", phase="Pending"), ["agents/koordlet-not-ready: warning"]),
    ],
)
def test_koordlets_gates(agent, expected):
    assert found(checked(*server("a", "gg"), agent), "agents") == expected


def test_a_device_plugin_is_said_to_be_alone_only_if_the_other_sources_were_read():
    assert found(checked(node(room={GPU: 8})), "agents") == ["agents/plugin-only: note"]
    assert found(checked(node(room={GPU: 8}), unread=["ResourceSlice"]), "agents") == ["agents/unread: unchecked"]


@pytest.mark.parametrize(
    ("theirs", "expected"),
    [
        (running("x", "a", gpus=[0]), ["same-nodes: warning"]),
        (owned(running("x", "a", gpus=[0]), "set", "DaemonSet"), ["same-nodes: warning"]),
        (running("x", "a", more={"rdma/hca": 1}), ["same-nodes: warning"]),
        (running("x", "b", gpus=[0]), ["other-nodes: note"]),
        (running("x", "a"), ["no-devices: note"]),
        (owned(running("x", "a"), "set", "DaemonSet"), []),
        (running("x", "plain"), []),
    ],
)
def test_other_schedulers(theirs, expected):
    checks = checked(*server("a"), *server("b"), node("plain"), pod("ours", nodeName="a"), theirs)

    assert found(checks, "schedulers") == [f"schedulers/{each}" for each in expected]


@pytest.mark.parametrize(
    ("leases", "names", "expected"),
    [
        ([lease("b-binder", "gpu")], None, ["same-name: fault"]),
        ([lease("b-binder", "gpu"), lease("b-connectors", "x")], None, []),
        ([lease("b-binder", "x"), lease("b-connectors", "gpu", holder="")], None, []),
        ([lease("b-binder", "gpu", holder="")], None, ["stopped: note"]),
        ([], ["topostream"], ["other-names: warning"]),
        ([lease("kube-scheduler")], ["gpu", "default-scheduler"], ["other-names: warning", "other-scheduler: warning"]),
    ],
)
def test_the_names_are_the_policys_or_else_those_of_our_lease(leases, names, expected):
    checks = checked(leases=[lease("topostream-binder", "gpu"), *leases], policy=names and {"schedulerNames": names})

    assert found(checks, "installations") == [f"installations/{each}" for each in expected]


@pytest.mark.parametrize(
    ("settings", "internal", "level"),
    [
        ({"transaction.state.log.replication.factor": "3"}, [], "fault"),
        ({"transaction.state.log.replication.factor": "3"}, ["__transaction_state"], None),
        ({"offsets.topic.replication.factor": "3"}, ["__transaction_state"], "fault"),
        ({"group.min.session.timeout.ms": "6001"}, [], "fault"),
        ({"group.min.session.timeout.ms": "6000", "transaction.max.timeout.ms": "60000"}, [], None),
        ({"transaction.max.timeout.ms": "59999"}, [], "fault"),
        ({"log.cleaner.enable": "false"}, [], "warning"),
    ],
)
def test_the_settings_of_two_brokers(settings, internal, level):
    health = BrokerHealth(
        subject="Kafka",
        prefix="ours",
        brokers=2,
        broker_configs={"1": settings, "2": settings},
        internal_topics=internal,
        partitions={"ours.pods": [{"leader": 1, "replicas": [1], "isr": [1]}]},
        topic_configs={},
        missing=[],
        refusals={},
    )

    of_topics = ["kafka/unread: unchecked", "kafka/one-replica: warning"]
    assert found(list(check_broker(health))) == [f"kafka/broker-setting: {level}"] * bool(level) + of_topics


class TestDataFolder:
    def found(self, path, disk=(2**40, 2**40)):
        return found(list(check_folder(replace(read_folder(DataFolder(str(path), "ours")), disk=disk))))

    @pytest.mark.parametrize(
        ("change", "expected"),
        [
            ("", []),
            ("PRAGMA user_version = 2", ["data/format: fault"]),
            ("PRAGMA application_id = 7", ["data/format: fault"]),
        ],
    )
    def test_the_format(self, change, expected, tmp_path):
        with closing(Database(tmp_path / "ours.db", writable=True)) as database:
            database.create(1)
            database.start_writing()
        with closing(sqlite3.connect(tmp_path / "ours.db")) as connection:
            connection.execute(change)

        assert self.found(tmp_path) == expected
        assert os.listdir(tmp_path) == ["ours.db"]

    def test_files_that_are_in_the_way(self, tmp_path):
        (tmp_path / "ours.db").write_text("short")
        (tmp_path / "other/ours.db").mkdir(parents=True)

        assert self.found(tmp_path) == ["data/damaged: warning"]
        assert self.found(tmp_path / "ours.db/below") == self.found(tmp_path / "other") == ["data/not-writable: fault"]

    @pytest.mark.parametrize(
        ("free", "total", "expected"),
        [(0, 4096, ["data/full: fault"]), (600, 4096, ["data/little-room: warning"]), (600, 1024, [])],
    )
    def test_room(self, free, total, expected, tmp_path):
        assert self.found(tmp_path / "new", (free * MIB, total * MIB)) == expected


def test_without_a_cluster_the_rest_is_shown_and_names_stay_text(tmp_path):
    result = topostream("doctor", "--kubeconfig", tmp_path / "no", "--data", tmp_path / "\x1b[2J", env=environment())

    assert (result.returncode, "cannot be used" in result.stderr) == (2, True)
    assert f"may keep the topics in {tmp_path}/\\x1b[2J" in result.stdout
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("option", ["--rights-of", "--lease-namespace", "--prefix"])
def test_a_name_that_would_change_a_path_is_refused(option):
    result = topostream("doctor", option, "a/../b", env=environment())

    assert (result.returncode, result.stdout, f"{option} must be" in result.stderr) == (2, "", True)
