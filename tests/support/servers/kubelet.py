"""Stands in for the kubelet of every node. No container runs: a pod runs until a test ends it, or it is deleted."""

import threading
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

from streams.model.quantity import amounts
from tests.support.cluster_state import condition
from tests.support.promises import is_alive, name_of, node_of
from tests.support.servers.control_plane import CALL_ERRORS, PATHS

_BOUND_PODS = "/api/v1/pods?fieldSelector=spec.nodeName!="
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_HEARTBEAT_SECONDS = 10
_KILLED = 137


class Kubelet:
    def __init__(self, kube):
        self._kube, self._stopping = kube, threading.Event()
        self._pods, self._evicted = {}, {}  # by UID, in the order in which they were bound, or evicted
        self._started, self._ended, self._kill_at = set(), set(), {}
        loops = (self._follow_pods, 0.2), (self._sync_pods, 0.05), (self._renew_leases, _HEARTBEAT_SECONDS)
        self._threads = [threading.Thread(target=self._repeat, args=each) for each in loops]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def succeed(self, pod):
        self._end(pod, 0)

    def fail(self, pod):
        self._end(pod, 1)

    def evicted(self):
        """Each pod that was preempted or evicted so far, even if it has gone."""
        return list(self._evicted.copy().values())

    def _repeat(self, step, seconds):
        while not self._stopping.is_set():
            with suppress(*CALL_ERRORS):  # The API server may be away.
                step()
            self._stopping.wait(seconds)

    def _renew_leases(self):
        """The node controller takes a node whose Lease is renewed to be as Ready as its status says."""
        for name in self._kube.objects("Node"):
            spec = {"holderIdentity": name, "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"}
            lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": spec}
            self._kube.call("PATCH", f"{_LEASES}/{name}?fieldManager=kubelet", lease, "apply-patch+yaml")

    def _follow_pods(self):
        listed = self._kube.call("GET", _BOUND_PODS)
        self._pods, version = {_uid(each): each for each in listed["items"]}, listed["metadata"]["resourceVersion"]
        for pod in listed["items"]:
            self._note_eviction(pod)
        while not self._stopping.is_set():
            for event in self._kube.watch(f"{_BOUND_PODS}&resourceVersion={version}&timeoutSeconds=1"):
                pod = event["object"]
                version = pod["metadata"]["resourceVersion"]
                self._note_eviction(pod)
                self._pods[_uid(pod)] = pod
                if event["type"] == "DELETED":
                    del self._pods[_uid(pod)]

    def _note_eviction(self, pod):
        if pod["metadata"].get("deletionTimestamp") and condition(pod, "DisruptionTarget"):
            self._evicted.setdefault(_uid(pod), pod)

    def _sync_pods(self):
        pods = self._pods.copy().values()
        for pod in pods:
            with suppress(*CALL_ERRORS):  # It may have gone meanwhile.
                if pod["metadata"].get("deletionTimestamp"):
                    self._terminate(pod)
                elif self._is_active(pod) and _uid(pod) not in self._started:
                    self._admit(pod, pods)

    def _is_active(self, pod):
        return is_alive(pod) and _uid(pod) not in self._ended

    def _admit(self, pod, pods):
        """Like the kubelet, it fails a pod that does not fit beside the others, which count until they have ended."""
        node = self._kube.call("GET", f"{PATHS['Node']}/{node_of(pod)}")
        beside = (each for each in pods if node_of(each) == node_of(pod) and _uid(each) in self._started)
        asked = _requests(pod)
        used = sum(map(_requests, filter(self._is_active, beside)), asked)
        room = amounts(node["status"]["allocatable"], "allocatable")
        if short := [name for name in asked if name in room and used[name] > room[name]]:
            self._report(pod, {"phase": "Failed", "reason": f"OutOf{short[0]}"})
            self._ended.add(_uid(pod))
        else:
            self._report(pod, _status(pod, "Running", {"running": {"startedAt": _now()}}) | {"startTime": _now()})
            self._started.add(_uid(pod))

    def _terminate(self, pod):
        """Its containers use their whole grace period, unless a test ends them."""
        grace = pod["metadata"]["deletionGracePeriodSeconds"]
        if self._is_active(pod):
            kill_at = self._kill_at.setdefault((_uid(pod), grace), time.monotonic() + grace)
            if _uid(pod) in self._started and time.monotonic() < kill_at:
                return
            self._end(pod, _KILLED)
        if grace:
            self._kube.call("DELETE", _path(pod), {"gracePeriodSeconds": 0, "preconditions": {"uid": _uid(pod)}})

    def _end(self, pod, exit_code):
        state = {"terminated": {"exitCode": exit_code, "finishedAt": _now()}}
        self._report(pod, _status(pod, "Failed" if exit_code else "Succeeded", state))
        self._ended.add(_uid(pod))

    def _report(self, pod, status):
        """The UID keeps the patch off a namesake, and a strategic merge keeps the conditions that others wrote."""
        patch = {"metadata": {"uid": _uid(pod)}, "status": status}
        self._kube.call("PATCH", f"{_path(pod)}/status", patch, "strategic-merge-patch+json")


def _status(pod, phase, state):
    is_ready = phase == "Running"
    containers = [
        {"name": each["name"], "image": each["image"], "ready": is_ready, "state": state}
        for each in pod["spec"]["containers"]
    ]
    ready = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": _now()}
    return {"phase": phase, "conditions": [ready], "containerStatuses": containers}


def _requests(pod):
    asked = (amounts(each["resources"].get("requests", {}), "requests") for each in pod["spec"]["containers"])
    return sum(map(Counter, asked), Counter())


def _path(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{name_of(pod)}"


def _uid(pod):
    return pod["metadata"]["uid"]


def _now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
