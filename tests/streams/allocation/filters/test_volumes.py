"""Volume claims. tests/live puts generated cases to kube-scheduler too, and binds claims on a real API server."""

import pytest

from tests.support.jobs import ZONE, claim, gang, mounting, storage_class, volume
from tests.support.moves import blocked_by, descheduled, in_the_way, moves
from tests.support.objects import changed, node, owned, pod, running
from tests.support.scenario import Cluster, placed
from tests.support.zones import NODES, allowed

USER = pod("x", volumes=mounting("data"))
CLOUD = storage_class("cloud", "example.com/disks", zones="2")
SCRATCH = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim("", "cloud")["spec"]}}}]
BY_NAME = {
    "required": {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}]}
}


def typed(item):
    """As no cluster has seen it."""
    return item | {"metadata": item["metadata"] | {"uid": None, "annotations": {}}, "status": None}


@pytest.mark.parametrize(
    ("objects", "nodes"),
    [
        ([claim("data", volume="v"), volume("v", of="data")], "abcd"),
        ([claim("data", volume="v"), volume("v", "b", of="data")], "b"),
        ([claim("data", volume="v"), volume("v", of="data", labels={ZONE: "2"})], "cd"),
        ([claim("data", volume="v"), volume("v", of="data", labels={ZONE: "1__2"})], "abcd"),
        ([claim("data"), storage_class(), volume("v", "b"), volume("w", "c")], "bc"),
        ([claim("data", size="2Gi"), storage_class(), volume("v", "b"), volume("w", "c", size="3Gi")], "c"),
        ([claim("data"), storage_class(), volume("v", "b", of="other"), volume("w", "c", "slow")], ""),
        ([claim("data"), storage_class(), volume("v", "b", of="data"), volume("w", "c")], "b"),
        ([claim("data", mode="ReadWriteMany"), storage_class(), volume("v", "b")], ""),
        ([claim("data", "cloud"), CLOUD], "c"),
        ([claim("data", volume="v"), changed(volume("v", of="data"), "spec.nodeAffinity", BY_NAME)], "abcd"),
        ([typed(claim("data", "manual")), typed(volume("v", "b", "manual")), typed(volume("w", "c", "other"))], "b"),
        ([typed(claim("data", "")), typed(volume("v", "b", "")), typed(volume("w", "c", "", of="data"))], "c"),
        ([typed(claim("data", volume="v")), typed(volume("v", of="other"))], ""),
        ([typed(claim("data")), typed(claim("other", volume="v")), storage_class(), typed(volume("v"))], ""),
        ([typed(claim("data")), storage_class(), typed(volume("v", "b")), typed(volume("w", "c"))], "bc"),
        ([claim("data", None), storage_class("cloud", "example.com/disks", zones="1", default=True)], "ab"),
    ],
)
def test_where_a_claim_can_be_served(objects, nodes):
    assert allowed(USER, *objects) == nodes


@pytest.mark.parametrize(
    ("objects", "why"),
    [
        ([], "does not exist"),
        ([claim("data")], "its StorageClass local does not exist"),
        ([claim("data"), storage_class(waits=False)], "is not bound yet"),
        ([claim("data", volume="v")], "the volume v, which does not exist"),
        ([changed(claim("data", volume="v"), "metadata.deletionTimestamp", "2026-01-01T00:00:00Z")], "being deleted"),
        ([claim("data", size="much")], "cannot be read"),
        ([claim("data", volume="v"), volume("v") | {"status": "Bound"}], "status must be a mapping"),
    ],
)
def test_a_claim_that_is_not_ready_is_named_and_waited_for(objects, why):
    cluster = Cluster(*NODES, USER, *objects)

    assert cluster.opening == ["x waits: volume claim not ready"]
    assert "volume claim data" in cluster.last.message
    assert why in cluster.last.message
    assert cluster.modify(claim("data", volume="v"), volume("v", "c", of="data")) == ["x -> c"]


def test_the_reserve_names_the_smallest_volume_that_will_do():
    volumes = volume("large", "a", size="9Gi"), volume("small", "a", size="2Gi")
    both = pod("x", nodeSelector={ZONE: "1"}, volumes=mounting("data", "logs"))
    cluster = Cluster(*NODES, storage_class(), storage_class("any", "example.com/disks"), *volumes)
    cluster.add(claim("data"), claim("logs", "any"), both)

    assert cluster.last.to_dict()["volumes"] == {"data": "small", "logs": None}


def test_a_volume_goes_to_one_claim_even_after_its_pod_has_ended():
    claims = claim("data"), claim("more")
    cluster = Cluster(*NODES, storage_class(), volume("v", "b"), *claims, USER, pod("y", volumes=mounting("more")))

    assert cluster.opening == ["x -> b", "y waits: no volume for a claim"]
    assert cluster.delete(USER) == ["x leaves b: deleted"]
    assert cluster.add(pod("z", volumes=mounting("data"))) == ["z -> b"]


def test_two_claims_of_one_pod_need_two_volumes_on_one_node():
    objects = storage_class(), claim("one"), claim("two"), volume("u", "a"), volume("v", "b"), volume("w", "b")

    assert allowed(pod("x", volumes=mounting("one", "two")), *objects) == "b"


def test_pods_that_share_a_new_claim_follow_the_first():
    objects = storage_class("any", "example.com/disks"), claim("data", "any")
    first = pod("first", volumes=mounting("data"), nodeSelector={ZONE: "2"})

    assert placed(Cluster(*NODES, *objects, first, USER).opening) == {"first": "c", "x": "c"}


def test_a_gang_shares_a_claim_that_many_nodes_can_mount():
    objects = storage_class("any", "example.com/files"), claim("data", "any", mode="ReadWriteMany")
    members = gang("job", 3, {"cpu": 40}, volumes=mounting("data"))

    assert len(set(placed(Cluster(*NODES, *objects, *members).opening).values())) == 3


def test_a_gang_that_shares_a_claim_takes_the_volume_whose_nodes_hold_it():
    objects = storage_class(), claim("data"), volume("near", "a"), volume("wide", "bc")
    members = gang("job", 2, {"cpu": 40}, volumes=mounting("data"))

    assert sorted(placed(Cluster(*NODES, *objects, *members).opening).values()) == ["b", "c"]


def test_a_read_write_once_pod_claim_has_one_user():
    holder = running("holder", volumes=mounting("data"))
    cluster = Cluster(node(), claim("data", volume="v", mode="ReadWriteOncePod"), volume("v", of="data"), holder, USER)

    assert cluster.opening == ["x waits: ReadWriteOncePod claim in use"]
    assert cluster.delete(holder) == ["x -> a"]


def test_a_recorded_pod_waits_for_the_claim_that_is_made_for_it():
    cluster = Cluster(*NODES, CLOUD, pod("x", volumes=SCRATCH), claim("x-tmp", "cloud"))

    assert "was not made for this pod" in cluster.last.message
    assert cluster.modify(
        changed(claim("x-tmp", "cloud"), "metadata.ownerReferences", [{"controller": True, "uid": "uid-x"}])
    ) == ["x -> c"]


@pytest.mark.parametrize(("volumes", "moved"), [(mounting("x-tmp"), True), (SCRATCH, False)])
def test_the_descheduler_moves_a_pod_with_a_claim_unless_that_would_end_with_it(volumes, moved):
    owners = [{"controller": True, "uid": "uid-x"}]
    objects = changed(claim("x-tmp", volume="v"), "metadata.ownerReferences", owners), volume("v", of="x-tmp")

    assert bool(moves(descheduled(*blocked_by(in_the_way(volumes=volumes), *objects)))) == moved


def test_a_manifest_and_its_replacement_get_their_ephemeral_claims():
    manifest = owned(changed(pod("x", {"cpu": 64}, volumes=SCRATCH), "metadata.uid", None), "web")
    cluster = Cluster(*NODES, CLOUD, manifest)
    assert cluster.opening == ["x -> c"]

    cluster.add(urgent := pod("urgent", {"cpu": 1}, priority=1, nodeSelector={ZONE: "2"}))
    assert placed(cluster.wait(30)) == {"urgent": "c"}
    assert placed(cluster.delete(urgent)) == {"x": "c"}
