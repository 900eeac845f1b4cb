"""How requests are spelled, and the annotation that answers them."""

import json

import pytest

from streams.model.quantity import amount, format_bytes
from tests.support.objects import (
    ALLOCATED,
    CORE,
    FPGA,
    GPU,
    HINT,
    JOINT_ALLOCATE,
    MEMORY,
    PARTITION_SPEC,
    PERCENT,
    RATIO,
    RDMA,
    SHARED,
    VF,
    changed,
    container,
    device,
    hint,
    node,
    pod,
    server,
    units_of,
)
from tests.support.scenario import Cluster, outcome

WHOLE = {CORE: "100", MEMORY: "80Gi", RATIO: "100"}


def granted(asked, annotations=None, layout="ggggnnnff"):
    cluster = Cluster(*server("a", layout))
    cluster.add(pod("x", asked, annotations))
    return [entry["resources"] for entries in cluster.last.devices.values() for entry in entries]


@pytest.mark.parametrize(
    ("asked", "each", "count"),
    [
        ({GPU: 2}, WHOLE, 2),
        ({"amd.com/gpu": 1}, WHOLE, 1),
        ({"dcu.com/gpu": 3}, WHOLE, 3),
        ({PERCENT: 200}, WHOLE, 2),
        ({"kubernetes.io/gpu": 100}, WHOLE, 1),
        ({PERCENT: 25}, {CORE: "25", MEMORY: "20Gi", RATIO: "25"}, 1),
        ({RATIO: 200}, {MEMORY: "80Gi", RATIO: "100"}, 2),
        ({RATIO: 200, CORE: 100}, {CORE: "50", MEMORY: "80Gi", RATIO: "100"}, 2),
        ({MEMORY: "10G"}, {MEMORY: "9765625Ki", RATIO: "11"}, 1),
        ({MEMORY: "512Mi", CORE: 5}, {CORE: "5", MEMORY: "512Mi", RATIO: "0"}, 1),
        ({SHARED: 3, RATIO: 90, CORE: 30}, {CORE: "10", MEMORY: "24Gi", RATIO: "30"}, 3),
        ({RDMA: 30}, {RDMA: "30"}, 1),
        ({"kubernetes.io/rdma": 300}, {RDMA: "100"}, 3),
        ({FPGA: 200}, {FPGA: "100"}, 2),
    ],
)
def test_each_spelling(asked, each, count):
    assert granted(asked) == [each] * count


@pytest.mark.parametrize(
    ("value", "settings", "shares"),
    [
        (2, {"allocateStrategy": "RequestsAsCount"}, ["1", "1"]),
        (2, {"allocateStrategy": "RequestsAsCount", "exclusivePolicy": "DeviceLevel"}, ["100", "100"]),
        (2, {"allocateStrategy": "RequestsAsCount", "exclusivePolicy": "PCIeLevel"}, ["1", "1"]),
        (5, {"allocateStrategy": "ApplyForAll"}, ["5", "5", "5"]),
        (200, {"allocateStrategy": "ApplyForAll"}, ["100", "100"]),
        (2, {"exclusivePolicy": "DeviceLevel"}, ["2"]),
        (2, {"AllocateStrategy": "RequestsAsCount"}, ["1", "1"]),
    ],
)
def test_allocate_strategies(value, settings, shares):
    assert [each[RDMA] for each in granted({RDMA: value}, hint(rdma=settings))] == shares


def test_apply_for_all_leaves_out_an_unhealthy_nic_but_waits_for_a_busy_one():
    everything = hint(rdma={"allocateStrategy": "ApplyForAll"})
    cluster = Cluster(*server("a", "nNn"))

    assert cluster.add(pod("x", {RDMA: 60}, everything)) == ["x -> a rdma 0,2"]
    assert cluster.add(pod("y", {RDMA: 60}, everything)) == ["y waits: too few free rdma devices"]


@pytest.mark.parametrize(
    ("asked", "annotations", "named"),
    [
        ({CORE: 50}, {}, "exactly one of"),
        ({SHARED: 2}, {}, "exactly one of"),
        ({RATIO: 50, MEMORY: "8Gi"}, {}, "exactly one of"),
        ({GPU: 1, RATIO: 100}, {}, "cannot be combined"),
        ({PERCENT: 150}, {}, "multiple of 100"),
        ({RDMA: 250}, {}, "multiple of 100"),
        ({CORE: 200, RATIO: 100}, {}, "200 of each GPU"),
        ({SHARED: 3, RATIO: 100}, {}, "divisible"),
        ({SHARED: 2, RATIO: 400}, {}, "200 of each GPU"),
        ({GPU: 1}, {HINT: '{"rdma":'}, "not valid JSON"),
        ({GPU: 1}, {HINT: '{"rdma":null}'}, "not null"),
        ({GPU: 1}, hint(gpu={"requiredTopologyScope": "pcie"}), "requiredTopologyScope"),
        ({RDMA: 1}, hint(rdma={"selector": {"fabric": "compute"}}), "matchLabels"),
        ({RDMA: 1}, hint(rdma={"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}), "needs values"),
        ({GPU: 1}, {JOINT_ALLOCATE: '{"deviceTypes":"gpu"}'}, "deviceTypes"),
        ({GPU: 1}, {JOINT_ALLOCATE: '{"requiredScope":"SameNUMA"}'}, "requiredScope"),
        ({GPU: 1}, {JOINT_ALLOCATE: '{"deviceTypes":["gpu","rmda"]}'}, "one of gpu, rdma, fpga"),
        ({GPU: 1}, {JOINT_ALLOCATE: '{"requiredScpe":"SamePCIe"}'}, "'requiredScpe'"),
        ({GPU: 1, RDMA: 1}, {JOINT_ALLOCATE: '{"requiredScope":"SamePCIe"}'}, "needs deviceTypes"),
        ({RDMA: 1}, hint(rdma={"vfSelectr": {}}), "'vfSelectr'"),
        ({RDMA: 1}, hint(RDMA={"vfSelector": {}}), "one of gpu, rdma, fpga"),
        ({GPU: 1}, {PARTITION_SPEC: '{"ringBusBandwidth":"fast"}'}, "ringBusBandwidth"),
        (
            {GPU: 1, RDMA: 1, FPGA: 1},
            {JOINT_ALLOCATE: '{"deviceTypes":["rdma","fpga"],"requiredScope":"SamePCIe"}'},
            "must list gpu",
        ),
    ],
)
def test_an_invalid_request_waits_and_says_what_to_fix(asked, annotations, named):
    cluster = Cluster(*server())

    assert cluster.add(pod("x", asked, annotations)) == ["x waits: invalid device request"]
    assert named in cluster.last.message


def test_a_malformed_hint_does_not_hold_back_a_pod_without_devices():
    assert outcome(pod("x", {"cpu": 1}, {HINT: "{"}), *server()) == "-> a"


def test_containers_add_up_to_one_request():
    halves = pod("x", containers=[container({PERCENT: 50}, "one"), container({PERCENT: 50}, "two")])
    cluster = Cluster(*server())
    cluster.add(halves)

    assert [entry["resources"] for entry in cluster.last.devices["gpu"]] == [WHOLE]


def test_the_annotation_is_in_koordinators_exact_form():
    devices = device("a", "gnf")
    units_of(devices, "rdma")[0]["vfGroups"] = [{"vfs": [{"minor": 7, "busID": "b.9"}, {"minor": 0, "busID": "b.10"}]}]
    del units_of(devices, "fpga")[0]["id"]
    cluster = Cluster(node("a"), devices)
    cluster.add(pod("x", {RDMA: 1, GPU: 1, FPGA: 100}, VF))

    assert json.dumps(cluster.last.devices, separators=(",", ":")) == (
        '{"fpga":[{"minor":0,"resources":{"koordinator.sh/fpga":"100"}}],'
        '"gpu":[{"minor":0,"resources":{"koordinator.sh/gpu-core":"100","koordinator.sh/gpu-memory":"80Gi",'
        '"koordinator.sh/gpu-memory-ratio":"100"},"id":"gpu-0"}],'
        '"rdma":[{"minor":0,"resources":{"koordinator.sh/rdma":"1"},"id":"rdma-0",'
        '"extension":{"vfs":[{"busID":"b.10"}]}}]}'
    )


def test_the_ratio_is_derived_in_whole_numbers():
    cluster = Cluster(node("a"), changed(device("a", "g"), "spec.devices.0.resources", WHOLE | {MEMORY: "100Gi"}))
    cluster.add(pod("x", {MEMORY: "29Gi"}))

    assert cluster.last.devices["gpu"][0]["resources"][RATIO] == "29"


def test_a_share_too_small_to_show_in_the_ratio_still_keeps_a_whole_gpu_pod_off():
    cluster = Cluster(*server("a", "g"), pod("tiny", {MEMORY: "512Mi"}))

    assert cluster.add(pod("whole", {GPU: 1})) == ["whole waits: too few free gpu devices"]


@pytest.mark.parametrize("resources", [{RATIO: 100}, {"kubernetes.io/gpu-memory": "80Gi"}])
@pytest.mark.parametrize("asked", [{MEMORY: "512Mi"}, {RATIO: 1}])
def test_an_allocation_with_one_form_of_memory_holds_both(resources, asked):
    old = pod("old", {GPU: 1}, {ALLOCATED: json.dumps({"gpu": [{"resources": resources}]})}, nodeName="a")

    assert outcome(pod("x", asked), *server("a", "g"), old) == "waits: too few free gpu devices"


def test_an_old_allocation_on_a_pending_pod_is_ignored():
    assert outcome(pod("x", {GPU: 1}, {ALLOCATED: "{broken"}), *server()) == "-> a gpu 0"


def test_a_vf_comes_from_a_matching_group_until_it_is_empty():
    devices = device("a", "n")
    units_of(devices, "rdma")[0]["vfGroups"] = [
        {"labels": {"use": "storage"}, "vfs": [{"busID": "0.1"}]},
        {"labels": {"use": "compute"}, "vfs": [{"busID": "0.2"}]},
    ]
    compute = hint(rdma={"vfSelector": {"matchLabels": {"use": "compute"}}})
    cluster = Cluster(node("a"), devices, pod("x", {RDMA: 1}, compute))

    assert cluster.last.devices["rdma"][0]["extension"] == {"vfs": [{"busID": "0.2"}]}
    assert cluster.add(pod("y", {RDMA: 1}, compute)) == ["y waits: too few rdma devices with a free VF"]
    assert cluster.delete(pod("x")) == ["x leaves a: deleted", "y -> a rdma 0"]


def test_a_hami_share_needs_a_hami_node_but_a_whole_gpu_does_not():
    hami = {"koordinator.sh/gpu-isolation-provider": "HAMi-core"}
    cluster = Cluster(*server("a"))

    assert cluster.add(pod("share", {PERCENT: 50}, labels=hami)) == ["share waits: no HAMi-core isolation"]
    assert cluster.add(pod("whole", {GPU: 1}, labels=hami)) == ["whole -> a gpu 0"]
    assert cluster.modify(node("a", labels=hami)) == ["share -> a gpu 1"]


@pytest.mark.parametrize(
    ("resource", "spelled", "value"),
    [
        ("cpu", "500m", 500),
        ("cpu", 0.1, 100),
        ("cpu", "1e-4", 1),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E", 10**18),
        ("memory", "+.5k", 500),
        ("memory", "100m", 1),
        (GPU, "2000m", 2),
    ],
)
def test_quantities(resource, spelled, value):
    assert amount(resource, spelled) == value


@pytest.mark.parametrize(
    ("count", "spelled"),
    [(0, "0"), (999, "999"), (1000, "1k"), (1024, "1Ki"), (1025, "1025"), (81559 * 2**20, "81559Mi"), (2**60, "1Ei")],
)
def test_bytes_are_written_as_go_writes_them(count, spelled):
    assert format_bytes(count) == spelled
