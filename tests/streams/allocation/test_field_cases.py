"""Faults that other schedulers have shipped, each cut down to a scenario with the right outcome."""

from itertools import permutations

import pytest

from streams.allocation.devices import cover
from streams.model.grant import Grant
from streams.model.pod import read_pod
from tests.support.jobs import gang, successor
from tests.support.objects import (
    ALLOCATED,
    GPU,
    MEMORY,
    PERCENT,
    RATIO,
    RDMA,
    SAME_PCIE,
    SHARED,
    VF,
    changed,
    container,
    device,
    hint,
    node,
    pod,
    running,
    server,
    units_of,
)
from tests.support.scenario import Cluster, placed


class TestLedger:
    @pytest.mark.parametrize("order", list(permutations(range(3))))
    def test_a_bound_pod_counts_whether_it_comes_before_or_after_its_node_and_device(self, order):
        items = [running("old", gpus=[0]), node("a"), device("a", "gg")]
        cluster = Cluster()
        for index in order:
            cluster.add(items[index])

        assert cluster.add(pod("first", {GPU: 1}), pod("second", {GPU: 1})) == [
            "first -> a gpu 1",
            "second waits: too few free gpu devices",
        ]

    def test_a_broken_allocation_fences_that_device_type_and_the_reason_names_the_pod(self):
        broken = pod("broken", {GPU: 1}, {ALLOCATED: '{"gpu":[{"minor":'}, nodeName="a")
        cluster = Cluster(*server("a"), broken)

        assert cluster.add(pod("wants-gpu", {GPU: 1})) == ["wants-gpu waits: gpu fenced"]
        assert "default/broken" in cluster.last.message
        assert cluster.add(pod("wants-nic", {RDMA: 100})) == ["wants-nic -> a rdma 0"]
        assert cluster.delete(broken) == ["wants-gpu -> a gpu 0"]

    def test_a_whole_gpu_stays_taken_after_the_init_containers_finish(self):
        whole = pod("whole", initContainers=[container({GPU: 1}, "warm-up")])
        cluster = Cluster(*server("a", "gg"))
        assert cluster.add(whole) == ["whole -> a gpu 0"]

        finished = [{"name": "warm-up", "state": {"terminated": {"exitCode": 0}}}]
        assert cluster.modify(changed(whole, "status", {"phase": "Running", "initContainerStatuses": finished})) == []
        assert cluster.add(pod("share", {PERCENT: 22})) == ["share -> a gpu 1"]

    def test_devices_stay_taken_while_the_node_is_not_ready(self):
        cluster = Cluster(*server("a", "g"))
        assert cluster.add(pod("first", {GPU: 1})) == ["first -> a gpu 0"]

        assert cluster.modify(node("a", ready="Unknown")) == []
        assert cluster.add(pod("second", {GPU: 1})) == ["second waits: not ready"]
        assert cluster.modify(node("a")) == ["second waits: too few free gpu devices"]

    def test_a_fit_that_is_only_tried_changes_nothing(self):
        cluster = Cluster(*server("a", "gn"))
        trial = pod("trial", {GPU: 1, RDMA: 1}, VF)
        before = cluster.engine.rows.take_changed()

        grants = [cluster.engine.try_pod(read_pod(trial)) for _ in range(3)]

        assert isinstance(grants[0], Grant)
        assert grants == [grants[0]] * 3
        assert cluster.engine.rows.take_changed() == before
        assert cluster.add(trial) == ["trial -> a gpu 0 rdma 0 (pcie)"]
        assert cluster.last.devices == grants[0].devices

    def test_a_pod_replaced_under_the_same_name_is_another_pod(self):
        old, new = pod("db-0", {GPU: 1}, uid="old"), pod("db-0", {GPU: 1}, uid="new")
        cluster = Cluster(*server("a", "gg"))

        assert cluster.add(old) == ["db-0 -> a gpu 0"]
        assert cluster.add(new) == ["db-0 -> a gpu 1"]
        assert cluster.delete(old) == ["db-0 leaves a: deleted"]
        assert cluster.last.uid == "old"
        assert cluster.add(pod("x", {GPU: 1}), pod("y", {GPU: 1})) == [
            "x -> a gpu 0",
            "y waits: too few free gpu devices",
        ]


class TestDevices:
    def test_two_pods_with_a_vf_of_each_of_two_nics_get_four_distinct_vfs(self):
        two_vfs = hint(rdma={"vfSelector": {}, "allocateStrategy": "RequestsAsCount"})
        cluster = Cluster(*server("a", "nn"))

        assert cluster.add(pod("x", {RDMA: 2}, two_vfs), pod("y", {RDMA: 2}, two_vfs)) == [
            "x -> a rdma 0,1",
            "y -> a rdma 0,1",
        ]
        entries = [entry for decision in cluster.decisions for entry in decision.devices["rdma"]]
        assert [vf["busID"] for entry in entries for vf in entry["extension"]["vfs"]] == [
            "0000:00:00.1",
            "0000:01:00.1",
            "0000:00:00.2",
            "0000:01:00.2",
        ]

    def test_apply_for_all_takes_the_four_nics_of_five_that_the_selector_matches(self):
        nics = device("a", "nnnnn")
        for entry in units_of(nics, "rdma"):
            entry["labels"] = {"fabric": "storage" if entry["minor"] == 2 else "compute"}
        compute = hint(rdma={"allocateStrategy": "ApplyForAll", "selector": {"matchLabels": {"fabric": "compute"}}})

        assert Cluster(node("a"), nics).add(pod("x", {RDMA: 1}, compute)) == ["x -> a rdma 0,1,3,4"]

    def test_binpack_puts_a_small_share_on_the_half_full_gpu(self):
        cluster = Cluster(*server("a"), *server("b"), running("half", "b", gpus=[5], share=50), packing="binpack")

        assert cluster.add(pod("small", {PERCENT: 10})) == ["small -> b gpu 5"]

    def test_an_unhealthy_gpu_is_passed_over(self):
        assert Cluster(*server("a", "Gg")).add(pod("x", {GPU: 1})) == ["x -> a gpu 1"]

    def test_four_shared_gpus_with_160gi_get_40gi_each(self):
        cluster = Cluster(*server("a"))

        assert cluster.add(pod("x", {SHARED: 4, MEMORY: "160Gi"})) == ["x -> a gpu 0,1,2,3"]
        assert [entry["resources"] for entry in cluster.last.devices["gpu"]] == [{MEMORY: "40Gi", RATIO: "50"}] * 4

    @pytest.mark.parametrize(
        ("asked", "cause"),
        [({GPU: 64, RDMA: 100}, "too few free gpu devices"), ({GPU: 32, RDMA: 6400}, "too few free rdma devices")],
    )
    def test_one_device_short_of_many_is_refused_without_a_search(self, asked, cause, monkeypatch):
        cluster = Cluster(*server("a", "|".join(["gn " * 16] * 4)), running("old", gpus=[9], nics=[9]))
        monkeypatch.setattr(cover, "_Covers", lambda zones: pytest.fail("it searched"))

        assert cluster.add(pod("x", asked, SAME_PCIE)) == [f"x waits: {cause}"]


class TestGangs:
    def test_with_three_of_four_members_the_reason_says_so(self):
        cluster = Cluster(*server("a"), *gang("job", 4)[:3])

        assert not placed(cluster.opening)
        assert all("has 3 of 4 members" in decision.message for decision in cluster.decisions)

    @pytest.mark.parametrize("rival", [[pod("rival", {GPU: 1})], gang("a-rival", 1)], ids=["pod", "gang"])
    def test_after_a_drain_the_running_gang_is_repaired_before_a_rival_that_has_waited_longer(self, rival):
        members = gang("job", 2)
        cluster = Cluster(*server("a", "g"), *server("b", "g"), *members)
        cluster.add(*rival)
        cluster.modify(node("b", unschedulable=True))
        cluster.delete(members[1])
        cluster.add(successor(members[1]))

        assert not placed(cluster.wait(3600))
        assert placed(cluster.modify(node("b"))) == {"job-1": "b"}
