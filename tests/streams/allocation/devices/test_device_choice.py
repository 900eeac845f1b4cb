"""Which devices a pod gets. tests/support/objects.py explains the layouts."""

import json

import pytest

from tests.support.objects import (
    EVEN,
    FPGA,
    GPU,
    JOINT,
    JOINT_ALLOCATE,
    MODEL,
    PARTITION_POLICY,
    PARTITION_SPEC,
    PARTITIONS,
    PERCENT,
    RATIO,
    RDMA,
    SAME_PCIE,
    SHARED,
    VF,
    WELL_PLANNED,
    device,
    hint,
    node,
    pod,
    running,
    server,
)
from tests.support.scenario import Cluster, outcome

NOT_SAME_PCIE = "waits: free devices not in the same PCIe groups"


@pytest.mark.parametrize(
    ("layout", "asked", "annotations", "expected"),
    [
        pytest.param(EVEN, {GPU: 2, RDMA: 200}, JOINT, "-> a gpu 0,1 rdma 0,1 (pcie)", id="the pod's own NIC count"),
        pytest.param(EVEN, {GPU: 4, RDMA: 100}, JOINT, "-> a gpu 0,1,2,3 rdma 0,2 (pcie)", id="one NIC a group"),
        pytest.param(EVEN, {GPU: 4, RDMA: 100}, {}, "-> a gpu 0,1,2,3 rdma 0 (numa)", id="not joint: no more NICs"),
        pytest.param(
            EVEN, {GPU: 1, RDMA: 300}, JOINT, "-> a gpu 0 rdma 0,1,2 (numa)", id="NICs spill to the NUMA node"
        ),
        pytest.param(EVEN, {GPU: 1, RDMA: 300}, SAME_PCIE, NOT_SAME_PCIE, id="a demand does not degrade"),
        pytest.param("gN gn", {GPU: 1, RDMA: 100}, SAME_PCIE, "-> a gpu 1 rdma 1 (pcie)", id="GPU chosen for its NIC"),
        pytest.param("gN gn", {GPU: 1, RDMA: 100}, {}, "-> a gpu 1 rdma 1 (pcie)", id="aligned without being asked"),
        pytest.param(
            "n | g n", {GPU: 1, RDMA: 100}, JOINT, "-> a gpu 0 rdma 1 (numa)", id="NIC on the GPU's NUMA node"
        ),
        pytest.param("n | g", {GPU: 1, RDMA: 100}, JOINT, "-> a gpu 0 rdma 0 (node)", id="any NIC as a last resort"),
        pytest.param("Gg gg gg", {GPU: 4}, {}, "-> a gpu 2,3,4,5", id="the fewest groups"),
        pytest.param("ggg | g g g g", {GPU: 4}, {}, "-> a gpu 3,4,5,6", id="NUMA nodes before groups"),
        pytest.param("gg n | gn gn", {GPU: 2, RDMA: 100}, JOINT, "-> a gpu 2,3 rdma 1,2 (pcie)", id="alignment first"),
        pytest.param("gn gN | n", {GPU: 2, RDMA: 100}, JOINT, "-> a gpu 0,1 rdma 0 (numa)", id="no far NIC unasked"),
        pytest.param("ggnn ggNn", {GPU: 4, RDMA: 100}, SAME_PCIE, "-> a gpu 0,1,2,3 rdma 0,3 (pcie)", id="a dead NIC"),
        pytest.param("gnnn gnnn", {GPU: 2, RDMA: 400}, JOINT, "-> a gpu 0,1 rdma 0,1,3,4 (pcie)", id="NICs evenly"),
        pytest.param("gg gG", {GPU: 1}, {}, "-> a gpu 2", id="whole groups are kept"),
        pytest.param("gn gnf", {GPU: 1, RDMA: 1, FPGA: 1}, {}, "-> a gpu 1 fpga 0 rdma 1 (pcie)", id="three types"),
        pytest.param("gg", {GPU: 1, RDMA: 1}, {}, "waits: too few installed rdma devices", id="a missing type"),
        pytest.param("gG", {GPU: 2}, {}, "waits: too few healthy gpu devices", id="too few healthy"),
    ],
)
def test_on_one_node(layout, asked, annotations, expected):
    assert outcome(pod("x", asked, annotations), *server("a", layout)) == expected


def test_a_shared_gpu_follows_its_nic_rather_than_the_packing():
    cluster = (*server("a", "gn gg"), running("half", gpus=[1], share=50))

    assert outcome(pod("x", {PERCENT: 20, RDMA: 1}, SAME_PCIE), *cluster) == "-> a gpu 0 rdma 0 (pcie)"


@pytest.mark.parametrize(("packing", "minor"), [("binpack", 1), ("fragmentation", 1), ("spread", 2)])
def test_a_share_among_partly_used_gpus(packing, minor):
    used = running("light", gpus=[0], share=20), running("heavy", gpus=[1], share=70)

    assert outcome(pod("x", {PERCENT: 30}), *server("a", "ggg"), *used, packing=packing) == f"-> a gpu {minor}"


def test_same_pcie_holds_between_nics_and_fpgas_too():
    joint = {JOINT_ALLOCATE: '{"deviceTypes":["rdma","fpga"],"requiredScope":"SamePCIe"}'}

    assert outcome(pod("x", {RDMA: 1, FPGA: 1}, joint), *server("a", "n f nf")) == "-> a fpga 1 rdma 1"
    assert outcome(pod("x", {RDMA: 1, FPGA: 1}, joint), *server("a", "n f")) == NOT_SAME_PCIE


class TestScopes:
    @pytest.mark.parametrize(
        ("scope", "asked", "expected"),
        [
            ("PCIe", {GPU: 2}, "-> a gpu 3,4"),
            ("PCIe", {SHARED: 2, RATIO: 100}, "-> a gpu 3,4"),
            ("PCIe", {GPU: 3}, "waits: free GPUs not within one PCIe scope"),
            ("NUMANode", {GPU: 3}, "-> a gpu 0,1,2"),
            ("NUMANode", {GPU: 4}, "waits: free GPUs not within one NUMANode scope"),
            ("Node", {GPU: 5}, "-> a gpu 0,1,2,3,4"),
            ("Device", {GPU: 1}, "-> a gpu 0"),
            ("Device", {GPU: 2}, "waits: free GPUs not within one Device scope"),
        ],
    )
    def test_scope(self, scope, asked, expected):
        scoped = pod("x", asked, hint(gpu={"requiredTopologyScope": scope}))

        assert outcome(scoped, *server("a", "g g g | gg")) == expected

    @pytest.mark.parametrize(
        ("annotations", "expected"),
        [
            (JOINT, "-> a gpu 0 rdma 0 (unknown)"),
            (hint(gpu={"requiredTopologyScope": "Node"}), "-> a gpu 0 rdma 0 (unknown)"),
            (SAME_PCIE, NOT_SAME_PCIE),
            (hint(gpu={"requiredTopologyScope": "PCIe"}), "waits: free GPUs not within one PCIe scope"),
            (hint(gpu={"requiredTopologyScope": "NUMANode"}), "waits: free GPUs not within one NUMANode scope"),
        ],
    )
    def test_unknown_topology_meets_no_demand(self, annotations, expected):
        assert outcome(pod("x", {GPU: 1, RDMA: 1}, annotations), *server(flat=True)) == expected


class TestPartitions:
    TABLE = json.dumps(
        {
            "2": [
                {"minors": [0, 1], "allocationScore": 1, "ringBusBandwidth": "400Gi"},
                {"minors": [1, 2], "allocationScore": 10, "ringBusBandwidth": "200Gi"},
            ]
        }
    )

    @pytest.mark.parametrize(
        ("busy", "spec", "expected"),
        [
            ([], None, "-> a gpu 1,2"),
            ([2], None, "-> a gpu 0,1"),
            ([1], None, "-> a gpu 2,3"),
            ([1], {}, "waits: no free GPU partition"),
            ([2], {"allocatePolicy": "BestEffort"}, "-> a gpu 0,1"),
            ([2], {"allocatePolicy": "Restricted"}, "waits: no free GPU partition"),
            ([], {"ringBusBandwidth": "300Gi"}, "-> a gpu 0,1"),
            ([], {"ringBusBandwidth": "800Gi"}, "waits: no free GPU partition"),
        ],
    )
    def test_a_devices_own_table(self, busy, spec, expected):
        cluster = *server("a", "gg gg", annotations={PARTITIONS: self.TABLE}), running("old", gpus=busy)
        annotations = {} if spec is None else {PARTITION_SPEC: json.dumps(spec)}

        assert outcome(pod("x", {GPU: 2}, annotations), *cluster) == expected

    def test_honor_is_read_from_the_device_if_it_has_the_table(self):
        honor = {PARTITION_POLICY: "Honor"}
        table = {"annotations": {PARTITIONS: self.TABLE}}

        assert outcome(pod("x", {GPU: 3}), node(), device(labels=honor, **table)) == "waits: no free GPU partition"
        assert outcome(pod("x", {GPU: 3}), node(labels=honor), device(**table)) == "-> a gpu 4,5,6"
        assert outcome(pod("x", {GPU: 3}), node(labels=honor), device()) == "waits: no free GPU partition"
        assert outcome(pod("x", {PERCENT: 50}), node(labels=honor), device()) == "-> a gpu 0"

    def test_hopper_nodes_have_a_table_and_keep_large_partitions_whole(self):
        cluster = Cluster(node(labels={MODEL: "H800"}), device("a", "g g g g g g g g"), running("old", gpus=[4]))

        assert cluster.add(pod("pair", {GPU: 2})) == ["pair -> a gpu 6,7"]
        assert cluster.add(pod("one", {GPU: 1})) == ["one -> a gpu 5"]

    def test_a_partition_does_not_override_a_scope(self):
        scoped = pod("x", {GPU: 2}, hint(gpu={"requiredTopologyScope": "PCIe"}))
        hopper = node(labels={MODEL: "H100"})

        assert outcome(scoped, hopper, device("a", "g g g g")) == "waits: free GPUs not within one PCIe scope"
        assert outcome(scoped, hopper, device("a", "g gg g")) == "-> a gpu 1,2"


class TestWithoutADevice:
    def test_a_node_that_never_had_one_is_scheduled_on_totals(self):
        cluster = Cluster(node("a", room={GPU: 2, RDMA: 100}))

        assert cluster.add(pod("x", {GPU: 2})) == ["x -> a"]
        assert cluster.last.devices is None
        assert cluster.add(pod("y", {GPU: 1})) == ["y waits: insufficient nvidia.com/gpu"]

    @pytest.mark.parametrize("annotations", [VF, SAME_PCIE, {PARTITION_SPEC: "{}"}])
    def test_it_takes_no_pod_with_a_demand(self, annotations):
        bare = node("a", room={GPU: 2, RDMA: 100})

        assert outcome(pod("x", {GPU: 1, RDMA: 1}, annotations), bare) == "waits: no Device object"

    def test_our_own_pod_fences_its_type_once_a_device_appears(self):
        cluster = Cluster(node("a", room={GPU: 8}), pod("early", {GPU: 1}))
        cluster.add(device("a"))

        assert cluster.add(pod("x", {GPU: 1})) == ["x waits: gpu fenced"]

    def test_a_deleted_device_offers_nothing_and_keeps_its_usage(self):
        cluster = Cluster(node("a", room={GPU: 2}), device("a", "gg"), pod("first", {GPU: 1}))
        cluster.delete(device("a"))

        assert cluster.add(pod("x", {GPU: 1})) == ["x waits: too few installed gpu devices"]
        assert cluster.add(device("a", "gg")) == ["x -> a gpu 1"]

    def test_totals_that_the_node_lists_are_checked_beside_the_device(self):
        assert outcome(pod("x", {GPU: 2}), node(room={GPU: 1}), device()) == "waits: insufficient nvidia.com/gpu"


class TestAmongNodes:
    def test_alignment_goes_before_preferences_and_packing(self):
        prefers_a = {
            "weight": 100,
            "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]},
        }
        affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [prefers_a]}}
        cluster = *server("a", "g n"), *server("b")

        assert outcome(pod("x", {GPU: 1, RDMA: 1}, affinity=affinity), *cluster) == "-> b gpu 0 rdma 0 (pcie)"
        assert outcome(pod("x", {GPU: 1}, affinity=affinity), *cluster, packing="spread") == "-> a gpu 0"

    @pytest.mark.parametrize(("packing", "second"), [("binpack", "a"), ("spread", "b")])
    @pytest.mark.parametrize("asked", [{GPU: 1}, {"cpu": 4}])
    def test_packing_then_the_name(self, packing, second, asked):
        cluster = Cluster(*server("b"), *server("a"), packing=packing)
        cluster.add(pod("x", asked), pod("y", asked))

        assert [decision.node for decision in cluster.decisions] == ["a", second]

    def test_binpack_keeps_a_pod_without_gpus_away_from_free_ones(self):
        assert outcome(pod("x", {"cpu": 4}), *server("a"), node("b")) == "-> b"


class TestWellPlanned:
    def counters(self, cluster):
        counters = cluster.engine.counters
        return counters.secondary_checks_run, counters.secondary_checks_skipped, counters.well_planned_broken

    @pytest.mark.parametrize(("labels", "counted"), [(WELL_PLANNED, (1, 2, 0)), ({}, (3, 0, 0))])
    def test_the_check_is_skipped_in_filter_and_run_once_in_reserve(self, labels, counted):
        cluster = Cluster(*server("a", "gn", labels=labels), *server("b", labels=labels))

        assert cluster.add(pod("x", {GPU: 1, RDMA: 1}, JOINT | VF)) == ["x -> a gpu 0 rdma 0 (pcie)"]
        assert self.counters(cluster) == counted

    @pytest.mark.parametrize(("asked", "annotations"), [({PERCENT: 50, RDMA: 1}, JOINT), ({GPU: 1, RDMA: 1}, {})])
    def test_only_joint_pods_with_whole_gpus_skip_it(self, asked, annotations):
        cluster = Cluster(*server(labels=WELL_PLANNED), pod("x", asked, annotations))

        assert self.counters(cluster) == (2, 0, 0)

    @pytest.mark.parametrize("layout", ["gN", "g n"])
    def test_after_a_broken_promise_the_next_node_is_tried_in_the_same_tick(self, layout):
        cluster = Cluster(*server("a", layout, labels=WELL_PLANNED), *server("b", labels=WELL_PLANNED))

        assert cluster.add(pod("x", {GPU: 1, RDMA: 1}, JOINT)) == ["x -> b gpu 0 rdma 0 (pcie)"]
        assert self.counters(cluster) == (2, 2, 1)

    def test_a_node_that_broke_its_promise_still_wins_if_it_is_the_best(self):
        cluster = Cluster(*server("a", "g n", labels=WELL_PLANNED))

        assert cluster.add(pod("x", {GPU: 1, RDMA: 1}, JOINT)) == ["x -> a gpu 0 rdma 0 (numa)"]
        assert self.counters(cluster) == (1, 1, 1)
