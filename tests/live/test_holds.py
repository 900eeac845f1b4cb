"""Held room beside the real controllers, as an operator sees it."""

import time

import pytest

from streams.allocation.run_times.ends import LEEWAY
from streams.model.instants import SECOND
from tests.support.apps import NEW_VERSION, bare_pod, deployment, gang_job, gpu_node, has_rolled_out, job
from tests.support.cluster_state import catch_up, overview, pods_of, refused, runs
from tests.support.objects import GPU, changed, node
from tests.support.promises import name_of, node_of
from tests.support.servers.control_plane import PATHS
from tests.support.servers.processes import eventually

pytestmark = pytest.mark.usefixtures("controllers")

HOLD_AFTER = 3


def starve(kube, item):
    """Creates a pod or Job that does not fit, and returns when it has waited for longer than `holdAfter`."""
    kube.create(item)
    refused(kube, name_of(item))
    time.sleep(HOLD_AFTER + 0.5)
    catch_up(kube)


def starts_amid(kube, kubelet, app, count, small):
    """Ends the pods of the Job `small` one at a time, so that without a hold the next would take each one's GPU."""

    def has_started():
        if running := pods_of(kube, small):
            kubelet.succeed(running[0])
        time.sleep(0.3)
        catch_up(kube)
        return len(pods_of(kube, app)) == count

    eventually(has_started, lambda: f"{app} to start:\n{overview(kube)}")


def test_a_rollout_finishes_while_a_larger_pod_waits_for_its_node(kube, kubelet, scheduler):
    """The pool is large, so that holding one node costs too little for the hold to lapse."""
    here = {"nodeSelector": {"model": "rare"}}
    kube.create(*gpu_node("a", 4, model="rare"), *(node(f"other-{number}", room={GPU: 8}) for number in range(40)))
    kube.create(deployment("web", 2, {GPU: 1}, **here))
    scheduler(holdAfter=f"{HOLD_AFTER}s")
    old = runs(kube, "web", 2)
    starve(kube, bare_pod("large", {GPU: 4}, **here))

    kube.call("PATCH", f"{PATHS['Deployment']}/web", NEW_VERSION)

    eventually(lambda: has_rolled_out(kube.objects("Deployment")["web"]), lambda: f"the rollout:\n{overview(kube)}")
    assert not {*map(name_of, old)} & {*map(name_of, runs(kube, "web", 2))}
    kube.delete("Deployment", "web")
    runs(kube, "large")
    assert kubelet.evicted() == []


def test_a_gang_behind_a_service_leaves_the_idle_gpus_to_others_and_starts_when_the_service_ends(
    kube, kubelet, scheduler
):
    kube.create(*(item for name in "abcd" for item in gpu_node(name, 2)), deployment("service", 1, {GPU: 1}))
    scheduler(holdAfter=f"{HOLD_AFTER}s")
    runs(kube, "service")
    starve(kube, gang_job("whole", 4, {GPU: 2}))

    kube.create(job("small", 12, 10_000, {GPU: 1}))

    runs(kube, "small", 7)
    kube.delete("Deployment", "service")
    starts_amid(kube, kubelet, "whole", 4, "small")
    assert kubelet.evicted() == []


def test_a_large_pod_starts_though_small_ones_keep_coming(kube, kubelet, scheduler):
    kube.create(*gpu_node("a", 4), job("small", 12, 10_000, {GPU: 1}))
    scheduler(holdAfter=f"{HOLD_AFTER}s")
    runs(kube, "small", 4)

    kube.create(bare_pod("large", {GPU: 4}))

    starts_amid(kube, kubelet, "large", 1, "small")
    assert kubelet.evicted() == []


def counted(kube, app, **counts):
    """Waits until the Job's controller has counted these pods."""
    eventually(lambda: counts.items() <= kube.objects("Job")[app]["status"].items(), f"{app} to have {counts}")


def test_gangs_outlast_the_back_off_of_their_jobs(kube, kubelet, scheduler):
    """The controller waits 10, 20 and then 40 s to replace a failed pod. Two Jobs share those waits.

    `train` needs its lost member's room kept from `rival`. Of `tail` only the last index is left.
    """
    on_a, on_b = ({"nodeSelector": {"rack": name}} for name in "ab")
    kube.create(*gpu_node("a", 2, rack="a"), *gpu_node("b", 3, rack="b"))
    kube.create(gang_job("train", 2, {GPU: 1}, **on_a), gang_job("tail", 3, {GPU: 1}, **on_b))
    scheduler()
    steady, _ = runs(kube, "train", 2)
    for member in runs(kube, "tail", 3)[:2]:
        kubelet.succeed(member)
    counted(kube, "tail", succeeded=2)
    kube.create(bare_pod("rival", {GPU: 1}, **on_a))
    refused(kube, "rival")

    def running():
        return {app: len(pods_of(kube, app)) for app in ("train", "tail", "rival")}

    for failures in 1, 2, 3:
        for member in (*pods_of(kube, "train"), *pods_of(kube, "tail")):
            if name_of(member) != name_of(steady):
                kubelet.fail(member)
        counted(kube, "train", failed=failures, active=2)
        counted(kube, "tail", failed=failures, active=1)
        eventually(lambda: running() == {"train": 2, "tail": 1, "rival": 0}, lambda: f"retries:\n{overview(kube)}")

    for member in (*pods_of(kube, "train"), *pods_of(kube, "tail")):
        kubelet.succeed(member)
    runs(kube, "rival")


def test_the_last_index_of_a_job_starts_under_a_scheduler_that_never_saw_the_others(kube, kubelet, scheduler):
    """As after a rebuild of the state. The test binds the first pods itself."""
    kube.create(node("a", room={GPU: 3}), gang_job("tail", 3, {GPU: 1}))
    counted(kube, "tail", active=3)
    for name in kube.pods():
        kube.call("POST", f"{PATHS['Pod']}/{name}/binding", {"metadata": {"name": name}, "target": {"name": "a"}})
    *others, last = runs(kube, "tail", 3)
    for member in others:
        kubelet.succeed(member)
    counted(kube, "tail", succeeded=2)
    kubelet.fail(last)

    scheduler()

    (retry,) = runs(kube, "tail")
    assert node_of(retry) == "a"
    kubelet.succeed(retry)
    counted(kube, "tail", succeeded=3)


def test_a_job_with_a_deadline_uses_held_room_and_one_that_outruns_its_limit_is_evicted(
    kube, kubelet, stack, scheduler
):
    """The kubelet here enforces no limit, and neither would a real one enforce that of the label."""

    def limited(name, seconds):
        return changed(job(name, 1, 1, {GPU: 1}), "spec.activeDeadlineSeconds", seconds)

    liar = bare_pod("liar", {GPU: 1}, grace=0)
    liar["metadata"]["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] = "1"
    kube.create(*gpu_node("a", 4), limited("blocker", 3600))
    scheduler(holdAfter=f"{HOLD_AFTER}s")
    (blocker,) = runs(kube, "blocker")
    starve(kube, bare_pod("large", {GPU: 4}))

    kube.create(liar, limited("short", 600), limited("long", 7200))

    runs(kube, "liar")
    (short,) = runs(kube, "short")
    assert "is held for default/large" in refused(kube, "long")
    time.sleep(LEEWAY / SECOND - 10)
    assert kubelet.evicted() == []
    eventually(kubelet.evicted, "the overrun")
    assert list(map(name_of, kubelet.evicted())) == ["liar"]
    kubelet.succeed(short)
    kubelet.succeed(blocker)
    runs(kube, "large")
    stack.assert_journal_replays()
