"""The audit names the devices on which pods failed, and `explain` says when one was avoided."""

import json

import topostream
from tests.support.command import topostream as command
from tests.support.failures import failed
from tests.support.logs import added, life, log_of, modified, stamp, until
from tests.support.objects import ALLOCATED, GPU, RDMA, changed, json_lines, owned, pod, running, server

ADDRESS = "0000:00:00.1"


def on_the_vf(name, gpu):
    item = running(name, gpus=[gpu], more={RDMA: 1})
    held = json.loads(item["metadata"]["annotations"][ALLOCATED])
    held["rdma"] = [{"minor": 0, "resources": {RDMA: "1"}, "extension": {"vfs": [{"busID": ADDRESS}]}}]
    return changed(item, "metadata.annotations", {ALLOCATED: json.dumps(held)})


def suspects(path):
    return [each for each in topostream.audit(path).findings if each.kind == "suspect-device"]


def started(item, second):
    return changed(item, "status.startTime", stamp(second))


def test_it_names_what_the_failed_pods_had_in_common(write):
    pods = [on_the_vf(f"try-{turn}", gpu=turn % 2) for turn in range(3)]
    lives = [life(item, 10 * n, 10 * n + 1) + modified(10 * n + 2, failed(item)) for n, item in enumerate(pods)]
    path = write(log_of(added(0, *server()), *lives, until(80_000)))
    (found,) = suspects(path)

    assert (found.devices, found.since) == (("rdma 0", f"VF {ADDRESS}"), stamp(2))
    assert found.message == f"The kubelet rejected 3 pods that had been given NIC 0, the VF {ADDRESS}."
    assert topostream.audit(path).faults == 0


def test_in_a_dump_a_later_pod_that_is_ready_clears_it(write):
    def named(*items):
        dump = json_lines(*server(), started(failed(running("x", gpus=[3])), 50), *items)
        return [each.devices for each in suspects(write(dump))]

    assert named() == [("gpu 3",)]
    assert named(started(running("before", gpus=[3], share=10), 10)) == [("gpu 3",)]
    assert named(started(running("after", gpus=[3]), 90)) == []


def test_crashes_are_named_from_the_third(write):
    def messages(count):
        pods = [owned(running(f"try-{turn}", gpus=[0]), "job", "Job") for turn in range(count)]
        lives = [life(item, 9 * n, 9 * n + 1) + modified(9 * n + 2, failed(item, None)) for n, item in enumerate(pods)]
        return [each.message for each in suspects(write(log_of(added(0, *server()), *lives)))]

    assert messages(2) == []
    assert messages(3) == ["Job default/job had 3 pods fail on GPU 0. Its own program may be the cause."]


def test_a_rejection_without_recorded_devices_is_called_unchecked(write):
    item = pod("x", {GPU: 1})
    path = write(log_of(added(0, *server(), item), modified(5, failed(item))))

    assert topostream.audit(path).rejected_on_unknown_devices == 1
    assert "the kubelet rejected 1 pod, but the input does not say which devices" in command("audit", path).stdout


def test_explain_says_that_a_suspect_decided(write):
    first, nodes = pod("first", {GPU: 1}), (*server("a", "g"), *server("b", "g"))
    path = write(log_of(added(0, *nodes, first), modified(5, failed(first)), added(9, pod("retry", {GPU: 1}))))
    placement = topostream.explain("retry", path).placement

    assert (placement.node, placement.decided_by) == ("b", "suspect device")
