"""Faults that other schedulers have shipped, on the real broker and API server."""

import base64
import json
import ssl
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.cluster_state import (
    assert_no_device_granted_twice,
    bound,
    count_bound,
    placement,
    scheduled_condition,
)
from tests.support.objects import GPU, PERCENT, RDMA, SAME_PCIE, VF, event, pod, running, server
from tests.support.servers.control_plane import Refused
from tests.support.servers.processes import LOOPBACK, eventually, frozen, make_certificate

FULL = "too few free gpu devices"
ROLES = "connectors", "topology", "allocation", "binder"


def active_roles(worker):
    metrics = worker.metrics()
    return [role for role in ROLES if metrics.get(f'role_active{{role="{role}"}}')]


def test_a_standby_that_takes_over_keeps_a_bound_pods_gpu_taken(stack, kube, kubeconfig):
    kube.create(*server("a", "gg"))
    leader = stack.run(kubeconfig).ready()
    standby = stack.run(kubeconfig).ready()
    eventually(
        lambda: sorted(active_roles(leader) + active_roles(standby)) == sorted(ROLES), "each role to have one owner"
    )
    kube.create(pod("first", {GPU: 1}))
    assert bound(kube, "first") == "a gpu 0"
    lease = f"/apis/coordination.k8s.io/v1/namespaces/topostream/leases/{stack.prefix}-binder"
    old_holder = kube.call("GET", lease)["spec"]["holderIdentity"]

    assert leader.terminate() == 0

    assert kube.call("GET", lease)["spec"].get("holderIdentity") != old_holder, "it is released, not left to expire"
    kube.create(pod("second", {GPU: 1}))
    assert bound(kube, "second") == "a gpu 1"
    kube.create(pod("third", {GPU: 1}))
    stack.decides(f"third waits: {FULL}")
    assert active_roles(standby) == list(ROLES)
    stack.assert_journal_replays()


@pytest.mark.only_on("kafka")
def test_what_a_paused_leader_publishes_late_is_put_right(stack, kube, kubeconfig):
    """The test writes the late event itself, since a pause seldom falls between a check of the Lease and the write."""
    leader = stack.run(kubeconfig, "connectors").ready()
    eventually(lambda: any(each["type"] == "SYNCED" for each in stack.values("pods")), "the leader's list")
    standby = stack.run(kubeconfig, "connectors").ready()
    with frozen(leader):
        eventually(lambda: len({each["term"] for each in stack.values("pods") if each["type"] == "SYNCED"}) == 2)
        stack.publish("pods", b"uid-ghost", json.dumps(event(pod("ghost"), second=1)).encode())
    leader.says("could not be renewed in time")

    eventually(lambda: ("uid-ghost", None) in stack.records("pods"), "the deletion of the pod that does not exist", 30)
    assert active_roles(standby) == ["connectors"]


@pytest.mark.only_on("kafka")
def test_grants_in_flight_count_while_the_echoes_of_binds_lag(stack, kube, proxy):
    kube.create(*server("a"), *server("b"))
    stack.run(proxy.kubeconfig, "connectors", "topology", "allocation").ready()
    kube.create(*(pod(f"p{number:02}", {GPU: 1}) for number in range(20)))
    eventually(lambda: len(stack.decisions()) == 20)
    proxy.holding_pod_watches = True

    stack.run(proxy.kubeconfig, "binder")

    eventually(lambda: count_bound(kube) == 16)
    assert not any(each["object"]["spec"].get("nodeName") for each in stack.values("pods") if "object" in each)
    assert Counter(decision.type for decision in stack.decisions()) == {"reserve": 16, "unschedulable": 4}

    # Even a decision that should never have been made cannot get past the binder's own count.
    first, waiting = stack.decisions()[0].to_dict(), stack.decisions()[-1]
    forged = first | {"id": "default/99", "pod": waiting.pod, "uid": waiting.uid, "time": "2100-01-01T00:00:00Z"}
    stack.publish("decisions", waiting.uid.encode(), json.dumps(forged).encode())
    assert eventually(lambda: stack.values("outcomes"))[0]["message"] == "gpu 0 is taken"
    assert count_bound(kube) == 16
    assert_no_device_granted_twice(kube)


def test_a_bind_whose_reply_is_lost_keeps_its_devices(stack, kube, proxy):
    kube.create(*server("a", "g"))
    worker = stack.run(proxy.kubeconfig).ready()
    proxy.bind_replies_to_lose = 1

    kube.create(pod("first", {GPU: 1}))
    eventually(lambda: worker.metrics()["binds_total"] == 1, "the pod to be read again")
    kube.create(pod("second", {GPU: 1}))

    stack.decides(f"second waits: {FULL}")
    assert stack.transcript() == ["first -> a gpu 0", f"second waits: {FULL}"]
    assert (len(proxy.binds), proxy.bind_replies_to_lose, stack.values("outcomes")) == (1, 0, [])


def test_a_binding_that_arrives_after_it_was_given_up_fails(stack, kube, proxy):
    kube.create(*server("a", "g"))
    stack.run(proxy.kubeconfig).ready()
    proxy.swallowing_binds = True

    kube.create(pod("x", {GPU: 1}))
    stack.decides("x leaves a: bind-failed")

    path, late = proxy.binds[0]
    with pytest.raises(Refused) as refusal:
        kube.call("POST", path, json.loads(late))
    assert refusal.value.status == 409
    proxy.swallowing_binds = False
    assert bound(kube, "x") == "a gpu 0"


def test_a_deletion_in_a_gap_of_the_watch_is_found_by_the_next_list(stack, kube, proxy):
    kube.create(*server("a", "g"), pod("first", {GPU: 1}))
    worker = stack.run(proxy.kubeconfig).ready()
    bound(kube, "first")
    kube.create(pod("second", {GPU: 1}))
    eventually(lambda: scheduled_condition(kube, "second"))

    proxy.expiring_pod_watches = True
    kube.delete("Pod", "first")

    assert bound(kube, "second") == "a gpu 0"
    assert "first leaves a: deleted" in stack.transcript()
    assert "the watch of pods has expired" in worker.log


def test_what_changed_while_no_worker_ran_is_known_before_anything_is_decided(stack, kube, kubeconfig):
    kube.create(*server("a", "gg"), *server("b", "g"), pod("first", {GPU: 2}))
    worker = stack.run(kubeconfig)
    bound(kube, "first")
    assert worker.terminate() == 0

    kube.delete("Pod", "first")
    kube.delete("Node", "b")
    kube.create(pod("new", {GPU: 1}), running("stranger", gpus=[0]))
    stack.run(kubeconfig)

    assert bound(kube, "new") == "a gpu 1"
    assert stack.transcript() == ["first -> a gpu 0,1", "first leaves a: deleted", "new -> a gpu 1"]


@pytest.mark.only_on("kafka")
def test_the_binder_refuses_a_gpu_that_another_scheduler_has_just_taken(stack, kube, kubeconfig):
    kube.create(*server("a", "gg"), pod("ours", {GPU: 1}))
    stack.run(kubeconfig, "connectors", "topology", "allocation").ready()
    stack.decides("ours -> a gpu 0")
    kube.create(running("theirs", gpus=[0]))

    binder = stack.run(kubeconfig, "binder")

    assert bound(kube, "ours") == "a gpu 1"
    assert stack.transcript() == ["ours -> a gpu 0", "ours leaves a: bind-failed", "ours -> a gpu 1"]
    assert binder.metrics()['bind_failures_total{cause="fence"}'] == 1


class DeniesOnePod(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        verdict = {"uid": request["uid"], "allowed": request["name"] != "cursed", "status": {"message": "not that one"}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review | {"response": verdict}).encode())


@pytest.fixture
def webhook(kube, tmp_path):
    certificate, key = make_certificate(tmp_path, "webhook")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    hook = ThreadingHTTPServer((LOOPBACK, 0), DeniesOnePod)
    hook.socket = tls.wrap_socket(hook.socket, server_side=True)
    threading.Thread(target=hook.serve_forever, daemon=True).start()
    client = {
        "url": f"https://{LOOPBACK}:{hook.server_port}",
        "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
    }
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    settings = {"name": "binds.example.com", "clientConfig": client, "rules": [rule]}
    settings |= {"sideEffects": "None", "admissionReviewVersions": ["v1"]}
    path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    kube.call("POST", path, {"metadata": {"name": "binds"}, "webhooks": [settings]})
    yield
    kube.call("DELETE", f"{path}/binds")
    hook.shutdown()
    hook.server_close()


@pytest.mark.usefixtures("webhook")
def test_a_pod_whose_binds_a_webhook_denies_backs_off_and_others_go_on(stack, kube, kubeconfig):
    kube.create(*server("a", "g"), *server("b", "g"))
    worker = stack.run(kubeconfig).ready()

    kube.create(pod("cursed", {GPU: 1}))
    stack.decides("cursed leaves b: bind-failed")
    condition = scheduled_condition(kube, "cursed")
    assert (condition["reason"], "not that one" in condition["message"]) == ("SchedulerError", True)
    kube.create(pod("x", {GPU: 1}), pod("y", {GPU: 1}))

    assert {bound(kube, "x"), bound(kube, "y")} == {"a gpu 0", "b gpu 0"}
    assert stack.transcript()[:3] == ["cursed -> a gpu 0", "cursed leaves a: bind-failed", "cursed -> b gpu 0"]
    assert placement(kube.pods()["cursed"]) is None
    assert worker.metrics()['bind_failures_total{cause="api"}'] >= 2
    assert worker.terminate() == 0
    stack.assert_journal_replays()


def test_kill_9_in_mid_burst_binds_every_pod_once(stack, kube, kubeconfig):
    kube.create(*(item for number in range(100) for item in server(f"n{number:03}", vfs=4)))
    shapes = [({GPU: 1, RDMA: 1}, SAME_PCIE | VF), ({PERCENT: 25}, {}), ({GPU: 1}, {}), ({PERCENT: 50}, {})]
    pods = [pod(f"p{number:03}", *shapes[number % 4]) for number in range(900)]
    worker = stack.run(kubeconfig).ready()
    burst = threading.Thread(target=kube.create, args=pods)

    burst.start()
    for _ in range(2):
        worker.until(lambda worker=worker: worker.metrics()["binds_total"] >= 50, "some pods are bound")
        worker.kill()
        assert count_bound(kube) < len(pods)
        worker = stack.run(kubeconfig)
    burst.join()

    eventually(lambda: count_bound(kube) == len(pods), "every pod to be bound")
    decisions = stack.decisions()
    assert [decision.id for decision in decisions] == [f"default/{number + 1}" for number in range(len(pods))]
    assert {line.replace(" ->", "").removesuffix(" (pcie)") for line in stack.transcript()} == {
        f"{name} {placement(item)}" for name, item in kube.pods().items()
    }
    assert_no_device_granted_twice(kube)
    stack.assert_journal_replays()
