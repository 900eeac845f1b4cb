"""A log with one of each thing that the page once hid or misreported. It spans three days, and needs `POLICY`."""

import json

from tests.support.jobs import gang, gang_settings
from tests.support.logs import added, deleted, life, log_of, modified, stamp
from tests.support.objects import (
    ALLOCATED,
    GPU,
    RDMA,
    changed,
    device,
    event,
    json_lines,
    labelled,
    node,
    pod,
    running,
    server,
)

POLICY = "poolLabel: pool\n"
VF = "0000:00:00.1"


def with_the_vf(name):
    held = {"rdma": [{"minor": 0, "resources": {RDMA: "1"}, "extension": {"vfs": [{"minor": -1, "busID": VF}]}}]}
    return changed(running(name, "vf", nics=[0], share=1), "metadata.annotations", {ALLOCATED: json.dumps(held)})


def _crowded():
    """Eight misaligned pods, whose findings come before that of the failed GPU, and three pods on one GPU."""
    apart = (running(f"apart-{each}", "crowded", gpus=[each], nics=[each]) for each in range(8))
    sharers = (running(f"part-{each}", "crowded", gpus=[8], share=25) for each in range(3))
    listed = changed(device("crowded", "gggggggggG | nnnnnnnn"), "spec.devices.8.topology.busID", "0000:3B:00.0")
    return node("crowded"), changed(listed, "spec.devices.8.id", "GPU-7f3a9c"), *apart, *sharers


_THIEF, _LEAVER = running("thief", "vf", gpus=[0]), running("leaver", "vf", gpus=[0])
_LAUNCHER = pod("mpi-a-launcher", {"cpu": 1}, gang_settings(3, name="mpi"))
LOG = (
    log_of(
        added(0, *_crowded(), *server("vf", "ggn"), with_the_vf("vf-a"), with_the_vf("vf-b"), _LEAVER),
        added(0, *server("lost", "gg"), running("orphan", "nowhere", gpus=[0])),
        added(0, node("plain", room={GPU: 4}), pod("hog", {GPU: 1, "cpu": 64, "memory": "512Gi"}, nodeName="plain")),
        added(0, labelled("red", "red"), device("red", "g"), running("owner", "red", gpus=[0])),
        added(10, _THIEF),
        deleted(20, _THIEF),
        life(running("late", "red", gpus=[0], nodeSelector={"pool": "red"}), arrives=30, starts=40, ends=50),
        deleted(60, device("lost")),
        added(
            70, _LAUNCHER, *gang("mpi", 2, {GPU: 16}, minimum=3), pod("typo", {GPU: 1}, nodeSelector={"pool": "rde"})
        ),
        added(80, pod("small", {GPU: 1, "cpu": 1})),
        modified(90, changed(_LEAVER, "metadata.deletionTimestamp", "2026-02-01T00:00:00Z")),
    )
    + "this line is no event\n"
    + json_lines(event(None, "TICK") | {"time": stamp(3 * 86_400)})
)
