"""The kinds of resource.k8s.io, from the API server to the topics, and clusters that lack them or hide them."""

import json
from contextlib import contextmanager

import pytest

from connectors.topics.messages import SLICES
from streams.model.fields import dig
from tests.support import dra
from tests.support.cluster_state import bound
from tests.support.dra_objects import small_claim, small_class, small_slice
from tests.support.objects import node, pod
from tests.support.servers.control_plane import PATHS
from tests.support.servers.processes import eventually
from tests.support.users import RBAC, released_rules, user_with, warnings_in
from topostream.cluster import snapshot_of

KINDS = "DeviceClass", "ResourceSlice", "ResourceClaim"
EVERYTHING = {"DeviceClass gpu", "ResourceSlice local", "ResourceSlice shared", "ResourceClaim claim"}


@pytest.fixture
def objects(kube):
    kube.create(small_class(), small_slice("local", "b"), small_slice("shared", None), small_claim())
    kube.create(node("a"), node("b", labels={"pool": "red"}))


@contextmanager
def without_the_api(kube):
    kube.stop_api_server()
    try:
        kube.start_api_server(**{"runtime-config": f"{dra.API_VERSION}=false"})
        yield
    finally:
        kube.stop_api_server()
        kube.start_api_server()


def names(items):
    return {f"{each['kind']} {each['metadata']['name']}" for each in items if each.get("kind") in KINDS}


def in_state(stack, partition=0):
    rows = {each.key: each.value for each in stack.read("state") if each.partition == partition}
    return names(json.loads(row)["object"] for key, row in rows.items() if row and key.startswith(b"object/"))


def recorded(stack, kubeconfig):
    lines = stack.command("record", "--kubeconfig", kubeconfig, "--out", "-", "--seconds", "0").stdout.splitlines()
    return names(json.loads(line)["object"] for line in lines)


@pytest.mark.only_on("kafka")
def test_they_reach_the_partitions_that_need_them(kube, stack, kubeconfig, objects, write):
    arguments = "run", "--kubeconfig", kubeconfig, "--policy", write("poolLabel: pool\n", "p.yaml"), "--partitions=2"
    worker = stack.spawn(*arguments).ready()
    assert [in_state(stack, each) for each in (0, 1)] == [EVERYTHING - {"ResourceSlice local"}, EVERYTHING]
    assert recorded(stack, kubeconfig) == EVERYTHING

    device = {"driver": dra.NVIDIA, "pool": "shared", "device": "gpu-0"}
    consumer = {"resource": "pods", "name": "x", "uid": "x"}
    for status in (
        {"allocation": {"devices": {"results": [device | {"request": "gpu"}]}}},
        {"devices": [device | {"networkData": {"interfaceName": "eth1"}}]},
        {"reservedFor": [consumer]},
    ):
        kube.call("PATCH", f"{PATHS['ResourceClaim']}/claim/status", {"status": status})

    def statuses():
        events = (json.loads(each.value) for each in stack.read("cluster") if each.value and not each.partition)
        return [sorted(each["object"]["status"]) for each in events if dig(each, "object", "kind") == KINDS[2]]

    eventually(lambda: "reservedFor" in statuses()[-1], "the last update")
    assert statuses() == [[], ["allocation"], ["allocation", "reservedFor"]]

    kube.call("PATCH", f"{PATHS['Node']}/b", {"metadata": {"labels": {"pool": None}}})
    eventually(lambda: (in_state(stack), "ResourceSlice local" in in_state(stack, 1)) == (EVERYTHING, False), "a move")

    # As in an upgrade, the topic is missing. Meanwhile a slice is deleted.
    assert worker.terminate() == 0
    stack.kafka.administer(lambda admin: admin.delete_topics([f"{stack.prefix}.{SLICES}"]))
    kube.delete("ResourceSlice", "local")
    kube.create(small_slice("new"))
    stack.spawn(*arguments).says("created 1 topics")
    expected = EVERYTHING ^ {"ResourceSlice local", "ResourceSlice new"}
    eventually(lambda: in_state(stack) == expected, "the new list")
    assert stack.values("dead-letters") == []


def test_slices_are_used_only_once_the_claims_may_be_read(kube, stack, scheduler, objects):
    reads = {"apiGroups": ["resource.k8s.io"], "verbs": ["list", "watch"]}
    rules = [*released_rules(), reads | {"resources": ["deviceclasses", "resourceslices"]}]
    worker = scheduler(through=(user := user_with(kube, rules))).ready()
    worker.says("we may not list and watch resourceclaims.resource.k8s.io, so")
    assert in_state(stack) == recorded(stack, user) == {"DeviceClass gpu"}

    kube.call("PATCH", f"{RBAC}/clusterroles/{user.stem}", {"rules": [*rules, reads | {"resources": ["*"]}]})
    eventually(lambda: in_state(stack) == EVERYTHING, "the claims and the slices")
    written = [each for topic in ("cluster", SLICES) for each in stack.read(topic) if b'"object"' in each.value]
    times = {kind: [each.timestamp for each in written if f'"{kind}"'.encode() in each.value] for kind in KINDS}
    assert max(times["ResourceClaim"]) <= min(times["ResourceSlice"])


def test_a_preview_has_slices_only_with_their_claims(kube, kubeconfig, objects):
    def previewed(user):
        with snapshot_of(str(user)) as (path,), open(path) as lines:
            return names(json.loads(line)["object"] for line in lines)

    reads = {"apiGroups": ["resource.k8s.io"], "verbs": ["list"], "resources": ["resourceslices"]}
    assert previewed(kubeconfig) == EVERYTHING
    assert previewed(user_with(kube, [*released_rules(), reads])) == set()


def test_a_log_with_templates_is_simulated(stack, write):
    x, y, z = (dra.with_claims(pod(name), templates=["one"]) for name in "xyz")
    first = *dra.CLASSES, *dra.dra_server("a", "gg"), dra.claim_template("one", dra.gpus()), x, y
    instants = [("ADDED", first), ("ADDED", [z]), ("DELETED", [x])]
    events = (
        {"type": event_type, "time": f"2026-01-01T00:00:0{second}Z", "object": item}
        for second, (event_type, items) in enumerate(instants)
        for item in items
    )
    stack.spawn("run", "--simulate", write("\n".join(map(json.dumps, events)))).says("the simulation has ended")

    def granted():
        reserves = ((each.pod, *each.claims.values()) for each in stack.decisions() if each.type == "reserve")
        return {name: allocation["devices"]["results"][0]["device"] for name, allocation in reserves}

    assert granted() == {"default/x": "gpu-0", "default/y": "gpu-1", "default/z": "gpu-0"}
    stack.assert_journal_replays()


def test_a_cluster_without_the_api_syncs_and_nothing_is_said_of_it(kube, stack, kubeconfig):
    kube.create(node("a"))
    with without_the_api(kube):
        assert not kube.answers(PATHS["ResourceSlice"])
        for name, user in ("x", kubeconfig), ("y", user_with(kube, released_rules())):
            worker = stack.run(user)
            kube.create(pod(name))
            assert bound(kube, name) == "a"
            assert worker.terminate() == 0
            said = worker.log + stack.command("audit", "--kubeconfig", user).stderr
            assert [each for each in ("resource.k8s.io", "DeviceTaintRule", *KINDS) if each in said] == []
    assert warnings_in(stack.workers[0].log) == []
