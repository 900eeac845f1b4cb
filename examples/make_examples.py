"""Writes node.yaml, fabric.yaml, fragmented.yaml, day.jsonl and teams.jsonl, all synthetic.

usage: python examples/make_examples.py [FOLDER]
"""

import json
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

import yaml

MIDNIGHT = datetime(2026, 1, 1, tzinfo=UTC)
DAY = 86_400
JOINT = "scheduling.koordinator.sh/device-joint-allocate"
ALLOCATED = "scheduling.koordinator.sh/device-allocated"
HINT = "scheduling.koordinator.sh/device-allocate-hint"


def server(name, broken_gpu=None):
    """A Node and its Device: 2 NUMA nodes x 2 PCIe groups x (2 GPUs + 2 NICs of 2 VFs)."""
    gpus, nics = [], []
    for minor in range(8):
        place = {"nodeID": minor // 4, "pcieID": f"pci0000:{minor // 2 + 1}0"}
        memory = {"koordinator.sh/gpu-memory": "80Gi", "koordinator.sh/gpu-memory-ratio": "100"}
        gpu = {"type": "gpu", "minor": minor, "id": f"GPU-{name}-{minor}", "health": minor != broken_gpu}
        gpus.append(gpu | {"topology": place, "resources": {"koordinator.sh/gpu-core": "100"} | memory})
        bus = f"0000:{minor // 2 + 1}{minor % 2 + 1}:00"
        vfs = [{"minor": -1, "busID": f"{bus}.{function}"} for function in (1, 2)]
        nic = {"type": "rdma", "minor": minor, "id": f"{bus}.0", "health": True, "topology": dict(place)}
        nics.append(nic | {"resources": {"koordinator.sh/rdma": "100"}, "vfGroups": [{"vfs": vfs}]})
    room = {"cpu": "128", "memory": "1Ti", "pods": "110", "nvidia.com/gpu": "8", "koordinator.sh/rdma": "800"}
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
    status = {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    return [
        {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status},
        {
            "apiVersion": "scheduling.koordinator.sh/v1alpha1",
            "kind": "Device",
            "metadata": {"name": name},
            "spec": {"devices": gpus + nics},
        },
    ]


def job(rng, number):
    """A pod and how many seconds it lives."""
    kind = rng.choices(["train", "tune", "serve", "notebook"], [3, 2, 2, 3])[0]
    gpus = {"train": rng.choice([2, 4, 4, 8]), "tune": rng.choice([1, 2])}.get(kind, 1)
    limits = {"cpu": str(8 * gpus), "memory": f"{64 * gpus}Gi", "nvidia.com/gpu": str(gpus)}
    annotations = {}
    if kind == "train":
        limits["koordinator.sh/rdma"] = str(100 * gpus)
        annotations = {JOINT: '{"deviceTypes":["gpu","rdma"],"requiredScope":"SamePCIe"}'}
    elif kind == "tune":
        limits["koordinator.sh/rdma"] = "1"
        annotations = {JOINT: '{"deviceTypes":["gpu","rdma"]}', HINT: '{"rdma":{"vfSelector":{}}}'}
    elif kind == "notebook":
        limits = {"cpu": "2", "memory": "16Gi", "koordinator.sh/gpu": rng.choice(["25", "50"])}
    container = {"name": "main", "image": "busybox", "resources": {"limits": limits}}
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"{kind}-{number}", "namespace": "ml", "annotations": annotations},
        "spec": {"schedulerName": "topostream", "containers": [container]},
    }
    return pod, rng.randrange(1800, 4 * 3600)


def day():
    rng = Random(7)
    events = [(0, "ADDED", item) for number in range(1, 5) for item in server(f"node-{number}")]
    events.append((14 * 3600, "MODIFIED", server("node-2", broken_gpu=5)[1]))
    for number, start in enumerate(sorted(rng.randrange(60, DAY) for _ in range(140)), 1):
        pod, life = job(rng, number)
        events.append((start, "ADDED", pod))
        if start + life < DAY:
            events.append((start + life, "DELETED", {key: pod[key] for key in ("apiVersion", "kind", "metadata")}))
    return lines_of(events)


def teams():
    """Research borrows the idle GPUs for a sweep, and gives some back when speech and serving ask for theirs."""
    events = []
    for number, model in enumerate(["H100", "H100", "A100"], 1):
        metadata = {"name": f"node-{number}", "labels": {"nvidia.com/gpu.product": model}}
        status = {"allocatable": {"cpu": "128", "memory": "1Ti", "pods": "110", "nvidia.com/gpu": "8"}}
        events.append((0, "ADDED", {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}))
    for team, guarantee in {"research": 8, "speech": 12, "serving": 4}.items():
        spec = {"min": {"nvidia.com/gpu": str(guarantee)}, "max": {"nvidia.com/gpu": "24"}}
        about = {"apiVersion": "scheduling.sigs.k8s.io/v1alpha1", "kind": "ElasticQuota"}
        events.append((0, "ADDED", about | {"metadata": {"name": team, "namespace": team}, "spec": spec}))
    for team, name, pods, gpus, start, end in (
        ("serving", "chat", 1, 2, 0, 12),
        ("research", "sweep", 12, 2, 1, 10),
        ("speech", "train", 1, 8, 3, 7),
        ("serving", "peak", 1, 2, 5, 8),
    ):
        container = {"name": "main", "image": "busybox", "resources": {"limits": {"nvidia.com/gpu": str(gpus)}}}
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "controller": True}
        for number in range(pods):
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"{name}-{number}", "namespace": team}}
            spec = {"schedulerName": "topostream", "containers": [container]}
            pending = pod | {"metadata": pod["metadata"] | {"ownerReferences": [owner]}, "spec": spec}
            events += (start * 3600, "ADDED", pending), (end * 3600, "DELETED", pod)
    return lines_of(events)


def lines_of(events):
    for second, event_type, item in sorted(events, key=lambda event: event[0]):
        time = (MIDNIGHT + timedelta(seconds=second)).strftime("%Y-%m-%dT%H:%M:%SZ")
        yield json.dumps({"type": event_type, "time": time, "object": item}, separators=(",", ":")) + "\n"


def fragmented():
    """Twelve GPUs are free, yet a pod that asks for eight waits."""

    def pod(name, gpus, metadata, **spec):
        container = {"name": "main", "image": "busybox", "resources": {"limits": {"nvidia.com/gpu": str(gpus)}}}
        spec = {"schedulerName": "topostream", "containers": [container]} | spec
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": "ml"} | metadata,
            "spec": spec,
        }

    yield from (*server("node-1"), *server("node-2"))
    yield {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": "serve", "namespace": "ml"},
        "spec": {"replicas": 3},
    }
    for name, node, minor in (
        ("serve-0", "node-1", 0),
        ("serve-1", "node-2", 0),
        ("serve-2", "node-2", 1),
        ("notebook", "node-2", 2),
    ):
        whole = {"koordinator.sh/gpu-core": "100", "koordinator.sh/gpu-memory-ratio": "100"}
        metadata = {"annotations": {ALLOCATED: json.dumps({"gpu": [{"minor": minor, "resources": whole}]})}}
        metadata["creationTimestamp"] = "2026-01-01T00:00:00Z"
        if name.startswith("serve"):
            owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "serve", "controller": True}
            metadata["ownerReferences"] = [owner]
        yield pod(name, 1, metadata, nodeName=node)
    yield pod("train", 8, {"creationTimestamp": "2026-01-01T09:00:00Z"})


def fabric():
    """A block of one node and a block of two."""
    layers = [
        {"topologyLayer": "BlockLayer", "labelKey": ["example.com/block"]},
        {"topologyLayer": "NodeTopologyLayer", "parentTopologyLayer": "BlockLayer"},
    ]
    yield {
        "apiVersion": "scheduling.koordinator.sh/v1alpha1",
        "kind": "ClusterNetworkTopology",
        "metadata": {"name": "default"},
        "spec": {"networkTopologySpec": layers},
    }
    for number, block in enumerate("abb", 1):
        node, device = server(f"node-{number}")
        node["metadata"]["labels"]["example.com/block"] = block
        yield from (node, device)


def write(folder):
    for name, about, items in (
        ("node.yaml", "2 NUMA nodes x 2 PCIe groups x (2 GPUs + 2 NICs).", server("node-1")),
        ("fabric.yaml", fabric.__doc__, fabric()),
        ("fragmented.yaml", fragmented.__doc__, fragmented()),
    ):
        documents = yaml.safe_dump_all(items, sort_keys=False, default_flow_style=None, width=120)
        (folder / name).write_text(f"# {about} Written by make_examples.py.\n{documents}")
    (folder / "day.jsonl").write_text("".join(day()))
    (folder / "teams.jsonl").write_text("".join(teams()))


if __name__ == "__main__":
    write(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
